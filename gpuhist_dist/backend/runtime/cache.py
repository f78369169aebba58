"""Compiled kernels on disk, each under the hash of everything that it was made from."""

import contextlib
import hashlib
import os
from pathlib import Path

from gpuhist_dist.errors import StorageError
from gpuhist_dist.storage import write_atomically


def _path(key: str) -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or Path("~/.cache").expanduser()
    return Path(home, "gpuhist_dist", hashlib.sha256(key.encode()).hexdigest())


def load(key: str) -> bytes | None:
    with contextlib.suppress(OSError):
        return _path(key).read_bytes()
    return None


def save(key: str, code: bytes) -> None:
    path = _path(key)
    with contextlib.suppress(OSError, StorageError):  # a read-only home only costs compile time
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, code, mode=0o600)
