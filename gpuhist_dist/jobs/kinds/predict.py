"""A prediction job: from a model and files to a file of predictions."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gpuhist_dist.booster import Booster
from gpuhist_dist.data.convert.to_shard import make_shard
from gpuhist_dist.data.files import libsvm
from gpuhist_dist.data.files.column_types import NUMERIC_TYPES, ExpectedType
from gpuhist_dist.data.files.conversion import ColumnConverter, PieceOrigin, PieceReader
from gpuhist_dist.data.files.plan import ENTRIES
from gpuhist_dist.data.files.source import DataSource
from gpuhist_dist.errors import ParameterError
from gpuhist_dist.executor import Executor
from gpuhist_dist.jobs import matching
from gpuhist_dist.jobs.ids import as_type, common_type
from gpuhist_dist.jobs.outcome import Outcome
from gpuhist_dist.jobs.output import Destination
from gpuhist_dist.jobs.spec import PredictJob
from gpuhist_dist.matrix import DMatrix
from gpuhist_dist.model import attributes
from gpuhist_dist.model.schema import Schema
from gpuhist_dist.monitor import Update

# An id is copied as it is written, but its column may also be converted as a feature. So it is
# read under a second name, with this prefix, which no file's own column has.
ID = "\0id "
PLAIN_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]*[1-9])?")
MAX_EXPECTED_COLUMNS = 50


def run(job: PredictJob, executor: Executor, destination: Destination) -> Outcome:
    destination.check_table_format()
    booster = Booster(job.params, model_file=job.model)
    model, schema = booster._ensemble, booster._ensemble.schema
    source = DataSource(
        executor, job.data, job, [*(schema.names or ())[:MAX_EXPECTED_COLUMNS], *job.id]
    )
    source.check_named_fields(job, "id", "ignore")
    ids = list(dict.fromkeys(source.find(name, "id") for name in job.id))
    ranges = None
    if source.sparse:
        features = [ENTRIES]
    elif matching.by_name(job, source, model):
        features = matching.named_features(job, source, model)
    else:
        features = matching.features_by_position(job, source, model, ids)
        executor.monitor.note(f"The features, by position, are columns {matching.listed(features)}")
        ranges = matching.threshold_ranges(model)
    expected_types = {
        name: _expected_type(schema, feature) for feature, name in enumerate(features)
    }
    aliases = {ID + name: name for name in ids}
    data = source.load(
        expected_types | dict.fromkeys(aliases, ExpectedType.TEXT), aliases, keep=False
    )
    if source.sparse:
        matching.check_indices(source, data.width, schema)
    id_types = {name: common_type(executor, data, ID + name, name) for name in ids}
    rounds = model.n_rounds if job.all_rounds else model.n_best_rounds
    if rounds < model.n_rounds:
        executor.monitor.note(
            f"Using the best {rounds:,} of the model's {model.n_rounds:,} rounds, as early "
            "stopping chose; --all-rounds (in a job file, all_rounds: true) uses them all"
        )
    predictor = PiecePredictor(
        data.converter, tuple(features), id_types, source.sparse, job.output, rounds, ranges
    )
    models = [executor.broadcast(booster)] * len(data.reads)
    n_rows = data.n_rows

    def tables() -> Iterator[pa.Table]:
        done = 0
        executor.monitor.report(Update("start", unit="row", total=n_rows))
        for table in executor.stream(predictor, models, data.reads, data.origins):
            yield table
            done += len(table)
            executor.monitor.report(Update("advance", unit="row", done=done, total=n_rows))

    destination.write_tables(tables())
    return Outcome(destination.location, n_rows, model.objective, rounds)


def _expected_type(schema: Schema, feature: int) -> ExpectedType:
    names = schema.categories.get(feature)
    if names is None:
        return NUMERIC_TYPES[schema.times.get(feature)]
    numbers = all(PLAIN_NUMBER.fullmatch(str(name)) for name in names)
    return ExpectedType.CATEGORY if numbers else ExpectedType.TEXT


@dataclass(frozen=True)
class PiecePredictor:
    """Reads one piece and makes its output rows."""

    converter: ColumnConverter
    features: tuple[str, ...]
    ids: dict[str, pa.DataType]
    sparse: bool
    output: str
    rounds: int
    ranges: NDArray[np.float32] | None  # of the thresholds, for columns matched by position

    def __call__(self, booster: Booster, read: PieceReader, origin: PieceOrigin) -> pa.Table:
        raw, schema = read(), booster._ensemble.schema
        if self.sparse:
            rows = libsvm.sparse_rows(raw, schema.n_features)
        else:
            rows = self.converter.features(raw, self.features, origin, schema.categories)
        missing = attributes.data_settings(booster._ensemble).get("missing")  # an estimator's
        shard = make_shard([{"data": rows}], schema, missing=missing, by_name=False)
        if self.ranges is not None:
            for batch in shard.converted_batches():
                matching.warn_of_shift(batch, self.ranges, origin.path)
        scores = booster.predict(
            DMatrix._wrap(shard),
            output_margin=self.output == "margin",
            pred_contribs=self.output == "contributions",
            iteration_range=(0, self.rounds),
            strict_shape=True,
        )
        columns = _output_columns(booster, np.asarray(scores), self.output)
        if clash := columns.keys() & self.ids:
            raise ParameterError(f"id: the output has its own column named {min(clash)!r}")
        ids = {name: as_type(raw[ID + name], dtype) for name, dtype in self.ids.items()}
        return pa.table(ids | columns)


def _output_columns(booster: Booster, scores: Any, output: str) -> dict[str, Any]:
    ensemble = booster._ensemble
    classes = attributes.classes(ensemble) or list(range(ensemble.num_class))
    outputs = classes if ensemble.num_class else range(ensemble.n_outputs)
    suffixes = [f"_{name}" for name in outputs] if ensemble.n_outputs > 1 else [""]
    if output == "contributions":
        names = ensemble.schema.names or range(ensemble.schema.n_features)
        terms = [*(f"contribution_{name}" for name in names), "bias"]
        return {
            term + suffix: scores[:, position, feature]
            for position, suffix in enumerate(suffixes)
            for feature, term in enumerate(terms)
        }
    if output == "margin" or not classes or ensemble.objective == "binary:logitraw":
        return {output + suffix: scores[:, position] for position, suffix in enumerate(suffixes)}
    if ensemble.objective in ("multi:softmax", "binary:hinge"):
        return {"prediction": pa.array(classes).take(scores[:, 0].astype(np.int64))}
    probabilities = scores if ensemble.num_class else np.hstack([1 - scores, scores])
    columns = {
        f"probability_{name}": probabilities[:, position] for position, name in enumerate(classes)
    }
    return {"prediction": pa.array(classes).take(probabilities.argmax(axis=1)), **columns}
