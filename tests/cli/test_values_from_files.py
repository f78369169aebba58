"""No value changes on its way from a file to a model, or to a file of predictions."""

import contextlib
import datetime as dt
import gzip
import uuid
from decimal import Decimal
from pathlib import Path

import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gpuhist_dist as gh

FIT = "--label y --rounds 1 -p eta=1 -p lambda=0 -p objective=reg:squarederror --out m.json"


def write(path, options=None, **columns):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path, **options or {})


def written(path="p.csv"):
    return pd.read_csv(path, dtype=str, keep_default_na=False)


def model(run, data, options=""):
    run(f"train {data} {FIT} {options}")
    return Path("m.json").read_bytes()


@pytest.fixture
def model_of_x():
    gh.train({}, gh.DMatrix(pd.DataFrame({"x": [1.0, 2.0]}), [1, 2]), 1).save_model("m.json")


@pytest.mark.parametrize("store_schema", [False, True])
def test_int96_times_keep_their_value(run, store_schema):
    days = ["0001-01-01", "1500-06-01", "2024-01-01", "9999-12-31"]
    far = pa.array(list(map(dt.datetime.fromisoformat, days)), pa.timestamp("us"))
    fine = pa.array([-1, 1, None, 1_700_000_000_123_456_789], pa.timestamp("ns"))
    columns = {"at": far, "fine": fine, "y": [1.0, 2.0, 3.0, 4.0]}
    write("plain.parquet", **columns)
    spark = {"use_deprecated_int96_timestamps": True, "store_schema": store_schema}
    write("spark.parquet", spark, **columns)
    assert model(run, "spark.parquet") == model(run, "plain.parquet")
    run("predict m.json spark.parquet --id at,fine --out p.parquet")
    assert pq.read_table("p.parquet").columns[:2] == pa.table(columns).columns[:2]


NOON, DAY = dt.datetime(2024, 1, 2, 12), dt.date(2024, 1, 1)
IDS = {
    "zeros": ([7], ["007"], ["7", "007"], pa.string()),
    "text first": (["007"], [7], ["007", "7"], pa.large_string()),
    "wider": (pa.array([1], pa.int8()), [2**62 + 1], ["1", str(2**62 + 1)], pa.int64()),
    "signs": ([-1], pa.array([2**64 - 1], pa.uint64()), ["-1", str(2**64 - 1)], pa.string()),
    "whole floats": ([1e15], [2**53 + 1], [str(10**15), str(2**53 + 1)], pa.int64()),
    "fractions": ([0.5], [2**53 + 1], ["0.5", str(2**53 + 1)], pa.string()),
    "floats": (pa.array([0.1], pa.float32()), [0.1 + 1e-9], ["0.1", "0.100000001"], pa.string()),
    "decimals": ([0.5], [Decimal("12345678901234567.1")], ["0.5", "12345678901234567.1"], None),
    "flags": ([True], [2], ["true", "2"], pa.string()),
    "times": ([DAY], [NOON], [f"{DAY} 00:00:00.000000", f"{NOON}.000000"], pa.timestamp("us")),
    "none first": ([None], ["007"], ["", "007"], pa.string()),
    "coded": (pa.array(["a"]).dictionary_encode(), ["007"], ["a", "007"], pa.string()),
}


@pytest.mark.parametrize("case", IDS)
def test_ids_are_written_in_a_type_that_holds_those_of_all_files(run, model_of_x, case):
    first, second, texts, dtype = IDS[case]
    write("t/0.parquet", x=[1.0], key=first)
    write("t/1.parquet", x=[1.0], key=second)
    run("predict m.json t --id key --out p.csv")
    assert written()["key"].tolist() == texts
    run("predict m.json t --id key --out p.parquet")
    found = pq.read_schema("p.parquet").field("key").type
    assert dtype is None or str(found).removeprefix("large_") == str(dtype).removeprefix("large_")


def test_ids_that_no_type_holds_are_refused(run, model_of_x):
    write("t/0.parquet", x=[1.0], key=[1])
    write("t/1.parquet", x=[1.0], key=[[1]])
    said = run("predict m.json t --id key --out p.parquet", 1)
    assert "1.parquet: the id, column 'key'" in said


def test_folder_keys_are_read_as_the_column_that_they_were(run):
    keys = ["NA", "None", "null", "?", "-", "a", " a", "a/b=%20", "São\xa0Paulo", "007", None]
    table = pa.table({"y": 2.0 ** np.arange(len(keys)), "region": keys})
    pq.write_table(table, "plain.parquet")
    pq.write_to_dataset(table, "t", partition_cols=["region"])
    assert model(run, "t", "-p max_depth=12") == model(run, "plain.parquet", "-p max_depth=12")
    run("predict m.json t --id region,y --out p.parquet")
    scores = pq.read_table("p.parquet").sort_by("y")
    assert scores["region"].to_pylist() == keys
    np.testing.assert_allclose(scores["prediction"], table["y"], atol=1e-3)
    run("train t --label region --drop-unlabelled --rounds 1 --out m.json")
    assert '"NA"' in gh.Booster(model_file="m.json").attr("gpuhist_classes")


def test_folder_keys_that_are_numbers(run):
    for key, y in ("007", 1.0), ("7", 2.0), ("__HIVE_DEFAULT_PARTITION__", 3.0):
        write(f"t/code={key}/0.parquet", y=[y])
    assert "code=007 and code=7 are taken for one number" in run(f"train t {FIT}")
    assert "warning" not in run(f"train t {FIT} --categorical code")
    run("predict m.json t --id code --out p.csv")
    assert written().to_numpy().tolist() == [["007", "1"], ["7", "2"], ["", "3"]]
    write("t/code=NA/0.parquet", y=[4.0])
    assert "--missing 'NA'" in run(f"train t {FIT}", 1)
    run(f"train t {FIT} --missing NA")

    write("u/rate=1.250/0.parquet", y=[1.0])
    write("u/rate=2.500/0.parquet", y=[2.0])
    assert model(run, "u", "--decimal-comma") == model(run, "u")
    write("u/rate=3/rate=4/0.parquet", y=[2.0])
    assert "give column 'rate' two values" in run(f"train u {FIT}", 1)


OLD = dt.datetime(1970, 1, 1)
TOKYO = dt.timezone(dt.timedelta(hours=9))
MARKED = {
    "integers": ("-999.0", [-999, 5], pa.int32()),
    "exponent": ("-9.99e2", [-999, 5], pa.int64()),
    "comma": ("-999,5 --decimal-comma", [-999.5, 5], pa.float64()),
    "float32": ("-999.9", [-999.9, 5], pa.float32()),
    "float16": ("-999", np.array([-999, 5], np.float16), pa.float16()),
    "decimals": ("-999", [Decimal("-999.00"), Decimal(5)], pa.decimal128(6, 2)),
    "coded": ("gone", ["gone", "here"], pa.dictionary(pa.int32(), pa.string())),
    "UTC": ("1970-01-01", [OLD, NOON], pa.timestamp("us", "UTC")),
    "zoned": ("1970-01-01", [OLD.replace(tzinfo=TOKYO), NOON], pa.timestamp("ns", "+09:00")),
    "zoned mark": ("1970-01-01T09:00+09:00", [OLD, NOON], pa.timestamp("ms")),
    "dates": ("1970-01-01T00:00:00", [OLD.date(), DAY], pa.date32()),
    "date format": ("01/01/1970 --date-format %d/%m/%Y", [OLD, NOON], pa.timestamp("us")),
    "clock": ("0:00", [dt.time(0), dt.time(9)], pa.time32("ms")),
    "durations": ("99:00:00", [dt.timedelta(hours=99), dt.timedelta(1)], pa.duration("s")),
}


@pytest.mark.parametrize("case", MARKED)
def test_a_mark_is_missing_however_parquet_stores_it(run, case):
    options, values, dtype = MARKED[case]
    cells = pa.array(values, dtype)
    write("marked.parquet", c=cells.take([0, 1, None]), y=[1.0, 5.0, 9.0])
    write("null.parquet", c=cells.take([None, 1, None]), y=[1.0, 5.0, 9.0])
    assert model(run, "marked.parquet", f"--missing {options}") == model(run, "null.parquet")


@pytest.mark.parametrize(
    "mark, cell, other",
    [
        ("-999.0", "-999", "5"),
        ("1970-01-01", "1970-01-01T00:00:00Z", "2024-01-01"),
        ("1970-01-01", "1970-01-01T00:00:00+09:00", "2024-01-01"),
        ("0:00", "00:00:00", "09:00"),
    ],
)
def test_a_mark_is_missing_however_csv_writes_it(run, mark, cell, other):
    for name, first in ("marked", cell), ("null", ""):
        Path(f"{name}.csv").write_text(f"c,y\n{first},1\n{other},5\n,9\n")
    assert model(run, "marked.csv", f"--missing {mark}") == model(run, "null.csv")


def test_libsvm_marks_and_repeated_indices(run):
    for name, first in ("marked", "0:-999"), ("null", ""), ("twice", "0:1 0:2"):
        Path(f"{name}.svm").write_text(f"1.5 {first}\n5 0:5\n9\n")
    run("train null.svm --rounds 2 --out null.json")
    run("train marked.svm --rounds 2 --missing -999.0 --out marked.json")
    assert Path("marked.json").read_bytes() == Path("null.json").read_bytes()
    assert "line 1: index 0 is given twice" in run("train twice.svm --out m.json", 1)


SALES = "city,area,y\n" + "".join(f"c{row % 2},{40 + row},{row}.5\n" for row in range(8))


@pytest.mark.parametrize(
    "last, options",
    [
        ("Total,348,32", ""),
        ("Grand total:,,32", "--ignore city"),
        ("Gesamt,348,32", ""),
        (",348,32\n,,", ""),
    ],
)
def test_a_closing_total_is_warned_of(run, last, options):
    Path("a.csv").write_text(f"{SALES}{last}\n")
    assert "a.csv, row 9: this last row looks like a total" in run(f"train a.csv {FIT} {options}")


@pytest.mark.parametrize("last", ["Total,1,2\nc0,3,4\nTotal,5,6", "Total Recall,900,70"])
def test_an_ordinary_last_row_is_not(run, last):
    Path("a.csv").write_text(f"{SALES}{last}\n")
    assert "warning" not in run(f"train a.csv {FIT}")


@pytest.mark.parametrize("remote", [False, True])
@pytest.mark.parametrize(
    "name, log",
    [
        ("Delta", "_delta_log/00000000000000000000.json"),
        ("Hudi", ".hoodie/hoodie.properties"),
        ("Iceberg", "metadata/v1.metadata.json"),
    ],
)
def test_a_table_with_a_log_is_refused_by_name(run, tmp_path, name, log, remote):
    lake = f"memory://{uuid.uuid4().hex}" if remote else str(tmp_path / "lake")
    rows = pd.DataFrame({"x": [1, 2], "y": [1.5, 2]}).to_parquet()
    files = {"t/data/m=1/a.parquet": rows, f"t/{log}": b"{}"}
    files |= {"plain/a.parquet": rows, "plain/metadata/about.json": b"{}"}
    for path, content in files.items():
        with fsspec.open(f"{lake}/{path}", "wb") as file:
            file.write(content)
    for way in "/t", "", "/t/data", "/t/data/m=1", "/t/data/*/*.parquet", "/**/*.parquet", "/t*":
        assert f" {name} " in run(f"train {lake}{way} {FIT}", 1)
    assert model(run, f"{lake}/plain") == model(run, f"{lake}/t/data/m=1/a.parquet")


X, Y = np.arange(20.0), np.arange(20) / 2


def test_a_model_of_a_partitioned_folder_scores_one_partition(run):
    for month in 1, 2:
        write(f"t/month={month}/0.parquet", x=X, y=Y * month)
    model(run, "t")
    run("predict m.json t --id month --out all.csv")
    for part in "t/month=2", "t/month=2/0.parquet":
        run(f"predict m.json {part} --id month --out p.csv")
        assert written().equals(written("all.csv")[20:].reset_index(drop=True))
    assert gh.Booster(model_file=model(run, "t/month=2")).feature_names == ["x"]


def test_parquet_named_as_if_it_were_packed_and_packed_indeed(run):
    write("a.parquet", x=X, y=Y)
    write("inner.parquet.gz", {"compression": "gzip"}, x=X, y=Y)
    Path("outer.parquet.gz").write_bytes(gzip.compress(Path("a.parquet").read_bytes()))
    expected = model(run, "a.parquet")
    assert model(run, "inner.parquet.gz") == model(run, "outer.parquet.gz") == expected


def test_a_column_of_nan_fits_the_text_of_the_next_file(run):
    write("t/0.parquet", c=[np.nan] * 20, y=Y)
    write("t/1.parquet", c=["a", "b"] * 10, y=Y)
    write("one.parquet", c=[None] * 20 + ["a", "b"] * 10, y=[*Y, *Y])
    assert model(run, "t") == model(run, "one.parquet")


@pytest.mark.parametrize("frequency", ["M", "Q-NOV", "W"])
@pytest.mark.parametrize("registered", [True, False])
def test_a_period_is_a_date_as_it_is_in_a_frame(run, frequency, registered):
    months = pd.period_range("2024-01", periods=20, freq=frequency).insert(3, pd.NaT)[:20]
    frame = pd.DataFrame({"month": months})
    frame.assign(y=Y).to_parquet("a.parquet")
    params = {"eta": 1, "lambda": 0}
    expected = gh.train(params, gh.DMatrix(frame, Y), 1)
    with contextlib.ExitStack() as stack:
        if not registered:  # as in a process that has not imported pandas
            stack.callback(pa.register_extension_type, pa.array(months).type)
            pa.unregister_extension_type("pandas.period")
        assert model(run, "a.parquet") == expected.save_raw("json")
        run("predict m.json a.parquet --out p.parquet")
    scores = pq.read_table("p.parquet")["prediction"]
    np.testing.assert_array_equal(scores, expected.inplace_predict(frame))


def test_a_quoted_cell_of_three_lines_needs_no_delimiter(run):
    Path("a.csv").write_text('y,note\n1.5,"we \n""met"" \nthere"\n2.5,none yet\n')
    run("train a.csv --label 0 --header --rounds 1 --out m.json")
    notes = gh.Booster(model_file="m.json").get_categories()["note"]
    assert tuple(notes) == ("none yet", 'we \n"met" \nthere')


def test_a_uuid_is_an_id_but_no_feature(run, model_of_x):
    key = uuid.UUID(int=7)
    write("t/0.parquet", x=[1.0, 2.0], key=pa.array([key.bytes, None], pa.uuid()), y=[1.5, 2])
    run("predict m.json t --id key --out p.csv")
    assert written()["key"].tolist() == [str(key), ""]
    run("predict m.json t --id key --out p.parquet")
    assert pq.read_table("p.parquet")["key"].to_pylist() == [key, None]
    assert "0.parquet: column 'key' must hold numbers" in run(f"train t {FIT}", 1)
    write("t/1.parquet", x=[1.0], key=["later"])
    run("predict m.json t --id key --out p.csv")
    assert written()["key"].tolist() == [str(key), "", "later"]
    write("bytes.parquet", x=[1.0], key=[b"\xff"])
    said = run("predict m.json bytes.parquet --id key --out p.csv", 1)
    assert "column 'key' has type binary, which only a .parquet file" in said


def test_an_id_in_an_unknown_time_zone_is_named(run, model_of_x):
    write("a.parquet", x=[1.0], at=pa.array([0], pa.timestamp("ms", "Mars/Olympus")))
    assert "column 'at' has type" in run("predict m.json a.parquet --id at --out p.csv", 1)


def test_a_parquet_column_without_a_name_is_left_out(run):
    write("a.parquet", **{"": np.arange(20), "x": X, "y": Y})
    write("b.parquet", x=X, y=Y)
    assert "a.parquet: left out a column that has no name" in run(f"train a.parquet {FIT}")
    assert model(run, "a.parquet") == model(run, "b.parquet")


@pytest.mark.parametrize("stored_in", ["a.parquet", "z.parquet"])
def test_a_column_can_be_stored_in_one_file_and_a_key_of_another(run, stored_in):
    write(f"t/{stored_in}", y=Y, month=[1] * 20)
    write("t/month=2/0.parquet", y=Y + 9)
    halves = [pa.table({"y": Y, "month": [1] * 20}), pa.table({"y": Y + 9, "month": [2] * 20})]
    pq.write_table(pa.concat_tables(halves[:: 1 if stored_in < "month" else -1]), "one.parquet")
    assert model(run, "t") == model(run, "one.parquet")
    run("predict m.json t --id month --out p.csv")
    assert sorted(set(written()["month"])) == ["1", "2"]
    write(f"t/{stored_in}", y=Y, month=["May"] * 20)
    said = run(f"train t {FIT}", 1)
    assert "column 'month' holds numbers in" in said and stored_in in said


def test_two_marks_of_missing_among_names_are_warned_of(run):
    Path("a.csv").write_text("r,y\nNA,10.5\nEU,20.5\n,90.5\n")
    assert "column 'r' holds names, and both 'NA' and '' count" in run(f"train a.csv {FIT}")
    assert "warning" not in run(f"train a.csv {FIT} --missing NA")
    Path("a.csv").write_text("r,n,y\nNA,NA,10.5\nEU,1,20.5\nNA,,90.5\n")
    assert "warning" not in run(f"train a.csv {FIT}")
