"""Imported by the server that test workers are forked from, so that none loads kernels again."""

import dask.dataframe  # noqa: F401

import gpuhist_dist.dask  # noqa: F401
from tests.dask.clusters import table, train_locally

train_locally(*table(), {"nthread": 1}, 1)
