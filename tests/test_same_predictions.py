"""Every way in and every way out gives the same predictions, or names the column that differs.

GPUHIST_SEEDS=0:5000 runs another range of seeds.
"""

import collections
import contextlib
import io
import itertools
import os
import re
import shutil
import warnings

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xgboost
from distributed import Client

import gpuhist_dist as gh
from gpuhist_dist import dask as dgh
from gpuhist_dist.cli import main
from tests.dask.clusters import on_threads
from tests.drawn_tables import NAMED_KINDS, draw_table, pick, shuffled

SEEDS = range(*map(int, os.environ.get("GPUHIST_SEEDS", "0:10").split(":")))
PARAMS = {"device": "cpu", "nthread": 1, "max_depth": 4, "min_child_weight": 0.01}
ROUNDS = 3
FRAMES = ["pandas", "polars", "arrow"]
CODES = ["numpy", "sparse"]
FILES = ["csv", "parquet", "partitioned"]
WAYS_IN = [*FRAMES, "iterator", "estimator", "dask", *FILES]
WAYS_OUT = [
    *itertools.product(["matrix", "in_place"], FRAMES + CODES),
    *itertools.product(["command"], FILES),
    *[("matrix", "iterator"), ("dask", "pandas"), ("estimator", None), ("saved", None)],
    ("xgboost", "pandas"),
]
ESTIMATORS = {"reg": gh.XGBRegressor, "bin": gh.XGBClassifier, "ran": gh.XGBRanker}
# The expected predictions allow for what these warnings say, so they excuse no difference.
NO_EXCUSE = re.compile("not seen in training|too large for float32|codes")
MAX_EXCUSED_SHARE = 0.04
MISSING_IN_CSV = ("", "NA", "None")  # in training, as the manual says
DASK_EVERY = 1 if len(SEEDS) <= 100 else 4  # Dask takes almost half of a seed's time


class Batches(gh.DataIter):
    """Uneven batches, each from any library."""

    def __init__(self, table, with_targets):
        super().__init__()
        cuts = sorted({0, 1, table.random.integers(len(table)), len(table)})
        parts = [table.take(range(*ends)) for ends in itertools.pairwise(cuts)]
        self.batches = [
            {"data": getattr(part, pick(table.random, FRAMES))()}
            | (part.targets if with_targets else {})
            for part in parts
        ]

    def reset(self):
        self.left = iter(self.batches)

    def next(self, input_data):
        if batch := next(self.left, None):
            input_data(**batch)
        return bool(batch)


class Refused(Exception):
    """The command's message is on standard error."""


def command(*arguments):
    with pytest.raises(SystemExit) as end:
        main(list(map(str, arguments)))
    if end.value.code:
        raise Refused


class Case:
    def __init__(self, seed, client, folder):
        self.skipped = {"dask"} if seed % DASK_EVERY else set()
        self.random, self.client, self.folder = np.random.default_rng(seed), client, folder
        self.objective, self.training, self.scored = draw_table(self.random)
        self.params = PARAMS | {"objective": self.objective}
        self.estimator = ESTIMATORS[self.objective[:3]]
        self.named = [one.name for one in self.training.columns if one.kind in NAMED_KINDS]
        self.paths = (folder / str(number) for number in itertools.count())

    def write(self, table, form, extra):
        path = next(self.paths).with_suffix(".csv" if form == "csv" else ".parquet")
        if form == "csv":
            table.write_csv(path, extra)
            return path
        rows = table.arrow()
        for name, values in extra.items():
            rows = rows.append_column(name, pa.array(values))
        if form == "parquet":
            pq.write_table(rows, path, row_group_size=pick(self.random, [7, 100]))
        else:
            pq.write_to_dataset(rows, path, ["key"], use_threads=False)
        return path

    def in_dask(self, frame):
        return dd.from_pandas(frame, npartitions=pick(self.random, [1, 2, 3]), sort=False)

    def train(self, way):
        table, targets = self.training, self.training.targets
        if way in FILES:
            out = next(self.paths).with_suffix(".json")
            options = [f"-p{name}={value}" for name, value in self.params.items()]
            options += [f"--{name.replace('qid', 'query')}={name}" for name in targets]
            options += [f"--categorical={','.join(self.named)}"] * bool(self.named)
            data = self.write(table, way, targets)
            command("train", data, "--out", out, "--rounds", ROUNDS, "-q", *options)
            return gh.Booster(self.params, model_file=out)
        if way == "estimator":
            params = {name.replace("nthread", "n_jobs"): v for name, v in self.params.items()}
            names = {"label": "y", "weight": "sample_weight", "qid": "qid"}
            given = {names[name]: values for name, values in targets.items()}
            estimator = self.estimator(n_estimators=ROUNDS, **params)
            return estimator.fit(getattr(table, pick(self.random, FRAMES))(), **given).get_booster()
        if way == "dask":
            rows = self.in_dask(table.pandas().assign(**targets))
            features = rows[[column.name for column in table.columns]]
            matrix = dgh.DaskDMatrix(self.client, features, **{n: rows[n] for n in targets})
            return dgh.train(self.client, self.params, matrix, ROUNDS)["booster"]
        kind = pick(self.random, [gh.DMatrix, gh.QuantileDMatrix])
        if way == "iterator":
            return gh.train(self.params, kind(Batches(table, True)), ROUNDS)
        types = ["c" if one.name in self.named else "q" for one in table.columns]
        matrix = kind(
            getattr(table, way)(), feature_types=types * (way in CODES) or None, **targets
        )
        return gh.train(self.params, matrix, ROUNDS)

    def predict(self, booster, way, form):
        form = form or pick(self.random, FRAMES)
        table = self.scored if form in CODES else self.scored.with_columns_shuffled()
        if way in ("command", "estimator", "saved", "xgboost"):
            model = next(self.paths).with_suffix(pick(self.random, [".json", ".ubj"]))
            booster.save_model(model)
        if way == "command":
            out, ids = next(self.paths).with_suffix(".parquet"), {"row": range(len(table))}
            data = self.write(table, form, ids)
            command("predict", model, data, "--id=row", "--out", out, "-q", "-pdevice=cpu")
            found = pq.read_table(out)
            return found["prediction"].to_numpy()[np.argsort(found["row"].cast("int64"))]
        if way == "xgboost":
            return xgboost.Booster(model_file=model).inplace_predict(self.for_xgboost(booster))
        data = Batches(table, False) if form == "iterator" else getattr(table, form)()
        if way == "estimator":
            estimator = self.estimator(device="cpu")
            estimator.load_model(model)
            binary = self.estimator is gh.XGBClassifier
            return estimator.predict_proba(data)[:, 1] if binary else estimator.predict(data)
        if way == "dask":
            predict = pick(self.random, [dgh.predict, dgh.inplace_predict])
            return self.client.compute(predict(self.client, booster, self.in_dask(data))).result()
        if way == "saved":
            booster = gh.Booster({"device": "cpu"}, model_file=model)
        if way == "matrix":
            return booster.predict(gh.DMatrix(data))
        return booster.inplace_predict(data)

    def for_xgboost(self, booster):
        """As the manual asks: times as seconds, and only the names of training, in their type."""
        frame = {column.name: column.numbers() for column in self.scored.columns}
        for column in self.scored.columns:
            if names := booster.get_categories().get(column.name):
                cells = [type(names[0])(c) if c in column.known else None for c in column.cells]
                frame[column.name] = pd.Categorical(cells, shuffled(self.random, names))
        return pd.DataFrame(frame)

    def attempt(self, function, *arguments):
        """The result, or None after an error; and the messages that name a column."""
        result, failure = None, None
        with (
            warnings.catch_warnings(record=True) as caught,
            contextlib.redirect_stderr(io.StringIO()) as printed,
        ):
            warnings.simplefilter("always")
            try:
                result = function(*arguments)
            except Exception as error:
                failure = error
        said = [str(one.message) for one in caught if one.category is gh.GPUHistWarning]
        said += printed.getvalue().splitlines()
        said += [str(failure)] * isinstance(failure, gh.DataError)
        naming = [
            message
            for message in said
            if any(repr(column.name) in message for column in self.training.columns)
            and not NO_EXCUSE.search(message)
        ]
        return (RuntimeError(repr(failure), *said) if failure else result), naming

    def outcomes(self):
        """Each way in meets a way out or two, so that every way out is taken once."""
        ways_in = [way for way in WAYS_IN if way not in self.skipped]
        ways_out = [way for way in WAYS_OUT if way[0] not in self.skipped]
        pairs = [("sparse", pick(self.random, [way for way in ways_out if way[1] in CODES]))]
        pairs += zip(itertools.cycle(ways_in), shuffled(self.random, ways_out))
        trained = {way: self.attempt(self.train, way) for way in ["sparse", *ways_in]}
        from_codes = self.train("numpy").inplace_predict(self.scored.numpy())
        yield "informative" if len(set(from_codes)) > 2 else "flat", ""
        tables = self.training, self.scored
        csv_tables = [table.without(MISSING_IN_CSV) for table in tables]
        self.training, self.scored = csv_tables
        from_csv_codes = self.train("numpy").inplace_predict(self.scored.numpy())
        for way_in, way_out in pairs:
            self.training, self.scored = csv_tables if way_in == "csv" else tables
            expected = from_csv_codes if way_in == "csv" else from_codes
            found, said = trained[way_in]
            if not isinstance(found, Exception):
                found, more = self.attempt(self.predict, found, *way_out)
                said = said + more
            tolerance = 1e-5 if way_out[0] == "xgboost" else 0
            route = f"{way_in} to {' '.join(filter(None, way_out))}"
            if isinstance(found, Exception):
                problem = str(found)
            elif (
                np.shape(found) != expected.shape or not (abs(found - expected) <= tolerance).all()
            ):
                problem = "other predictions"
            else:
                yield "same", route
                continue
            yield ("excused", f"{route}: {said[0]}") if said else ("wrong", f"{route}: {problem}")


def test_a_word_for_missing_is_a_name_if_the_model_knows_it(tmp_path):
    frame = pd.DataFrame({"region": ["EU", "NA", None] * 4})
    booster = gh.train(PARAMS, gh.DMatrix(frame, [0, 5, 9] * 4), ROUNDS)
    booster.save_model(model := tmp_path / "model.json")
    (data := tmp_path / "rows.csv").write_text("region\nEU\nNA\nNULL\n")
    command("predict", model, data, "--out", out := tmp_path / "out.parquet", "-pdevice=cpu")
    np.testing.assert_array_equal(pq.read_table(out)[0], booster.inplace_predict(frame[:3]))


def test_two_spellings_of_one_numeric_category_are_warned_of(tmp_path, capsys):
    (data := tmp_path / "rows.csv").write_text("version,y\n1.1,0.5\n1.10,2.5\n10,1\n1,1\n")
    options = "--label=y", "--categorical=version", "--rounds=1", "-pdevice=cpu"
    command("train", data, *options, "--out", tmp_path / "model.json")
    assert "column 'version' has '1.1' and '1.10'" in capsys.readouterr().err


@pytest.mark.timeout(120 + 5 * len(SEEDS))
@pytest.mark.filterwarnings("ignore::gpuhist_dist.GPUHistWarning")
def test_every_way_in_and_out_gives_the_same_predictions(tmp_path):
    found = collections.defaultdict(list)
    with on_threads(2, threads_per_worker=1) as cluster, Client(cluster) as client:
        for seed in SEEDS:
            (folder := tmp_path / str(seed)).mkdir()
            case = Case(seed, client, folder)
            columns = [column.known or column.kind for column in case.training.columns]
            for outcome, detail in case.outcomes():
                found[outcome].append(f"seed {seed}, {detail}; {columns}")
            shutil.rmtree(folder)
    print(*found["excused"], {outcome: len(cases) for outcome, cases in found.items()}, sep="\n")
    assert not found["wrong"], "\n".join(found["wrong"])
    assert len(found["excused"]) <= MAX_EXCUSED_SHARE * len(found["same"])
    assert len(found["informative"]) >= 0.4 * len(SEEDS)
