"""How every speed figure is taken: public calls, from raw array to a model on the host."""

import gc
import statistics
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

from gpuhist_dist.backend import gpu_problem, to_host

ON_GPU = gpu_problem() is None
if ON_GPU:
    import cupy as xp
else:
    xp = np
DEVICE = "cuda" if ON_GPU else "cpu"
MIB = 1 << 20


def hardware() -> str:
    return xp.cuda.runtime.getDeviceProperties(0)["name"].decode() if ON_GPU else "CPU"


def seconds(work: Callable[[], Any], repeats: int = 1) -> float:
    """The median wall time, with the GPU idle before and after."""
    times = []
    for _ in range(repeats):
        _wait_for_gpu()
        start = time.perf_counter()
        work()
        _wait_for_gpu()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def _wait_for_gpu() -> None:
    if ON_GPU:
        xp.cuda.runtime.deviceSynchronize()


def release_memory() -> None:
    gc.collect()
    if ON_GPU:
        xp.get_default_memory_pool().free_all_blocks()


def peak_mib(work: Callable[[], Any]) -> float:
    """The most device memory in use beyond what was before, whoever allocates it."""
    release_memory()
    min_free = before = xp.cuda.runtime.memGetInfo()[0]
    finished = threading.Event()

    def watch() -> None:
        nonlocal min_free
        while not finished.wait(0.0005):
            min_free = min(min_free, xp.cuda.runtime.memGetInfo()[0])

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        work()
    finally:
        finished.set()
        watcher.join()
    return (before - min(min_free, xp.cuda.runtime.memGetInfo()[0])) / MIB


@dataclass
class Fit:
    """One training job, for either library, since both take the same calls."""

    library: ModuleType
    params: dict[str, Any]
    x: Any
    y: Any
    matrix: str = "QuantileDMatrix"
    validation: tuple[Any, Any] | None = None
    feature_types: list[str] | None = None
    booster: Any = None

    def __call__(self, rounds: int) -> None:
        kinds = {"feature_types": self.feature_types, "enable_categorical": True}
        make = getattr(self.library, self.matrix)
        train, more = make(self.x, self.y, **kinds), {}
        if self.validation:
            watched = [(make(*self.validation, ref=train, **kinds), "valid")]
            more = {"evals": watched, "early_stopping_rounds": 20, "verbose_eval": False}
        self.booster = self.library.train({"device": DEVICE} | self.params, train, rounds, **more)
        assert self.booster.num_boosted_rounds() == rounds, "stopped early: times would mislead"

    def round_and_setup_ms(self, rounds: int, repeats: int) -> tuple[float, float]:
        one = seconds(lambda: self(1), repeats)
        per_round = (seconds(lambda: self(rounds + 1), repeats) - one) / rounds
        return 1e3 * per_round, 1e3 * (one - per_round)

    def loss(self, x: Any, y: Any) -> float:
        """Mean squared error, or log loss for a classifier."""
        scores, y = to_host(self.booster.inplace_predict(x)).astype(np.float64), to_host(y)
        if self.params["objective"] == "reg:squarederror":
            return float(np.mean((scores - y) ** 2))
        scores = scores if scores.ndim == 2 else np.stack([1 - scores, scores], axis=1)
        return float(-np.mean(np.log(scores[np.arange(len(y)), y.astype(int)])))
