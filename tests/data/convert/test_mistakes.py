"""Frames that would give a wrong model without a word."""

import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import gpuhist_dist as gh
from gpuhist_dist.data.convert.schemas import infer_schema, merge_schemas
from gpuhist_dist.data.convert.to_shard import make_shard
from gpuhist_dist.errors import DataError, GPUHistWarning

pytestmark = pytest.mark.filterwarnings("error::gpuhist_dist.errors.GPUHistWarning")


@pytest.mark.parametrize("index", [range(4), list("abbc"), [(0, 1), (0, 2), (1, 1), (1, 2)]])
@pytest.mark.parametrize("field", ["label", "weight"])
def test_the_same_index_in_another_order_is_refused(index, field):
    frame = pd.DataFrame({"x": [1.0, 2, 3, 4]}, pd.Index(index))
    with pytest.raises(DataError, match=f"{field} has the same index values as data, in another"):
        gh.DMatrix(frame, **{field: frame["x"][::-1]})
    elsewhere = frame["x"].set_axis([9, 8, 7, 6])
    assert gh.DMatrix(frame, elsewhere).get_label().tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize("estimator", ["GPUHistRegressor", "GPUHistClassifier"])
def test_an_estimator_refuses_it_too(estimator):
    frame = pd.DataFrame({"x": [0, 0, 1, 1]})
    with pytest.raises(DataError, match="mispaired"):
        getattr(gh, estimator)(n_estimators=1).fit(frame, frame["x"][::-1])


@pytest.mark.parametrize("last, said", [("lots", ", and 'lots',"), ("0.5", ", and is taken")])
def test_numbers_stored_as_text_are_warned_of(last, said):
    digits = pd.DataFrame({"x": np.arange(20).astype(str)})
    frame = digits.replace("19", last)
    with pytest.warns(GPUHistWarning, match=f"column 'x' holds numbers stored as text{said}"):
        gh.DMatrix(frame)
    for names in (digits, frame.astype("category")):
        assert gh.DMatrix(names).feature_types == ["c"]


def test_dates_stored_as_text_are_warned_of():
    frame = pd.DataFrame({"day": ["2024-01-31", None, "2024-02-01 10:30:00"]})
    with pytest.warns(GPUHistWarning, match="column 'day' holds dates stored as text"):
        gh.DMatrix(frame)
    for names in (frame.astype("category"), frame.fillna("never")):
        assert gh.DMatrix(names).feature_types == ["c"]


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame(np.eye(2), columns=["1", "1"]),
        pd.DataFrame(np.eye(2), columns=[1, "1"]),
        pa.table([[0, 1], [1, 0]], names=["1", "1"]),
    ],
    ids=["pandas", "once text", "arrow"],
)
def test_a_name_that_means_two_columns_is_refused(frame):
    with pytest.raises(DataError, match=r"(?s)unique.*'1'"):
        gh.DMatrix(frame)
    booster = gh.train({}, gh.DMatrix(np.eye(2)[:, :1], [0, 1], feature_names=["1"]), 1)
    with pytest.raises(DataError, match="'1'"):
        booster.inplace_predict(frame)


TIMES = pd.DataFrame(
    {
        "day": pd.date_range("2024-01-01", periods=20),
        "wait": pd.to_timedelta(np.arange(20) % 7, "min"),
        "size": np.arange(20.0) % 3,
    }
)


@pytest.fixture(scope="module")
def timed():
    booster = gh.train({}, gh.DMatrix(TIMES, np.arange(20) + np.arange(20) % 7), 3)
    return gh.Booster(model_file=booster.save_raw())


@pytest.fixture(params=["inplace_predict", "predict"])
def score(request, timed):
    if request.param == "predict":
        return lambda rows: timed.predict(gh.DMatrix(rows))
    return timed.inplace_predict


@pytest.mark.parametrize(
    "column, cells, message",
    [
        ("day", 45_292, "holds numbers here, but dates in the training data"),
        ("day", "2024-01-01", "holds categories such as '2024-01-01' here, but dates"),
        ("day", TIMES["wait"], "holds durations or times of day here, but dates"),
        ("wait", 0.25, "holds numbers here, but durations"),
        ("size", TIMES["day"], "holds dates here, but numbers"),
    ],
    ids=range(5),
)
def test_a_column_cannot_change_its_kind_after_training(score, column, cells, message):
    warnings.filterwarnings("ignore", ".*dates stored as text")
    with pytest.raises(DataError, match=f"column '{column}' {message}"):
        score(TIMES.assign(**{column: cells}))


def test_an_array_holds_seconds_and_a_blank_column_has_no_kind(score):
    seconds = gh.DMatrix(TIMES).get_data().toarray()
    np.testing.assert_array_equal(score(seconds), score(TIMES))
    seconds[:, [0, 2]] = np.nan
    np.testing.assert_array_equal(score(TIMES.assign(day=np.nan, size=pd.NaT)), score(seconds))


def test_parts_and_evaluation_sets_cannot_change_it_either():
    serial = TIMES.assign(day=45_292)
    with pytest.raises(DataError, match="column 'day' holds numbers here"):
        gh.train({}, gh.DMatrix(TIMES, TIMES["size"]), 1, [(gh.DMatrix(serial, [0] * 20), "v")])
    schema = merge_schemas([infer_schema(serial), infer_schema(TIMES)])
    with pytest.raises(DataError, match="column 'day' holds numbers here"):
        make_shard([{"data": serial}, {"data": TIMES}], schema)
