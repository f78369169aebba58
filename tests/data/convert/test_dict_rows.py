"""Rows that are given as dicts."""

import datetime
import decimal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gpuhist_dist as gh
from tests.mixed_tables import CITIES, mixed_table

X, SIGNAL = mixed_table()
X["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.argsort(np.argsort(SIGNAL)) // 99, "D")
ROWS = X.to_dict("records")
NOTHING = st.sampled_from([None, np.nan])
CELLS = {
    "amount": st.floats(-3, 3) | NOTHING | st.sampled_from([-9.0, 1.0]).map(np.float64),
    "home city": st.sampled_from([*CITIES, " city 3", "new", "Zu\u0308rich"]) | NOTHING,
    "visits": st.integers(-9, 9) | NOTHING,
    "shop": st.sampled_from([-7, 993, 1993, 1993.0, 5]) | NOTHING,
    "day": st.datetimes(datetime.datetime(2024, 1, 1), datetime.datetime(2024, 1, 8)) | st.none(),
    "unused": st.text(max_size=1),
}


@pytest.fixture(scope="module")
def booster():
    return gh.train({"colsample_bynode": 0.5}, gh.DMatrix(X, SIGNAL), 20)


@pytest.mark.filterwarnings("ignore:.*not seen in training")
@settings(max_examples=150)
@given(st.lists(st.fixed_dictionaries(CELLS), min_size=1, max_size=4), st.sampled_from([None, -9]))
def test_dicts_predict_as_their_frame_does(booster, rows, missing):
    expected = booster.inplace_predict(pd.DataFrame(rows), missing=missing)
    np.testing.assert_array_equal(booster.inplace_predict(rows, missing=missing), expected)
    np.testing.assert_array_equal(booster.inplace_predict(rows[0], missing=missing), expected[:1])


@pytest.mark.filterwarnings("error")
def test_other_spellings_of_a_cell(booster):
    row = ROWS[0] | {"amount": 0.5, "visits": 1, "shop": 993, "day": pd.Timestamp("2024-01-03")}
    other = {"amount": decimal.Decimal("0.5"), "visits": True, "shop": "993"}
    other["day"] = datetime.date(2024, 1, 3)
    assert booster.inplace_predict(row | other) == booster.inplace_predict(row)
    gap = booster.inplace_predict(row | {"amount": None})
    assert booster.inplace_predict(row | {"amount": pd.NA}) == gap != booster.inplace_predict(row)
    with pytest.warns(gh.GPUHistWarning, match="'home city' has categories that were not seen"):
        booster.inplace_predict(row | {"home city": "new"})


def test_each_spelling_of_a_time_alone_and_among_the_others():
    days = pd.date_range("2024-01-01", periods=96, freq="h")
    frame = pd.DataFrame({"day": days, "wait": days - days[0]})
    params = {"eta": 1, "max_depth": 8, "lambda": 0}
    spellings = {
        "day": [
            (datetime.date(2024, 1, 2), 24),
            ("2024-01-02T05:00:00+02:00", 27),
            (datetime.datetime(2024, 1, 2, 7), 31),
            ("2024-01-03", 48),
            ("2024-01-03 04:00", 52),
            ("2024-01-03T06:00:00.000Z", 54),
            (np.datetime64("2024-01-04"), 72),
            (np.datetime64("2024-01-04T03", "h"), 75),
        ],
        "wait": [(np.timedelta64(2, "D"), 48), (datetime.timedelta(hours=5), 5)],
    }
    for name, pairs in spellings.items():
        model = gh.train(params, gh.DMatrix(frame[[name]], np.arange(96)), 1)
        rows, hours = [{name: cell} for cell, _ in pairs], [hour for _, hour in pairs]
        assert model.inplace_predict(rows).round().tolist() == hours
        assert [model.inplace_predict(row).round().item() for row in rows] == hours


def test_no_rows_give_no_predictions(booster):
    assert booster.inplace_predict([]).shape == (0,)


def test_keys_that_are_numbers_and_an_estimator():
    frame = X.set_axis(range(5), axis=1)
    model = gh.XGBClassifier(n_estimators=3).fit(frame, np.where(SIGNAL > 0, "yes", "no"))
    assert model.predict(frame.to_dict("records")).tolist() == model.predict(frame).tolist()


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ({k: v for k, v in ROWS[0].items() if k != "shop"}, "the row lacks the key 'shop' of"),
        ([ROWS[0], {}], "row 1 lacks the key 'amount' and 4 more"),
        ([ROWS[0], [1, 2]], "row 1 is a list"),
        (ROWS[0] | {"amount": "3.5"}, "'amount' holds categories such as '3.5'"),
        (ROWS[0] | {"home city": 3.5}, "'home city' holds numbers here"),
        (ROWS[0] | {"day": 45000}, "'day' holds numbers here, but dates"),
        (ROWS[0] | {"day": "3/1/2024"}, "'day' holds '3/1/2024', which is no date in ISO 8601"),
        (ROWS[0] | {"amount": 10**400}, "too large"),
        (X.to_dict("list"), "'amount' holds a list, but a dict is one row"),
    ],
)
def test_a_bad_row_is_named(booster, rows, message):
    with pytest.raises(gh.DataError, match=message):
        booster.inplace_predict(rows)


def test_a_model_without_names_refuses_dicts():
    booster = gh.train({}, gh.DMatrix(np.eye(3), [1, 2, 3]), 1)
    with pytest.raises(gh.DataError, match="a model that has column names"):
        booster.inplace_predict({"f0": 1, "f1": 0, "f2": 0})


def test_many_threads_share_a_model(booster):
    fresh, interval = gh.Booster(model_file=booster.save_raw()), sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(16) as pool:
            found = np.concatenate(list(pool.map(fresh.inplace_predict, ROWS)))
    finally:
        sys.setswitchinterval(interval)
    np.testing.assert_array_equal(found, booster.inplace_predict(X))


def test_a_server_imports_no_dask(tmp_path):
    booster = gh.train({}, gh.DMatrix(X.drop(columns="day"), SIGNAL), 3)
    booster.save_model(tmp_path / "m.json")
    row = {"amount": 1.5, "home city": "Zürich", "visits": None, "shop": 993}
    script = f"""
import sys, gpuhist_dist as gh
print(gh.Booster(model_file=sys.argv[1]).inplace_predict({row!a}).item())
assert not {{"dask", "distributed", "pandas", "onnx", "shap", "mlflow"}} & set(sys.modules)"""
    said = subprocess.check_output([sys.executable, "-c", script, tmp_path / "m.json"])
    assert float(said) == booster.inplace_predict(row).item()
