"""Compiles kernels with NVRTC, and keeps the machine code on disk.

CuPy's own compiler is no use here: it flushes denormals to zero, which the CPU does not.
"""

import contextlib
import hashlib
import os
import tempfile
from pathlib import Path

from cuda.bindings import nvrtc
from cuda.core import Program, ProgramOptions


def compile_cubin(source: str, architecture: str) -> bytes:
    """Needs no driver. A multiply and an add stay two roundings, as on the CPU."""
    options = ProgramOptions(
        arch=architecture, std="c++17", fma=False, ftz=False, prec_div=True, prec_sqrt=True
    )
    return bytes(Program(source, code_type="c++", options=options).compile("cubin").code)


def cached_cubin(source: str, architecture: str) -> bytes:
    recipe = f"{architecture} {nvrtc.nvrtcVersion()[1:]} {Path(__file__).read_bytes()!r} {source}"
    home = os.environ.get("XDG_CACHE_HOME") or Path("~/.cache").expanduser()
    path = Path(home, "gpuhist_dist", f"{hashlib.sha256(recipe.encode()).hexdigest()}.cubin")
    with contextlib.suppress(OSError):
        return path.read_bytes()
    cubin = compile_cubin(source, architecture)
    with contextlib.suppress(OSError):  # a read-only home only costs compile time
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as draft:
            draft.write(cubin)
        Path(draft.name).replace(path)
    return cubin
