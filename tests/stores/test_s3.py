import gzip
import io
import os
import pickle
import socket
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from deltalake import write_deltalake
from pyarrow import csv

import gpuhist_dist as gh
from gpuhist_dist import dask as dgh
from gpuhist_dist import storage
from gpuhist_dist.data.files.listing import list_files
from tests.jobs.reading import read
from tests.jobs.running import predict, train
from tests.stores.rows import FIT, PARAMS, frame, listed

MIB = 2**20


def test_training_and_prediction_equal_those_on_local_files(run, s3, bucket):
    for name, seed in ("t/m=1/a b+é%20.parquet", 1), ("t/m=2/0.parquet", 2):
        Path(name).parent.mkdir(parents=True)
        frame(seed=seed).to_parquet(name)
    frame().assign(m=1).to_csv("v.csv.gz", index=False)
    s3.put_folder(bucket, Path())
    for top in ".", bucket:
        run(f"train {top}/t {FIT} --valid {top}/v.csv.gz --out {top}/m.json")
        for out in "p.csv", "p.parquet":
            run(f"predict {top}/m.json {top}/t --out {top}/{out}")
    made = s3.contents(bucket)
    assert made == {str(path): path.read_bytes() for path in Path().rglob("*.*")}
    assert s3.unfinished_uploads(bucket) == 0
    assert "an input of this job" in run(f"predict m.json {bucket}/t --out {bucket}/t/p.csv", 1)


def test_from_files_gives_the_commands_model(s3, bucket, client, tmp_path):
    for seed in range(3):
        write_deltalake("t", frame(seed=seed), mode="append")
    s3.put_folder(url := f"{bucket}/t", Path("t"))
    train(tmp_path, "t", label="y", params=PARAMS)
    expected = gh.Booster(model_file="model.json").get_dump()
    for kind in gh.DMatrix, gh.QuantileDMatrix:
        assert gh.train(PARAMS, kind.from_files(url, label="y"), 3).get_dump() == expected
    matrix = dgh.DaskQuantileDMatrix.from_files(client, url, label="y")
    assert dgh.train(client, PARAMS, matrix, 3)["booster"].get_dump() == expected


def test_models_and_matrices_are_saved_and_loaded(bucket):
    matrix = gh.DMatrix(np.eye(3), [1, 2, 3])
    booster = gh.train(PARAMS, matrix, 1)
    booster.save_model(f"{bucket}/model.ubj")
    matrix.save_binary(f"{bucket}/rows")
    other_scheme = bucket.replace("s3:", "s3a:")
    assert gh.Booster(model_file=f"{other_scheme}/model.ubj").save_raw() == booster.save_raw()
    assert gh.DMatrix(f"{bucket}/rows").get_label().tolist() == [1, 2, 3]
    with pytest.raises(gh.ModelError, match=r"absent\.json: there is no such file"):
        gh.Booster(model_file=f"{bucket}/absent.json")
    fitted, loaded = (
        gh.XGBRegressor(n_estimators=1, **PARAMS).fit(np.eye(3), [1, 2, 3]),
        gh.XGBRegressor(),
    )
    fitted.save_model(f"{bucket}/folder/model.ubj")
    loaded.load_model(f"{bucket}/folder/model.ubj")
    assert loaded.get_booster().get_dump() == fitted.get_booster().get_dump()
    with pytest.raises(gh.StorageError, match="not a regular file"):
        booster.save_model(f"{bucket}/folder")


@pytest.mark.parametrize("role", ["admin", "no-delete"])
def test_a_fit_resumes_from_checkpoints(run, s3, bucket, monkeypatch, role):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", role)
    matrix = gh.DMatrix(frame()[["a", "b"]], frame()["y"])
    epochs = []

    class Count(gh.callback.TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            epochs.append(epoch)

    for rounds in 1, 2, 3, 4:
        params = PARAMS | {"checkpoint_dir": f"{bucket}/c"}
        booster = gh.train(params, matrix, rounds, callbacks=[Count()])
    assert epochs == [0, 1, 2, 3]
    assert booster.get_dump() == gh.train(PARAMS, matrix, 4).get_dump()
    kept = [3, 4] if role == "admin" else range(5)
    assert sorted(s3.contents(bucket)) == [f"c/checkpoint-{n:06}.zip" for n in kept]
    run(f"inspect {bucket}/c/checkpoint-000004.zip")


def test_the_callback_that_saves_models_takes_a_url(s3, bucket):
    saver = gh.callback.TrainingCheckPoint(f"{bucket}/c/", interval=1)
    gh.train(PARAMS, gh.DMatrix(np.eye(3), [1, 2, 3]), 2, callbacks=[saver])
    assert list(s3.contents(bucket)) == ["c/model_1.ubj"]


@pytest.fixture(scope="module")
def wide():
    values = np.random.default_rng(0).random((100_000, 20))
    return pd.DataFrame(values, columns=[f"x{n}" for n in range(19)] + ["y"])


@pytest.mark.parametrize("case", ["whole", "two columns", "csv"])
def test_few_more_bytes_are_fetched_than_are_needed(s3, bucket, wide, case, monkeypatch):
    monkeypatch.setattr("gpuhist_dist.data.files.source.PIECE_BYTES", 4 * MIB)
    if case == "csv":
        head, _, rows = wide[:1000].to_csv(index=False).encode().partition(b"\n")
        name, content = "rows.csv", head + b"\n" + rows * 30
    else:
        name, content = "rows.parquet", wide.to_parquet(row_group_size=50_000, compression=None)
    s3.put(f"{bucket}/{name}", content)
    ignore = list(wide.columns[1:-1]) if case == "two columns" else []
    train(Path(), f"{bucket}/{name}", label="y", ignore=ignore, rounds=1, params=PARAMS)
    needed = len(content) / (10 if ignore else 1)
    assert 0.99 < sum(one.size for one in s3.served) / needed <= 1.2
    assert len(s3.served) < 25


@pytest.mark.parametrize("name", ["rows.parquet", "rows.csv.gz"])
def test_a_cluster_fetches_a_piece_once_however_many_workers_train_on_it(
    s3, bucket, wide, client, name, tmp_path, monkeypatch
):
    monkeypatch.setattr("gpuhist_dist.data.files.source.PIECE_BYTES", 4 * MIB)
    rows = wide[:60_000].assign(shop=np.arange(60_000) // 7000).astype({"shop": str})
    if name.endswith("parquet"):
        rows.to_parquet(name)
    else:
        csv.write_csv(pa.table(rows), text := io.BytesIO())
        Path(name).write_bytes(gzip.compress(text.getvalue(), 1))
    s3.put(url := f"{bucket}/{name}", content := Path(name).read_bytes())
    matrix = dgh.DaskDMatrix.from_files(client, url, label="y", categorical="shop")
    booster = dgh.train(client, PARAMS, matrix, 3)["booster"]
    assert 0.99 < sum(one.size for one in s3.served) / len(content) <= 1.2
    fit = {"label": "y", "categorical": "shop", "params": PARAMS}
    assert booster.save_raw("json") == train(tmp_path, name, **fit)


def test_the_pieces_of_a_file_share_its_footer(s3, bucket, wide, monkeypatch):
    monkeypatch.setattr("gpuhist_dist.data.files.source.PIECE_BYTES", 16)
    content = wide[:4000].to_parquet(row_group_size=500)
    s3.put(f"{bucket}/rows.parquet", content)
    assert gh.DMatrix.from_files(f"{bucket}/rows.parquet", label="y").num_row() == 4000
    assert sum(one.size for one in s3.served) <= 1.2 * len(content)


def test_a_listing_takes_few_requests_and_is_always_fresh(s3, bucket):
    for n in range(1100):
        s3.put(f"{bucket}/t/day{n}/0.parquet", b"rows")
    s3.put(f"{bucket}/t/other.parquet", b"rows")
    # Three of the requests look for a table's log, in each of the two folders above.
    for pattern in "day*/*.parquet", "day*":
        s3.served.clear()
        assert listed(f"{bucket}/t/{pattern}") == [f"day{n}/0.parquet" for n in range(1100)]
        assert len(s3.served) <= 12
    s3.put(f"{bucket}/new/1.csv", b"rows")
    assert listed(f"{bucket}/new") == ["new/1.csv"]
    s3.put(f"{bucket}/new/2.csv", b"rows")
    assert listed(f"{bucket}/new") == ["new/1.csv", "new/2.csv"]
    assert listed(f"{bucket}/new/*.csv") == ["1.csv", "2.csv"]


def test_empty_objects_that_mark_folders(s3, bucket):
    for marker in "t", "t/", "t/m=1", "t/m=1/", "t/m=1_$folder$", "empty/":
        s3.put(f"{bucket}/{marker}", b"")
    s3.put(f"{bucket}/t/m=1/0.csv", b"rows")
    s3.put(f"{bucket}/t2/0.csv", b"rows")
    for way in "t", "t/", "t/*", "t/m=1", "t/*/*", "[t]":
        assert [file.path for file in list_files(f"{bucket}/{way}")] == [f"{bucket}/t/m=1/0.csv"]
    assert len(list_files(bucket)) == 2
    with pytest.raises(gh.DataError, match="holds no data files"):
        list_files(f"{bucket}/empty")


def test_an_object_that_is_replaced_while_it_is_read(s3, bucket):
    s3.put(f"{bucket}/a.csv", b"0123456789")
    [file] = pickle.loads(pickle.dumps(list_files(bucket)))
    with pytest.raises(gh.DataError, match=r"a\.csv: it changed"), file.open_stored() as stream:
        assert stream.read_at(3, 2) == b"234"
        s3.put(f"{bucket}/a.csv", b"9876543210")
        stream.read_at(3, 5)


def test_a_download_that_breaks_off_is_tried_again(s3, bucket):
    s3.put(f"{bucket}/a.csv", b"0123456789")
    [file] = list_files(bucket)
    s3.bodies_to_cut = 2
    with file.open_stored() as stream:
        assert stream.read() == b"0123456789"
    s3.bodies_to_cut = 3
    with pytest.raises(gh.DataError, match=r"cannot read .*a\.csv"), file.open_stored() as stream:
        stream.read()


def test_a_worker_without_credentials_is_named(s3, bucket, client, tmp_path):
    s3.put(f"{bucket}/rows.parquet", frame().to_parquet())
    fit = {"data": f"{bucket}/rows.parquet", "label": "y", "params": PARAMS}
    assert train(tmp_path, client=client, **fit) == train(tmp_path, **fit)
    assert predict(tmp_path, fit["data"], client).equals(predict(tmp_path, fit["data"]))
    client.run(lambda: os.environ.pop("AWS_ACCESS_KEY_ID"))
    try:
        named = rf"{bucket}/rows.parquet on worker tcp://127.0.0.1:\d+: no AWS credentials"
        with pytest.raises(gh.DataError, match=named):
            train(tmp_path, client=client, **fit)
    finally:
        client.run(lambda: os.environ.update(AWS_ACCESS_KEY_ID="admin"))


def test_what_each_role_can_do(run, s3, bucket, monkeypatch):
    s3.put(f"{bucket}/team/t/0.parquet", frame().to_parquet())
    s3.put(f"{bucket}/private.parquet", frame().to_parquet())
    frame().to_parquet("rows.parquet")
    for role, data in ("no-delete", f"{bucket}/team/t"), ("write-only", "rows.parquet"):
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", role)
        run(f"train {data} {FIT} --out {bucket}/team/{role}.json")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "team")
    run(f"train {bucket}/team/t/*.parquet --valid {bucket}/team/t {FIT} --out {bucket}/team/m.json")
    assert "no such file" in run(f"train {bucket}/team/absent {FIT} --out m.json", 1)
    assert "AccessDenied" in run(f"train {bucket}/private.parquet {FIT} --out m.json", 1)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "read-only")
    refused = run(f"train absent.csv {FIT} --out {bucket}/m.json", 1)
    assert f"cannot write {bucket}/m.json" in refused and "AccessDenied" in refused
    models = {"team/no-delete.json", "team/write-only.json", "team/m.json"}
    assert s3.contents(bucket).keys() == {"team/t/0.parquet", "private.parquet", *models}


@pytest.mark.parametrize(
    "fault, message",
    [
        ("bucket", "there is no bucket 'misspelt'"),
        ("credentials", "no AWS credentials"),
        ("profile", "could not be found"),
        ("endpoint", "Could not connect"),
        ("extra", r"pip install '\.\[s3\]'"),
    ],
)
def test_every_way_in_and_out_raises_our_own_error(s3, monkeypatch, fault, message):
    matrix = gh.DMatrix(np.eye(3), [1, 2, 3])
    booster, url = gh.train(PARAMS, matrix, 1), "s3://misspelt/a"
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        if fault == "credentials":
            monkeypatch.delenv("AWS_ACCESS_KEY_ID")
        elif fault == "profile":
            monkeypatch.setenv("AWS_PROFILE", "absent")
        elif fault == "endpoint":
            monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{closed.getsockname()[1]}")
        elif fault == "extra":
            monkeypatch.setitem(sys.modules, "botocore.session", None)
        for attempt in (
            lambda: read(url, label="y"),
            lambda: read(f"{url}/*.csv", label="y"),
            lambda: booster.save_model(url),
            lambda: matrix.save_binary(url),
            lambda: gh.Booster(model_file=url),
            lambda: gh.DMatrix(url),
            lambda: gh.train(PARAMS | {"checkpoint_dir": url}, matrix, 1),
            lambda: storage.check_writable(url),
        ):
            with pytest.raises(gh.errors.GPUHistError, match=f"{url}.*{message}"):
                attempt()
    assert "misspelt" not in s3.buckets()


@pytest.mark.parametrize("failure", [None, "part", "completion", "interrupt"])
def test_an_upload_is_whole_or_leaves_the_old_object(s3, bucket, monkeypatch, failure):
    monkeypatch.setattr("gpuhist_dist.s3.PART_BYTES", 1000)
    monkeypatch.setattr("moto.s3.models.S3_UPLOAD_PART_MIN_SIZE", 1000)
    s3.put(f"{bucket}/a", b"old")
    s3.fails = {
        "part": lambda request: request.args.get("partNumber") == "2",
        "completion": lambda request: request.method == "POST" and "uploadId" in request.args,
    }.get(failure, s3.fails)
    content = np.random.default_rng(0).bytes(3500)

    def upload():
        with storage.atomic_writer(f"{bucket}/a") as file:
            for start, end in (0, 700), (700, 3100), (3100, 3500):
                file.write(content[start:end])
            if failure == "interrupt":
                raise KeyboardInterrupt

    if failure:
        with pytest.raises(KeyboardInterrupt if failure == "interrupt" else gh.StorageError):
            upload()
    else:
        upload()
    assert s3.contents(bucket) == {"a": b"old" if failure else content}
    assert s3.unfinished_uploads(bucket) == 0


def test_fsspecs_configuration_for_s3_is_taken(s3, bucket, monkeypatch):
    s3.put(f"{bucket}/a.csv", b"rows")
    for options, role in ({"key": "mine", "secret": "s"}, "mine"), ({"anon": "true"}, None):
        monkeypatch.setattr("fsspec.config.conf", {"s3": options | {"endpoint_url": s3.url}})
        s3.served.clear()
        assert len(list_files(bucket)) == 1
        assert {one.role for one in s3.served} == {role}
