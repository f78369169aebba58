"""Label columns, and what they say of the task: the classes, and the objective if none is given."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gpuhist_dist.backend import Array, to_host
from gpuhist_dist.data.convert.arrays import array_module
from gpuhist_dist.data.convert.categories import sorted_union
from gpuhist_dist.data.convert.dictionaries import category_names
from gpuhist_dist.data.convert.frames import Frame
from gpuhist_dist.data.files.conversion import BatchOrigin
from gpuhist_dist.errors import DataError, ParameterError
from gpuhist_dist.model.schema import Categories
from gpuhist_dist.params import MAX_CLASSES, Params

# Labels 0, 1, 2 and so on are taken for classes if there are few, with several rows each.
MAX_NUMBERED_CLASSES = 20
MIN_ROWS_A_CLASS = 3
CLASSES_SHOWN = 5
NOT_MISSING_IN_LABELS = ("None",)


@dataclass(frozen=True)
class LabelSummary:
    named: bool = False
    values: frozenset[Any] = frozenset()  # all that occur, unless too many to be classes
    labelled: int = 0
    unlabelled: int = 0
    first_unlabelled: str | None = None  # its file and row

    def merged(self, later: "LabelSummary") -> "LabelSummary":
        return LabelSummary(
            self.named or bool(later.named and later.values),
            self.values if len(self.values) > MAX_CLASSES else self.values | later.values,
            self.labelled + later.labelled,
            self.unlabelled + later.unlabelled,
            self.first_unlabelled or later.first_unlabelled,
        )


@dataclass
class LabelColumn:
    """One batch's labels, in a form that can stay on the device until the classes are known."""

    name: str
    named: bool
    values: Categories | list[float]  # those that occur; of many numbers, only the first
    cells: Array  # int32 positions in `values`; or, of many numbers, those as float32
    n_rows: int
    n_missing: int
    first_missing: int

    def summary(self, origin: BatchOrigin) -> LabelSummary:
        first = origin.describe_row(self.first_missing) if self.n_missing else None
        values = frozenset(self.values[: MAX_CLASSES + 1])
        return LabelSummary(self.named, values, self.n_rows - self.n_missing, self.n_missing, first)

    def encoded(self, classes: Categories | None, describe_row: Callable[[int], str]) -> Array:
        """The labels to train on, as float32."""
        positions = self.cells.dtype.kind == "i"
        codes: list[Any] = list(self.values)
        if classes is not None or self.named:
            names = category_names(codes)
            known = {str(label): code for code, label in enumerate(classes or ())}
            codes = list(names) if classes is None else [known.get(str(name)) for name in names]
            for position, code in enumerate(codes):
                if isinstance(code, int):
                    continue
                found = to_host(self.cells) == (position if positions else self.values[position])
                if found.any():
                    raise DataError(
                        f"{describe_row(int(found.argmax()))}: column {self.name!r} has "
                        f"{names[position]!r}, which is not among the labels of the training data"
                    )
                codes[position] = np.nan  # only rows that were left out have it
        if not positions:
            return self.cells
        return array_module(self.cells).asarray(np.array(codes, np.float32))[self.cells]


def read_labels(cells: pa.ChunkedArray, name: str) -> tuple[LabelColumn, NDArray[np.bool_]]:
    """The column, and which of its rows have no label."""
    column = Frame(pa.table([cells], [name])).column(0, f"column {name!r}")
    values: Categories | list[float]
    if column.is_categorical:
        encoded = column.encoded()
        used, indices = encoded.used(), encoded.indices
        values, missing = encoded.names(used), indices < 0
        held = np.searchsorted(used, indices).astype(np.int32)
    else:
        numbers = column.numbers().astype(np.float64, copy=False)
        missing = np.isnan(numbers)
        coded = pa.array(numbers, mask=missing).dictionary_encode()
        values = coded.dictionary[: MAX_CLASSES + 1].to_numpy().tolist()
        few = len(values) <= MAX_CLASSES
        held = coded.indices.fill_null(0).to_numpy() if few else numbers.astype(np.float32)
    count = int(np.count_nonzero(missing))
    first = int(missing.argmax()) if count else 0
    return LabelColumn(name, column.is_categorical, values, held, len(held), count, first), missing


@dataclass(frozen=True)
class LearningTask:
    params: Params
    reason: str  # why this objective, if it was inferred
    classes: Categories | None = None  # the label of each class, unless that is its number


def choose_task(params: Params, found: Mapping[str, LabelSummary], ranking: bool) -> LearningTask:
    """`found` has a summary for each label column."""
    if len(found) > 1:
        return _task_for_several(params, found, ranking)
    ((name, labels),) = found.items()
    reason = ""
    if "objective" not in params.given():
        objective, reason = _infer(labels, name, ranking, params.num_class)
        params = params.updated({"objective": objective})
    family, count = params.objective.partition(":")[0], len(labels.values)
    task = LearningTask(params, reason)
    if family not in ("binary", "multi"):
        if labels.named and not all(isinstance(value, int) for value in labels.values):
            raise DataError(
                f"{params.objective} needs numbers, but the label, column {name!r}, "
                f"has text such as {max(map(str, labels.values))!r}"
            )
        return task
    if count > MAX_CLASSES:
        raise DataError(
            f"the label, column {name!r}, has over {MAX_CLASSES:,} different values, "
            "which is the limit on classes"
        )
    numbers = all(isinstance(value, int | float) for value in labels.values)
    if family == "binary" and numbers and all(0 <= value <= 1 for value in labels.values):
        return task
    classes = sorted_union([category_names(list(labels.values))], name)
    if numbers and not isinstance(classes[0], int):
        return task  # fractions are no classes, and the objective will say which row has one
    if family == "multi" and set(classes) <= set(range(params.num_class or count)):
        return LearningTask(
            params.updated({"num_class": params.num_class or max(count, 2)}), reason
        )
    expected = 2 if family == "binary" else params.num_class or max(count, 2)
    if count != expected:
        raise DataError(
            f"{params.objective} needs {expected} classes here, but the label, column {name!r}, "
            f"has {count}: {_list_classes(classes)}"
        )
    params = params.updated({"num_class": count}) if family == "multi" else params
    return dataclasses.replace(task, params=params, classes=classes)


def _task_for_several(
    params: Params, found: Mapping[str, LabelSummary], ranking: bool
) -> LearningTask:
    """One output for each label column. Classes with names would need a list for each output."""
    if ranking or params.num_class or params.objective.startswith(("multi:", "rank:")):
        raise ParameterError(
            f"label: ranking and multi-class objectives take one column, not {len(found)}"
        )
    for name, labels in found.items():
        if text := [value for value in labels.values if isinstance(value, str)]:
            raise DataError(
                f"several labels must all be numbers, but column {name!r} has {max(text)!r}; "
                "train a model for each"
            )
    if "objective" in params.given():
        return LearningTask(params, "")
    binary = all(labels.values <= {0, 1} for labels in found.values())
    objective = "binary:logistic" if binary else "reg:squarederror"
    reason = f"the {len(found)} labels hold {'0 and 1' if binary else 'numbers'}"
    return LearningTask(params.updated({"objective": objective}), reason)


def _infer(labels: LabelSummary, name: str, ranking: bool, num_class: int) -> tuple[str, str]:
    values, count = labels.values, len(labels.values)
    if ranking:
        return "rank:ndcg", "the rows have queries"
    if num_class:
        return "multi:softprob", "num_class is given"
    whole = labels.named or all(value.is_integer() for value in values)
    listed = _list_classes(sorted(category_names(list(values))))
    if (whole and count == 2) or (labels.named and count < 2):
        return "binary:logistic", f"column {name!r} has two values: {listed}"
    few = count <= min(MAX_NUMBERED_CLASSES, labels.labelled // MIN_ROWS_A_CLASS)
    numbered = few and count > 2 and values in (set(range(count)), set(range(1, count + 1)))
    if labels.named or numbered:
        return "multi:softprob", f"column {name!r} has {count:,} classes: {listed}"
    return "reg:squarederror", f"column {name!r} holds numbers"


def _list_classes(classes: Sequence[Any]) -> str:
    shown = ", ".join(map(repr, classes[:CLASSES_SHOWN]))
    return shown + ", ..." * (len(classes) > CLASSES_SHOWN)
