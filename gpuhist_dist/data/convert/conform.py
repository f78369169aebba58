"""Matches a shard's columns and category codes to the schema of a model or a training set."""

import collections
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from gpuhist_dist.backend import Array, on_device
from gpuhist_dist.backend.chunks import Chunk
from gpuhist_dist.data.column_batch import NOTHING_MISSING, ColumnBatch, has_long_columns
from gpuhist_dist.data.convert import categories, mismatches
from gpuhist_dist.data.convert.arrays import array_module, has_values
from gpuhist_dist.data.convert.sparse import entry_rows, keep_entries
from gpuhist_dist.data.shard import Batch, Shard, SparseBatch
from gpuhist_dist.errors import DataError
from gpuhist_dist.model.ensemble import Ensemble
from gpuhist_dist.model.schema import Schema
from gpuhist_dist.threads import parallel_map, thread_limit

Recode = Callable[[Array], Array]
MAX_NAMES_SHOWN = 5


def match_columns(
    names: Sequence[str] | None, width: int, schema: Schema, sparse: bool = False
) -> Sequence[int]:
    """The column that holds each feature: by name if both sides have names, else by position."""
    if names is None or schema.names is None:
        # The last columns of a sparse file need not occur in it.
        if width > schema.n_features or (width < schema.n_features and not sparse):
            raise DataError(f"the data has {width} columns, but {schema.n_features} are expected")
        return range(schema.n_features)
    if tuple(names) == schema.names:
        return range(width)
    columns = {name: column for column, name in enumerate(names)}
    if absent := [name for name in schema.names if name not in columns]:
        listed = ", ".join(map(repr, absent[:MAX_NAMES_SHOWN]))
        more = f" and {len(absent) - MAX_NAMES_SHOWN} more" if len(absent) > MAX_NAMES_SHOWN else ""
        raise DataError(
            f"the data lacks column{'s' * (len(absent) > 1)} {listed}{more} of the training data"
        )
    counts = collections.Counter(names)
    if repeated := [name for name in schema.names if counts[name] > 1]:
        raise DataError(
            f"{counts[repeated[0]]} columns of the data are named {repeated[0]!r} once their "
            "names are turned into text; rename or drop all but one"
        )
    return [columns[name] for name in schema.names]


def check_name_order(names: Iterable[str] | None, schema: Schema) -> None:
    """Columns with `feature_names` are binned like `ref` by position, so the two must agree."""
    if names is None or schema.names is None:
        return
    positions = {name: position for position, name in enumerate(schema.names)}
    for position, name in enumerate(map(str, [names] if isinstance(names, str) else names)):
        if positions.get(name, position) != position:
            raise DataError(
                f"feature_names has {name!r} at position {position}, but the matrix whose bins "
                f"this one takes has it at {positions[name]}; put the columns in the same order"
            )


def add_new_categories(ensemble: Ensemble, shard: Shard) -> None:
    """Before a model trains on a shard, give it a code for each category that it has not seen."""
    own, schema = shard.schema, ensemble.schema
    sources = match_columns(own.names, own.n_features, schema, shard.sparse)
    for feature in ensemble.schema.categories:
        if names := own.categories.get(sources[feature]):
            integer_type = own.integer_types.get(sources[feature])
            schema = categories.with_new_names(schema, feature, names, integer_type)
    if schema is not ensemble.schema:
        ensemble.extend_categories(schema)
    # A dump rounds the thresholds of an integer column, which holds only while all rows are such.
    whole = {
        f: kind for f, kind in schema.whole_kinds.items() if own.whole_kinds.get(sources[f]) == kind
    }
    if whole != schema.whole_kinds:
        ensemble.schema = dataclasses.replace(schema, whole_kinds=whole)


def conform(shard: Shard, schema: Schema, *, by_name: bool = True) -> Shard:
    """The shard with the schema's columns and codes; the same object if it has them already."""
    own = shard.schema
    if own == schema:
        return shard
    sources = match_columns(own.names if by_name else None, own.n_features, schema, shard.sparse)
    # Skip the columns that are numeric on both sides, of which there can be millions.
    features: Sequence[int] = range(schema.n_features)
    if not (own.categories or own.times):
        features = sorted({*_categorical(schema), *schema.times})
    recodes = {
        feature: recode
        for feature in features
        if (recode := _recoder(shard, sources[feature], schema, feature))
    }
    if shard.n_rows:
        bare = (feature for feature in schema.categories if _is_untyped(shard, sources[feature]))
        categories.warn_of_bare_codes(schema, bare)
    unchanged = sources == range(own.n_features) and not recodes

    def batches() -> Iterator[Batch]:
        for batch in shard.converted_batches():
            if isinstance(batch, SparseBatch):
                yield _recode_sparse(select_sparse(batch, sources), recodes)
            else:
                yield _recode_dense(batch, sources, recodes)

    same_bins = unchanged and _categorical(own) == _categorical(schema)
    weights = shard.feature_weights
    if weights is not None:
        weights = tuple(weights[column] if column < len(weights) else 0.0 for column in sources)
    return dataclasses.replace(
        shard,
        schema=schema,
        batches=shard.batches if unchanged else batches,
        feature_weights=weights,
        binned=shard.binned if same_bins else None,
        dtype_codes={},
    )


def _categorical(schema: Schema) -> list[int]:
    return [feature for feature, kind in enumerate(schema.types or ()) if kind == "c"]


def _is_untyped(shard: Shard, column: int) -> bool:
    """Whether a column's numbers are used as they are: as codes, or as seconds for a time."""
    own = shard.schema
    if column >= own.n_features or column in own.categories:
        return False
    return shard.sparse or own.types is None or own.is_categorical(column)


def _recoder(shard: Shard, source: int, schema: Schema, feature: int) -> Recode | None:
    """What turns the shard's column `source` into the schema's `feature`, if anything must."""
    own = shard.schema
    if source >= own.n_features:  # absent from a sparse file
        return None
    if names := own.categories.get(source):
        if feature in schema.categories:
            if names == schema.categories[feature]:
                return None
            return _by_code(categories.codes_in(schema, feature, names))
        if schema.is_categorical(feature) and source in shard.dtype_codes:
            categories.warn_of_no_names(schema, feature)
            return _by_code(np.array(shard.dtype_codes[source], np.float32))
        raise mismatches.text_for_numbers(schema, feature, names[0])
    only_bins = shard.binned is not None and shard.binned.raw_released
    if only_bins and schema.is_categorical(feature) and not own.is_categorical(source):
        return _refuse_values(lambda: mismatches.bins_for_codes(schema, feature))
    if _is_untyped(shard, source):
        return None
    if feature in schema.categories:
        return _by_value(schema, feature)
    if (time := own.times.get(source)) != schema.times.get(feature):
        return _refuse_values(lambda: mismatches.other_time(schema, feature, time))
    return None


def _refuse_values(error: Callable[[], DataError]) -> Recode:
    """For a column of the wrong kind, which is fine as long as all its cells are missing."""

    def recode(cells: Array) -> Array:
        if has_values(cells):
            raise error()
        return cells

    return recode


def _by_code(codes: Array) -> Recode:
    """Turns code `i` into `codes[i]`. Missing cells read the NaN appended at index -1."""
    table = np.append(codes, np.float32(np.nan))

    def recode(cells: Array) -> Array:
        xp = array_module(cells)
        return xp.asarray(table)[xp.where(xp.isnan(cells), -1, cells).astype(np.int32)]

    return recode


def _by_value(schema: Schema, feature: int) -> Recode:
    """For a column of plain numbers where training had categories named by numbers."""
    names = categories.numeric_names(schema, feature)
    warned = False

    def recode(cells: Array) -> Array:
        nonlocal warned
        xp = array_module(cells)
        present = ~xp.isnan(cells)
        if not present.any():
            return cells
        if names is None:
            raise mismatches.numbers_for_text(schema, feature)
        keys, codes = np.unique(names.astype(np.float32), return_index=True)
        if len(keys) < len(names):
            raise DataError(
                f"{schema.column(feature)} must be categorical, as it was in training: "
                "as plain numbers its values are too large to be told apart"
            )
        positions = xp.searchsorted(xp.asarray(keys), cells).clip(0, len(keys) - 1)
        known = xp.asarray(keys)[positions] == cells
        if not warned and (present & ~known).any():
            warned = True
            categories.warn_of_unseen(schema, feature)
        return xp.where(known, xp.asarray(codes)[positions], np.nan)

    return recode


def _recode_dense(batch: Array, sources: Sequence[int], recodes: dict[int, Recode]) -> Array:
    threaded = not on_device(batch) and has_long_columns(batch)
    if threaded:
        columns = [[Chunk(batch[:, source])] for source in sources]
        matrix = ColumnBatch(columns, len(batch), NOTHING_MISSING).converted(None)
    else:
        matrix = batch[:, array_module(batch).asarray(sources)]

    def recode_column(feature: int) -> None:
        matrix[:, feature] = recodes[feature](matrix[:, feature])

    with thread_limit(None if threaded else 1):
        parallel_map(recode_column, list(recodes))
    return matrix


def _recode_sparse(batch: SparseBatch, recodes: dict[int, Recode]) -> SparseBatch:
    if not recodes:
        return batch
    values = batch.values.copy()
    for feature, recode in recodes.items():
        entries = batch.features == feature
        values[entries] = recode(values[entries])
    present = ~array_module(values).isnan(values)
    return keep_entries(dataclasses.replace(batch, values=values), present)


def select_sparse(batch: SparseBatch, sources: Sequence[int]) -> SparseBatch:
    if isinstance(sources, range):
        return dataclasses.replace(batch, n_features=len(sources))
    xp = array_module(batch.values)
    destinations = np.full(batch.n_features, -1, np.int32)
    destinations[sources] = np.arange(len(sources))
    features = xp.asarray(destinations)[batch.features]
    moved = SparseBatch(batch.row_start, features, batch.values, len(sources))
    kept = keep_entries(moved, features >= 0)
    order = xp.argsort(entry_rows(kept.row_start) * len(sources) + kept.features)
    return SparseBatch(kept.row_start, kept.features[order], kept.values[order], len(sources))
