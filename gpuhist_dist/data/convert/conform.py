"""Rows made to fit the schema of a model or a training set."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from gpuhist_dist.backend import Array
from gpuhist_dist.data.convert import categories, mismatches
from gpuhist_dist.data.convert.arrays import array_module, has_values
from gpuhist_dist.data.convert.sparse import entry_rows, keep_entries
from gpuhist_dist.data.shard import Batch, Shard, SparseBatch
from gpuhist_dist.errors import DataError
from gpuhist_dist.model.schema import Schema, TimeKind

Recode = Callable[[Array], Array]
NAMES_SHOWN = 5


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
        listed = ", ".join(map(repr, absent[:NAMES_SHOWN]))
        more = f" and {len(absent) - NAMES_SHOWN} more" if len(absent) > NAMES_SHOWN else ""
        raise DataError(
            f"the data lacks column{'s' * (len(absent) > 1)} {listed}{more} of the training data"
        )
    return [columns[name] for name in schema.names]


def conform(shard: Shard, schema: Schema, *, by_name: bool = True) -> Shard:
    """The shard with the schema's columns and codes; the very same one if it has them already."""
    own = shard.schema
    if own == schema:
        return shard
    sources = match_columns(own.names if by_name else None, own.n_features, schema, shard.sparse)
    plain = not (own.categories or own.times)
    candidates = {*schema.categories, *schema.times} if plain else range(schema.n_features)
    recodes = {
        feature: recode
        for feature in sorted(candidates)
        if (recode := _recoder(shard, sources[feature], schema, feature))
    }
    in_place = sources == range(own.n_features)

    def batches() -> Iterator[Batch]:
        for batch in shard.batches():
            if in_place and not recodes:
                yield batch
            elif isinstance(batch, SparseBatch):
                yield _sparse(batch, sources)
            else:
                matrix = batch[:, array_module(batch).asarray(sources)]
                for feature, recode in recodes.items():
                    matrix[:, feature] = recode(matrix[:, feature])
                yield matrix

    same_bins = in_place and not recodes and _categorical(own) == _categorical(schema)
    weights = shard.feature_weights
    if weights is not None:
        weights = tuple(weights[column] if column < len(weights) else 0.0 for column in sources)
    return dataclasses.replace(
        shard,
        schema=schema,
        batches=batches,
        feature_weights=weights,
        binned=shard.binned if same_bins else None,
        dtype_codes={},
    )


def _categorical(schema: Schema) -> list[int]:
    return [feature for feature, kind in enumerate(schema.types or ()) if kind == "c"]


def _recoder(shard: Shard, source: int, schema: Schema, feature: int) -> Recode | None:
    own = shard.schema
    names = own.categories.get(source)
    if names is None:
        # An array says nothing of its types, and is taken to hold the codes and the seconds.
        if shard.sparse or own.types is None or own.is_categorical(source):
            return None
        if feature in schema.categories:
            return _by_value(schema, feature)
        time = own.times.get(source)
        return None if time == schema.times.get(feature) else _only_blank(schema, feature, time)
    if feature in schema.categories:
        if names == schema.categories[feature]:
            return None
        return _by_code(categories.codes_in(schema, feature, names))
    if schema.is_categorical(feature) and source in shard.dtype_codes:
        return _by_code(np.array(shard.dtype_codes[source], np.float32))
    raise mismatches.text_for_numbers(schema, feature, names[0])


def _only_blank(schema: Schema, feature: int, found: TimeKind | None) -> Recode:
    def recode(cells: Array) -> Array:
        if has_values(cells):
            raise mismatches.other_time(schema, feature, found)
        return cells

    return recode


def _by_code(codes: Array) -> Recode:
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
        places = xp.searchsorted(xp.asarray(keys), cells).clip(0, len(keys) - 1)
        known = xp.asarray(keys)[places] == cells
        if not warned and (present & ~known).any():
            warned = True
            categories.warn_of_unseen(schema, feature)
        return xp.where(known, xp.asarray(codes)[places], np.nan)

    return recode


def _sparse(batch: SparseBatch, sources: Sequence[int]) -> SparseBatch:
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
