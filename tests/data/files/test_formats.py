import bz2
import gzip
import io
import lzma
import zipfile

import fsspec
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gpuhist_dist.errors import DataError, GPUHistWarning
from tests.jobs.reading import contents, prepared, read

FRAME = pd.DataFrame(
    {
        "x": [*range(11), None],
        "kind": list("aabbccddeeff"),
        "at": pd.date_range("2024-01-01", periods=12, freq="7h"),
        "y": [0.5 * row for row in range(12)],
        "month": [1] * 4 + [2] * 4 + [10] * 4,
    }
)
CSV = FRAME.to_csv(index=False).encode()
LIBSVM = "# rows\n1:2 qid:7 3:0.5 0:0\n\n0:1 qid:7\n2:0.5 qid:9\t1:-2e1  # note\n"


def zipped(content):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.writestr("__MACOSX/._data.csv", "metadata")
        archive.writestr("data.csv", content)
    return packed.getvalue()


PACKERS = {
    "gz": gzip.compress,
    "BZ2": bz2.compress,
    "xz": lzma.compress,
    "zip": zipped,
    "zst": lambda content: pa.compress(content, "zstd", asbytes=True),
}


@pytest.fixture
def expected(write):
    return read(write(CSV, "plain.csv"), label="y")


@pytest.mark.parametrize("ending", PACKERS)
def test_compressed_files(write, expected, ending):
    packed = PACKERS[ending](CSV)
    assert read(write(packed, f"data.csv.{ending}"), label="y") == expected
    with pytest.raises(DataError, match=f"cannot read .*cut.csv.{ending}"):
        read(write(packed[:-30], f"cut.csv.{ending}"), label="y")


def test_parquet_is_known_by_its_content_and_its_stored_index_is_no_feature(
    tmp_path, expected, pieces
):
    FRAME.set_axis(range(24, 0, -2)).to_parquet(tmp_path / "data", row_group_size=5, index=True)
    assert read(tmp_path / "data", label="y") == expected


def test_folders_and_globs_are_read_in_natural_order(write, tmp_path, expected):
    for row in range(12):
        part = FRAME[row : row + 1]
        part = part.iloc[:, ::-1].rename(columns=str.upper) if row % 2 else part
        write(part.to_csv(index=False), f"parts/part.{row}.csv")
    for litter in ("_SUCCESS", ".part.0.csv.crc", "README.md", "_temporary/part.0.csv"):
        write("not data", f"parts/{litter}")
    assert read(tmp_path / "parts", label="y", delimiter=",") == expected
    assert read(tmp_path / "parts/part.*.csv", label="y", delimiter=",") == expected
    write("x,y\n1,2\n", "parts/part.12.csv")
    with pytest.raises(DataError, match=r"part\.12\.csv has no column 'kind'"):
        read(tmp_path / "parts", label="y", delimiter=",")


def test_a_column_that_the_first_file_lacks_is_warned_of(write, tmp_path):
    write(FRAME.drop(columns="x").to_parquet(), "parts/1.parquet")
    write(FRAME.to_parquet(), "parts/2.parquet")
    with pytest.warns(GPUHistWarning, match=r"2\.parquet: left out column 'x', which .*1\.parq"):
        read(tmp_path / "parts", label="y")


@pytest.mark.parametrize(
    "other, family", [(FRAME["month"].astype(str), "text"), (FRAME["at"], "dates")]
)
def test_files_must_agree_on_what_a_column_holds(write, tmp_path, other, family):
    write(FRAME.to_parquet(), "parts/1.parquet")
    write(FRAME.assign(month=other.where([False] * 12)).to_parquet(), "parts/2.parquet")
    assert "month" in read(tmp_path / "parts", label="y").schema.names
    write(FRAME.assign(month=other).to_parquet(), "parts/3.parquet")
    with pytest.raises(DataError, match=rf"'month' holds numbers in .*1\.parquet but {family} in"):
        read(tmp_path / "parts", label="y")


def test_the_keys_of_a_partitioned_folder_are_columns(tmp_path, expected):
    FRAME.to_parquet(tmp_path / "table", partition_cols=["month"])
    assert read(tmp_path / "table", label="y") == expected


def test_a_url_and_a_name_that_looks_like_a_glob(write, expected):
    with fsspec.open("memory://formats/data.csv", "wb") as file:
        file.write(CSV)
    assert read("memory://formats", label="y") == expected
    assert read(write(CSV, "data [1].csv"), label="y") == expected


def test_files_that_cannot_be_read(write, tmp_path):
    for location, message in [
        (tmp_path / "absent.csv", "there is no such file"),
        (tmp_path, "it holds no data files"),
        ("/dev/null", "it is not a regular file"),
        ("nowhere://data.csv", "Protocol not known"),
    ]:
        with pytest.raises(DataError, match=message):
            read(location, label="y")
    with pytest.raises(DataError, match=r"cannot read .*cut\.parquet"):
        read(write(FRAME.to_parquet()[:-20], "cut.parquet"), label="y")
    with pytest.raises(DataError, match=r"column 'x' must hold numbers.*--ignore"):
        read(write(FRAME.assign(x=[[1]] * 12).to_parquet(), "lists.parquet"), label="y")


def test_libsvm(write, pieces):
    valid = write("1:1 qid:1 1:5 9:1\n", "valid.txt")
    with pytest.warns(GPUHistWarning, match="indices up to 9; those above 3 were not seen"):
        found = prepared(write(LIBSVM, "train.txt"), valid=str(valid))
    train = found.matrices["train"]
    assert contents(train).rows == [[0, None, None, 0.5], [None] * 4, [None, -20, None, None]]
    assert (contents(train).label, train.get_weight().tolist()) == ([1, 0, 2], [2, 1, 0.5])
    assert (train.get_group().tolist(), found.task.params.objective) == ([2, 1], "rank:ndcg")
    assert contents(found.matrices["valid"]).rows == [[None, 5, None, None]]


@pytest.mark.parametrize(
    "entry, message",
    [
        ("1:x", "is not of the form index:number"),
        ("-1:2", "is not of the form index:number"),
        ("1:1e99", "is infinite"),
        ("16777216:1", "is past the limit"),
    ],
)
def test_a_bad_libsvm_entry_is_named_with_its_line(write, pieces, entry, message):
    with pytest.raises(DataError, match=f"train.txt, line 5: '{entry}' {message}"):
        read(write(LIBSVM.replace("1:-2e1", entry), "train.txt"))


def test_a_parquet_footer_with_a_damaged_name_is_an_error_that_names_the_file(tmp_path):
    path = tmp_path / "data.parquet"
    pq.write_table(pa.table({"area": [1.0, 2.0], "y": [1.5, 2.5]}), path, store_schema=False)
    path.write_bytes(path.read_bytes().replace(b"area", b"ar\x80a"))
    with pytest.raises(DataError, match=r"cannot read .*data\.parquet"):
        read(path, label="y")


@pytest.mark.parametrize("label", ["y", "kind"])
def test_a_dictionary_index_past_the_dictionary_is_an_error_that_names_the_file(tmp_path, label):
    path = tmp_path / "data.parquet"
    table = pa.table({"kind": ["a"] * 20 + ["b"] * 20 + ["c"] * 20, "y": [1.5] * 60})
    pq.write_table(table, path, compression="none")
    # The last run is stored as twice its length, and then its index.
    runs, content = bytes([40, 0, 40, 1, 40]), path.read_bytes()
    assert content.count(runs + b"\2") == 1
    path.write_bytes(content.replace(runs + b"\2", runs + b"\3"))
    with pytest.raises(DataError, match=r"cannot read .*data\.parquet"):
        read(path, label=label)
