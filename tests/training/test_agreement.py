"""Unequal ranks make the same collective calls, in the same order and in the same CUDA graphs."""

import functools
import threading

import numpy as np
import pytest

import gpuhist_dist as gh
from gpuhist_dist.training import loop
from gpuhist_dist.training.pacing import Pacer
from tests.conftest import make_backend
from tests.emulator import EmulatedBackend
from tests.ranks import ThreadGroup, on_ranks

PARAMS = {"max_depth": 2, "max_bin": 8}
AMPLE = 1 << 30


class LoggingGroup(ThreadGroup):
    """Queues its sums as NCCL does, and notes each call and whether a graph holds it."""

    capturable = True

    def allgather(self, payload):
        self.calls.append("allgather")
        return super().allgather(payload)

    def allreduce(self, buffer):
        self._queue("allreduce", buffer)

    def reduce_scatter(self, buffer):
        self._queue("reduce_scatter", buffer)

    def _queue(self, name, buffer):
        self.calls.append((name, buffer.size, "captured" if self.backend.recording else "direct"))
        if self.backend.recording:
            self.backend.recorded.append(functools.partial(self._sum, buffer))
        else:
            self._sum(buffer)

    def _sum(self, buffer):
        self.calls.append(("summed", buffer.size))
        ThreadGroup(self.rank, self.barrier, self.slots).allreduce(buffer)


def table(n_rows, n_columns=24, seed=0):
    rng = np.random.default_rng(seed)
    return rng.random((n_rows, n_columns), np.float32), rng.integers(0, 3, n_rows)


def train(matrices, free_bytes, params, rounds=2):
    """Each rank's calls. Rank 0 has a T4's limits, and the others larger ones."""
    make_backend("emulated")

    def rank(group):
        limits = [(2, 64 << 10), (3, 227 << 10), (1, 99 << 10)][group.rank]
        group.calls, group.backend = [], EmulatedBackend(*limits)
        group.backend.free_bytes = lambda: free_bytes[group.rank]
        dtrain, *others = matrices[group.rank]
        evals = [(matrix, f"set{number}") for number, matrix in enumerate([dtrain, *others])]
        booster = loop.run(
            PARAMS | params, dtrain, rounds, group=group, evals=evals, backend=group.backend
        )
        return group.calls, booster.save_raw("json")

    (calls, model), *others = on_ranks(len(matrices), rank, LoggingGroup)
    for other_calls, other_model in others:
        assert other_calls == calls and other_model == model
    return calls


def captured(calls):
    return [call for call in calls if call[-1] == "captured"]


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"objective": "multi:softprob", "num_class": 3},
        {"objective": "reg:absoluteerror"},
        {"grow_policy": "lossguide", "max_depth": 0, "max_leaves": 4},
        {"data_split_mode": "col"},
    ],
    ids=lambda params: next(iter(params.values()), "plain"),
)
@pytest.mark.parametrize("short", [False, True], ids=["ample", "one_rank_pages"])
def test_unequal_rows_memory_and_devices(params, short):
    matrices = [[gh.DMatrix(*table(n_rows, 48))] for n_rows in (600, 0, 37)]
    tight = 60_000 if "num_class" in params else 26_000 if "data_split_mode" in params else 45_000
    calls = train(matrices, [tight if short else AMPLE, AMPLE, AMPLE], params)
    if "data_split_mode" not in params:
        assert [own._shard.binned.resident for (own,) in matrices] == [not short, True, True]
    # The sums of scores and gradients are smaller than a tree's, and need no pages.
    assert any(size >= 512 for _, size, _ in captured(calls)) != short


@pytest.mark.parametrize(
    "params",
    [
        {"tree_method": "approx"},
        {"booster": "dart", "rate_drop": 0.5},
        {"multi_strategy": "multi_output_tree", "objective": "multi:softprob", "num_class": 3},
        {"subsample": 0.5, "sampling_method": "gradient_based"},
    ],
    ids=lambda params: next(iter(params)),
)
def test_other_methods_with_one_rank_short_of_memory(params):
    matrices = [[gh.DMatrix(*table(n_rows, 48))] for n_rows in (600, 37)]
    assert train(matrices, [70_000, AMPLE], params, rounds=3)


@pytest.mark.parametrize("params", [{}, {"split_outputs": 2, "data_split_mode": "col"}], ids=str)
def test_vector_leaves_are_captured_with_their_sums(params):
    matrices = [[gh.DMatrix(*table(n_rows))] for n_rows in (300, 0, 37)]
    vector = {"multi_strategy": "multi_output_tree", "num_class": 3, "subsample": 0.7}
    calls = train(matrices, [AMPLE] * 3, vector | params)
    assert ("allreduce", 7 * 3 * 2, "captured") in calls  # nodes, outputs, g and h


def test_one_rank_streams_its_evaluation_rows():
    matrices = [[gh.DMatrix(*table(50)), gh.DMatrix(*table(n_rows))] for n_rows in (800, 10)]
    assert captured(train(matrices, [150_000, AMPLE], {}))


def test_one_rank_has_room_for_fewer_trees_side_by_side():
    def widest(free_bytes):
        matrices = [[gh.DMatrix(*table(n_rows))] for n_rows in (300, 20)]
        params = {"objective": "multi:softprob", "num_class": 4}
        return max(size for _, size, _ in captured(train(matrices, free_bytes, params, rounds=1)))

    assert widest([80_000, AMPLE]) < widest([AMPLE, AMPLE])


def test_one_rank_has_a_query_too_long_for_a_graph(monkeypatch):
    monkeypatch.setattr("gpuhist_dist.objectives.queries.MAX_ROWS_TO_COUNT", 16)
    matrices = [
        [gh.DMatrix(*table(40), qid=np.arange(40) // size + 100 * size)] for size in (40, 4)
    ]
    assert captured(train(matrices, [AMPLE, AMPLE], {"objective": "rank:ndcg"}))


def test_ranks_of_unequal_speed_queue_windows_of_one_length(monkeypatch):
    class Clock(threading.local):
        now = 0

        def perf_counter(self):
            return self.now

    monkeypatch.setattr("gpuhist_dist.training.pacing.time", clock := Clock())

    def rank(group):
        pacer, lengths = Pacer(group, 64, runs_ahead=True), []
        for done in range(200):
            while count := pacer.next_window(200 - done, 200):
                pacer.add_window(count)
                lengths.append(count)
            clock.now += [0.001, 0.01][group.rank]
            pacer.finish_round()
        return lengths

    quick, slow = on_ranks(2, rank)
    assert quick == slow and 1 < max(quick) <= 10
