"""Tells whether a checkpoint belongs to this run, whatever the device or the division of rows."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import fields
from typing import Any

import numpy as np

from gpuhist_dist.backend import Array
from gpuhist_dist.callback import EarlyStopping, TrainingCallback
from gpuhist_dist.collective.group import Group
from gpuhist_dist.data.convert.arrays import array_module
from gpuhist_dist.data.shard import Shard, SparseBatch
from gpuhist_dist.errors import StorageError
from gpuhist_dist.matrix import DMatrix
from gpuhist_dist.model.ensemble import Ensemble
from gpuhist_dist.params import EXECUTION_PARAMS, Params
from gpuhist_dist.training.progress import RunState

CELLS_AT_A_TIME = 1 << 20


def fingerprint(
    params: Params,
    dtrain: DMatrix,
    evals: Sequence[tuple[DMatrix, str]],
    start: Ensemble | None,
    functions: Sequence[Any],
    callbacks: Sequence[TrainingCallback],
    group: Group,
) -> dict[str, str]:
    """A hash of each input of a run, under the name that an error message gives it."""
    digests: dict[DMatrix, str] = {}
    for matrix in (dtrain, *(matrix for matrix, _ in evals)):
        if matrix not in digests:
            digests[matrix] = data_digest(matrix._by_query()._shard, group)
    stoppers = [
        [stop.rounds, stop.metric_name, stop.data_name, stop.maximize, stop.min_delta]
        for stop in callbacks
        if isinstance(stop, EarlyStopping)
    ]
    # Defaults are left out, so that a parameter added in a later release refuses no checkpoint.
    learning = params.model_dump(exclude=set(EXECUTION_PARAMS), exclude_defaults=True)
    return {
        **{f"parameter {name}": json.dumps(value) for name, value in learning.items()},
        "training data": digests[dtrain],
        "evaluation data": _digest([[name, digests[matrix]] for matrix, name in evals]),
        "starting model": _digest(
            start and [start.base_score, *map(_tree_digest, start.weighted_trees())]
        ),
        "custom objective or metric": _digest(
            [function and getattr(function, "__name__", "custom") for function in functions]
        ),
        "early stopping": _digest(stoppers),
    }


def refuse_other_run(saved: RunState, hashes: dict[str, str], rounds: int, folder: str) -> None:
    theirs = saved.fingerprint
    if parts := [part for part in hashes | theirs if hashes.get(part) != theirs.get(part)]:
        fault = f"is from a run that differs in: {', '.join(parts)}"
    elif saved.epochs > rounds:
        fault = f"already has {saved.epochs} rounds, and only {rounds} are asked for"
    else:
        return
    raise StorageError(
        f"the checkpoint in {folder} {fault}. Use another checkpoint_dir, or empty this one"
    )


def data_digest(shard: Shard, group: Group) -> str:
    """Each cell is hashed with its global row and column; the hashes add up in any order."""
    first, total_rows = group.locate(shard.n_rows)
    row, sums = first, {"features": 0}
    for batch in shard.converted_batches():
        sums["features"] += _batch_sum(batch, row, shard.schema.n_features)
        row += len(batch)
    for target in fields(shard.targets):
        values = getattr(shard.targets, target.name)
        if values is None or not len(values):
            continue
        if target.name == "qid":  # only where queries begin matters, not how they are numbered
            values, qid = array_module(values).ones(len(values), np.float32), values
            values[1:] = qid[1:] != qid[:-1]
        values = values.reshape(len(values), -1)
        sums[target.name] = _batch_sum(values, first, values.shape[1])
    ranks = group.gather_json(sums)
    totals = {name: sum(rank.get(name, 0) for rank in ranks) % 2**64 for r in ranks for name in r}
    schema = shard.schema
    categorical = [f for f in range(schema.n_features) if schema.is_categorical(f)]
    columns = [schema.n_features, schema.names, categorical, sorted(schema.categories.items())]
    return _digest([total_rows, columns, shard.feature_weights, totals])


def _batch_sum(batch: Any, first_row: int, width: int) -> int:
    total = 0
    if isinstance(batch, SparseBatch):
        xp = array_module(batch.values)
        for begin in range(0, len(batch.values), CELLS_AT_A_TIME):
            end = min(begin + CELLS_AT_A_TIME, len(batch.values))
            rows = xp.searchsorted(batch.row_start, xp.arange(begin, end), side="right") - 1
            cells = (rows + first_row) * width + batch.features[begin:end]
            total += _hash_sum(cells, batch.values[begin:end])
        return total
    xp = array_module(batch)
    step = max(1, CELLS_AT_A_TIME // width)
    for begin in range(0, len(batch), step):
        values = batch[begin : begin + step].ravel()
        total += _hash_sum(xp.arange(len(values)) + (first_row + begin) * width, values)
    return total


def _hash_sum(cells: Array, values: Array) -> int:
    word = np.uint64
    mixed = (cells.astype(word) + word(1)) * word(0x9E3779B97F4A7C15)
    mixed += values.copy().view(np.uint32).astype(word)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed ^= mixed >> word(shift)
        mixed *= word(factor)
    mixed ^= mixed >> word(31)
    mixed *= values == values  # a missing value counts as an absent one
    return int(mixed.sum())


def _tree_digest(tree: Any) -> str:
    arrays = tree.feature, tree.value, *([] if tree.vectors is None else [tree.vectors])
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:32]
