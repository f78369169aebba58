"""The files that a path, folder, glob, URL or Delta table stands for."""

import contextlib
import glob
import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote

from gpuhist_dist.data.files.data_file import DataFile, Keys, is_hidden, natural_order
from gpuhist_dist.data.files.table_formats import check_loose_files
from gpuhist_dist.errors import DataError
from gpuhist_dist.storage import as_os_errors, canonical, is_s3, local_path, locate, reason

FIRST_WILDCARD = re.compile(r"[^/]*[*?\[]")  # from the start of the name that holds it
NOT_DATA = {".md", ".json", ".yaml", ".yml", ".crc", ".log", ".names", ".ubj", ".py", ".pdf"}
NULL_KEY = "__HIVE_DEFAULT_PARTITION__"
MAX_FOLDER_LISTINGS = 4  # if a glob matches more, one listing of their parent is quicker

# By path: each file's size, and its version.
Found = dict[str, tuple[int, Any]]


def list_files(source: str) -> list[DataFile]:
    """In natural order, so that part 2 comes before part 10 as it did when they were written.

    Nothing is cached. Call it once for a job: the files stand for the data as it was then.
    """
    try:
        with as_os_errors():
            return _list(source, *_open_store(source))
    except OSError as error:
        inner = isinstance(error.filename, str) and canonical(error.filename) != canonical(source)
        raise DataError(
            f"cannot read {error.filename if inner else source}: {reason(error)}"
        ) from None


def _list(source: str, store: "_Store", path: str) -> list[DataFile]:
    scheme = "s3://" if is_s3(source) else ""
    kind, found = store.look_up(path)
    if kind == "file":
        (size, version), outer = found[path], _keys(path)
        return [DataFile(store.system, scheme + path, size, (), _outer_keys(outer, ()), version)]
    if kind == "other":
        raise OSError("it is not a regular file")
    if kind == "directory" and store.is_folder(f"{path}/_delta_log"):
        from gpuhist_dist.data.files.delta import list_table

        return list_table(source, store.system, scheme + path)
    root = path if kind else FIRST_WILDCARD.split(path)[0]
    if kind:
        found = store.find(path)
    elif glob.has_magic(path):
        found = store.glob(root, path)
    files, outer = [], _keys(f"{root}/")
    names = [name for name in found if not is_hidden(name.removeprefix(root))]
    for name in sorted(names, key=natural_order):
        (size, version), keys = found[name], _keys(name.removeprefix(root))
        files.append(
            DataFile(store.system, scheme + name, size, keys, _outer_keys(outer, keys), version)
        )
    check_loose_files(store.names, store.system is None, names, found, f"{root}/" if kind else None)
    files = [file for file in files if file.size and file.suffix not in NOT_DATA]
    if not files:
        raise OSError("it holds no data files" if kind else "there is no such file")
    return files


def would_read(source: str, location: str) -> bool:
    """Whether `list_files(source)` has the file at `location`, or will once that is written."""
    target = canonical(location)
    if target == canonical(source):
        return True
    try:
        with as_os_errors():
            store, path = _open_store(source)
            kind = store.look_up(path)[0]
    except OSError:  # `list_files` reports it
        return False
    if kind == "file":
        return False
    wildcard = None if kind else FIRST_WILDCARD.search(path)
    root, pattern = (path[: wildcard.start()], path[wildcard.start() :]) if wildcard else (path, "")
    root = canonical(store.system.unstrip_protocol(root) if store.system else root)
    below = target.removeprefix(root.rstrip("/") + "/")
    is_data = DataFile(None, below, 0).suffix not in NOT_DATA
    if below != target and not is_hidden(below) and is_data:
        return not pattern or _matches(pattern, below) or _is_linked(source, location)
    return _is_linked(source, location)


def _is_linked(source: str, location: str) -> bool:
    """Whether one of the source's files is a link to the location."""
    if local_path(source) and (local := local_path(location)) and local.exists():
        with contextlib.suppress(DataError):
            return canonical(location) in (canonical(file.path) for file in list_files(source))
    return False


def _matches(pattern: str, relative: str) -> bool:
    """Whether a glob matches a file, or a folder that it is in."""
    from fsspec.utils import glob_translate

    names = [relative, *map(str, PurePosixPath(relative).parents[:-1])]
    return any(map(re.compile(glob_translate(pattern)).match, names))


class _LocalStore:
    """Unlike fsspec's local file system, it follows links to folders."""

    system = None
    is_folder = staticmethod(os.path.isdir)

    def look_up(self, path: str) -> tuple[str | None, Found]:
        """Whether it is a "file", a "directory" or "other", and what is known of a file."""
        try:
            status = Path(path).stat()
        except (FileNotFoundError, NotADirectoryError):
            return None, {}
        if stat.S_ISREG(status.st_mode):
            return "file", {path: (status.st_size, status.st_mtime_ns)}
        return "directory" if stat.S_ISDIR(status.st_mode) else "other", {}

    def names(self, folder: str) -> list[str]:
        return list(map(str, Path(folder).iterdir()))

    def find(self, folder: str) -> Found:
        return self._describe(folder, self._walk(folder, (Path(folder).resolve(),)))

    def glob(self, root: str, pattern: str) -> Found:
        if "**" in pattern:  # Python's own would follow a circle of links
            names = self._walk(root, (Path(root).resolve(),)) if self.is_folder(root) else ()
            below = pattern.removeprefix(root)
            return self._describe(root, (n for n in names if _matches(below, n.removeprefix(root))))
        found: Found = {}
        for match in glob.glob(pattern, include_hidden=True):  # noqa: PTH207
            if not is_hidden(match.removeprefix(root)):
                found |= (
                    self.find(match) if self.is_folder(match) else self._describe(root, [match])
                )
        return found

    def _describe(self, root: str, names: Any) -> Found:
        found: Found = {}
        for name in names:
            status = None if is_hidden(name.removeprefix(root)) else Path(name).stat()
            found[name] = (status.st_size, status.st_mtime_ns) if status else (0, None)
        return found

    def _walk(self, folder: str, trail: tuple[Path, ...]) -> Iterator[str]:
        """`trail` has the real paths of the folders from the top one down to this one."""
        with os.scandir(folder) as scan:
            entries = list(scan)
        for entry in entries:
            if not entry.is_dir():
                yield entry.path
            elif is_hidden(entry.name):
                with contextlib.suppress(OSError):  # enough to tell the log of a table
                    yield from self.names(entry.path)[:1]
            elif not entry.is_symlink():
                yield from self._walk(entry.path, (*trail, trail[-1] / entry.name))
            else:
                real = Path(entry.path).resolve()
                circular = any(above.is_relative_to(real) for above in trail)
                # As in "latest -> month=3", whose rows are read under their own name.
                inside = real.is_relative_to(trail[0])
                alias = inside and not is_hidden(str(real.relative_to(trail[0])))
                if not circular and not (alias and "=" not in entry.name):
                    yield from self._walk(entry.path, (*trail, real))


class _RemoteStore:
    def __init__(self, system: Any) -> None:
        self.system = system
        system.invalidate_cache()

    def look_up(self, path: str) -> tuple[str | None, Found]:
        try:
            info = self.system.info(path)
        except FileNotFoundError:
            return None, {}
        return info["type"], self._describe({path: info})

    def is_folder(self, path: str) -> bool:
        return self.system.isdir(path)

    def names(self, folder: str) -> list[str]:
        return self.system.ls(folder, detail=False)

    def find(self, folder: str) -> Found:
        return self._describe(self.system.find(folder, detail=True))

    def glob(self, root: str, pattern: str) -> Found:
        matches = self.system.glob(pattern, detail=True)
        folders = {name for name, info in matches.items() if info["type"] == "directory"}
        found = self._describe(matches)
        if len(folders) <= MAX_FOLDER_LISTINGS:
            for folder in folders:
                found |= self.find(folder)
            return found
        for name, known in self.find(root).items():
            if not folders.isdisjoint(map(str, PurePosixPath(name).parents)):
                found[name] = known
        return found

    def _describe(self, infos: dict[str, dict[str, Any]]) -> Found:
        return {
            name: (info["size"] or 0, info.get("ETag"))
            for name, info in infos.items()
            if info["type"] == "file"
        }


_Store = _LocalStore | _RemoteStore


def _open_store(source: str) -> tuple[_Store, str]:
    if (path := local_path(source)) is not None:
        return _LocalStore(), str(path.absolute())
    system, name = locate(source)
    return _RemoteStore(system), name


def _keys(path: str) -> Keys:
    folders = (part.partition("=") for part in path.split("/")[:-1])
    return tuple(
        (unquote(key), None if value == NULL_KEY else unquote(value))
        for key, equals, value in folders
        if equals
    )


def _outer_keys(outer: Keys, inner: Keys) -> Keys:
    """Of two folders with one key, the nearer counts."""
    return tuple(pair for pair in dict(outer).items() if pair[0] not in dict(inner))
