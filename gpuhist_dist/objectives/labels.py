"""A shard's labels and weights, checked and laid out for the kernels."""

import functools
import math
from typing import NamedTuple

import numpy as np

from gpuhist_dist.backend import Array, Backend
from gpuhist_dist.collective.group import Group
from gpuhist_dist.collective.sums import exact_sums
from gpuhist_dist.data.convert.targets import TargetError
from gpuhist_dist.data.shard import Shard, check_weights
from gpuhist_dist.errors import DataError
from gpuhist_dist.params import FLOAT32_MAX


class ValueRange(NamedTuple):
    """The values allowed, ends included. In a message, the description follows "must be"."""

    description: str
    low: float = -FLOAT32_MAX
    high: float = FLOAT32_MAX
    whole: bool = False


FINITE = ValueRange("finite")
NOT_NEGATIVE = ValueRange("finite and not negative", 0)
POSITIVE = ValueRange("finite and above 0", 2.0**-149)
ABOVE_MINUS_ONE = ValueRange("finite and above -1", 2.0**-24 - 1)
PROBABILITY = ValueRange("between 0 and 1", 0, 1)
BINARY = ValueRange("0 or 1", 0, 1, whole=True)


def class_range(classes: int) -> ValueRange:
    description = f"a whole number from 0 to {classes - 1}, as num_class is {classes}"
    return ValueRange(description, 0, classes - 1, whole=True)


def check_margin_width(width: int, n_outputs: int) -> None:
    if width != n_outputs:
        raise DataError(f"base_margin has {width} columns, for a model of {n_outputs} outputs")


class Labels:
    """All ranks make the same calls, and all get the same DataError from them.

    `needed_by` is the objective or metric that an error names.
    """

    def __init__(self, shard: Shard, backend: Backend, group: Group) -> None:
        check_weights(shard)
        self.backend, self.group = backend, group
        self.n_rows = shard.n_rows
        self._targets = shard.targets
        self._checked: set[tuple[str, ValueRange]] = set()
        widths = {
            field: math.prod(values.shape[1:])
            for field, values in vars(shard.targets).items()
            if values is not None
        }
        self.first_row, self.total_rows = group.locate(shard.n_rows)
        # A rank with no rows may not know which columns there are.
        ranks = group.gather_json(widths if shard.n_rows or not self.total_rows else None)
        self.widths: dict[str, int]
        self.widths, *others = (widths for widths in ranks if widths is not None)
        for other in others:
            if differing := sorted(self.widths.items() ^ other.items()):
                raise DataError(
                    f"{differing[0][0]} must be given for all partitions, with as many columns"
                )
        self.n_targets = self.widths.get("label", 1)
        self._fields: dict[str, Array] = {}
        self._means: list[float] = []
        self.weights: Array | None = None
        if "weight" in self.widths:
            self.check("weight", NOT_NEGATIVE)
            self.weights = self.field("weight")
            (self.total_weight,) = exact_sums(backend, group, [(self.weights, None)])
            if self.total_rows and not self.total_weight:
                raise DataError("all weights are zero")
        else:
            self.total_weight = float(self.total_rows)

    @property
    def weight_scale(self) -> float:
        """The power of two that turns weights into integers whose sum is below 2**61."""
        return math.ldexp(1, 60 - math.frexp(self.total_weight)[1])

    @functools.cached_property
    def columns(self) -> list[Array]:
        """Each target's labels."""
        labels = self.field("label")
        if self.n_targets == 1:
            return [labels]
        by_row = labels.reshape(self.n_rows, self.n_targets)
        return [by_row[:, target].copy() for target in range(self.n_targets)]

    def field(self, name: str, needed_by: str = "training") -> Array:
        """One of the shard's targets, flat and in the back end's memory."""
        if name not in self.widths:
            raise DataError(f"{needed_by} needs {name}, and the data has none")
        if name not in self._fields:
            given = getattr(self._targets, name)
            if not self.n_rows:
                given = np.empty(0, np.int64 if name == "qid" else np.float32)
            elif isinstance(given, np.ndarray):
                # Numba would compile every loop again for a read-only array.
                given = np.require(given, requirements=["C", "W"])
            flat = self.backend.xp.ascontiguousarray(self.backend.asarray(given)).reshape(-1)
            self._fields[name] = flat
        return self._fields[name]

    def check(
        self, name: str, allowed: ValueRange, needed_by: str = "", ceilings: Array | None = None
    ) -> None:
        """Refuse the first value of a field that is out of range, or above its ceiling."""
        if (name, allowed) in self._checked:
            return
        values, width = self.field(name, needed_by), self.widths[name]
        first = self.backend.asarray(np.array([len(values)], np.int64))
        self.backend.kernels.first_outside(values, *allowed[1:], ceilings, first)
        index = int(self.backend.read(first, self.group.check)[0])
        fault = None
        if index < len(values):
            (value,) = self.backend.read(values[index : index + 1])
            row, column = divmod(index, width)
            where = f"row {self.first_row + row}" + (f", column {column}" if width > 1 else "")
            reason = f"for {needed_by} it" if needed_by and allowed != FINITE else "it"
            shown = "NaN" if np.isnan(value) else str(value)
            fault = (
                f"{name} is {shown} in {where}; {reason} must be {allowed.description}",
                name,
                shown,
            )
        self.raise_on_all_ranks(fault)
        self._checked.add((name, allowed))

    def check_base_margin(self, n_outputs: int) -> None:
        width = self.widths.get("base_margin")
        if width is None:
            return
        check_margin_width(width, n_outputs)
        self.check("base_margin", FINITE)
        del self._fields["base_margin"]

    def raise_on_all_ranks(self, fault: tuple[str, ...] | None) -> None:
        """`fault` holds the arguments of a TargetError."""
        for found in self.group.gather_json(fault):
            if found:
                raise TargetError(*found)

    def single_column(self, allowed: ValueRange, needed_by: str) -> Array:
        """The checked labels, for something that takes only one column of them."""
        if self.n_targets != 1:
            raise DataError(
                f"{needed_by} takes one column of labels, and the data has {self.n_targets}"
            )
        self.check("label", allowed, needed_by)
        return self.columns[0]

    def means(self) -> list[float]:
        self._means = self._means or self._weighted_means(self.columns)
        return self._means

    def variances(self) -> list[float]:
        centre = self.backend.empty(self.n_rows, np.float32)
        squares = list(self.backend.empty((self.n_targets, self.n_rows), np.float32))
        for column, mean, out in zip(self.columns, self.means(), squares, strict=True):
            centre.fill(mean)
            self.backend.kernels.pointwise_terms("squared", 0, centre, column, out)
        return self._weighted_means(squares)

    def _weighted_means(self, columns: list[Array]) -> list[float]:
        terms = [(column, self.weights) for column in columns]
        return [total / self.total_weight for total in exact_sums(self.backend, self.group, terms)]

    def all_gather(self, part: Array) -> Array:
        """Concatenate all ranks' values, of which each has one for each of its rows."""
        return self.group.concatenate(self.backend, part)
