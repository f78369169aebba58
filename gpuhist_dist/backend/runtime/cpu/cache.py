"""A disk cache for Numba that notices a change to any file whose code a twin includes.

Numba's own cache looks only at the file that defines the function, so it serves stale machine code
after an edit to a helper. It can also mix up two signatures that two processes save at once.
"""

import functools
import hashlib
import pickle
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core import serialize
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult

from gpuhist_dist.backend.runtime import cache

BOUNDS_CHECKED = vars(numba.config)["BOUNDSCHECK"]
ROOT = Path(__file__).parents[4]
# Three modules are left out, since none of their code is compiled.
IMPORT = re.compile(rb"^from (gpuhist_dist\S*)(?<!launcher|contract)(?<!cache) import", re.M)


@functools.cache
def source_digest(file: Path) -> str:
    """A hash of the file and, recursively, of our modules that it imports names from."""
    source = file.read_bytes()
    imported = [ROOT / f"{name.decode().replace('.', '/')}.py" for name in IMPORT.findall(source)]
    return hashlib.sha256(source + "".join(map(source_digest, imported)).encode()).hexdigest()


class SourceCache(NullCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        code = function.__code__
        self._name = f"{function.__module__}.{function.__qualname__}:{code.co_firstlineno}"
        # Read at import: the file may change on disk before the first call compiles the function.
        self._sources = source_digest(Path(code.co_filename))

    def _key(self, signature: Any, codegen: Any) -> str:
        tools = sys.implementation.cache_tag, numba.__version__, codegen.magic_tuple()
        return f"{self._name} {signature} {self._sources} {tools} {BOUNDS_CHECKED}"

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        target_context.refresh()
        saved = cache.load(self._key(sig, target_context.codegen()))
        return CompileResult._rebuild(target_context, *pickle.loads(saved)) if saved else None

    def save_overload(self, sig: Any, cres: Any) -> None:
        if not cres.library.has_dynamic_globals:  # addresses hold in one process only
            cache.save(self._key(sig, cres.codegen), serialize.dumps(cres._reduce()))
