"""A small table with each kind of column that a served model meets."""

import numpy as np
import pandas as pd

CITIES = np.array([*(f"city {number}" for number in range(60)), "Zürich", "", "None?"], object)


def mixed_table(rows=600, seed=0):
    """The frame, and a signal that depends on each of its columns, also where they are missing."""
    rng = np.random.default_rng(seed)
    city, shop = rng.integers(0, len(CITIES), rows), rng.integers(0, 5, rows)
    amount, visits = rng.normal(size=rows), rng.integers(0, 9, rows)
    effects = np.random.default_rng(99).normal(size=len(CITIES))
    no_city, no_amount = rng.random((2, rows)) < 0.1
    signal = np.where(no_city, 1, effects[city]) + np.where(no_amount, -1, amount / 2)
    frame = pd.DataFrame(
        {
            "amount": np.where(no_amount, np.nan, amount),
            "home city": pd.Series(np.where(no_city, None, CITIES[city]), dtype=object),
            "visits": visits,
            "shop": pd.Categorical(shop * 1000 - 7),
        }
    )
    return frame, signal + shop % 2 + visits / 8 - 1
