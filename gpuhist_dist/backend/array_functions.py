"""For functions that compute on a user's array with CuPy, outside any back end."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.streams import cupy_ordinal, current_gpu, on_gpu, own_allocator

Function = TypeVar("Function", bound=Callable[..., Any])


def on_its_gpu(function: Function) -> Function:
    """Run the function on the GPU that holds its first argument, if that is a CuPy array or matrix.

    CuPy computes on the current GPU, wherever the operands are. The function allocates as a back
    end does, since RMM without a pool takes milliseconds over a large block.
    """

    @functools.wraps(function)
    def run(array: Array, *args: Any, **options: Any) -> Any:
        ordinal = cupy_ordinal(array)
        if ordinal is None:
            return function(array, *args, **options)
        import cupy

        from gpuhist_dist.backend.cuda_memory import allocator

        elsewhere = ordinal != current_gpu()
        with on_gpu(ordinal), own_allocator(allocator()):
            result = function(array, *args, **options)
            if elsewhere:  # the caller waits only for its own GPU
                cupy.cuda.get_current_stream().synchronize()
        return result

    return cast(Function, run)
