"""Files are read once, in bounded memory, and any way of cutting them gives the same rows."""

import collections
import gzip
import tracemalloc

import numpy as np
import pandas as pd
import psutil
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gpuhist_dist as gh
from gpuhist_dist.data.files import source, survey
from gpuhist_dist.data.files.column_types import ExpectedType
from gpuhist_dist.data.files.fields import FileFields
from gpuhist_dist.data.files.pieces import SourcePiece
from gpuhist_dist.errors import DataError, TrainingStopped
from gpuhist_dist.executor import LocalTaskRunner
from gpuhist_dist.monitor import Monitor
from tests.jobs.reading import read
from tests.jobs.running import predict, train

pytestmark = pytest.mark.filterwarnings("ignore:column 'rare' has categories that were not seen")

RNG = np.random.default_rng(5)
ROWS = pd.DataFrame(
    {
        "x": RNG.normal(size=3000).round(3),
        "shop": RNG.choice(["a", "b", "c", None], 3000),
        "rare": [None] * 2990 + list("pqrstuvwxy"),
        "y": RNG.choice(["no", "yes"], 3000),
    }
)
CSV = ROWS.to_csv(index=False).encode()
FORMS = {
    "data.csv": CSV,
    "data.csv.gz": gzip.compress(CSV),
    "data.parquet": ROWS.to_parquet(row_group_size=2500),
}


@pytest.fixture
def reads(monkeypatch):
    """How often each piece is read, of files that are cut into many."""
    counts, calls = collections.Counter(), SourcePiece.calls

    def counted(piece, *arguments):
        counts[piece.number] += 1
        return calls(piece, *arguments)

    monkeypatch.setattr(SourcePiece, "calls", counted)
    monkeypatch.setattr(source, "PIECE_BYTES", 8000)
    return counts


def test_little_memory_gives_smaller_pieces_and_the_same_model(write, monkeypatch):
    def pieces_and_model():
        files = source.DataSource(LocalTaskRunner(), str(path), FileFields(), ["y"])
        matrix = gh.QuantileDMatrix.from_files(path, label="x", params={"device": "cpu"})
        pieces = files.pieces({"x": ExpectedType.NONE}, {})
        return len(pieces), gh.train({"device": "cpu"}, matrix, 2).save_raw()

    path = write(pd.concat([ROWS] * 100).to_csv(index=False).encode(), "large.csv")
    few, expected = pieces_and_model()
    monkeypatch.setenv("SLURM_MEM_PER_NODE", str((psutil.Process().memory_info().rss >> 20) + 40))
    many, model = pieces_and_model()
    assert few == 1 < many and model == expected


@pytest.mark.parametrize("name", FORMS)
def test_training_and_prediction_read_each_piece_once(tmp_path, write, reads, name):
    train(tmp_path, write(FORMS[name], name), label="y", valid_fraction=0.2)
    assert set(reads.values()) == {1}
    reads.clear()
    assert len(predict(tmp_path, tmp_path / name, id="shop")) == len(ROWS)
    assert set(reads.values()) == {1}


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.parametrize("fields", [{}, {"valid_fraction": 0.2}])
def test_rows_that_do_not_fit_are_read_again_for_the_same_model(
    tmp_path, write, reads, monkeypatch, name, fields
):
    data = write(FORMS[name], name)
    expected = train(tmp_path, write(CSV, "whole.csv"), label="y", rounds=12, **fields)
    reads.clear()
    monkeypatch.setattr("gpuhist_dist.data.files.batches.TRAINING_BYTES_PER_ROW", 2**60)
    assert train(tmp_path, data, label="y", rounds=12, **fields) == expected
    assert 1 < max(reads.values()) < 16  # and not in every round


def test_a_piece_whose_own_cells_mislead_is_read_again(tmp_path, write, reads):
    codes = ["7", "8"] * 1500 + ["007"]
    data = write("code,y\n" + "".join(f"{code},{len(code)}.5\n" for code in codes))
    found = read(data, label="y", categorical="code")
    assert found.schema.categories == {0: ("007", "7", "8")} and found.rows[-2:] == [[2], [0]]
    assert reads[0] == 2 and reads[max(reads)] == 1


def test_prediction_starts_again_if_an_early_piece_misled(tmp_path, write, reads):
    train(tmp_path, write("code,y\n7,1.5\n8,5\n"), label="y", categorical="code")
    data = write("code,n\n" + "7.0,1\n" * 3000 + "other,1\n")
    with pytest.warns(gh.GPUHistWarning, match="not seen in training"):
        scores = predict(tmp_path, data)["prediction"]
    assert len(scores) == 3001 and scores.nunique() == 1  # among words, 7.0 is a word too


def test_a_compressed_file_is_never_in_memory_whole(tmp_path, write, monkeypatch):
    train(tmp_path, write("x,note,y\n1,a,1.5\n2,b,3\n"), label="y", ignore="note")
    text = b"x,note,y\n" + (b"1," + b"n" * 1000 + b",2.5\n") * 40_000
    data = write(gzip.compress(text, 1), "large.csv.gz")
    monkeypatch.setattr(source, "PIECE_BYTES", 2**19)
    predict(tmp_path, write("x,y\n1,2\n"))  # for its imports
    tracemalloc.start()
    try:
        with gh.config_context(nthread=2):
            matrix = gh.DMatrix.from_files(data, "y", ignore="note")
            scores = predict(tmp_path, data)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert matrix.num_row() == len(scores) == 40_000 and peak < len(text) / 3


CELLS = ["a", "b,c", '5" pipe', '"quoted"', "two\nlines", 'we\n"met"\nthere', None]


@settings(max_examples=30)
@given(
    st.lists(st.sampled_from(CELLS), min_size=2, max_size=9),
    st.integers(1, 40),
    st.sampled_from(["data.csv", "data.csv.gz"]),
    st.sampled_from([",", ";", "\t"]),
    st.sampled_from(["\n", "\r\n"]),
)
def test_quoted_cells_survive_any_blocks_without_an_option(
    tmp_path_factory, texts, piece_bytes, name, separator, end
):
    path = tmp_path_factory.mktemp("blocks") / name
    frame = pd.DataFrame({"y": np.arange(len(texts)) + 0.5, "text": texts})
    frame.to_csv(path, index=False, sep=separator, lineterminator=end)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(source, "PIECE_BYTES", piece_bytes)
        found = read(path, label=0, header=True)
    names = found.schema.categories.get(0)
    assert [None if code is None else names[int(code)] for (code,) in found.rows] == texts


def test_a_long_read_shows_its_bytes_and_can_be_stopped(tmp_path, write, reads, monkeypatch):
    monkeypatch.setattr(survey, "SECONDS_BETWEEN_REPORTS", 0)
    updates = []
    train(tmp_path, write(CSV), monitor=Monitor(updates.append), label="y")
    done = [(update.done, update.total) for update in updates if update.kind == "reading"]
    assert len(done) > 3 and done == sorted(done) and done[-1][0] == done[-1][1] > len(CSV) - 20

    updates.clear()
    with (
        Monitor(lambda update: (updates.append(update), monitor.stop())) as monitor,
        pytest.raises(TrainingStopped),
    ):
        gh.DMatrix.from_files(write(FORMS["data.csv.gz"], "data.csv.gz"), "y")
    assert len(updates) == 1


@pytest.mark.parametrize("name", FORMS)
def test_a_damaged_file_is_read_or_named_and_leaves_no_output(tmp_path, write, reads, name):
    train(tmp_path, write(CSV, "whole.csv"), label="y")
    content, rng, refused = FORMS[name], np.random.default_rng(0), 0
    for at in rng.integers(len(content) // 2, len(content) - 12, 8):
        for damaged in content[:at], content[:at] + rng.bytes(12) + content[at + 12 :]:
            (tmp_path / "scores.parquet").unlink(missing_ok=True)
            try:
                predict(tmp_path, write(damaged, name))
            except DataError as error:
                assert name in str(error) and not list(tmp_path.glob("*scores*"))
                refused += 1
    assert refused >= 8 and not list(tmp_path.glob(".*"))


def test_a_page_that_fails_its_checksum_is_refused(tmp_path):
    path, values = tmp_path / "data.parquet", np.arange(100) + 0.25
    pd.DataFrame({"x": values, "y": 1.5}).to_parquet(
        path, write_page_checksum=True, compression=None
    )
    assert pq.read_table(path)["x"][7].as_py() == 7.25
    path.write_bytes(path.read_bytes().replace(values[7].tobytes(), values[8].tobytes()))
    with pytest.raises(DataError, match=r"cannot read .*data\.parquet.*checksum"):
        read(path, label="y")


def test_a_file_that_changes_before_it_is_read_again_is_named(write):
    data = write(CSV)
    matrix = gh.DMatrix.from_files(data, "y", params={"external_memory": "disk"})
    data.write_bytes(CSV.replace(b",a,", b",b,"))
    with pytest.raises(DataError, match=r"data\.csv: it changed while it was read"):
        gh.train({}, matrix, 1)


def test_a_row_may_be_longer_than_a_block_of_the_parser(write):
    data = write(f'note,x,y\na,1,1.5\n"{"long " * 500_000}\n",2,2.5\nb,3,3.5\n')
    assert read(data, label="y", ignore="note").rows == [[1], [2], [3]]
