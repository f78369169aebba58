"""Lets an experiment tracker follow each fit that is started in this process.

    with tracked() as fit:
        fit.begin(params)
        fit.model = ...

A fit that another starts, as an estimator's does `train`, is part of the outer one.
"""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any


class TrackedFit:
    """The base of trackers, which keeps nothing. Only `end` may wait, and none may fail."""

    model: Any = None  # a Booster or an estimator, from the fit's success until `end` returns

    def begin(self, params: dict[str, Any]) -> None:
        """Given the parameters that the user set. Only the first call counts."""

    def add_scores(self, done: int, history: dict[str, dict[str, list[Any]]]) -> None:
        """Given the scores of the rounds that end with round `done`. A restart repeats some."""

    def end(self, error: BaseException | None) -> None:
        pass


new_tracker: Callable[[], TrackedFit] = TrackedFit
current_fit: ContextVar[TrackedFit | None] = ContextVar("current_fit", default=None)


@contextlib.contextmanager
def tracked() -> Iterator[TrackedFit]:
    if (outer := current_fit.get()) is not None:
        yield outer
        return
    token = current_fit.set(fit := new_tracker())
    try:
        yield fit
    except BaseException as error:
        fit.end(error)
        raise
    else:
        fit.end(None)
    finally:
        current_fit.reset(token)
        # An event loop's timers and connections keep the context in which they were made.
        fit.model = None
