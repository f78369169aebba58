"""One file of a job's data, as it was when it was listed, and its bytes."""

import contextlib
import lzma
import os
import re
import time
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from gpuhist_dist.errors import DataError
from gpuhist_dist.storage import as_os_errors, is_s3, on_worker, reason

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem

    from gpuhist_dist.data.files.delta import TableFile

Keys = tuple[tuple[str, str | None], ...]

COMPRESSED = (".gz", ".bz2", ".xz", ".zip", ".zst", ".lz4")
CHANGED = "it changed while it was read"
READ_ERRORS = (
    OSError,
    EOFError,
    UnicodeError,
    zlib.error,
    lzma.LZMAError,
    zipfile.BadZipFile,
    pa.ArrowException,
)


def is_hidden(relative: str) -> bool:
    return any(part.startswith((".", "_")) and "=" not in part for part in relative.split("/"))


def natural_order(path: str) -> tuple[list[Any], str]:
    pieces = re.split(r"([0-9]+)", path)
    return [int(piece) if position % 2 else piece for position, piece in enumerate(pieces)], path


@dataclass(frozen=True)
class DataFile:
    system: "AbstractFileSystem | None"  # None for a local file
    path: str  # on S3, the whole URL
    size: int
    keys: Keys = ()  # from folders such as month=3, below the location that was listed
    outer_keys: Keys = ()  # the others, from that location and above it
    version: str | int | None = None  # S3's ETag, or a local file's time of modification
    table: "TableFile | None" = None  # if it is part of a Delta table
    listed_at: float = field(default_factory=time.time, compare=False)

    @property
    def compressed(self) -> bool:
        return PurePosixPath(self.path).suffix.lower() in COMPRESSED

    @property
    def suffix(self) -> str:
        """The extension, less that of any compression."""
        if self.table:
            return ".parquet"
        path = PurePosixPath(self.path.lower())
        return path.with_suffix("").suffix if self.compressed else path.suffix

    @contextlib.contextmanager
    def open_stored(self) -> Iterator[pa.NativeFile]:
        """The bytes as they are stored. On S3 each read is one request, for just those bytes.

        A failure to read, also within the block, is a DataError that names the file. So is a
        change to the file since it was listed.
        """
        try:
            with self._open_local() if self.system is None else self._open_remote() as stream:
                yield stream
        except READ_ERRORS as error:
            raise DataError(f"cannot read {self.path}{on_worker()}: {reason(error)}") from None

    @contextlib.contextmanager
    def _open_local(self) -> Iterator[pa.NativeFile]:
        self._check_unchanged()
        try:
            with pa.OSFile(os.fsencode(self.path)) as stream:
                yield stream
        except Exception:
            self._check_unchanged()  # the likelier cause, if a parser failed
            raise
        self._check_unchanged()

    def _check_unchanged(self) -> None:
        now = os.stat(self.path)  # noqa: PTH116
        # Each host may have a copy, with a time of its own. That is no change if it was made
        # before the listing. The second allows for the coarse clock that files are stamped by.
        touched = self.version not in (None, now.st_mtime_ns) and now.st_ctime > self.listed_at - 1
        if touched or now.st_size != self.size:
            raise OSError(CHANGED)

    @contextlib.contextmanager
    def _open_remote(self) -> Iterator[pa.NativeFile]:
        system: Any = self.system
        with as_os_errors():
            if is_s3(self.path):
                raw = system.open_listed(self.path, self.size, self.version)
            else:
                raw = system.open(self.path, "rb")
        with raw:
            if self.size and getattr(raw, "size", None) not in (None, self.size):
                raise OSError(CHANGED)
            yield pa.PythonFile(raw, "r")
