"""Where a job's work is done. A step gives handles, which later steps take in place of values."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from gpuhist_dist.booster import Booster
from gpuhist_dist.data.convert.to_shard import describe, make_shard, merge_schemas
from gpuhist_dist.errors import GPUHistWarning
from gpuhist_dist.matrix import DMatrix
from gpuhist_dist.monitor import Monitor
from gpuhist_dist.params import Params

Handle = Any


class Executor(ABC):
    def __init__(self, monitor: Monitor) -> None:
        self.monitor = monitor

    def warn(self, text: str) -> None:
        warnings.warn(text, GPUHistWarning, stacklevel=2)

    @abstractmethod
    def map(self, function: Callable[..., Any], *arguments: Sequence[Any]) -> list[Handle]:
        """Call the function with one value or handle from each list."""

    @abstractmethod
    def results(self, handles: Sequence[Handle]) -> Iterator[Any]:
        """The values one by one, in order."""

    @abstractmethod
    def stream(self, function: Callable[..., Any], *arguments: Sequence[Any]) -> Iterator[Any]:
        """As `run`, but only a few calls ahead of the caller, so that values do not pile up."""

    @abstractmethod
    def share(self, value: Any) -> Handle:
        """A handle to a large value that many calls need. Each worker gets it once."""

    @abstractmethod
    def matrix(self, parts: Sequence[Handle]) -> Any:
        """What `train` takes, from handles to the parts that `make_shard` takes."""

    @abstractmethod
    def train(self, params: Params, matrix: Any, rounds: int, **options: Any) -> Booster: ...

    def run(self, function: Callable[..., Any], *arguments: Sequence[Any]) -> list[Any]:
        return list(self.results(self.map(function, *arguments)))


class LocalExecutor(Executor):
    """This process, where a handle is the value itself."""

    def map(self, function: Callable[..., Any], *arguments: Sequence[Any]) -> list[Handle]:
        return list(self.stream(function, *arguments))

    def stream(self, function: Callable[..., Any], *arguments: Sequence[Any]) -> Iterator[Any]:
        for call in zip(*arguments, strict=True):
            self.monitor.check()
            yield function(*call)

    def results(self, handles: Sequence[Handle]) -> Iterator[Any]:
        return iter(handles)

    def share(self, value: Any) -> Handle:
        return value

    def matrix(self, parts: Sequence[Handle]) -> DMatrix:
        schema = merge_schemas([describe(part["data"]) for part in parts])
        return DMatrix._wrap(make_shard(parts, schema))

    def train(self, params: Params, matrix: Any, rounds: int, **options: Any) -> Booster:
        from gpuhist_dist.training.local import train

        return train(params, matrix, rounds, **options)
