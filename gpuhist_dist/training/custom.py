"""Objectives and metrics that the user wrote in Python."""

import dataclasses
import functools
import sys
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from gpuhist_dist.backend import Array, Backend, on_device, streams
from gpuhist_dist.data.convert.arrays import array_module, as_array, to_float32
from gpuhist_dist.data.shard import Shard, Targets
from gpuhist_dist.errors import DataError, GPUHistWarning
from gpuhist_dist.matrix import DMatrix
from gpuhist_dist.objective import Objective, TreeObjective
from gpuhist_dist.objectives import Loss
from gpuhist_dist.objectives.labels import Labels

CustomObjective = Callable[[Any, DMatrix], tuple[Any, Any]]
CustomMetric = Callable[[Any, DMatrix], Any]


def refuse_names(obj: Any, custom_metric: Any) -> None:
    for function, home in ((obj, "objective"), (custom_metric, "eval_metric")):
        if function is not None and not callable(function):
            raise TypeError(f"{function!r} is not a function; a name goes in the {home} parameter")


class DeviceMatrix(DMatrix):
    """The training matrix as a custom objective sees it when the labels came on the GPU."""

    # Alive until the objective's work is done. CuPy would reuse the memory of a dropped copy at
    # once, though another library's stream may not have read it yet.
    _copies: list[Array]

    def get_float_info(self, field: str) -> Array:
        values = getattr(self._shard.targets, field, None)
        if values is None:
            values = super().get_float_info(field)
        xp = array_module(self._shard.targets.label)
        copy = xp.array(values[:, 0] if values.shape[1:] == (1,) else values)
        streams.finish(copy)
        self._copies.append(copy)
        return copy


def is_objective_class(function: Any) -> bool:
    """Whether it derives from `objective.Objective`, ours or XGBoost's."""
    theirs = getattr(sys.modules.get("xgboost.objective"), "Objective", ())
    return isinstance(function, (Objective, theirs))


def for_round(function: Any, number: int) -> CustomObjective:
    if not is_objective_class(function):
        return function
    defined_in = getattr(function, "split_grad", TreeObjective.split_grad).__module__
    if defined_in not in (Objective.__module__, "xgboost.objective"):
        warnings.warn(
            "split_grad is not called, so splits are chosen from the whole gradient; "
            "the parameter split_outputs reduces it",
            GPUHistWarning,
            stacklevel=1,
        )
    return functools.partial(function, number)


def call_objective(
    function: CustomObjective, matrix: DMatrix, margins: Array, out: Array, loss: Loss
) -> None:
    """Fill `out`. The function works in CuPy if the labels were given on the GPU, else in NumPy."""
    if not matrix.num_row():
        return
    label, backend, check = matrix._shard.targets.label, loss.backend, loss.group.check
    if on_device(label):
        given = _by_row(array_module(label).array(margins))
        matrix = DeviceMatrix._wrap(matrix._shard)
        matrix._copies = []
    else:
        given = _by_row(backend.read(margins, check))
    with streams.user_code(check):
        streams.finish(given)  # with device="cpu", the caller's stream made this copy
        result = function(given, matrix)
    if not (isinstance(result, tuple | list) and len(result) == 2):
        raise TypeError("a custom objective must return a pair: the gradient and the hessian")
    streams.wait_for_writers(given, *result)
    write_gradients(*result, out, backend)
    backend.wait(check)  # before the result is dropped, and its library reuses the memory


def write_gradients(gradient: Any, hessian: Any, out: Array, backend: Backend) -> None:
    outputs, rows, _ = out.shape
    for part, (name, given) in enumerate((("gradient", gradient), ("hessian", hessian))):
        values = to_float32(as_array(given, f"the {name}"))
        if values.shape not in ((rows, outputs), (rows * outputs,), (rows * outputs, 1)):
            expected = (rows, outputs) if outputs > 1 else (rows,)
            raise DataError(f"the {name} has shape {values.shape}, but must have {expected}")
        out[:, :, part] = backend.asarray(values).reshape(rows, outputs).T


class CustomScorer:
    """Gives a custom metric the predictions and targets of all ranks' rows, in NumPy."""

    def __init__(self, function: CustomMetric, matrix: DMatrix, loss: Loss, raw: bool) -> None:
        self._function, self._loss, self._raw = function, loss, raw
        self._matrix = matrix if loss.group.size == 1 else _gathered_matrix(matrix._shard, loss)

    def evaluate(self, margins: Array) -> dict[str, float]:
        backend, group = self._loss.backend, self._loss.group
        scores = margins if self._raw else self._loss.objective.predictions(backend, margins)
        whole = backend.read(group.concatenate(backend, scores.T), group.check)
        with streams.user_code(group.check):
            result = self._function(_by_row(whole.T), self._matrix)
        try:
            pairs = [result] if isinstance(result[0], str) else result
            named = {str(name): float(score) for name, score in pairs}
        except (TypeError, ValueError, LookupError):
            raise TypeError(
                f"a custom metric must return (name, score) or a list of such, not {result!r}"
            ) from None
        # Machines may round differently, and ranks that disagreed would stop at different rounds.
        return group.gather_json(named)[0]


def _by_row(by_output: Array) -> Array:
    return by_output[0] if len(by_output) == 1 else by_output.T.copy()


def no_features() -> Any:
    """Serves as the `batches` of a shard that has only targets."""
    raise DataError("on several workers a custom metric gets labels and weights, not features")


def _gathered_matrix(shard: Shard, loss: Loss) -> DMatrix:
    labels = Labels(shard, loss.backend, loss.group)
    targets = {}
    for name, width in labels.widths.items():
        values = loss.backend.read(labels.all_gather(labels.field(name)), loss.group.check)
        targets[name] = np.reshape(values, (-1, width) if name in ("label", "base_margin") else -1)

    return DMatrix._wrap(
        dataclasses.replace(
            shard,
            n_rows=labels.total_rows,
            batches=no_features,
            targets=Targets(**targets),
            binned=None,
        )
    )
