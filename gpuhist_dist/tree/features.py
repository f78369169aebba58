"""Which features a tree, a level and a node may use, and in which direction."""

import difflib
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from gpuhist_dist.backend import Backend
from gpuhist_dist.backend.random_keys import random_keys, sample_features
from gpuhist_dist.backend.records import TreeState
from gpuhist_dist.errors import ParameterError
from gpuhist_dist.model.schema import Schema
from gpuhist_dist.params import Params
from gpuhist_dist.tree.schedule import Step
from gpuhist_dist.tree.split_finder import PlannedInputs


class FeatureChoice:
    """The host draws a tree's features, which shape its histograms; the device does the rest."""

    def __init__(
        self, params: Params, schema: Schema, weights: tuple[float, ...] | None, backend: Backend
    ) -> None:
        self._backend, self._seed = backend, params.seed
        n_features = schema.n_features
        weights = weights or (1.0,) * n_features
        # Each feature's random sort key is divided by its weight, so tiny weights would overflow.
        self._weights = np.divide(weights, max(weights) or 1).astype(np.float32)
        self.monotone = monotone_directions(params, schema)
        members = interaction_sets(params, schema)

        self.per_tree = _count(params.colsample_bytree, n_features)
        per_level = _count(params.colsample_bylevel, self.per_tree)
        per_node = _count(params.colsample_bynode, per_level)
        self.samples_trees = params.colsample_bytree < 1
        counts = (
            per_level * (params.colsample_bylevel < 1),
            per_node * (params.colsample_bynode < 1),
        )
        self.varies_by_node = any(counts) or len(members) > 0
        self._whole_words = backend.asarray(np.ones(-(-n_features // 8) * 8, np.uint8))
        self.in_tree = self._whole_words[:n_features]
        self._by_node = backend.asarray(self._weights), *counts, backend.asarray(members)

    def draw(self, tree_numbers: Sequence[int]) -> NDArray[np.bool_] | None:
        """[tree, feature], or None when every tree has all features."""
        if not self.samples_trees:
            return None
        keys = random_keys(self._seed, "tree columns", tree_numbers)
        every = np.ones((len(keys), len(self._weights)), bool)
        return sample_features(every, keys, self._weights, self.per_tree)

    def plan(self, drawn: NDArray[np.bool_] | None) -> PlannedInputs:
        if drawn is None:
            return []
        padded = np.zeros((len(drawn), len(self._whole_words)), np.uint8)
        padded[:, : drawn.shape[1]] = drawn
        return [(self._whole_words, padded)]

    def allow(self, tree: TreeState, step: Step) -> None:
        """Mark the features that each node of the step may split on."""
        if self.varies_by_node:
            kernels = self._backend.kernels
            kernels.select_features(tree, self.in_tree, *self._by_node, step.max_frontier)


def _count(share: float, among: int) -> int:
    return max(1, int(share * among + 1e-9))


def monotone_directions(params: Params, schema: Schema) -> NDArray[np.int32]:
    given = params.monotone_constraints
    if isinstance(given, tuple) and len(given) > schema.n_features:
        raise ParameterError(
            f"monotone_constraints has {len(given)} entries for {schema.n_features} columns"
        )
    directions = np.zeros(schema.n_features, np.int32)
    seen: dict[int, int] = {}
    for column, direction in given.items() if isinstance(given, dict) else enumerate(given):
        by_key = isinstance(given, dict)
        feature = feature_index("monotone_constraints", column, schema) if by_key else int(column)
        if direction and schema.is_categorical(feature):
            raise ParameterError(
                f"monotone_constraints: {schema.column(feature)} is categorical, so it has no order"
            )
        if seen.setdefault(feature, direction) != direction:
            raise ParameterError(
                f"monotone_constraints: {schema.column(feature)} is given two directions"
            )
        directions[feature] = direction
    return directions


def interaction_sets(params: Params, schema: Schema) -> NDArray[np.uint8]:
    members = np.zeros((len(params.interaction_constraints), schema.n_features), np.uint8)
    for member, columns in zip(members, params.interaction_constraints, strict=True):
        member[[feature_index("interaction_constraints", column, schema) for column in columns]] = 1
    return members


def feature_index(parameter: str, column: int | str, schema: Schema) -> int:
    names = schema.names or ()
    if column in names:
        return names.index(column)
    if isinstance(column, str) and not column.isdecimal():  # JSON turns a dict's keys into text
        nearest = difflib.get_close_matches(column, names, n=1)
        hint = f"; did you mean {nearest[0]!r}?" if nearest else ""
        raise ParameterError(f"{parameter}: the data has no column named {column!r}{hint}")
    index = int(column)
    # A frame's column labels become text, so the label 1 is the name "1", and 1.0 is "1.0".
    for name in (str(index), f"{index}.0"):
        if name in names and names.index(name) != index:
            raise ParameterError(
                f"{parameter}: {column!r} could be the index of a column or the name of the one at "
                f"index {names.index(name)}; write names as text, such as {name!r}"
            )
    if not 0 <= index < schema.n_features:
        raise ParameterError(f"{parameter}: there is no column {column} among {schema.n_features}")
    return index
