"""How the twins are compiled.

Threads are our own (`parallel_for`) rather than `prange`: Numba's default threading layer
aborts the process when two fits share it, and parallel loops compile several times slower.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from gpuhist_dist.backend.runtime.cpu.cache import SourceCache

Function = TypeVar("Function", bound=Callable[..., Any])

# Numba widens float32 beside a Python literal to float64, so twins write f32(0.5).
f32: Any = np.float32
f64: Any = np.float64
i32: Any = np.int32
i64: Any = np.int64
u32: Any = np.uint32
u64: Any = np.uint64


def _cached(function: Function, **options: Any) -> Function:
    compiled: Any = numba.njit(nogil=True, **options)(function)
    compiled._cache = SourceCache(function)
    return cast(Function, compiled)


def jit(function: Function) -> Function:
    """Compiled, cached on disk, and run without the GIL."""
    return _cached(function, error_model="numpy")


BARE_OPTIONS: Any = {"_nrt": False, "error_model": "numpy"}
HELPER_OPTIONS: Any = BARE_OPTIONS | {"forceinline": True}


def bare(function: Function) -> Function:
    """For code that never allocates: without reference counts, arrays are free to pass around."""
    return _cached(function, **BARE_OPTIONS)


def helper(function: Function) -> Function:
    """Inlined into `bare` functions; Python cannot call it."""
    options: Any = HELPER_OPTIONS | {"no_cpython_wrapper": True}
    return cast(Function, numba.njit(**options)(function))


def inline(function: Function) -> Function:
    """For helpers in hot loops that take arrays, whose reference counts a call would touch."""
    return cast(Function, numba.njit(inline="always", error_model="numpy")(function))


def _bit_cast(source: Any, target: Any) -> Any:
    def typer(context: Any, value: Any) -> Any:
        def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> Any:
            return builder.bitcast(args[0], context.get_value_type(target))

        return target(source), generate

    return intrinsic(typer)


float_bits = _bit_cast(numba.float32, numba.uint32)
bits_float = _bit_cast(numba.uint32, numba.float32)
double_bits = _bit_cast(numba.float64, numba.uint64)
bits_double = _bit_cast(numba.uint64, numba.float64)
