"""A training job that goes on from a model."""

import numpy as np
import pandas as pd
import pytest

import gpuhist_dist as gh
from gpuhist_dist.errors import DataError, StorageError
from tests.jobs.running import run

RNG = np.random.default_rng(1)
ROWS = pd.DataFrame(
    {"size": RNG.normal(size=300).round(2), "zip": RNG.choice(["01", "02", "x3"], 300)}
)
ROWS["kind"] = np.array(["cat", "dog", "eel"])[(ROWS["size"] > 0) + 1 * (ROWS["zip"] == "01")]


@pytest.fixture
def train(tmp_path):
    def train(rows, out, **fields):
        rows.to_csv(data := tmp_path / f"{out}.csv", index=False)
        fields = {"data": str(data), "label": "kind", "out": str(tmp_path / f"{out}.json")} | fields
        outcome = run(**fields, categorical=() if "base_model" in fields else "zip")
        return outcome, gh.Booster(model_file=outcome.out)

    return train


def test_two_jobs_grow_the_trees_of_one(train):
    whole, expected = train(ROWS, "whole", rounds=5)
    first, _ = train(ROWS, "first", rounds=2)
    second, booster = train(ROWS, "second", rounds=3, base_model=first.out)
    assert booster.save_raw("json") == expected.save_raw("json")
    assert (second.rounds, second.base_rounds, second.scores) == (5, 2, whole.scores)
    with pytest.raises(StorageError, match="it is an input"):
        train(ROWS, "first", base_model=first.out)


def test_new_rows_are_read_as_the_model_knows_them(train):
    """These have no cat, only zip codes that look like numbers, and another order of columns."""
    first, base = train(ROWS, "first", rounds=2)
    later = ROWS[(ROWS["kind"] != "cat") & (ROWS["zip"] != "x3")]
    _, booster = train(later[["kind", "zip", "size"]], "second", rounds=3, base_model=first.out)
    assert booster.attr("gpuhist_classes") == base.attr("gpuhist_classes")
    codes = later["kind"].map({"dog": 1, "eel": 2})
    expected = gh.train({}, gh.DMatrix(later.drop(columns="kind"), codes), 3, xgb_model=base)
    assert booster.get_dump() == expected.get_dump()
    with pytest.raises(DataError, match="'fox', which is not among the labels"):
        train(ROWS.replace("eel", "fox"), "third", base_model=first.out)
    with pytest.raises(DataError, match="zip"):
        train(ROWS.drop(columns="zip"), "third", base_model=first.out)


def test_early_stopping_counts_the_rounds_that_came_with_the_model(train):
    noisy = ROWS.assign(kind=ROWS["size"] + RNG.normal(size=300))
    fields = {"valid_fraction": 0.3, "params": {"max_depth": 2}}
    first, base = train(noisy, "first", rounds=3, **fields)
    base.set_attr(best_iteration="1")
    base.save_model(first.out)
    second, booster = train(
        noisy, "second", base_model=first.out, early_stopping_rounds=4, **fields
    )
    curve = second.history["valid"]["rmse"]
    assert booster.num_boosted_rounds() == second.rounds == 2 + np.argmin(curve) + 1
    assert second.scores["valid"]["rmse"] == min(curve) and len(curve) == np.argmin(curve) + 5
