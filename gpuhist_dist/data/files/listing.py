"""The files that a path, folder, glob, URL or Delta table stands for."""

import contextlib
import re
from pathlib import Path
from urllib.parse import unquote

from gpuhist_dist.data.files.data_file import DataFile, Keys, is_hidden, natural_order
from gpuhist_dist.data.files.stores import Found, Store, matcher, open_store
from gpuhist_dist.data.files.table_formats import check_loose_files
from gpuhist_dist.errors import DataError
from gpuhist_dist.storage import as_os_errors, canonical, local_path, reason

FIRST_WILDCARD = re.compile(r"[^/]*[*?\[]")  # from the start of the name that holds it
NOT_DATA = {".md", ".json", ".yaml", ".yml", ".crc", ".log", ".names", ".ubj", ".py", ".pdf"}
NULL_KEY = "__HIVE_DEFAULT_PARTITION__"


def list_files(source: str) -> list[DataFile]:
    """In natural order, so that part 2 comes before part 10 as it did when they were written.

    Nothing is cached. Call it once for a job: the files stand for the data as it was then.
    """
    try:
        with as_os_errors():
            return _list(source, *open_store(source))
    except OSError as error:
        name = source
        # A name behind a link is not given away: it may be outside a service's data roots.
        if isinstance(error.filename, str) and local_path(source):
            root = canonical(_split_glob(source)[0])
            if Path(error.filename).parent.resolve().is_relative_to(root):
                name = error.filename
        raise DataError(f"cannot read {name}: {reason(error)}") from None


def _list(source: str, store: Store, path: str) -> list[DataFile]:
    kind, found = store.look_up(path)
    if kind == "file":
        size, version = found[path]
        return [DataFile(store.system, store.scheme + path, size, (), _outer_keys(path), version)]
    if kind == "directory":
        if store.is_folder(f"{path}/_delta_log"):
            from gpuhist_dist.data.files.delta import list_table

            return list_table(source, store.system, store.scheme + path)
        root, found = path, store.find(path)
        listed: Found | None = found
    elif kind is None:
        root, pattern = _split_glob(path)
        found, listed = store.glob(root, pattern) if pattern else ({}, None)
    else:
        raise OSError("it is not a regular file")
    names = [name for name in found if not is_hidden(name.removeprefix(root))]
    check_loose_files(store, names, root, listed)
    files = []
    for name in sorted(names, key=natural_order):
        (size, version), keys = found[name], _keys(name.removeprefix(root))
        outer = _outer_keys(f"{root}/", keys)
        files.append(DataFile(store.system, store.scheme + name, size, keys, outer, version))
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
            store, path = open_store(source)
            kind = store.look_up(path)[0]
    except OSError:  # `list_files` reports it
        return False
    if kind == "file":
        return False
    root, pattern = (path, "") if kind else _split_glob(path)
    root = canonical(store.system.unstrip_protocol(root) if store.system else root)
    below = target.removeprefix(root.rstrip("/") + "/")
    is_data = not is_hidden(below) and DataFile(None, below, 0).suffix not in NOT_DATA
    if below != target and is_data and (not pattern or matcher(pattern)(below)):
        return True
    if local_path(source) and (local := local_path(location)) and local.exists():
        with contextlib.suppress(DataError):  # one of the files may be a link to it
            return any(canonical(file.path) == target for file in list_files(source))
    return False


def _split_glob(path: str) -> tuple[str, str]:
    """From "t/day=*/a.csv", "t/" and "day=*/a.csv". The second is empty without a wildcard."""
    wildcard = FIRST_WILDCARD.search(path)
    return (path[: wildcard.start()], path[wildcard.start() :]) if wildcard else (path, "")


def _keys(path: str) -> Keys:
    folders = (part.partition("=") for part in path.split("/")[:-1])
    return tuple(
        (unquote(key), None if value == NULL_KEY else unquote(value))
        for key, equals, value in folders
        if equals
    )


def _outer_keys(path: str, inner: Keys = ()) -> Keys:
    """Of two folders with one key, the nearer counts."""
    return tuple(pair for pair in dict(_keys(path)).items() if pair[0] not in dict(inner))
