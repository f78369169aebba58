"""Which rows each fold trains on and holds out.

That follows from the rows' global positions and the seed, so every rank works it out for all rows
and keeps its own part.
"""

import dataclasses
import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuhist_dist.backend import Backend, to_host
from gpuhist_dist.collective.group import Group
from gpuhist_dist.data.convert.arrays import as_array
from gpuhist_dist.data.convert.queries import run_starts
from gpuhist_dist.data.loading import load_batches
from gpuhist_dist.data.shard import Shard
from gpuhist_dist.encoding.codes import dense_columns
from gpuhist_dist.errors import DataError, GPUHistWarning, ParameterError
from gpuhist_dist.objectives.labels import Labels
from gpuhist_dist.params import checked_count
from gpuhist_dist.tree.features import feature_index

Rows = NDArray[Any]  # a Boolean for each of all ranks' rows, or row numbers
Split = tuple[Rows, Rows]  # to train on, and to hold out
Integers = NDArray[np.integer]
# If the rows were moved to make each query's adjacent: the number that each had before.
Order = NDArray[np.int64] | None


@dataclasses.dataclass(frozen=True)
class FoldRule:
    """The arguments of `cv` and `tune` that say how to divide the rows. It pickles."""

    nfold: int
    seed: int
    stratified: bool | None = False  # None: where the other arguments and the labels allow
    shuffle: bool = True
    folds: Any = None
    groups: Any = None
    time: Any = None
    classifies: bool = False  # whether the objective is known to take classes

    @classmethod
    def checked(cls, nfold: int, seed: int, **options: Any) -> "FoldRule":
        rule = cls(nfold, seed, **options)
        splitter = hasattr(rule.folds, "split") and not isinstance(rule.folds, str)
        ways = {
            "folds": rule.folds is not None,
            "groups": rule.groups is not None and not splitter,
            "time": rule.time is not None and rule.time is not False,
            "stratified": rule.stratified and rule.folds is None,
        }
        if len(chosen := [name for name, given in ways.items() if given]) > 1:
            raise ParameterError(f"{' and '.join(chosen)} each decide the folds; give only one")
        return dataclasses.replace(
            rule,
            nfold=nfold if ways["folds"] else checked_count(nfold, "nfold", least=2),
            folds=_given_splits(rule.folds) if ways["folds"] and not splitter else rule.folds,
            groups=_column_or_values(rule.groups, "groups"),
            time=_column_or_values(rule.time, "time") if ways["time"] else None,
        )

    @property
    def n_folds(self) -> int:
        """A splitter's are not known before it has seen the rows, and count as `nfold`."""
        return len(self.folds) if isinstance(self.folds, list) else self.nfold

    def for_objective(self, objective: str) -> "FoldRule":
        """Unless it was asked for, only classes are stratified."""
        if objective.startswith(("binary:", "multi:")):
            return dataclasses.replace(self, classifies=True)
        return dataclasses.replace(self, stratified=bool(self.stratified))

    def splits(self, shard: Shard, order: Order, backend: Backend, group: Group) -> list[Split]:
        """All ranks call this together. Without `groups` or `time`, these are XGBoost's folds.

        The splits number the rows as `shard` has them, and all else as the caller knows them.
        """
        rows = _WholeColumns(shard, backend, group, order)
        if hasattr(self.folds, "split"):
            groups = rows.queries() if self.groups is None else rows.ranked(self.groups, "groups")
            made = self.folds.split(np.empty((rows.count, 0)), rows.field("label"), groups)
            splits = _given_splits(made)
            if group.size > 1:  # a splitter that has no seed would give each rank other folds
                splits = [(rows.of_first_rank(a), rows.of_first_rank(b)) for a, b in splits]
        elif self.folds is not None:
            splits = self.folds
        elif self.time is not None:
            period = self._periods(rows)
            splits = [(period <= k, period == k + 1) for k in range(self.nfold)]
        else:
            stratified = self.stratified
            if stratified is None and self.groups is None and rows.queries() is None:
                stratified = _are_classes(rows.field("label"))
            fold = self._by_class(rows) if stratified else self._at_random(rows)
            splits = [(fold != k, fold == k) for k in range(self.nfold)]
        if self.classifies or (self.stratified and self.folds is None):
            _warn_of_rare_class(rows.field("label"), len(splits), group)
        return [(rows.reordered(train), rows.reordered(test)) for train, test in splits]

    def _at_random(self, rows: "_WholeColumns") -> Integers:
        units, name = rows.queries(), "queries"
        if self.groups is not None:
            units, name = rows.ranked(self.groups, "groups"), "groups"
            rows.refuse_split_queries(units, "groups")
        count, name = (rows.count, "rows") if units is None else (int(units.max()) + 1, name)
        self._need(self.nfold, count, name)
        random = np.random.RandomState(self.seed)
        order = random.permutation(count) if self.shuffle else np.arange(count)
        fold = np.empty(count, np.min_scalar_type(self.nfold))
        for number, members in enumerate(np.array_split(order, self.nfold)):
            fold[members] = number
        return fold if units is None else fold[units]

    def _by_class(self, rows: "_WholeColumns") -> Integers:
        """The folds of scikit-learn's StratifiedKFold."""
        if rows.queries() is not None:
            raise ParameterError("stratified folds would cut queries apart")
        labels = rows.field("label")
        if not _are_classes(labels):
            raise DataError("stratified folds need one column of labels, which are whole numbers")
        self._need(self.nfold, rows.count, "rows")
        _, firsts, sizes = np.unique(labels, return_index=True, return_counts=True)
        members = np.split(np.argsort(labels, kind="stable"), np.cumsum(sizes))
        fold = np.empty(rows.count, np.min_scalar_type(self.nfold))
        random, dealt = np.random.RandomState(self.seed), 0
        for number in np.argsort(firsts):  # a class is dealt round from where the last one ended
            own = np.sort((dealt + np.arange(sizes[number])) % self.nfold)
            fold[members[number]] = random.permutation(own) if self.shuffle else own
            dealt += sizes[number]
        return fold

    def _periods(self, rows: "_WholeColumns") -> Integers:
        """`nfold + 1` periods of about as many rows each. Rows of the same time share one."""
        if self.time is not True:
            times = rows.ranked(self.time, "time")
            rows.refuse_split_queries(times, "time")
        elif (queries := rows.queries(by_id=False)) is not None:
            times = queries
        else:
            times = np.arange(rows.count)
        ends, wanted = np.cumsum(np.bincount(times)), self.nfold + 1
        self._need(wanted, len(ends), f"distinct times for its {wanted} periods")
        steps = np.arange(self.nfold)
        lasts = np.searchsorted(ends, (steps + 1) * rows.count // wanted)
        # A time with very many rows must leave at least one time to each of the other periods.
        lasts = np.minimum(np.maximum.accumulate(lasts - steps), len(ends) - wanted) + steps
        return np.searchsorted(lasts, times)

    def _need(self, wanted: int, count: int, units: str) -> None:
        if wanted > count:
            raise ParameterError(f"nfold={self.nfold}, but there are only {count} {units}")


class _WholeColumns:
    """Values for the rows of all ranks: on the host, and in the caller's order."""

    def __init__(self, shard: Shard, backend: Backend, group: Group, order: Order) -> None:
        self._shard, self._backend, self.group, self._order = shard, backend, group, order
        self._labels = Labels(shard, backend, group)
        self.count = self._labels.total_rows
        self._positions = None if order is None else np.argsort(order)

    def field(self, name: str) -> NDArray[Any]:
        if name not in self._labels.widths:
            return np.empty(0, np.float32)
        own, width = self._labels.field(name), self._labels.widths[name]
        return self._gathered(own if width == 1 else own.reshape(-1, width))

    def queries(self, by_id: bool = True) -> Integers | None:
        """Each row's query, from 0: in order of appearance, or of `qid` if rows are shuffled."""
        if not len(qid := self.field("qid")):
            return None
        if self._order is not None and by_id:
            return np.unique(qid, return_inverse=True)[1]
        sizes = np.diff(run_starts(self.reordered_values(qid)))
        return self._restored(np.repeat(np.arange(len(sizes)), sizes))

    def ranked(self, given: Any, name: str) -> Integers:
        """A column's values, or those given, as their ranks among the distinct ones."""
        import pandas as pd

        if isinstance(given, str | int):
            feature = feature_index(name, given, self._shard.schema)
            if name == "time" and self._shard.schema.is_categorical(feature):
                raise DataError(f"time: {self._shard.schema.column(feature)} is categorical")
            parts = [self._backend.empty(0, np.float32)]
            for loaded in load_batches(self._shard.batches(), self._backend):
                parts.append(dense_columns(loaded.batch, [feature])[:, 0])
            given = self._gathered(self._backend.xp.concatenate(parts))
        if len(given) != self.count:
            raise DataError(f"{name} has {len(given):,} values for {self.count:,} rows")
        ranks = pd.factorize(given, sort=True)[0]
        if ranks.min() < 0:
            raise DataError(f"{name} is missing in row {ranks.argmin()}, so that row has no fold")
        return ranks

    def refuse_split_queries(self, ranks: Integers, name: str) -> None:
        if (queries := self.queries()) is not None:
            by_query = np.empty(queries.max() + 1, ranks.dtype)
            by_query[queries] = ranks
            if (differs := by_query[queries] != ranks).any():
                raise DataError(f"{name} changes within the query of row {differs.argmax()}")

    def of_first_rank(self, rows: Rows) -> Rows:
        own = b"" if self.group.rank else rows.astype(np.int64).tobytes()
        return np.frombuffer(self.group.allgather(own)[0], np.int64)

    def reordered(self, rows: Rows) -> Rows:
        """From the caller's numbers to those of training."""
        if rows.dtype == bool:
            return self.reordered_values(rows)
        if len(outside := rows[(rows < 0) | (rows >= self.count)]):
            raise DataError(f"there is no row {outside[0]} among {self.count:,} rows")
        return rows.astype(np.int64) if self._positions is None else self._positions[rows]

    def reordered_values(self, values: NDArray[Any]) -> NDArray[Any]:
        return values if self._order is None else values[self._order]

    def _restored(self, values: NDArray[Any]) -> NDArray[Any]:
        return values if self._positions is None else values[self._positions]

    def _gathered(self, own: Any) -> NDArray[Any]:
        return self._restored(self._backend.read(self._labels.all_gather(own), self.group.check))


def _are_classes(labels: NDArray[Any]) -> bool:
    return labels.ndim == 1 and len(labels) > 0 and bool((labels == np.round(labels)).all())


def _warn_of_rare_class(labels: NDArray[Any], n_folds: int, group: Group) -> None:
    if group.rank or not _are_classes(labels):
        return
    classes, firsts, sizes = np.unique(labels, return_index=True, return_counts=True)
    if sizes[rarest := sizes.argmin()] < n_folds:
        # Estimators and jobs number their classes, so the row is what tells the user which it is.
        message = (
            f"class {classes[rarest]:g} has only {sizes[rarest]} row{'s' * int(sizes[rarest] > 1)}"
            f", so some of the {n_folds} folds hold none out; it is that of row {firsts[rarest]}"
        )
        warnings.warn(message, GPUHistWarning, stacklevel=1)


def _column_or_values(given: Any, name: str) -> Any:
    if given is None or isinstance(given, str | int | np.integer):
        return int(given) if isinstance(given, np.integer) else given
    values = np.asarray(given) if hasattr(given, "dt") else to_host(as_array(given, name))
    if values.ndim != 1:
        raise ParameterError(f"{name} must be a column's name or index, or a value for each row")
    return values


def _given_splits(folds: Any) -> list[Split]:
    try:
        splits = [(np.asarray(train), np.asarray(test)) for train, test in folds]
    except (TypeError, ValueError):
        splits = []
    if not splits or any(rows.dtype.kind not in "iu" for split in splits for rows in split):
        raise ParameterError(
            "folds must be a splitter, or pairs of row numbers to train on and to test on; "
            "a number of folds is nfold"
        )
    return splits
