"""XGBoost's interface for data that comes in batches."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

from gpuhist_dist.backend import streams
from gpuhist_dist.data.targets import FIELDS
from gpuhist_dist.errors import DataError

COLUMN_FIELDS = ("feature_names", "feature_types", "feature_weights")
ALL_FIELDS = (*FIELDS, "group", *COLUMN_FIELDS)


class DataIter(ABC):
    """Data that comes in batches. It is gone over several times, and never held all at once.

    `ExtMemQuantileDMatrix` keeps its pages in host memory if there is a GPU and `on_host` is set,
    and otherwise on disk, in the folder of `cache_prefix`.
    """

    def __init__(
        self,
        cache_prefix: str | None = None,
        release_data: bool = True,
        *,
        on_host: bool = True,
        min_cache_page_bytes: int | None = None,
    ) -> None:
        self.cache_prefix = cache_prefix
        self.on_host = on_host
        self.min_cache_page_bytes = min_cache_page_bytes

    @abstractmethod
    def reset(self) -> None:
        """Go back to the first batch."""

    @abstractmethod
    def next(self, input_data: Callable[..., None]) -> bool:
        """Call `input_data(data=..., label=...)` and return True, or return False at the end."""


def parts_of(iterator: DataIter) -> Iterator[dict[str, Any]]:
    """One pass, giving the arguments of each call of `input_data`."""
    given: list[dict[str, Any]] = []

    def input_data(*, data: Any, **fields: Any) -> None:
        if unknown := fields.keys() - ALL_FIELDS:
            raise TypeError(f"input_data() got an unexpected argument {min(unknown)!r}")
        given.append({"data": data, **fields})

    def call(method: Callable[..., Any], *arguments: Any) -> Any:
        with streams.user_code():
            return method(*arguments)

    call(iterator.reset)
    while call(iterator.next, input_data):
        if len(given) != 1:
            raise DataError(f"next() must call input_data once, but did so {len(given)} times")
        streams.wait_for_writers(*given[0].values())
        yield given.pop()
    if given:
        raise DataError("next() called input_data, so it must return True")
    call(iterator.reset)
