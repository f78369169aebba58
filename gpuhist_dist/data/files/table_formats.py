"""The files of a Delta, Iceberg or Hudi table are not read loose: some hold deleted rows."""

import contextlib
import re
from collections.abc import Iterable, Iterator

from gpuhist_dist.data.files.stores import Store
from gpuhist_dist.storage import canonical

# The folder in a table's root that holds its log, and the table's format.
LOGS = {"_delta_log": "a Delta Lake", ".hoodie": "a Hudi", "metadata": "an Iceberg"}
LOG_FILE = re.compile(r"(.*?)/(_delta_log|\.hoodie|metadata(?=/[^/]+\.metadata\.json(\.gz)?$))/.+")


def check_loose_files(
    store: Store, paths: Iterable[str], top: str, listed: Iterable[str] | None
) -> None:
    """Raise OSError if any of the Parquet files at `paths` belongs to such a table.

    `listed`, if given, has all that is in their folders below `top`, and in `top` itself unless
    that ends in a slash, as the part of a glob before its wildcards does.
    """
    folders = {path.rpartition("/")[0] for path in paths if path.endswith(".parquet")}
    if store.system is None:
        folders |= set(map(canonical, folders))
    roots = {root for inner in folders for root in _possible_roots(inner)}
    _refuse_any_log(listed or (), roots)
    inside = top.rstrip("/") + "/"
    for root in sorted(roots):
        # On an object store each listing is a request, so partition folders are not listed.
        if "=" not in root.rpartition("/")[2] and not (
            listed and (root == top or root.startswith(inside))
        ):
            for log in LOGS:
                names = []
                with contextlib.suppress(OSError):  # it is absent, or not ours to list
                    names = store.names(f"{root}/{log}")
                _refuse_any_log(names, roots)


def _possible_roots(folder: str) -> Iterator[str]:
    """The folder and those above it, up to a hidden one, which is no part of a table."""
    while folder:
        yield folder
        folder, _, name = folder.rpartition("/")
        if name.startswith((".", "_")) and "=" not in name:
            return


def _refuse_any_log(paths: Iterable[str], roots: set[str]) -> None:
    for found in filter(None, map(LOG_FILE.fullmatch, paths)):
        if found[1] in roots:
            advice = "export its current rows to plain Parquet files"
            if found[2] == "_delta_log":
                advice = "name that folder itself, which is read through its log"
            raise OSError(
                f"{found[1]} is {LOGS[found[2]]} table, whose files can hold rows that were "
                f"deleted or replaced; {advice}"
            )
