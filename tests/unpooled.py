"""A pytest plugin for compute-sanitizer, which cannot see an overrun inside CuPy's memory pool."""

import cupy

cupy.cuda.set_allocator(None)
