"""Once NCCL ranks have stopped, every sum gives zeros, and the queued kernels go on with those."""

import math

import numpy as np
import pytest

import gpuhist_dist as gh
from gpuhist_dist.params import parse_params
from gpuhist_dist.training.learner import ModelSpec
from gpuhist_dist.training.session import Session
from tests.conftest import make_backend
from tests.emulator import EmulatedBackend
from tests.ranks import ThreadGroup, on_ranks

FENCE_BYTES, POISON = 4096, 0xA5
ROWS = np.random.default_rng(0).integers(9, size=(2, 60, 4)).astype(np.float32)
QUANTILES = {"objective": "reg:quantileerror", "quantile_alpha": [0.3, 0.7]}


class Fenced(EmulatedBackend):
    """Each buffer lies between bytes that nothing may write to."""

    def __init__(self):
        super().__init__()
        self.fences = []

    def empty(self, shape, dtype):
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        block = np.full(size + 2 * FENCE_BYTES, POISON, np.uint8)
        self.fences += [block[:FENCE_BYTES], block[-FENCE_BYTES:]]
        return block[FENCE_BYTES:-FENCE_BYTES].view(dtype).reshape(shape)

    def zeros(self, shape, dtype):
        buffer = self.empty(shape, dtype)
        buffer.reshape(-1).view(np.uint8).fill(0)
        return buffer


class Stopping(ThreadGroup):
    calls, stops_at = 0, math.inf

    def allreduce(self, buffer):
        self.calls += 1
        if self.calls < self.stops_at:
            super().allreduce(buffer)
        else:
            buffer.fill(0)


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"data_split_mode": "col"},
        {"data_split_mode": "col", "grow_policy": "lossguide", "max_leaves": 3},
        QUANTILES | {"multi_strategy": "multi_output_tree"},
    ],
    ids=["row", "col", "lossguide", "vectors"],
)
def test_no_kernel_writes_outside_its_buffers(params):
    make_backend("emulated")
    params = parse_params({"device": "cpu", "max_depth": 2, "max_bin": 16} | params)

    def two_rounds(group, first_discarded):
        rows, backend = ROWS[group.rank], Fenced()
        matrix = gh.DMatrix(rows, rows[:, 0] + rows[:, 3] % 3, feature_types=list("qqqc"))
        with backend, Session([ModelSpec(params, matrix)], backend, group) as session:
            group.calls, group.stops_at = 0, first_discarded
            session.queue_rounds(None, [None, None])
        assert (np.concatenate(backend.fences) == POISON).all()
        return group.calls

    calls = on_ranks(2, lambda group: two_rounds(group, math.inf), Stopping)[0]
    assert calls >= 6
    for first in range(1, calls // 2 + 1):
        on_ranks(2, lambda group, first=first: two_rounds(group, first), Stopping)
