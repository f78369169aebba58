"""What a job's labels say about its task: the classes, and the objective if none was given."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gpuhist_dist.data.convert.categories import sorted_union
from gpuhist_dist.data.convert.columns import Column
from gpuhist_dist.data.convert.dictionaries import category_names
from gpuhist_dist.data.convert.frames import Frame
from gpuhist_dist.data.files.conversion import PieceOrigin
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
    named: bool
    values: frozenset[Any]  # all that occur, unless there are more than there can be classes
    labelled: int
    unlabelled: int
    first_unlabelled: str | None  # its file and row


def _column(cells: pa.ChunkedArray, name: str) -> Column:
    return Frame(pa.table([cells], [name])).column(0, f"column {name!r}")


def summarize_labels(
    cells: pa.ChunkedArray, name: str, origin: PieceOrigin
) -> tuple[LabelSummary, NDArray[np.bool_]]:
    """The summary of one piece, and which of its rows have no label."""
    column = _column(cells, name)
    if column.is_categorical:
        encoded = column.encoded()
        values: Sequence[Any] = encoded.names(encoded.used()[: MAX_CLASSES + 1])
        blank = encoded.indices < 0
    else:
        numbers = column.numbers().astype(np.float64)
        blank = np.isnan(numbers)
        values = np.unique(numbers[~blank])[: MAX_CLASSES + 1].tolist()
    first = origin.describe_row(int(blank.argmax())) if blank.any() else None
    count = int(blank.sum())
    return LabelSummary(
        column.is_categorical, frozenset(values), len(blank) - count, count, first
    ), blank


def merge_summaries(summaries: Sequence[LabelSummary]) -> LabelSummary:
    values: set[Any] = set()
    for summary in summaries:
        if len(values) <= MAX_CLASSES:
            values |= summary.values
    return LabelSummary(
        any(summary.named and summary.values for summary in summaries),
        frozenset(values),
        sum(summary.labelled for summary in summaries),
        sum(summary.unlabelled for summary in summaries),
        next(filter(None, (summary.first_unlabelled for summary in summaries)), None),
    )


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


def encode_labels(
    cells: pa.ChunkedArray, name: str, classes: Categories | None, origin: PieceOrigin
) -> NDArray[np.float64]:
    """Numbers, with NaN for the rows that have no label."""
    column = _column(cells, name)
    if classes is None and not column.is_categorical:
        return column.numbers().astype(np.float64)
    encoded = column.encoded()
    used = encoded.used()
    known = {str(label): code for code, label in enumerate(classes or ())}
    codes = np.full(len(encoded.values) + 1, np.nan)
    for position, label in zip(used, encoded.names(used), strict=True):
        code = label if classes is None else known.get(str(label))
        if not isinstance(code, int):
            row = int((encoded.indices == position).argmax())
            raise DataError(
                f"{origin.describe_row(row)}: column {name!r} has {label!r}, "
                "which is not among the labels of the training data"
            )
        codes[position] = code
    return codes[encoded.indices]
