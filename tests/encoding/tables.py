"""Generated tables whose labels follow the categories of some columns."""

import numpy as np
import pandas as pd

import gpuhist_dist as gh

TARGET = {"category_encoding": "target", "max_depth": 4, "device": "cpu"}


def shops(rows=1500, seed=0, n_shops=150):
    """A frame with missing cells, and its signal. The shops' effects are the same for any seed."""
    rng, effects = np.random.default_rng(seed), np.random.default_rng(99).normal(size=n_shops)
    shop, day, price = (
        rng.integers(n_shops, size=rows),
        rng.integers(7, size=rows),
        rng.random(rows),
    )
    frame = pd.DataFrame(
        {
            "shop": pd.Categorical.from_codes(shop, [f"s{code:06}" for code in range(n_shops)]),
            "price": price,
            "day": pd.Categorical.from_codes(np.where(day == 6, -1, day), list("abcdef")),
            "sale": pd.Categorical(rng.choice(["no", "yes"], rows)),
        }
    )
    return frame, effects[shop] + price + (day == 6) - (day == 2) * (frame["sale"] == "yes").values


def shop_matrix(rows=1500, seed=0, **more):
    frame, signal = shops(rows, seed)
    return gh.DMatrix(frame, signal + np.random.default_rng(seed + 1).normal(size=rows), **more)


def as_codes(frame):
    """The frame as an array, and the keyword that marks its categorical columns."""
    kinds = ["c" if dtype == "category" else "q" for dtype in frame.dtypes]
    columns = [
        column.cat.codes.replace(-1, np.nan) if kind == "c" else column
        for (_, column), kind in zip(frame.items(), kinds, strict=True)
    ]
    return np.column_stack(columns).astype(np.float32), {"feature_types": kinds}


def rmse(predicted, y):
    return float(np.sqrt(np.mean((predicted - y) ** 2)))


def tastes(rows=3000, seed=0):
    """Customers who differ only in which day they like, at prices that are often missing."""
    rng, liking = np.random.default_rng(seed), np.random.default_rng(99).normal(size=(150, 3))
    customer, day = rng.integers(150, size=rows), rng.integers(3, size=rows)
    price = np.where(rng.random(rows) < 0.2, np.nan, rng.random(rows))
    frame = pd.DataFrame(
        {"customer": pd.Categorical(customer), "day": pd.Categorical(day), "price": price}
    )
    liking -= liking.mean(axis=1, keepdims=True)
    signal = liking[customer, day] + np.nan_to_num(price, nan=2)
    return frame, signal, signal + rng.normal(size=rows) / 2
