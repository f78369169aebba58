"""Sums of floats over all ranks' rows that do not depend on how the rows are divided."""

from collections.abc import Sequence

import numpy as np

from gpuhist_dist.backend import Array, Backend
from gpuhist_dist.backend.exact_sums import SUM_WORDS, sum_value
from gpuhist_dist.collective.group import Group


def exact_sums(
    backend: Backend, group: Group, terms: Sequence[tuple[Array, Array | None]]
) -> list[float]:
    """The correctly rounded sum for each pair of contiguous float32 values and weights."""
    words = backend.zeros((len(terms), SUM_WORDS), np.int64)
    for index, (values, weights) in enumerate(terms):
        backend.kernels.exact_sum(values, weights, words[index])
    group.allreduce(words)
    return [sum_value(row) for row in backend.read(words, group.check).tolist()]
