"""Warns when a callback that runs as a copy on the workers seems to be meant for the client."""

import collections
import contextlib
import inspect
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

from gpuhist_dist.callback import EarlyStopping, TrainingCallback
from gpuhist_dist.errors import GPUHistWarning

HOOKS = ("before_training", "before_iteration", "after_iteration", "after_training")
# Their functions log to the active run of the process that calls them.
TRACKERS = ("mlflow", "wandb")
CONTAINERS = (list, dict, set, collections.deque)


@contextlib.contextmanager
def warning_of_lost_results(callbacks: Iterable[TrainingCallback], rank: int) -> Iterator[None]:
    # Early stopping's lists are its own working state, and its result is in the model.
    watched = [
        (callback, _sizes(callback))
        for callback in callbacks
        if rank == 0 and callback.on_client is None and not isinstance(callback, EarlyStopping)
    ]
    for callback, _ in watched:
        if used := [name for name in map(_package, _values(callback).values()) if name in TRACKERS]:
            _warn(callback, f"the client's run of {used[0]} is not active")
    yield
    for callback, before in watched:
        if grown := [name for name, size in _sizes(callback).items() if size > before.get(name, 0)]:
            _warn(callback, f"what it added to {grown[0]!r} stays")


def _warn(callback: TrainingCallback, fact: str) -> None:
    text = (
        f"{type(callback).__name__} runs on the workers, where {fact}. Give its class "
        "on_client = True to run your own object at the client, or on_client = False if the "
        "workers' copies are what you want"
    )
    warnings.warn(text, GPUHistWarning, stacklevel=1)


def _values(callback: TrainingCallback) -> dict[str, Any]:
    """Its attributes, and the outer variables that its methods name."""
    values: dict[str, Any] = {}
    for hook in HOOKS:
        with contextlib.suppress(TypeError, ValueError):  # not a function, or an unbound variable
            variables = inspect.getclosurevars(getattr(callback, hook))
            values |= {**variables.globals, **variables.nonlocals}
    return values | {**vars(type(callback)), **vars(callback)}


def _sizes(callback: TrainingCallback) -> dict[str, int]:
    values = _values(callback).items()
    return {name: len(value) for name, value in values if isinstance(value, CONTAINERS)}


def _package(value: Any) -> str:
    if inspect.isfunction(value):
        return str(value.__module__).partition(".")[0]
    return value.__name__.partition(".")[0] if inspect.ismodule(value) else ""
