"""Imported by the server that test processes are forked from, so that none repeats this work."""

import gc

import dask.dataframe  # noqa: F401
import distributed.versions
import hypothesis.strategies  # noqa: F401
import pandas as pd
import pyarrow.dataset  # noqa: F401
import pytest  # noqa: F401

import gpuhist_dist as gh
import gpuhist_dist.dask.estimators
from tests.dask.clusters import PARAMS, table

distributed.versions.get_versions()

X, y = table()
for objective in (
    {},
    {"objective": "binary:logistic"},
    {"objective": "multi:softprob", "num_class": 2},
):
    matrix = gh.DMatrix(pd.DataFrame(X), y > 0, nthread=1)
    params = PARAMS | objective | {"nthread": 1}
    booster = gh.train(params, matrix, 1, evals=[(matrix, "train")], verbose_eval=False)
for kind in ("output_margin", "pred_leaf", "pred_contribs", "pred_interactions"):
    booster.predict(matrix, **{kind: True})

# Otherwise each of a worker's collections would walk, and so copy, all that it has inherited.
gc.freeze()
