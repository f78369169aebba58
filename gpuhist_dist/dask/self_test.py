"""Trains on generated rows in several layouts: are the models alike, and how quick is each?"""

import asyncio
import os
import signal
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np
from distributed import Client

from gpuhist_dist.booster import Booster
from gpuhist_dist.dask.cluster.futures import ask_scheduler, run_on_workers
from gpuhist_dist.dask.cluster.settings import NetworkSettings
from gpuhist_dist.dask.layout.hardware import LinkSpeed
from gpuhist_dist.dask.layout.links import LinkStore, forget_links
from gpuhist_dist.dask.matrix.dmatrix import DaskDMatrix
from gpuhist_dist.dask.training import train
from gpuhist_dist.errors import CollectiveError, GPUHistWarning, TrainingStopped
from gpuhist_dist.monitor import Monitor, Update
from gpuhist_dist.params import parse_params

# Each fit is stopped by the clock, so that slow links or processors do not make the test longer.
MAX_ROUNDS, MIN_ROUNDS = 10_000, 4
WARM_UP_SECONDS, TIMED_SECONDS = 0.3, 1.5
# Beyond this many workers the narrow table grows no more, since one worker must hold all of it.
MAX_SHARES = 8
# The test of recovery gives up after this many timeouts.
RECOVERY_TIMEOUTS = 4


class ProbeTable(NamedTuple):
    rows: int
    columns: int
    depth: int


# By whether it is for GPUs: a worker's share of the narrow table, and the wide table.
TABLES = {
    False: (ProbeTable(50_000, 28, 6), ProbeTable(4000, 500, 6)),
    True: (ProbeTable(4_000_000, 28, 8), ProbeTable(400_000, 500, 6)),
}


class LayoutResult(NamedTuple):
    workers: int | str
    split: str
    first_round_seconds: float  # from the call, so with moving and binning the rows
    round_seconds: float
    speed_up: float
    same_bytes: bool
    choice: str  # what "auto" said


class Recovery(NamedTuple):
    seconds: float  # from the kill to the next start of training
    same_bytes: bool


@dataclass
class SelfTest:
    """Its fits raise as any fit does. `warnings` collects what they warn of."""

    client: Client
    on_gpu: bool
    timeout: float
    warnings: dict[str, None] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._workers = ask_scheduler(self.client, "identity", n_workers=-1)["workers"]
        self._others_have_data = any(ask_scheduler(self.client, "has_what").values())
        self._params = {"objective": "binary:logistic", "eta": 0.1, "timeout": self.timeout}
        share, self.wide = TABLES[self.on_gpu]
        self.narrow = share._replace(rows=share.rows * min(len(self._workers), MAX_SHARES))
        forget_links(self.client)  # these fits measure them again

    def layouts(self, table: ProbeTable) -> Iterator[LayoutResult]:
        """One worker first, which the others are compared with."""
        count = len(self._workers)
        sizes = {1, count}
        if table is self.narrow:
            sizes |= {min(3, count), *(2**power for power in range(count.bit_length()))}
        layouts: list[tuple[int | str, str]] = [(size, "row") for size in sorted(sizes)]
        layouts += [(count, "col"), ("auto", "auto")] if count > 1 else []
        matrix, first = self._matrix(table), None
        for workers, split in layouts:
            clock = _RoundClock()
            params = {"max_depth": table.depth, "workers": workers, "data_split_mode": split}
            booster = self._fit(matrix, params, clock.hear)
            reference, alone = first = first or (booster, clock.round_seconds())
            times = clock.first_round_seconds, clock.round_seconds(), alone / clock.round_seconds()
            yield LayoutResult(workers, split, *times, _begin_alike(booster, reference), clock.note)

    def links(self) -> list[LinkSpeed]:
        store = LinkStore(self.client, parse_params(self._params), NetworkSettings.from_config())
        return sorted(store.load())

    def obstacle_to_killing(self) -> str | None:
        """The cluster must be as it was afterwards."""
        if not all(worker["nanny"] for worker in self._workers.values()):
            return "the workers have no nannies to start one again"
        return (
            "the workers hold other data, which would be lost" if self._others_have_data else None
        )

    def kill_a_rank(self) -> Recovery:
        matrix, count = self._matrix(self.narrow), len(self._workers)
        params = {"max_depth": self.narrow.depth, "verbosity": 0}
        killed_at: list[float] = []
        restarts: list[tuple[float, int]] = []  # the seconds since the kill, and the rounds kept

        def hear(update: Update) -> bool:
            now = time.monotonic()
            if update.kind == "advance" and not killed_at:
                run_on_workers(self.client, _die_soon, [max(self._workers)])
                killed_at.append(now)
            elif update.kind == "start" and killed_at:
                restarts.append((now - killed_at[0], update.done))
            elif killed_at and now - killed_at[0] > RECOVERY_TIMEOUTS * self.timeout:
                return True
            return bool(restarts) and update.done >= restarts[0][1] + MIN_ROUNDS

        before = self.warnings.copy()
        booster = self._fit(matrix, params, hear)
        self.warnings = before  # the restart's is expected
        if not restarts:
            raise CollectiveError("a worker was told to end its process, but training went on")
        # `client.wait_for_workers` would wait for ever for a frozen scheduler.
        deadline = time.monotonic() + RECOVERY_TIMEOUTS * self.timeout
        while len(ask_scheduler(self.client, "ncores_running")) < count:
            if time.monotonic() > deadline:
                raise CollectiveError("the killed worker was not started again by its nanny")
            time.sleep(0.1)
        rounds = booster.num_boosted_rounds()
        undisturbed = self._fit(matrix, params, lambda update: update.done >= rounds)
        return Recovery(restarts[0][0], _begin_alike(booster, undisturbed))

    def _matrix(self, table: ProbeTable) -> DaskDMatrix:
        parts = len(self._workers)
        rows, features, labels = table.rows // parts, [], []
        for seed in range(parts):
            x, y = dask.delayed(_generate, nout=2)(rows, table.columns, seed)
            features.append(da.from_delayed(x, (rows, table.columns), np.uint8))
            labels.append(da.from_delayed(y, (rows,), np.float32))
        return DaskDMatrix(self.client, da.concatenate(features), da.concatenate(labels))

    def _fit(
        self, matrix: DaskDMatrix, params: dict[str, Any], is_enough: Callable[[Update], bool]
    ) -> Booster:
        monitor = Monitor(lambda update: monitor.stop() if is_enough(update) else None)
        with monitor, warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", GPUHistWarning)
            try:
                booster = train(self.client, self._params | params, matrix, MAX_ROUNDS)["booster"]
            except TrainingStopped as stopped:
                booster = vars(stopped)["booster"]
        self.warnings |= {
            str(one.message): None for one in caught if one.category is GPUHistWarning
        }
        return booster


class _RoundClock:
    """Rounds arrive in bursts. The timed span begins and ends with the first round of a burst."""

    def __init__(self) -> None:
        self.note, self.first_round_seconds = "", 0.0
        self._called = time.monotonic()
        self._begin = self._end = (self._called, 0)

    def hear(self, update: Update) -> bool:
        """Whether enough rounds have been timed."""
        self.note = update.text or self.note
        if update.kind != "advance":
            return False
        now, _ = self._end = time.monotonic(), update.done
        self.first_round_seconds = self.first_round_seconds or now - self._called
        if not self._begin[1] and now - self._called >= self.first_round_seconds + WARM_UP_SECONDS:
            self._begin = self._end
        enough = update.done >= MIN_ROUNDS and now - self._begin[0] >= TIMED_SECONDS
        return bool(self._begin[1]) and enough

    def round_seconds(self) -> float:
        return (self._end[0] - self._begin[0]) / max(self._end[1] - self._begin[1], 1)


def _generate(rows: int, columns: int, seed: int) -> tuple[Any, Any]:
    """Bytes, which are quick to make and to move, and fill a column's bins as floats would."""
    rng = np.random.default_rng(seed)
    x = rng.integers(250, size=(rows, columns), dtype=np.uint8)
    a, b, c, d = (x[:, column].astype(np.int32) - 125 for column in (0, 1, columns // 2, -1))
    noise = rng.integers(-9000, 9000, rows, np.int32)
    return x, (a * b + 40 * c + 60 * abs(d) + noise > 3750).astype(np.float32)


def _begin_alike(one: Booster, other: Booster) -> bool:
    rounds = min(one.num_boosted_rounds(), other.num_boosted_rounds())
    return one[:rounds].save_raw() == other[:rounds].save_raw()


async def _die_soon() -> None:
    """Once this call has been answered."""
    asyncio.get_running_loop().call_later(0.1, os.kill, os.getpid(), signal.SIGKILL)
