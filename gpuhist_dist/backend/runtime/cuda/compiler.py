"""Compiles kernels with NVRTC, and keeps the machine code on disk.

CuPy's own compiler is no use here: it flushes denormals to zero, which the CPU does not.
"""

import threading
from pathlib import Path

from cuda.bindings import nvrtc

from gpuhist_dist.backend.runtime import cache

_importing = threading.Lock()


def compile_cubin(source: str, architecture: str) -> bytes:
    """Needs no driver. A multiply and an add stay two roundings, as on the CPU."""
    # It is slow to import and seldom needed, and a second thread would find it half imported.
    with _importing:
        from cuda.core import Program, ProgramOptions

    options = ProgramOptions(
        arch=architecture, std="c++17", fma=False, ftz=False, prec_div=True, prec_sqrt=True
    )
    return bytes(Program(source, code_type="c++", options=options).compile("cubin").code)


def cached_cubin(source: str, architecture: str) -> bytes:
    key = f"{architecture} {nvrtc.nvrtcVersion()[1:]} {Path(__file__).read_bytes()!r} {source}"
    cubin = cache.load(key)
    if not cubin:
        cubin = compile_cubin(source, architecture)
        cache.save(key, cubin)
    return cubin
