import datetime
import decimal
import itertools
import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

from gpuhist_dist.data.convert import arrays
from gpuhist_dist.data.convert.conform import conform
from gpuhist_dist.data.convert.schemas import infer_schema, merge_schemas
from gpuhist_dist.data.convert.to_shard import make_shard
from gpuhist_dist.data.rows import group_queries, to_scipy
from gpuhist_dist.errors import DataError, GPUHistWarning
from gpuhist_dist.model.schema import Schema

NAN = np.nan
pytestmark = pytest.mark.filterwarnings("error::gpuhist_dist.errors.GPUHistWarning")


def shard_of(data, schema=None, missing=None, **targets):
    return make_shard([{"data": data, **targets}], schema or infer_schema(data), missing=missing)


def cells(shard):
    if not shard.sparse:
        return np.concatenate(list(shard.batches()))
    stored = to_scipy(shard).tocoo()
    dense = np.full(stored.shape, NAN, np.float32)
    dense[stored.row, stored.col] = stored.data
    return dense


def assert_cells(shard, expected):
    np.testing.assert_array_equal(cells(shard), np.array(expected, np.float32), strict=True)


def in_library(frame, library):
    if library == "polars":
        return pytest.importorskip("polars").from_pandas(frame)
    if library == "arrow":
        table = pa.table(frame)
        return pa.concat_tables([table[:1], table[1:]])
    return frame


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.mark.parametrize("order", "CF")
def test_float32_passes_through_without_a_copy(order):
    X = np.zeros((6, 4), np.float32, order=order)[::2]
    (batch,) = shard_of(X).batches()
    assert batch is X


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "i8", "f2", ">f4", "f8", "g", "O"])
def test_any_numeric_dtype_and_stride(dtype, monkeypatch):
    monkeypatch.setattr(arrays, "CELLS_CONVERTED_AT_ONCE", 4)
    X = (np.arange(30).reshape(5, 6) % 4).astype(dtype)[::-1, ::2]
    assert_cells(shard_of(X), X.astype(float))


def test_other_kinds_of_array():
    assert_cells(shard_of([[1, None], [2.5, 3]]), [[1, NAN], [2.5, 3]])
    assert_cells(shard_of(np.ma.array([[1, 2]], mask=[[False, True]])), [[1, NAN]])
    assert_cells(shard_of(OnlyDLPack(np.eye(2))), np.eye(2))
    assert_cells(shard_of(pd.Series([1, 2], name="a")), [[1], [2]])
    assert_cells(shard_of(pa.record_batch({"a": [1, None]})), [[1], [NAN]])


@pytest.mark.parametrize("kind", [np.array, pd.DataFrame, scipy.sparse.csr_matrix])
def test_missing_is_blanked_in_a_copy(kind):
    X = np.array([[-999, 1], [NAN, 2]], np.float32)
    data = kind(X)
    assert_cells(shard_of(data, missing=-999), [[NAN, 1], [NAN, 2]])
    assert_cells(shard_of(data), X)


@pytest.mark.parametrize("form", ["csr", "csc", "coo"])
def test_sparse_absent_is_missing_but_a_stored_zero_is_not(form):
    X = scipy.sparse.coo_array(([0.0, 1, 2, 4], ([0, 2, 2, 2], [1, 2, 0, 2])), (3, 3))
    assert_cells(shard_of(X.asformat(form)), [[NAN, 0, NAN], [NAN] * 3, [2, NAN, 5]])


def test_unsorted_sparse_rows_are_sorted_in_a_copy():
    X = scipy.sparse.csr_matrix(([1.0, 2.0], [2, 0], [0, 2]), (1, 3))
    (batch,) = shard_of(X).batches()
    assert (batch.features.tolist(), batch.values.tolist()) == ([0, 2], [2, 1])
    assert X.indices.tolist() == [2, 0]


@pytest.mark.parametrize("library", ["pandas", "polars", "arrow"])
def test_every_way_to_store_numbers_gives_one_schema_and_one_matrix(library):
    plain = pd.DataFrame({"i": [1, NAN, 3], "f": [0.1, 2, NAN], "b": [1, 0, NAN]})
    types = [
        {"i": "Int64", "f": "Float64", "b": "boolean"},
        {"i": "uint8[pyarrow]", "f": "float[pyarrow]", "b": "bool[pyarrow]"},
    ]
    for frame in (plain, *map(plain.astype, types)):
        shard = shard_of(in_library(frame, library))
        assert shard.schema == Schema(3, ("i", "f", "b"), ("float",) * 3)
        assert_cells(shard, plain)


def test_objects_and_sparse_columns_are_numbers():
    frame = pd.DataFrame(
        {
            "object": pd.Series([1, None, 2.5], dtype=object),
            "decimal": [decimal.Decimal("0.1"), None, decimal.Decimal(7)],
            "truth": [True, None, False],
            "sparse": pd.arrays.SparseArray([0, 0, 3]),
            "blank": [None] * 3,
        }
    )
    assert_cells(shard_of(frame), [[1, 0.1, 1, 0, NAN], [NAN] * 3 + [0, NAN], [2.5, 7, 0, 3, NAN]])


@pytest.mark.parametrize("library", ["pandas", "polars", "arrow"])
def test_times_are_seconds_whatever_their_unit_or_zone(library):
    stamps = pd.Series(pd.to_datetime(["1970-01-02", None, "1969-12-31"]))
    frame = pd.DataFrame(
        {
            "ns": stamps.astype("datetime64[ns]"),
            "ms": stamps.astype("datetime64[ms]"),
            "zoned": stamps.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
            "date": [datetime.date(1970, 1, 2), None, datetime.date(1969, 12, 31)],
            "duration": stamps - pd.Timestamp(0),
        }
    )
    assert_cells(shard_of(in_library(frame, library)), [[86400] * 5, [NAN] * 5, [-86400] * 5])
    clock = pd.DataFrame({"t": [datetime.time(1, 0, 1), datetime.time(0)]})
    assert_cells(shard_of(in_library(clock, library)), [[3601], [0]])


@pytest.mark.parametrize("library", ["pandas", "polars", "arrow"])
@pytest.mark.parametrize(
    "dtype", [object, "string", "category", pd.CategoricalDtype(["unused", "é", "b", "a"], True)]
)
def test_codes_follow_the_sorted_names_that_occur(library, dtype):
    frame = pd.DataFrame({"c": pd.Series(["é", None, "a", "b"], dtype=object).astype(dtype)})
    shard = shard_of(in_library(frame, library))
    assert shard.schema == Schema(1, ("c",), ("c",), {0: ("a", "b", "é")})
    assert_cells(shard, [[2], [NAN], [0], [1]])


@given(
    st.lists(st.sampled_from(["a", "b", "c", "10", "9", None]), min_size=1, max_size=12),
    st.lists(st.integers(0, 12), max_size=3),
    st.sampled_from([object, "category"]),
)
def test_cutting_a_frame_changes_nothing(names, cuts, dtype):
    bounds = [0, *sorted(cuts), 12]
    pieces = [names[begin:end] for begin, end in itertools.pairwise(bounds)]
    frames = [pd.DataFrame({"c": pd.Series(piece, dtype=dtype)}) for piece in pieces]
    schema = merge_schemas([infer_schema(frame) for frame in frames])
    whole = shard_of(pd.DataFrame({"c": names}))
    assert schema == whole.schema
    assert_cells(make_shard([{"data": frame} for frame in frames], schema), cells(whole))


def test_other_categories_than_text():
    frame = pd.DataFrame({"n": pd.Categorical([10.0, 9.0]), "cut": pd.cut([1, 5], [0, 2, 9])})
    assert infer_schema(frame).categories == {0: (9, 10), 1: ("(0, 2]", "(2, 9]")}


TRAINING = pd.DataFrame({"x": [1.0, 2], "c": ["b", "c"], "n": pd.Categorical([30, 10])})


@pytest.fixture(params=["directly", "by conform"])
def fitted(request):
    """Makes a table fit a schema, in each of the two ways."""

    def fit(data, schema=None):
        schema = schema or infer_schema(TRAINING)
        shard = shard_of(data, schema) if request.param == "directly" else shard_of(data)
        return cells(conform(shard, schema))

    return fit


def test_columns_are_matched_by_name_and_categories_recoded(fitted):
    frame = pd.DataFrame({"n": [10, 30], "extra": "z", "c": ["c", None], "x": [5, 6]})
    np.testing.assert_array_equal(fitted(frame), [[5, 1, 0], [6, NAN, 1]])


@pytest.mark.parametrize("column, unseen", [("c", ["a", "b"]), ("n", [20, 10])])
def test_an_unseen_category_is_missing_with_one_warning(fitted, column, unseen):
    with pytest.warns(GPUHistWarning, match=f"column '{column}' has categories") as caught:
        matrix = fitted(TRAINING.assign(**{column: unseen}))
    assert len(caught) == 1
    np.testing.assert_array_equal(matrix[:, TRAINING.columns.get_loc(column)], [NAN, 0])


def test_an_array_holds_codes_and_a_blank_column_fits_any_type(fitted):
    with pytest.warns(GPUHistWarning, match="taken as the model's codes"):
        np.testing.assert_array_equal(fitted(np.array([[7, 1, 0]])), [[7, 1, 0]])
    assert np.isnan(fitted(pd.DataFrame({"x": [None], "c": [NAN], "n": [None]}))).all()


@pytest.mark.parametrize(
    "data, message",
    [
        (TRAINING[["x", "n"]], "lacks column 'c'"),
        (TRAINING.assign(x=["p", "q"]), "column 'x' holds categories such as 'p'"),
        (TRAINING.assign(c=[0, 1]), "column 'c' holds numbers here"),
        (np.zeros((1, 2)), "2 columns, but 3 are expected"),
    ],
)
def test_what_cannot_fit_is_named(fitted, data, message):
    with pytest.raises(DataError, match=message):
        fitted(data)


def test_sparse_columns_are_matched_by_name_too():
    X = scipy.sparse.csr_matrix(np.array([[1.0, 2, 3], [0, 4, 5]]))
    shard = shard_of(X, infer_schema(X, feature_names=["a", "b", "c"]))
    moved = conform(shard, Schema(2, ("c", "a")))
    assert_cells(moved, [[3, 1], [5, NAN]])
    assert next(iter(moved.batches())).features.tolist() == [0, 1, 0]
    assert_cells(conform(shard, Schema(4)), [[1, 2, 3, NAN], [NAN, 4, 5, NAN]])


@pytest.mark.parametrize("dtype", ["int32", "Int64", "float64"])
def test_integers_that_float32_merges_are_warned_of(dtype):
    with pytest.warns(GPUHistWarning, match="column 'day' holds integers too large"):
        infer_schema(pd.DataFrame({"day": [20180131, 20180132]}, dtype=dtype))
    with pytest.warns(GPUHistWarning, match="column 1 holds integers too large"):
        infer_schema(np.array([[1, -20180131]]))
    with warnings.catch_warnings(action="error"):
        infer_schema(pd.DataFrame({"exact": [2**30, 5], "fraction": [20180131.5, 20180133]}))


def test_the_limits_are_exact(monkeypatch):
    monkeypatch.setattr("gpuhist_dist.data.limits.MAX_CATEGORIES", 65_535)  # to save time
    ids = pd.DataFrame({"id": np.arange(65_536).astype(str)})
    halves = [infer_schema(ids[:40_000]), infer_schema(ids[40_000:])]
    assert len(infer_schema(ids[1:]).categories[0]) == 65_535
    for too_many in (lambda: infer_schema(ids), lambda: merge_schemas(halves)):
        with pytest.raises(DataError, match=r"column 'id' has at least 65,536 .* limit is 65,535"):
            too_many()
    assert infer_schema(scipy.sparse.csr_matrix((1, 2**24))).n_features == 2**24
    with pytest.raises(DataError, match="16,777,217 columns"):
        infer_schema(scipy.sparse.csr_matrix((1, 2**24 + 1)))


@pytest.mark.parametrize(
    "data, message",
    [
        (np.zeros(3), r"2 dimensions.*\(3,\)"),
        (np.zeros((3, 0)), "no columns"),
        ({"a": [1]}, "not dict"),
        ([[1, 2], [3]], "not a rectangular array"),
        (np.zeros((1, 1), complex), "real numbers"),
        (np.array([[1, 2], [3, "x"]], object), "'x' at row 1, column 1"),
        (pd.DataFrame({"m": [1.5, "oops"]}), "column 'm' must hold.*'oops'"),
        (pd.DataFrame({"m": ["a", 2]}), "column 'm' must hold.*int 2"),
        (pd.DataFrame({"l": [[1], [2]]}), "column 'l' must hold"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "must be unique"),
        (pd.DataFrame([[1, 2]], columns=[1, "1"]), "must be unique"),
        (scipy.sparse.csr_matrix(([1.0], [5], [0, 1]), (1, 2)), "outside its 2 columns"),
    ],
)
def test_bad_data_is_refused(data, message):
    with pytest.raises(DataError, match=message):
        shard_of(data)


def test_parts_must_agree():
    with pytest.raises(DataError, match="one has column 'x' where another has column 'y'"):
        merge_schemas([infer_schema(TRAINING), infer_schema(TRAINING.rename(columns={"x": "y"}))])
    X = np.zeros((1, 1))
    with pytest.raises(DataError, match="weight is given for some parts"):
        make_shard([{"data": X, "weight": [1]}, {"data": X}], infer_schema(X))


@pytest.mark.parametrize(
    "fault, message",
    [
        ({"label": [0, NAN]}, r"label is NaN \(missing\) at row 103,"),
        ({"label": pd.array([0, None], "Int64")}, r"label is NaN \(missing\) at row 103,"),
        ({"label": [[0, 0], [0, 1e300]]}, "label is inf at row 103, column 1"),
        ({"label": pd.Series(["0", "cat"])}, "'cat' at row 103"),
        ({"label": [0, 1, 2]}, "label has 3 rows, but the data has 2"),
        ({"weight": [-0.5, 1]}, "weight is -0.5 at row 102"),
        ({"base_margin": [0, np.inf]}, "base_margin is inf at row 103"),
        ({"label_upper_bound": [np.inf, NAN]}, r"label_upper_bound is NaN \(missing\) at row 103"),
        ({"qid": [1, 1.5]}, "qid is 1.5 at row 103"),
        ({"qid": pd.Series(["a", None])}, "at row 103"),
        ({"group": [1, 2]}, "adds up to 3 rows"),
    ],
)
def test_bad_targets_are_named_by_global_row(fault, message):
    X = np.zeros((2, 1))
    with pytest.raises(DataError, match=message):
        make_shard([{"data": X}, {"data": X, **fault}], infer_schema(X), first_row=100)


def test_large_labels_whose_sum_overflows_are_fine():
    assert shard_of(np.zeros((2, 1)), label=[3e38, 3e38]).targets.label.shape == (2, 1)


@pytest.mark.parametrize(
    "qid", [np.array([2**63 + 1, 2**63, 2**63 + 1, 5, 2**63], np.uint64), list("babca")]
)
@pytest.mark.parametrize("kind", [np.array, scipy.sparse.csr_matrix])
def test_scattered_queries_are_regrouped(qid, kind):
    rows = np.arange(1.0, 6)
    grouped = group_queries(shard_of(kind(rows[:, None]), label=rows, qid=qid))
    assert_cells(grouped, [[1], [3], [2], [5], [4]])
    assert grouped.targets.label[:, 0].tolist() == [1, 3, 2, 5, 4]
    assert group_queries(grouped) is grouped
