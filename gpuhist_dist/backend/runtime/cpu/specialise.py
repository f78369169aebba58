"""One loop compiled for each of several formulas, as a macro does for a CUDA kernel."""

import functools
from collections.abc import Callable
from types import FunctionType
from typing import Any

from gpuhist_dist.backend.runtime.cpu.jit import bare


@functools.cache
def specialised(loop: Callable[..., None], macro: str, name: str) -> Callable[..., None]:
    """`loop`, compiled with its module's helper `name` in place of the global `macro`.

    A closure would do the same, but Numba could not find it again in its cache.
    """
    scope: dict[str, Any] = loop.__globals__
    variant = FunctionType(loop.__code__, scope | {macro: scope[name]})
    variant.__qualname__ = f"{loop.__qualname__}_{name}"
    return bare(variant)
