"""A file's unpacked bytes."""

import bz2
import contextlib
import gzip
import io
import lzma
import zipfile
from collections.abc import Callable, Iterator
from pathlib import PurePosixPath
from typing import IO, Any

import pyarrow as pa

from gpuhist_dist.data.files.data_file import DataFile, is_hidden

PARQUET_MAGIC = b"PAR1"


def _only_member(raw: IO[bytes]) -> IO[bytes]:
    archive = zipfile.ZipFile(raw)
    names = [name for name in archive.namelist() if not (name.endswith("/") or is_hidden(name))]
    if len(names) != 1:
        raise zipfile.BadZipFile(f"the archive must hold one file, but holds {len(names)}")
    return archive.open(names[0])


DECOMPRESSORS: dict[str, Callable[[IO[bytes]], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zip": _only_member,
    ".zst": lambda raw: pa.input_stream(raw, "zstd"),
    ".lz4": lambda raw: pa.input_stream(raw, "lz4"),
}


@contextlib.contextmanager
def open_unpacked(file: DataFile, read_bytes: int) -> Iterator[tuple[Any, Callable[[], int]]]:
    """The stream, and a function for how much of the stored file it has taken.

    The file is read `read_bytes` at a time, which on an object store is one request.
    """
    with file.open_stored() as stored:
        buffered = io.BufferedReader(stored, read_bytes)
        unpack = DECOMPRESSORS.get(PurePosixPath(file.path).suffix.lower(), contextlib.nullcontext)
        try:
            stream = unpack(buffered)
        except RuntimeError as error:  # zipfile's, for a password or an unknown method
            raise OSError(str(error)) from None
        with stream as unpacked:
            yield unpacked, buffered.tell


@contextlib.contextmanager
def open_parquet(file: DataFile) -> Iterator[Any]:
    """A name such as a.parquet.gz mostly speaks of the compression inside the file."""
    with file.open_stored() as stored:
        if not file.compressed or stored.read(4) == PARQUET_MAGIC:
            yield stored
            return
    with open_unpacked(file, 2**20) as (stream, _):
        yield stream
