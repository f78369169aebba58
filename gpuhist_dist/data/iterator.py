"""XGBoost's interface for data that comes in batches, and a shard that rereads it each pass."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from gpuhist_dist.backend import streams
from gpuhist_dist.data.convert.categories import warn_of_bare_codes
from gpuhist_dist.data.convert.conform import check_name_order
from gpuhist_dist.data.convert.schemas import infer_schema, merge_schemas
from gpuhist_dist.data.convert.sparse import as_sparse, is_sparse
from gpuhist_dist.data.convert.tables import is_frame, table_shape
from gpuhist_dist.data.convert.targets import (
    FIELDS,
    join_targets,
    read_feature_weights,
    read_targets,
)
from gpuhist_dist.data.convert.to_shard import read_rows
from gpuhist_dist.data.shard import Batch, Shard
from gpuhist_dist.errors import DataError
from gpuhist_dist.model.schema import Schema

COLUMN_FIELDS = ("feature_names", "feature_types", "feature_weights")
ALL_FIELDS = (*FIELDS, "group", *COLUMN_FIELDS)

Parts = Callable[[], Iterable[Mapping[str, Any]]]


class DataIter(ABC):
    """Data that comes in batches. It is read several times, and never held all at once.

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


def iterator_shard(
    parts: Parts, schema: Schema | None, missing: float | None, enable_categorical: bool
) -> Shard:
    """One pass finds the targets, and the schema unless it is given.

    A part may also hold `feature_names`, `feature_types` and `feature_weights`. If any part is
    sparse, the dense ones are made so.
    """
    found: list[Schema] = []
    targets, n_rows, feature_weights = [], 0, None
    has_arrays = sparse = False
    for part in parts():
        if schema is None:
            own = infer_schema(
                part["data"],
                feature_names=part.get("feature_names"),
                feature_types=part.get("feature_types"),
                enable_categorical=enable_categorical,
            )
            found = [merge_schemas([*found, own])]
        else:
            check_name_order(part.get("feature_names"), schema)
        count = table_shape(part["data"])[0]
        targets.append(read_targets(part, count, n_rows))
        has_arrays |= not is_frame(part["data"])
        sparse |= is_sparse(part["data"])
        if part.get("feature_weights") is not None:
            feature_weights = part["feature_weights"]
        n_rows += count
    if not targets:
        raise DataError("the iterator gave no rows: next() must call input_data and return True")
    whole = schema or found[0]
    if has_arrays:
        warn_of_bare_codes(whole, whole.categories)

    def batches() -> Iterator[Batch]:
        seen = 0
        for part in parts():
            by_name = part.get("feature_names") is None
            # Copied, since the caller may keep a batch while the iterator refills its buffer.
            count, source = read_rows(part["data"], whole, missing, by_name=by_name, copy=True)
            seen += count
            if seen > n_rows:
                break
            if count:
                yield from map(as_sparse, source()) if sparse else source()
        if seen != n_rows:
            raise DataError(
                f"the iterator gave {n_rows:,} rows at first and "
                f"{'more' if seen > n_rows else f'{seen:,}'} on a later pass; "
                "reset() must make it start over with the same rows"
            )

    weights = read_feature_weights(feature_weights, whole.n_features, whole.names)
    return Shard(whole, n_rows, batches, join_targets(targets), sparse, weights)
