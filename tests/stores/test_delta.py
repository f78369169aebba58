import datetime
import json
import shutil
import struct
import sys
import uuid
import zlib
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, WriterProperties, write_deltalake

import gpuhist_dist as gh
from gpuhist_dist.data.files.listing import list_files
from gpuhist_dist.monitor import Monitor
from tests.dask.clusters import signal_on_call
from tests.jobs.reading import read
from tests.jobs.running import predict, train
from tests.stores.rows import PARAMS, frame

Z85 = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"


@pytest.fixture(params=["local", "s3"])
def publish(request, s3):
    """Gives the location to read the table "t" from, under a name that needs escaping."""

    def publish():
        if request.param == "local":
            return shutil.copytree("t", f"{uuid.uuid4().hex}/my table=é#")
        s3.put_folder(url := f"{s3.new_bucket()}/my table=é#", Path("t"))
        return url

    return publish


def assert_holds(location, expected):
    """The table gives the rows and types of a plain Parquet file, in any order."""
    pq.write_table(pa.table(expected), "expected.parquet")
    found, plain = (read(one, label="y") for one in (location, "expected.parquet"))
    assert found.schema == plain.schema
    assert sorted(zip(found.label, found.rows, strict=True)) == sorted(
        zip(plain.label, plain.rows, strict=True)
    )


def last_action(kind):
    lines = (line for log in sorted(Path("t/_delta_log").glob("*.json")) for line in log.open())
    return [action[kind] for action in map(json.loads, lines) if kind in action][-1]


def commit(**actions):
    """For what deltalake cannot write, by Delta's protocol."""
    version = len(list(Path("t/_delta_log").glob("*.json")))
    lines = [json.dumps({kind: action}) + "\n" for kind, action in actions.items()]
    Path(f"t/_delta_log/{version:020}.json").write_text("".join(lines))


def with_column(position, **changes):
    metadata = last_action("metaData")
    schema = json.loads(metadata["schemaString"])
    schema["fields"][position] |= changes
    return metadata | {"schemaString": json.dumps(schema)}


def with_features(*names):
    versions = {"minReaderVersion": 3, "minWriterVersion": 7}
    return versions | {"readerFeatures": names, "writerFeatures": names}


def test_only_live_rows_are_read(publish):
    write_deltalake("t", frame(seed=1))
    write_deltalake("t", frame(seed=2), mode="overwrite")
    DeltaTable("t").create_checkpoint()
    write_deltalake("t", frame(seed=3), mode="append")
    DeltaTable("t").delete("a > 1")
    assert_holds(
        publish(), pd.concat([frame(seed=2), frame(seed=3)]).query("a <= 1").to_dict("list")
    )


def test_partition_values_and_types_come_from_the_log(publish):
    rows = {
        "code": ["007", "7", "a b/50%é", None, "NA"],
        "y": [1.0, 2, 3, 4, 5],
        "n": [10, 2, None, 2, -1],
        "day": [datetime.date(2024, 1, n) for n in (1, 1, 2, 3, 4)],
        "flag": [True, False, True, None, True],
        "x": [5, 4, 3, 2, 1],
    }
    write_deltalake("t", pa.table(rows), partition_by=["code", "n", "day", "flag"])
    assert_holds(publish(), rows)


def test_columns_that_were_added_or_widened():
    write_deltalake("t", pa.table({"y": [1.0, 2], "n": pa.array([1, 2], pa.int16())}))
    commit(protocol=with_features("typeWidening"), metaData=with_column(1, type="long"))
    pq.write_table(pa.table({"NEW": ["p"], "y": [3.0], "n": [2**40]}), "t/late.parquet")
    metadata = last_action("metaData")
    schema = json.loads(metadata["schemaString"])
    schema["fields"].append({"name": "new", "type": "string", "nullable": True, "metadata": {}})
    late = {"path": "late.parquet", "size": Path("t/late.parquet").stat().st_size, "stats": None}
    commit(metaData=metadata | {"schemaString": json.dumps(schema)}, add=last_action("add") | late)
    assert_holds("t", {"y": [1.0, 2, 3], "n": [1, 2, 2**40], "new": [None, None, "p"]})


def test_a_renamed_column_under_column_mapping():
    rows = {"y": [1.0, 2], "old": [3, 4], "part": ["p", "q"]}
    mapped = {"delta.columnMapping.mode": "name"}
    write_deltalake("t", pa.table(rows), partition_by=["part"], configuration=mapped)
    commit(metaData=with_column(1, name="new"))
    assert_holds("t", {"y": [1.0, 2], "new": [3, 4], "part": ["p", "q"]})


def delete_by_vector(rows):
    """Marks rows of the last file, in a 64-bit Roaring bitmap of one array container."""
    bitmap = struct.pack("<iqi", 1681511377, 1, 0)
    bitmap += struct.pack(f"<iiHHi{len(rows)}H", 12346, 1, 0, len(rows) - 1, 16, *rows)
    name = uuid.uuid4()
    stored = b"\1" + struct.pack(">i", len(bitmap)) + bitmap + struct.pack(">I", zlib.crc32(bitmap))
    Path(f"t/deletion_vector_{name}.bin").write_bytes(stored)
    words = struct.unpack(">4I", name.bytes)
    encoded = "".join(Z85[word // 85**n % 85] for word in words for n in (4, 3, 2, 1, 0))
    vector = {"storageType": "u", "pathOrInlineDv": encoded, "offset": 1}
    vector |= {"sizeInBytes": len(bitmap), "cardinality": len(rows)}
    added = last_action("add")
    removed = {"path": added["path"], "dataChange": True, "deletionTimestamp": 1}
    commit(remove=removed, add=added | {"deletionVector": vector})


def test_deletion_vectors_across_pieces(publish, monkeypatch):
    monkeypatch.setattr("gpuhist_dist.data.files.source.PIECE_BYTES", 16)
    rows = frame(40).assign(part="a b%")
    write_deltalake(
        "t",
        rows,
        partition_by=["part"],
        configuration={"delta.enableDeletionVectors": "true"},
        writer_properties=WriterProperties(max_row_group_size=10),
    )
    deleted = [0, 9, *range(10, 20), 25]
    delete_by_vector(deleted)
    assert_holds(location := publish(), rows.drop(deleted).to_dict("list"))
    train(Path(), location, label="y", params=PARAMS)
    scores = predict(Path(), location, id=["y"])
    assert scores["y"].tolist() == rows.drop(deleted)["y"].tolist()


def test_a_job_keeps_its_version_when_a_worker_is_lost(client, tmp_path):
    for seed in range(4):
        write_deltalake("t", frame(seed=seed), mode="append")
    fit = {"data": tmp_path / "t", "label": "y", "params": PARAMS}
    expected, before = train(tmp_path, **fit), set(client.nthreads())

    def overwrite(location, paths):  # called once the files are listed
        write_deltalake("t", frame(seed=9), mode="overwrite")

    signal_on_call(client, min(before), "gpuhist_dist.training.session", "Session.__init__", 1)
    monitor = Monitor(approve=overwrite)
    with pytest.warns(gh.GPUHistWarning, match="is gone"):
        assert train(tmp_path, client=client, monitor=monitor, workers="all", **fit) == expected
    assert min(before) not in client.nthreads()
    assert train(tmp_path, **fit) != expected


def test_deltalake_takes_our_credentials(s3, bucket, monkeypatch):
    write_deltalake("t", frame())
    s3.put_folder(f"{bucket}/t", Path("t"))
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    with pytest.raises(gh.DataError, match="no AWS credentials"):
        list_files(f"{bucket}/t")
    assert not s3.served
    Path("credentials").write_text("[default]\naws_access_key_id=mine\naws_secret_access_key=s")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", "credentials")
    assert len(list_files(f"{bucket}/t")) == 1
    assert {one.role for one in s3.served} == {"mine"}
    assert any(one.path.endswith("0.json") for one in s3.served)


@pytest.mark.parametrize(
    "fault, message",
    [
        ("feature", "feature variantType is not supported"),
        ("mapping", "column mapping by id is not supported"),
        ("../rows.parquet", "a file outside its folder"),
        ("%2E%2E/rows.parquet", "a file outside its folder"),
        ("file:///rows.parquet", "a file outside its folder"),
        ("linked", "its log is behind a link"),
        ("vacuumed", r"cannot read .*\.parquet: No such file"),
        ("emptied", "version 1 holds no rows"),
        ("damaged", "cannot read the Delta Lake table t: "),
        ("extra", r"pip install '\.\[delta\]'"),
    ],
)
def test_what_cannot_be_read_is_refused_by_name(monkeypatch, fault, message):
    mapped = {"delta.columnMapping.mode": "name"} if fault == "mapping" else None
    write_deltalake("t", frame(), configuration=mapped)
    if fault == "feature":
        commit(protocol=with_features("variantType"))
    elif fault == "mapping":
        metadata = last_action("metaData")
        metadata["configuration"]["delta.columnMapping.mode"] = "id"
        commit(metaData=metadata)
    elif fault == "linked":
        Path("t/_delta_log").symlink_to(Path("t/_delta_log").rename("elsewhere").resolve())
    elif fault == "vacuumed":
        next(Path("t").glob("*.parquet")).unlink()
    elif fault == "emptied":
        DeltaTable("t").delete()
    elif fault == "damaged":
        Path(f"t/_delta_log/{1:020}.json").write_text('{"add": {"pa')
    elif fault == "extra":
        monkeypatch.setitem(sys.modules, "deltalake", None)
    else:
        commit(add=last_action("add") | {"path": fault})
    with pytest.raises(gh.DataError, match=message):
        read("t", label="y")


def test_a_folder_that_deltalake_would_take_for_another():
    write_deltalake("tA", frame())
    shutil.copytree("tA", "t%41")
    with pytest.raises(gh.DataError, match="an escape such as"):
        list_files("t%41")
