"""The files that a path, folder, glob or URL stands for, and their bytes."""

import bz2
import contextlib
import gzip
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import IO, Any
from urllib.parse import unquote

import fsspec
import pyarrow as pa
from fsspec.utils import glob_translate

from gpuhist_dist.data.files.table_formats import check_loose_files
from gpuhist_dist.errors import DataError
from gpuhist_dist.storage import canonical, local_path, locate, reason


def _only_member(raw: IO[bytes]) -> IO[bytes]:
    archive = zipfile.ZipFile(raw)
    names = [name for name in archive.namelist() if not (name.endswith("/") or _is_hidden(name))]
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
FIRST_WILDCARD = re.compile(r"[^/]*[*?\[]")  # from the start of the name that holds it
NOT_DATA = {".md", ".json", ".yaml", ".yml", ".crc", ".log", ".names", ".ubj", ".py", ".pdf"}
NULL_KEY = "__HIVE_DEFAULT_PARTITION__"
READ_ERRORS = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, pa.ArrowException)


@dataclass(frozen=True)
class DataFile:
    system: fsspec.AbstractFileSystem
    path: str
    size: int
    keys: tuple[tuple[str, str | None], ...] = ()  # from folders such as month=3

    @property
    def compressed(self) -> bool:
        return PurePosixPath(self.path).suffix.lower() in DECOMPRESSORS

    @property
    def suffix(self) -> str:
        """The extension, less that of any compression."""
        path = PurePosixPath(self.path.lower())
        return path.with_suffix("").suffix if self.compressed else path.suffix

    @contextlib.contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """The unpacked bytes. A failure to read them, also within the block, names the file."""
        decompress = DECOMPRESSORS.get(
            PurePosixPath(self.path).suffix.lower(), contextlib.nullcontext
        )
        try:
            with self.system.open(self.path, "rb") as raw, decompress(raw) as stream:
                yield stream
        except READ_ERRORS as error:
            raise DataError(f"cannot read {self.path}: {reason(error)}") from None


def list_files(source: str) -> list[DataFile]:
    """In natural order, so that part 2 comes before part 10 as it did when they were written."""
    try:
        system, path = locate(source)
        if system.isfile(path):
            return [DataFile(system, path, system.size(path) or 0)]
        if is_folder := system.isdir(path):
            root, found = path, system.find(path)
        else:
            root = FIRST_WILDCARD.split(path)[0]
            found = [name for match in system.glob(path) for name in system.find(match)]
        below = {name: name.removeprefix(root).lstrip("/") for name in found}
        files = [
            DataFile(system, name, system.size(name), _keys(below[name]))
            for name in sorted(below, key=_natural_order)
            if not _is_hidden(below[name])
        ]
        check_loose_files(
            system, [file.path for file in files], found, f"{root}/" if is_folder else None
        )
    except (OSError, ImportError, ValueError) as error:
        raise DataError(f"cannot read {source}: {error}") from None
    files = [file for file in files if file.size and file.suffix not in NOT_DATA]
    if not files:
        absent = "it is not a regular file" if system.exists(path) else "there is no such file"
        absent = "it holds no data files" if system.isdir(path) else absent
        raise DataError(f"cannot read {source}: {absent}")
    return files


def would_read(source: str, location: str) -> bool:
    """Whether `list_files(source)` has the file at `location`, or will once that is written."""
    target = canonical(location)
    if target == canonical(source):
        return True
    try:
        system, path = locate(source)
        if system.isfile(path):
            return False
        wildcard = None if system.isdir(path) else FIRST_WILDCARD.search(path)
    except (OSError, ImportError, ValueError):  # `list_files` reports it
        return False
    root, pattern = (path[: wildcard.start()], path[wildcard.start() :]) if wildcard else (path, "")
    root = canonical(system.unstrip_protocol(root)).rstrip("/") + "/"
    below = target.removeprefix(root)
    if below != target and not _is_hidden(below):
        names = [below, *map(str, PurePosixPath(below).parents[:-1])]  # a glob may match a folder
        matched = not pattern or any(re.match(glob_translate(pattern), name) for name in names)
        if matched and DataFile(system, below, 0).suffix not in NOT_DATA:
            return True
    if local_path(source) and (local := local_path(location)) and local.exists():
        with contextlib.suppress(DataError):  # one of the files may be a link to it
            return any(canonical(file.path) == target for file in list_files(source))
    return False


def _is_hidden(relative: str) -> bool:
    parts = PurePosixPath(relative).parts
    return any(part.startswith((".", "_")) and "=" not in part for part in parts)


def _keys(relative: str) -> tuple[tuple[str, str | None], ...]:
    folders = (part.partition("=") for part in PurePosixPath(relative).parts[:-1])
    return tuple(
        (unquote(key), None if value == NULL_KEY else unquote(value))
        for key, equals, value in folders
        if equals
    )


def _natural_order(path: str) -> tuple[list[Any], str]:
    pieces = re.split(r"([0-9]+)", path)
    return [int(piece) if position % 2 else piece for position, piece in enumerate(pieces)], path
