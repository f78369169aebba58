"""Where work runs: in this process, or on a Dask cluster.

The interface has two levels, because a matrix is made by running tasks. Code that reads files takes
a `TaskRunner`. Estimators and jobs take an `Executor`, which also makes matrices, trains and
predicts: a `local_executor.LocalExecutor` or a `dask.executor.DaskExecutor`.
"""

import functools
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Sequence
from typing import TYPE_CHECKING, Any

from gpuhist_dist.errors import GPUHistWarning
from gpuhist_dist.monitor import Monitor
from gpuhist_dist.pipeline import Calls, run_in_order
from gpuhist_dist.threads import MAX_THREADS

if TYPE_CHECKING:
    from gpuhist_dist.booster import Booster
    from gpuhist_dist.data.files.training_files import FileData
    from gpuhist_dist.tuning.result import TuneResult

# Stands for a value that tasks share: on a cluster a future, and otherwise the value itself.
Handle = Any


def is_dask(data: Any) -> bool:
    return hasattr(data, "__dask_graph__")


class TaskRunner(ABC):
    """`monitor` can stop the work, between tasks and during waits."""

    def __init__(self, monitor: Monitor | None = None) -> None:
        self.monitor = monitor or Monitor()

    def warn(self, text: str) -> None:
        warnings.warn(text, GPUHistWarning, stacklevel=2)

    @abstractmethod
    def stream(
        self,
        function: Callable[..., Calls],
        items: Sequence[Any],
        shared: Sequence[Handle] | None = None,
        *,
        lazy: bool = False,
        max_threads: int = MAX_THREADS,
    ) -> Generator[Any, None, None]:
        """The results, in order, of the calls that the generator `function(item)` yields for each
        item. They run on all cores; see `pipeline.run_in_order`.

        With `shared`, the function also gets the value of each item's handle. With `lazy`, the
        work stays only a little ahead of the caller, so that results do not pile up.
        """

    @abstractmethod
    def broadcast(self, value: Any) -> Handle:
        """A handle to a large value that many calls need. Each worker gets it once."""

    @abstractmethod
    def per_worker(self, make: Callable[[], Any], sizes: Sequence[int]) -> list[Handle]:
        """Divide consecutive items of these sizes among the workers, each of which calls `make`.

        Each item gets the handle of its worker's value, and `stream` runs it on that worker.
        """

    def map(self, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        return list(self.stream(functools.partial(_one_call, function), items))


def _one_call(function: Callable[[Any], Any], item: Any) -> Calls:
    result = function(item)
    yield lambda: result


class LocalTaskRunner(TaskRunner):
    def stream(
        self,
        function: Callable[..., Calls],
        items: Sequence[Any],
        shared: Sequence[Handle] | None = None,
        *,
        lazy: bool = False,
        max_threads: int = MAX_THREADS,
    ) -> Generator[Any, None, None]:
        sources = map(function, items) if shared is None else map(function, items, shared)
        return run_in_order(sources, lazy=lazy, max_threads=max_threads, check=self.monitor.check)

    def broadcast(self, value: Any) -> Handle:
        return value

    def per_worker(self, make: Callable[[], Any], sizes: Sequence[int]) -> list[Handle]:
        return [make()] * len(sizes)


class Executor(TaskRunner):
    """Arrays and frames, given or returned, are in memory or Dask's, as suits the executor."""

    @abstractmethod
    def matrix(self, data: Any, missing: float, enable_categorical: bool, **fields: Any) -> Any:
        """A matrix for one fit, which may read the caller's arrays instead of a copy."""

    @abstractmethod
    def matrix_from_files(self, data: "FileData") -> Any:
        """A matrix of rows that this executor has surveyed."""

    @abstractmethod
    def train(self, params: Any, dtrain: Any, rounds: int, **options: Any) -> "Booster": ...

    @abstractmethod
    def tune(self, params: Any, dmatrix: Any, trials: int, **options: Any) -> "TuneResult": ...

    @abstractmethod
    def predict(self, booster: "Booster", data: Any, **options: Any) -> Any:
        """With the options of `Booster.inplace_predict`."""

    @abstractmethod
    def leaves(self, booster: "Booster", data: Any, missing: float, **options: Any) -> Any: ...

    @abstractmethod
    def summarize_labels(self, function: Callable[[Any], Any], labels: Any) -> list[Any]:
        """The function's result for each partition. Data in memory is one partition."""

    @abstractmethod
    def map_labels(self, function: Callable[[Any], Any], labels: Any) -> Any:
        """New labels with the old index, which can show that they are not in the rows' order."""

    @abstractmethod
    def map_predictions(self, function: Callable[[Any], Any], predictions: Any) -> Any:
        """Apply a function of NumPy arrays that treats each row by itself."""

    @abstractmethod
    def compute(self, data: Any) -> Any:
        """The data in this process."""
