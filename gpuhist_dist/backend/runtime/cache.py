"""Compiled kernels on disk, each under the hash of everything that it was made from."""

import contextlib
import hashlib
import os
import tempfile
from pathlib import Path


def _path(key: str) -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or Path("~/.cache").expanduser()
    return Path(home, "gpuhist_dist", hashlib.sha256(key.encode()).hexdigest())


def load(key: str) -> bytes | None:
    with contextlib.suppress(OSError):
        return _path(key).read_bytes()
    return None


def save(key: str, code: bytes) -> None:
    path = _path(key)
    with contextlib.suppress(OSError):  # a read-only home only costs compile time
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as draft:
            draft.write(code)
        Path(draft.name).replace(path)
