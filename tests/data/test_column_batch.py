"""A frame's buffers become the same float32 cells on every back end, however they are cut."""

import gc
import itertools
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gpuhist_dist as gh
from gpuhist_dist.backend import on_device, to_host
from gpuhist_dist.backend.chunks import Chunk
from gpuhist_dist.data import column_batch
from gpuhist_dist.data.convert import arrow, columns, dictionaries, frames
from gpuhist_dist.data.convert.columns import FrameColumn
from gpuhist_dist.data.convert.conform import conform
from gpuhist_dist.data.convert.schemas import infer_schema
from gpuhist_dist.data.convert.to_shard import make_shard, table_shard
from gpuhist_dist.data.loading import BatchLoader, load_batches
from gpuhist_dist.threads import thread_limit

pytestmark = pytest.mark.filterwarnings("ignore:.*too large for float32", "error::RuntimeWarning")

ROWS = 333
NUMBERS = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"]
NAMES = np.array([f"name {number:02}" for number in range(40)])


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    """So that a few hundred rows take the paths of many millions."""
    monkeypatch.setattr(column_batch, "GROUP_BYTES", 1000)
    monkeypatch.setattr(column_batch, "MIN_THREADED_BYTES", 0)
    monkeypatch.setattr(column_batch, "MIN_ROWS_BY_COLUMN", 0)
    monkeypatch.setattr(frames, "MAX_ROWS_READ_AT_ONCE", 0)
    monkeypatch.setattr(frames, "MIN_THREADED_ROWS", 0)
    monkeypatch.setattr(arrow, "MIN_CHUNK_ROWS", 10)
    for module in columns, dictionaries:
        monkeypatch.setattr(module, "ROWS_PER_TASK", 50)
    with thread_limit(3):
        yield


def numbers(rng, dtype):
    """Any bit pattern, so also the extremes, NaN and denormals, and some sevens."""
    values = np.frombuffer(rng.bytes(ROWS * np.dtype(dtype).itemsize), dtype).copy()
    values[rng.random(ROWS) < 0.1] = 7
    return values.view("u1") > 99 if dtype == "?" else values


def as_float32(values, missing=np.nan):
    with np.errstate(all="ignore"):
        cells = values.astype(np.float32)
        return np.where(cells == missing, np.float32(np.nan), cells)


def drawn_table(seed, missing=np.nan):
    """A table whose columns are cut in different places, and the cells that it holds."""
    rng = np.random.default_rng(seed)
    table, expected = {}, []

    def add(name, values, cells, convert=lambda chunk: chunk):
        null = rng.random(ROWS) < rng.choice([0, 0.3])
        whole = pa.array(values, mask=null)
        cuts = np.sort([0, ROWS, *rng.integers(0, ROWS, rng.choice([0, 3, 40]))])
        chunks = [convert(whole[begin:end]) for begin, end in itertools.pairwise(cuts)]
        table[name] = pa.chunked_array(chunks)
        expected.append(np.where(null, np.nan, cells(null) if callable(cells) else cells))

    for dtype in NUMBERS:
        values = numbers(rng, dtype)
        add(dtype, values, as_float32(values, missing))
    days = rng.integers(-9999, 9999, ROWS)
    for unit in "D", "s", "ns":
        add(unit, days.astype("M8[D]").astype(f"M8[{unit}]"), as_float32(days * 86400.0, missing))
    text = rng.choice(NAMES, ROWS)

    def codes(null):
        return np.searchsorted(np.unique(text[~null]), text)

    add("text", text, codes)
    add("views", text, codes, lambda chunk: chunk.cast(pa.string_view()))
    add("own dictionaries", text, codes, lambda chunk: chunk.dictionary_encode())
    add("null entries", text, codes, lambda chunk: chunk.dictionary_encode(null_encoding="encode"))
    shared = pa.array([*NAMES[::-1], "unused"])
    for kind in "int8", "uint16", "uint64":
        indices = (len(NAMES) - 1 - np.searchsorted(NAMES, text)).astype(kind)
        add(kind, indices, codes, lambda chunk: pa.DictionaryArray.from_arrays(chunk, shared))
    return pa.table(table), np.array(expected, np.float32).T


def loaded(shard, backend, **options):
    batches = load_batches(shard.batches(), backend, **options)
    return np.concatenate([to_host(each.batch) for each in batches])


@pytest.mark.parametrize("seed", range(4))
def test_every_type_and_chunking_gives_numpys_cells(backend, seed):
    missing = [np.nan, 7][seed % 2]
    table, expected = drawn_table(seed, missing)
    shard = make_shard([{"data": table}], infer_schema(table), missing=missing)
    np.testing.assert_array_equal(loaded(shard, backend, max_bytes=9000), expected)
    np.testing.assert_array_equal(next(shard.converted_batches()), expected)


def test_pandas_columns_of_any_stride_and_byte_order(backend):
    block = np.random.default_rng(0).normal(size=(ROWS, 3))
    frame = pd.DataFrame(block, copy=False).assign(
        swapped=block[:, 0].astype(">f8"),
        long=block[:, 1].astype(np.longdouble),
        coded=pd.Categorical.from_codes(np.arange(ROWS) % 3 - 1, ["b", "a"]),
    )
    codes = np.array([np.nan, 1, 0])[np.arange(ROWS) % 3]
    expected = np.column_stack([block, block[:, :2], codes]).astype(np.float32)
    shard = make_shard([{"data": frame}], infer_schema(frame))
    np.testing.assert_array_equal(loaded(shard, backend), expected)


@pytest.mark.parametrize("kind", [pa.string_view(), pa.dictionary("int8", "string"), pa.date32()])
def test_a_column_may_have_no_chunks(kind):
    cells = pa.chunked_array([], kind)
    assert gh.DMatrix(pa.table({"x": cells}), cells).num_row() == 0


def test_polars_chunks_are_read_where_they_are():
    polars = pytest.importorskip("polars")
    parts = [polars.DataFrame({"x": [n, None] * 10, "c": [str(n), None] * 10}) for n in (2, 1)]
    frame = frames.Frame(polars.concat(parts, rechunk=False))
    assert len(frame.column(0, "x").chunks) == 2
    expected = np.repeat([[[2, 1], [np.nan] * 2], [[1, 0], [np.nan] * 2]], 10, 0).reshape(-1, 2)
    (batch,) = make_shard([{"data": frame}], infer_schema(frame)).converted_batches()
    np.testing.assert_array_equal(batch, expected)


@pytest.mark.parametrize("dtype", ["f4", "f8", "i8"])
@pytest.mark.parametrize("order", "CF")
def test_large_arrays_take_the_same_way(backend, dtype, order):
    values = numbers(np.random.default_rng(0), dtype).reshape(-1, 3).copy(order)
    for missing in None, 7:
        shard = make_shard([{"data": values}], infer_schema(values), missing=missing)
        expected = as_float32(values, missing or np.nan)
        np.testing.assert_array_equal(loaded(shard, backend, max_bytes=1200), expected)


def test_a_copied_frame_conforms_to_other_columns_and_codes():
    table, expected = drawn_table(0)
    schema = infer_schema(table)
    few = make_shard([{"data": table[:20]}], infer_schema(table[:20]), copy=True)
    assert few.schema.categories != schema.categories
    np.testing.assert_array_equal(next(conform(few, schema).batches()), expected[:20])
    backwards = infer_schema(table.select(table.column_names[::-1]))
    np.testing.assert_array_equal(next(conform(few, backwards).batches()), expected[:20, ::-1])


@pytest.mark.gpu
def test_columns_on_the_gpu_stay_there(monkeypatch):
    """As cuDF's do, once they are read."""
    import cupy

    def read_to_gpu(series, what):
        column = columns.read_column(series, what)
        if not column.is_categorical:
            return FrameColumn(None, [Chunk(cupy.asarray(column.numbers()))], column.time)
        values, indices = column.encoded().values, cupy.asarray(column.encoded().indices)
        return FrameColumn(lambda: dictionaries.DictionaryEncoded.of_indices(values, indices))

    table, expected = drawn_table(1, 7)
    frame, schema = frames.Frame(table), infer_schema(table)
    frame._on_gpu = True
    monkeypatch.setattr(frames, "read_column", read_to_gpu)
    assert infer_schema(frame) == schema
    (batch,) = make_shard([{"data": frame}], schema, missing=7).batches()
    # CuPy's casts flush what float32 can hold only as a denormal to zero.
    np.testing.assert_allclose(batch.get(), expected, rtol=0, atol=np.finfo(np.float32).tiny)


@pytest.mark.gpu
def test_a_frame_larger_than_the_free_memory_is_converted_again(monkeypatch):
    import cupy

    monkeypatch.undo()
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.random((3_000_000, 31)))
    frame["name"] = pd.Categorical.from_codes(rng.integers(0, 40, len(frame)), NAMES)

    def model(kind):
        return gh.train({"device": "cuda"}, kind(frame, frame[0]), 2).save_raw()

    expected, pool = model(gh.DMatrix), cupy.get_default_memory_pool()
    gc.collect()
    pool.free_all_blocks()
    pool.set_limit(pool.total_bytes() + 4 * frame.size - 2**20)
    try:
        assert model(gh.QuantileDMatrix) == expected
    finally:
        pool.set_limit(0)


def test_text_is_hashed_once(monkeypatch):
    calls = []
    monkeypatch.setattr(columns, "encode", lambda c: calls.append(c) or dictionaries.encode(c))
    gh.QuantileDMatrix(pd.DataFrame({"text": NAMES, "x": 1.0}))
    assert len(calls) == 1


@pytest.mark.parametrize("kind", [gh.DMatrix, gh.QuantileDMatrix])
def test_a_matrix_does_not_see_later_changes_to_its_frame(kind):
    values = np.arange(40.0)
    matrices = [kind(pa.table({"x": values})), kind(pd.DataFrame({"x": values}, copy=False))]
    values[:] = np.nan
    assert [matrix.num_nonmissing() for matrix in matrices] == [40, 40]


def test_the_cpu_converts_a_frame_once_for_all_passes_but_holds_no_array(cpu):
    for data, kept in (pd.DataFrame(np.eye(3)), True), (np.eye(3), False):
        loader = BatchLoader(make_shard([{"data": data}], infer_schema(data)), cpu, keep=False)
        assert len(list(loader)) == 1 and loader.resident == kept


def test_tables_become_shards_on_many_threads_at_once(device):
    tables, expected = zip(*map(drawn_table, range(4)), strict=True)
    with ThreadPoolExecutor(4) as pool:
        shards = list(pool.map(lambda table: table_shard(table, device), tables))
    for table, shard, cells in zip(tables, shards, expected, strict=True):
        (batch,) = shard.batches()
        assert shard.schema == infer_schema(table) and on_device(batch) == (device == "cuda")
        np.testing.assert_array_equal(to_host(batch), cells)


def test_an_arrow_table_needs_no_pandas_numba_or_scipy(tmp_path):
    pq.write_table(drawn_table(0)[0].drop_columns(["null entries", "views"]), tmp_path / "t")
    script = f"""
import sys, pyarrow.parquet, gpuhist_dist
table = pyarrow.parquet.ParquetFile({str(tmp_path / "t")!r}).read()
gpuhist_dist.DMatrix(table, table["i1"].drop_null().take(table["i1"].is_null().cast("int8")))
print(sorted(sys.modules.keys() & {{"pandas", "numba", "scipy", "dask"}}))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
