"""What the commands say beside their results: notes, warnings and errors, on standard error."""

import contextlib
import os
import re
import sys
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

from gpuhist_dist.errors import GPUHistError, GPUHistWarning

# Names and cells come from files, and must not be able to steer a terminal.
CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: object) -> str:
    return CONTROL.sub(lambda found: repr(found[0])[1:-1], str(text))


def say(text: object) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def scores_text(scores: Mapping[str, Mapping[str, float | None]]) -> str:
    """The service's JSON has None for a score that is not finite."""
    return "  ".join(
        f"{name}-{metric} {float('nan') if score is None else score:.5g}"
        for name, metrics in scores.items()
        for metric, score in metrics.items()
    )


@contextlib.contextmanager
def plain_errors() -> Iterator[None]:
    """A warning is one line, once. An error is one message and status 1, with no traceback."""
    shown = set()

    def show(message: Warning | str, *details: Any, **more: Any) -> None:
        if str(message) not in shown:
            shown.add(str(message))
            say(f"warning: {message}")

    with warnings.catch_warnings():
        warnings.showwarning = show
        warnings.simplefilter("always", GPUHistWarning)
        try:
            yield
        except Exception as error:
            if os.environ.get("GPUHIST_TRACEBACK"):
                raise
            say(f"error: {_explain(error)}")
            raise SystemExit(1) from None


def _explain(error: Exception) -> str:
    if isinstance(error, GPUHistError | OSError | ModuleNotFoundError):
        return str(error)
    if isinstance(error, MemoryError):
        return "this machine ran out of memory; use a cluster, with --scheduler"
    return f"{type(error).__name__}: {error} (GPUHIST_TRACEBACK=1 shows where)"
