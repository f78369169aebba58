"""Warns when a worker's copy of a callback collects items, which its caller would expect to see."""

import collections
import contextlib
import inspect
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

from gpuhist_dist.callback import EarlyStopping, TrainingCallback
from gpuhist_dist.errors import GPUHistWarning

HOOKS = ("before_training", "before_iteration", "after_iteration", "after_training")


@contextlib.contextmanager
def warning_of_collected_items(callbacks: Iterable[TrainingCallback], rank: int) -> Iterator[None]:
    # Early stopping's lists are its own working state, and its result is in the model.
    watched = [
        (callback, _sizes(callback))
        for callback in callbacks
        if rank == 0 and callback.on_client is None and not isinstance(callback, EarlyStopping)
    ]
    yield
    for callback, before in watched:
        if grown := [name for name, size in _sizes(callback).items() if size > before.get(name, 0)]:
            text = (
                f"{type(callback).__name__} ran on the workers, so what it added to {grown[0]!r} "
                "stayed there. Give its class on_client = True to run your own object at the "
                "client, or on_client = False if the workers' copies are what you want"
            )
            warnings.warn(text, GPUHistWarning, stacklevel=1)


def _sizes(callback: TrainingCallback) -> dict[str, int]:
    """Of the containers among its attributes, and among the variables that its methods name."""
    values: dict[str, Any] = {}
    for hook in HOOKS:
        with contextlib.suppress(TypeError, ValueError):  # not a function, or an unbound variable
            variables = inspect.getclosurevars(getattr(callback, hook))
            values |= {**variables.globals, **variables.nonlocals}
    values |= {**vars(type(callback)), **vars(callback)}
    containers = list, dict, set, collections.deque
    return {name: len(value) for name, value in values.items() if isinstance(value, containers)}
