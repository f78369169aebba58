"""What is in a folder or matches a glob, on a local disk or in a remote store."""

import contextlib
import glob
import itertools
import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from gpuhist_dist.data.files.data_file import is_hidden
from gpuhist_dist.storage import is_s3, local_path, locate

MAX_FOLDER_LISTINGS = 4  # if a glob matches more, one listing of their parent is quicker

# By path: each file's size, and its version.
Found = dict[str, tuple[int, Any]]


def matcher(pattern: str) -> Callable[[str], bool]:
    """Tells whether a glob matches a relative path, or a folder on that path."""
    from fsspec.utils import glob_translate

    match = re.compile(glob_translate(pattern)).match
    return lambda path: any(map(match, itertools.accumulate(path.split("/"), "{}/{}".format)))


class LocalStore:
    """Unlike fsspec's local file system, it follows links to folders."""

    system, scheme = None, ""

    def look_up(self, path: str) -> tuple[str | None, Found]:
        """Whether it is a "file", a "directory", "other" or absent; and a file's own entry."""
        try:
            status = Path(path).stat()
        except (FileNotFoundError, NotADirectoryError):
            return None, {}
        if stat.S_ISREG(status.st_mode):
            return "file", {path: (status.st_size, status.st_mtime_ns)}
        return "directory" if stat.S_ISDIR(status.st_mode) else "other", {}

    def is_folder(self, path: str) -> bool:
        return os.path.isdir(path)  # noqa: PTH112

    def names(self, folder: str) -> list[str]:
        return list(map(str, Path(folder).iterdir()))

    def find(self, folder: str) -> Found:
        return self._describe(folder, self._walk(folder, (Path(folder).resolve(),)))

    def glob(self, root: str, pattern: str) -> tuple[Found, Found | None]:
        """The files that match below `root`; and all in their subfolders, if those were listed."""
        if "**" in pattern:  # Python's own would follow a circle of links
            matches = matcher(pattern)
            names = self._walk(root, (Path(root).resolve(),)) if self.is_folder(root) else ()
            return self._describe(root, (n for n in names if matches(n.removeprefix(root)))), None
        found: Found = {}
        for match in glob.glob(root + pattern, include_hidden=True):  # noqa: PTH207
            if not is_hidden(match.removeprefix(root)):
                found |= (
                    self.find(match) if self.is_folder(match) else self._describe(root, [match])
                )
        return found, None

    def _describe(self, root: str, names: Iterable[str]) -> Found:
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
            elif entry.name == "lost+found":  # at the top of a volume, and closed to users
                continue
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


class RemoteStore:
    """The same over fsspec. Each call is a request, so folders are not listed one by one."""

    def __init__(self, system: Any, scheme: str) -> None:
        self.system, self.scheme = system, scheme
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

    def find(self, folder: str, **options: str) -> Found:
        return self._describe(self.system.find(folder, detail=True, **options))

    def glob(self, root: str, pattern: str) -> tuple[Found, Found | None]:
        matches = matcher(pattern)
        options = {"prefix": re.split(r"[*?\[]", pattern)[0]} if self.scheme else {}
        if "/" not in pattern and "**" not in pattern:
            top = self.system.find(root, maxdepth=1, withdirs=True, detail=True, **options)
            top = {n: top[n] for n in top if len(n) > len(root) and matches(n.removeprefix(root))}
            folders = [name for name, info in top.items() if info["type"] == "directory"]
            if len(folders) <= MAX_FOLDER_LISTINGS:
                found = self._describe(top)
                for folder in folders:
                    found |= self.find(folder)
                return found, found
        listed = self.find(root, **options)
        return {name: listed[name] for name in listed if matches(name.removeprefix(root))}, listed

    def _describe(self, infos: dict[str, dict[str, Any]]) -> Found:
        return {
            name: (info["size"] or 0, info.get("ETag"))
            for name, info in infos.items()
            if info["type"] != "directory"
        }


Store = LocalStore | RemoteStore


def open_store(source: str) -> tuple[Store, str]:
    """The store, and the source's path in it."""
    if (path := local_path(source)) is not None:
        return LocalStore(), str(path.absolute())
    system, name = locate(source)
    return RemoteStore(system, "s3://" if is_s3(source) else ""), name
