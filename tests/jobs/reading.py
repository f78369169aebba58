"""What a job reads from files, short of training on it."""

from typing import NamedTuple

import numpy as np

from gpuhist_dist.jobs.preparation import prepare
from gpuhist_dist.jobs.spec import parse_job
from gpuhist_dist.local_executor import LocalExecutor
from gpuhist_dist.monitor import Monitor


class Read(NamedTuple):
    """Equal for two files exactly when they would give the same model."""

    schema: object
    rows: list
    label: list


def prepared(data, **fields):
    return prepare(parse_job({"data": str(data), **fields}), LocalExecutor(Monitor()))


def contents(matrix):
    stored = matrix.get_data().tocoo()
    rows = np.full(stored.shape, None)
    rows[stored.row, stored.col] = stored.data
    return Read(matrix._shard.schema, rows.tolist(), matrix.get_label().tolist())


def read(data, **fields):
    return contents(prepared(data, **fields).matrices["train"])
