"""Where work runs: in this process, or on a Dask cluster.

The interface has two levels, because a matrix is made by running tasks. Code that reads files takes
a `TaskRunner`. Estimators and jobs take an `Executor`, which also makes matrices, trains and
predicts: a `training.executor.LocalExecutor` or a `dask.executor.DaskExecutor`.
"""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from gpuhist_dist.errors import GPUHistWarning
from gpuhist_dist.monitor import Monitor

if TYPE_CHECKING:
    from gpuhist_dist.booster import Booster

# Stands for a task's result, and can be an argument of later tasks: a future, or the value itself.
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
    def map(self, function: Callable[..., Any], *arguments: Sequence[Any]) -> list[Handle]:
        """Call the function with one value or handle from each list."""

    @abstractmethod
    def results(self, handles: Sequence[Handle]) -> Iterator[Any]:
        """The values of handles from `map`, one by one and in order."""

    @abstractmethod
    def stream(self, function: Callable[..., Any], *arguments: Sequence[Any]) -> Iterator[Any]:
        """As `run`, but only a few calls ahead of the caller, so that values do not pile up."""

    @abstractmethod
    def broadcast(self, value: Any) -> Handle:
        """A handle to a large value that many calls need. Each worker gets it once."""

    def run(self, function: Callable[..., Any], *arguments: Sequence[Any]) -> list[Any]:
        return list(self.results(self.map(function, *arguments)))


class LocalTaskRunner(TaskRunner):
    def map(self, function: Callable[..., Any], *arguments: Sequence[Any]) -> list[Handle]:
        return list(self.stream(function, *arguments))

    def results(self, handles: Sequence[Handle]) -> Iterator[Any]:
        return iter(handles)

    def stream(self, function: Callable[..., Any], *arguments: Sequence[Any]) -> Iterator[Any]:
        for call in zip(*arguments, strict=True):
            self.monitor.check()
            yield function(*call)

    def broadcast(self, value: Any) -> Handle:
        return value


class Executor(TaskRunner):
    """Arrays and frames, given or returned, are in memory or Dask's, as suits the executor."""

    @abstractmethod
    def matrix(self, data: Any, missing: float, enable_categorical: bool, **fields: Any) -> Any:
        """A matrix for one fit, which may read the caller's arrays instead of a copy."""

    @abstractmethod
    def matrix_from_batches(self, batches: Sequence[Handle]) -> Any:
        """A matrix of tasks' results, each a dict such as `{"data": table, "label": array}`."""

    @abstractmethod
    def train(self, params: Any, dtrain: Any, rounds: int, **options: Any) -> "Booster": ...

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
