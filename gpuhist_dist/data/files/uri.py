"""XGBoost's way to name a file to a DMatrix: `train.txt?format=libsvm`."""

from typing import Any
from urllib.parse import parse_qsl

import pyarrow as pa

from gpuhist_dist.data.files import libsvm
from gpuhist_dist.data.files.cells import convert, count_patterns
from gpuhist_dist.data.files.column_types import ExpectedType, decide_type
from gpuhist_dist.data.files.formats import plan_file
from gpuhist_dist.data.files.listing import list_files
from gpuhist_dist.data.files.plan import ENTRIES, Format, ReadOptions
from gpuhist_dist.errors import DataError

FORMS = "'FILE?format=libsvm' or 'FILE?format=csv&label_column=0'"


def read_uri(uri: str) -> dict[str, Any]:
    """The arguments of a DMatrix. As in XGBoost, a CSV file has no header and only numbers."""
    path, _, query = uri.partition("?")
    settings = dict(pairs := parse_qsl(query))
    if len(set(pairs)) > len(settings):
        raise DataError(f"{uri!r} gives one setting two values")
    form: Any = settings.pop("format", None)
    roles = {role: settings.pop(f"{role}_column", None) for role in ("label", "weight")}
    if form not in ("libsvm", "csv") or settings:
        raise DataError(f"name a file as {FORMS}, not {uri!r}; or read it into a frame")
    try:
        return _read(path, form, roles)
    except DataError as error:
        if " --" not in str(error):
            raise
        raise DataError(
            f"{error}. Such options belong to the gpuhist command; "
            "for a DMatrix, read the file into a frame"
        ) from None


def _read(path: str, form: Format, roles: dict[str, str | None]) -> dict[str, Any]:
    options = ReadOptions(form, header=False, piece_bytes=None)
    file, *more = list_files(path)
    if more:
        raise DataError(f"a DMatrix reads one file, but {path} stands for {1 + len(more)}")
    plan = plan_file(file, options)
    table = plan.pieces[0](plan.columns)

    def numbers(name: str) -> pa.Array:
        if name not in plan.columns:
            raise DataError(f"{file.path} has no column {name}")
        found = count_patterns(table[name], options)
        cell_type = decide_type(
            name, found, ExpectedType.NUMBER, lambda row: f"{path}, row {row + 1:,}"
        )
        return convert(table[name], cell_type, options)

    if form == "libsvm":
        fields = {name: numbers(name) for name in plan.columns if name != ENTRIES}
        return {"data": libsvm.sparse_rows(table, libsvm.width(table)), **fields}
    fields = {role: numbers(name) for role, name in roles.items() if name is not None}
    others = {*roles.values(), *plan.blank[-1:]}  # a separator that ends every row adds no column
    features = {name: numbers(name) for name in plan.columns if name not in others}
    return {"data": pa.table(features).to_pandas().to_numpy(float), **fields}
