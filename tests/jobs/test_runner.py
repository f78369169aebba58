import json
import os
import signal
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor

import dask.config
import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import gpuhist_dist as gh
from gpuhist_dist.cli import main
from gpuhist_dist.errors import (
    DataError,
    GPUHistWarning,
    ParameterError,
    StorageError,
    TrainingStopped,
)
from gpuhist_dist.threads import thread_count
from tests.flights import flights_path
from tests.jobs.running import predict, run, train
from tests.monitors import monitoring

RNG = np.random.default_rng(1)
PETS = pd.DataFrame({"size": RNG.normal(size=300).round(2), "coat": RNG.choice(list("abc"), 300)})
KINDS = pd.Series(np.array(["=cat", "dog", "eel"])[(PETS["size"] > 0) + 1 * (PETS["coat"] == "a")])
LEAKS = ["dep_time", "dep_delay", "arr_time", "air_time"]


@pytest.fixture(scope="module")
def client():
    from gpuhist_dist.dask.cluster.local import local_cluster

    with local_cluster(2, "cpu") as client:
        yield client


@pytest.fixture
def pets(write):
    return write(PETS.assign(kind=KINDS).to_csv(index=False), "pets.csv")


def test_a_job_gives_the_model_and_the_predictions_of_the_classifier(tmp_path, pets):
    classifier = gh.GPUHistClassifier(n_estimators=3).fit(PETS, KINDS)
    ours = gh.Booster(model_file=bytearray(train(tmp_path, pets, label="kind")))
    assert ours.get_dump() == classifier.get_booster().get_dump()
    assert ours.attr("gpuhist_classes") == classifier.get_booster().attr("gpuhist_classes")
    scores = predict(tmp_path, pets)
    assert list(scores) == ["prediction", *(f"probability_{kind}" for kind in classifier.classes_)]
    assert scores["prediction"].tolist() == classifier.predict(PETS).tolist()
    np.testing.assert_array_equal(scores.iloc[:, 1:], classifier.predict_proba(PETS))


def test_two_colons_in_a_local_name_are_part_of_it(tmp_path, pets):
    folder = tmp_path / "run::1"
    folder.mkdir()
    data = folder / "pets.csv"
    data.write_text(PETS.assign(kind=KINDS).to_csv(index=False))
    model = train(folder, data, label="kind", checkpoint_dir=folder / "saved")
    assert model == train(tmp_path, pets, label="kind")
    assert list((folder / "saved").iterdir()) and not (tmp_path / "run").exists()
    assert len(predict(folder, data)) == len(PETS)


def test_ids_are_copied_as_written_and_text_stays_text_in_a_spreadsheet(tmp_path, pets, write):
    train(tmp_path, pets, label="kind")
    rows = write("COAT,key,size\nb,007,-1\nb,=1+1,-1\nb,NA,-1\nnew,-5,-1\n")
    with pytest.warns(GPUHistWarning, match="column 'coat' has categories that were not seen"):
        run(data=rows, model=tmp_path / "model.json", out=tmp_path / "o.csv", id=["key", "size"])
        exact = predict(tmp_path, rows, id="key")
    written = pd.read_csv(tmp_path / "o.csv", dtype=str, keep_default_na=False)
    assert written["key"].tolist() == ["007", "'=1+1", "NA", "-5"]
    assert (written["size"][0], written["prediction"][0]) == ("-1", "'=cat")
    assert exact["key"].tolist() == ["007", "=1+1", "NA", "-5"]


def test_margins_contributions_and_no_rows(tmp_path, pets, write):
    booster = gh.Booster(model_file=bytearray(train(tmp_path, pets, label="size", ignore="kind")))
    margins = predict(tmp_path, pets, output="margin")["margin"]
    np.testing.assert_array_equal(margins, booster.inplace_predict(PETS))
    terms = predict(tmp_path, pets, output="contributions")
    assert list(terms) == ["contribution_coat", "bias"]
    np.testing.assert_allclose(terms.sum(axis=1), margins, atol=1e-5)
    assert predict(tmp_path, write("coat,other\n")).to_dict("list") == {"prediction": []}


@pytest.mark.parametrize(
    "classes", ["cat, dog", '["cat", "dog"]', '["a", 1, 2]', "[[0], [1], [2]]"]
)
def test_damaged_class_labels_are_named(tmp_path, pets, classes):
    booster = gh.Booster(model_file=train(tmp_path, pets, label="kind"))
    booster.set_attr(gpuhist_classes=classes)
    booster.save_model(tmp_path / "model.json")
    with pytest.raises(gh.ModelError, match="attribute gpuhist_classes"):
        predict(tmp_path, pets)
    with pytest.raises(gh.ModelError, match="attribute gpuhist_classes"):
        classifier = gh.GPUHistClassifier()
        classifier.load_model(tmp_path / "model.json")
        classifier.predict(PETS)


def test_an_id_that_csv_cannot_hold_is_named(tmp_path, pets, write):
    train(tmp_path, pets, label="kind")
    rows = write(PETS.assign(tags=[[1]] * len(PETS)).to_parquet(), "rows.parquet")
    with pytest.raises(ParameterError, match=r"column 'tags' .* only a \.parquet file"):
        run(data=rows, model=tmp_path / "model.json", out=tmp_path / "o.csv", id="tags")


@pytest.mark.parametrize("on_cluster", [False, True])
def test_prediction_reads_pieces_only_as_they_are_written(
    tmp_path, pets, client, monkeypatch, on_cluster
):
    """The file changes once the first piece is written: only pieces read later can show it."""
    train(tmp_path, pets, label="kind")
    monkeypatch.setattr("gpuhist_dist.data.files.source.PIECE_BYTES", 60)
    lines = ["size,coat,key", *["1.5,a,old"] * 60 * (2 + thread_count())]
    rows, written = tmp_path / "rows.csv", []
    rows.write_text("\n".join(lines))

    def edit(update):
        written.append(update.done)
        (draft := tmp_path / "draft").write_text(rows.read_text().replace("old", "new"))
        draft.replace(rows)

    where = client if on_cluster else None
    with pytest.raises(DataError, match=r"rows\.csv.*: it changed while it was read"):
        predict(tmp_path, rows, where, monitor=monitoring(edit), id="key")
    assert 0 < written[-1] < len(lines) // 2 and not list(tmp_path.glob("*.parquet"))


def test_names_with_spaces_in_a_library_model_match_those_read_from_a_file(tmp_path, write):
    frame = pd.DataFrame({"c": [" a", " b"] * 10})
    booster = gh.train({}, gh.DMatrix(frame, [0, 1] * 10), 3)
    booster.save_model(tmp_path / "model.json")
    scores = predict(tmp_path, write("n, c\n1, a\n2, b\n"))["prediction"]
    np.testing.assert_array_equal(scores, booster.inplace_predict(frame[:2]))


def test_early_stopping_keeps_the_best_round(tmp_path, pets):
    fields = {"label": "size", "ignore": "kind", "valid_fraction": 0.3, "early_stopping_rounds": 2}
    outcome = run(data=pets, out=tmp_path / "model.ubj", **fields)
    curve = outcome.history["valid"]["rmse"]
    assert outcome.rounds == 1 + np.argmin(curve) == len(curve) - 2
    assert outcome.scores["valid"] == {"rmse": min(curve)}
    assert gh.Booster(model_file=tmp_path / "model.ubj").num_boosted_rounds() == outcome.rounds


def test_a_stopped_job_writes_nothing_and_resumes_to_the_same_bytes(tmp_path, pets):
    starts, stopper = [], monitoring(lambda update: update.done == 2 and stopper.stop())
    fields = {"label": "kind", "rounds": 5, "checkpoint_dir": tmp_path / "saved"}
    with pytest.raises(TrainingStopped):
        train(tmp_path, pets, monitor=stopper, **fields)
    assert not (tmp_path / "model.json").exists()
    resumed = train(tmp_path, pets, monitor=monitoring(on_start=starts.append), **fields)
    assert (starts[-1].done, resumed) == (2, train(tmp_path, pets, label="kind", rounds=5))


def test_a_failure_half_way_leaves_the_earlier_output(tmp_path, pets, client, monkeypatch, write):
    train(tmp_path, pets, label="kind")
    monkeypatch.setattr("gpuhist_dist.data.files.source.PIECE_BYTES", 2000)
    earlier, bad = write("earlier", "o.csv"), write(pets.read_text() + "inf,a,dog\n")
    before = set(tmp_path.iterdir())
    with pytest.raises(DataError, match="row 301: column 'size' has 'inf'"):
        run(client, data=bad, model=tmp_path / "model.json", out=earlier)
    assert earlier.read_text() == "earlier" and set(tmp_path.iterdir()) == before


@pytest.mark.parametrize(
    "column, params, message",
    [
        ("y", {}, "the label, column 'y', is 40; for rank:ndcg it must be a whole number"),
        ("y", {"objective": "rank:map"}, "the label, column 'y', is 40; for rank:map"),
        ("y", {"objective": "reg:logistic"}, "the label, column 'y', is 40; for reg:logistic"),
        ("y", {"objective": "rank:pairwise", "eval_metric": "map"}, "the label, .* metric map"),
        ("w", {}, "the weight, column 'w', is 40; ranking takes one weight for each query"),
    ],
    ids=range(5),
)
def test_what_training_refuses_is_named_by_its_row_in_the_file(
    tmp_path, write, client, monkeypatch, column, params, message
):
    """Training sees other row numbers: one row has no label, and the queries are scattered."""
    frame = pd.DataFrame({"x": range(8), "q": [1, 2] * 4, "w": 1, "y": [None, *[1, 0] * 3, 1]})
    frame.loc[6, column] = 40
    fields = {"label": "y", "query": "q", "weight": "w", "drop_unlabelled": True, "params": params}
    monkeypatch.setattr("gpuhist_dist.data.files.source.PIECE_BYTES", 30)
    for where in [None] if params else [None, client]:
        with pytest.raises(DataError, match=rf"data\.csv, row 7: {message}"):
            train(tmp_path, write(frame.to_csv(index=False)), where, **fields)


def test_an_output_that_cannot_be_written_is_refused_first(tmp_path, pets):
    for out, message in [
        (tmp_path / "absent/model.json", "No such file"),
        (tmp_path, "not a regular file"),
        (pets, "an input of this job"),
    ]:
        with pytest.raises(StorageError, match=message):
            run(data=pets, label="no such column", out=out)


def test_a_cluster_gives_the_same_files_and_warnings(tmp_path, pets, client, monkeypatch, write):
    fields = {"label": "kind", "valid_fraction": 0.2}
    model, scores = train(tmp_path, pets, **fields), predict(tmp_path, pets, id="size")
    monkeypatch.setattr("gpuhist_dist.data.files.source.PIECE_BYTES", 700)
    assert train(tmp_path, pets, client, **fields) == model
    assert predict(tmp_path, pets, client, id="size").equals(scores)
    with pytest.warns(GPUHistWarning, match="column 'coat'") as caught:
        predict(tmp_path, write(pets.read_text().replace(",a,", ",new,")), client)
    assert len(caught) == 1


def test_two_labels_on_a_cluster(tmp_path, write, client, monkeypatch):
    data = write(PETS.assign(twice=PETS["size"] * 2, row=PETS.index).to_csv(index=False))
    fields = {"label": ["size", "twice"], "valid_fraction": 0.2}
    expected = train(tmp_path, data, **fields)
    monkeypatch.setattr("gpuhist_dist.data.files.source.PIECE_BYTES", 2000)
    assert train(tmp_path, data, client, **fields) == expected
    assert list(predict(tmp_path, data)) == ["prediction_0", "prediction_1"]


def test_jobs_that_ask_for_some_workers_run_side_by_side(tmp_path, pets, client):
    both_running = threading.Barrier(2, timeout=120)

    def meet(text):
        if text.startswith("rows on each rank"):  # said once the job has its workers
            assert text.endswith(": 300")
            both_running.wait()

    def job(name):
        fields = {"label": "kind", "rounds": 2, "workers": 1, "params": {"verbosity": 2}}
        run(client, monitoring(log=meet), data=pets, out=tmp_path / name, **fields)
        return (tmp_path / name).read_bytes()

    with ThreadPoolExecutor(2) as pool:
        models = list(pool.map(job, ["first.json", "second.json"]))
    assert models == [train(tmp_path, pets, label="kind", rounds=2)] * 2


def test_the_command_line_on_a_scheduler(tmp_path, pets, client, capsys):
    out, address = tmp_path / "remote.json", client.scheduler.address
    arguments = f"train {pets} --label kind --rounds 3 --out {out} --scheduler {address}"
    (pem := tmp_path / "cluster.pem").write_text(client.security.credentials)
    tls = {f"distributed.comm.tls.{key}": str(pem) for key in ("ca-file", "client.cert")}
    with dask.config.set(tls), pytest.raises(SystemExit, match="0"):
        main(arguments.split())
    assert "which has 2 workers" in capsys.readouterr().err
    assert out.read_bytes() == train(tmp_path, pets, label="kind")


def test_libsvm_with_queries_on_a_cluster(tmp_path, client, monkeypatch, write):
    X = scipy.sparse.random(120, 6, 0.5, "csr", random_state=0).ceil()
    label, qid = RNG.integers(0, 3, 120), np.arange(120) // 8
    lines = [
        f"{y} qid:{q} " + " ".join(f"{index}:1" for index in row.indices)
        for y, q, row in zip(label, qid, X, strict=True)
    ]
    booster = gh.train({"objective": "rank:ndcg"}, gh.DMatrix(X, label, qid=qid), 3)
    monkeypatch.setattr("gpuhist_dist.data.files.source.PIECE_BYTES", 500)
    path = write("\n".join(lines), "rows.txt")
    assert train(tmp_path, path, client) == booster.save_raw("json")
    scores = predict(tmp_path, path, client)["prediction"]
    np.testing.assert_array_equal(scores, booster.inplace_predict(X))


def flights_three_ways(tmp_path, every):
    """As one raw CSV file, as a folder of Parquet files, and as a frame."""
    header, *lines = zipfile.Path(flights_path(), "flights.csv").read_text().splitlines(True)
    path = tmp_path / "flights.csv"
    path.write_text(header + "".join(lines[::every]))
    frame = pd.read_csv(path, parse_dates=["time_hour"])
    (tmp_path / "parts").mkdir()
    for number, rows in enumerate(
        [slice(0, 10), slice(10, 10), slice(10, 2000), slice(2000, None)]
    ):
        frame[rows].to_parquet(tmp_path / f"parts/part.{number}.parquet")
    return path, tmp_path / "parts", frame


FLIGHTS_JOB = {"label": "arr_delay", "ignore": LEAKS, "drop_unlabelled": True, "delimiter": ","}


def test_flights_give_one_model_from_csv_parquet_and_pandas(tmp_path, client, monkeypatch):
    csv, parquet, frame = flights_three_ways(tmp_path, every=40)
    frame = frame.dropna(subset="arr_delay").drop(columns=LEAKS)
    label = frame.pop("arr_delay")
    expected = gh.train({}, gh.DMatrix(frame, label), 3).save_raw("json")
    assert json.loads(expected)["learner"]["feature_types"].count("c") == 4
    monkeypatch.setattr("gpuhist_dist.data.files.source.PIECE_BYTES", 200_000)
    for data in (csv, parquet):
        for where in (None, client):
            assert train(tmp_path, data, where, **FLIGHTS_JOB) == expected


def test_a_killed_worker_has_its_files_read_again(tmp_path, pets, client, monkeypatch):
    victims = [min(client.run(os.getpid).values())]

    def kill(update):
        if victims:
            os.kill(victims.pop(), signal.SIGKILL)

    fields = {"label": "size", "rounds": 150, "valid_fraction": 0.2}
    expected = train(tmp_path, pets, **fields)
    monkeypatch.setattr("gpuhist_dist.data.files.source.PIECE_BYTES", 700)
    fields["workers"] = "all"  # auto would take one, which need not be the victim
    with pytest.warns(GPUHistWarning, match="training goes on"):
        assert train(tmp_path, pets, client, monitoring(kill), **fields) == expected
    client.wait_for_workers(2)


@pytest.mark.gpu
def test_flights_on_the_gpu_give_the_bytes_of_the_cpu(tmp_path, monkeypatch):
    from gpuhist_dist.dask.cluster.local import local_cluster

    csv, parquet, _ = flights_three_ways(tmp_path, every=1)
    job = {**FLIGHTS_JOB, "rounds": 10}
    expected = train(tmp_path, parquet, params={"device": "cpu"}, **job)
    scores = predict(tmp_path, parquet, params={"device": "cpu"})
    monkeypatch.setattr("gpuhist_dist.data.files.source.PIECE_BYTES", 8_000_000)
    with local_cluster(1, "cuda") as client:
        for data in (csv, parquet):
            assert train(tmp_path, data, client, params={"device": "cuda"}, **job) == expected
        assert predict(tmp_path, csv, client, params={"device": "cuda"}, delimiter=",").equals(
            scores
        )
