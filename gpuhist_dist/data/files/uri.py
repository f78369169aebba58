"""XGBoost's way to name a file to a DMatrix: `train.txt?format=libsvm`."""

from typing import Any
from urllib.parse import parse_qsl

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gpuhist_dist.data.files import libsvm
from gpuhist_dist.data.files.advice import ReadError, options_named_as
from gpuhist_dist.data.files.cells import TextColumn
from gpuhist_dist.data.files.column_types import ExpectedType, decide_type
from gpuhist_dist.data.files.formats import plan_file
from gpuhist_dist.data.files.listing import list_files
from gpuhist_dist.data.files.plan import ENTRIES, ReadOptions
from gpuhist_dist.errors import DataError
from gpuhist_dist.pipeline import run_in_order

FORMS = "'FILE?format=libsvm' or 'FILE?format=csv&label_column=0'"


def read_uri(uri: str) -> dict[str, Any]:
    """The arguments of a DMatrix. As in XGBoost, a CSV file has no header and only numbers."""
    path, _, query = uri.partition("?")
    settings = dict(pairs := parse_qsl(query))
    if len(set(pairs)) > len(settings):
        raise DataError(f"{uri!r} gives one setting two values")
    form: Any = settings.pop("format", None)
    roles = {role: settings.pop(f"{role}_column", None) for role in ("label", "weight")}
    delimiter, first_index = settings.pop("delimiter", None), settings.pop("indexing_mode", "0")
    roles = {role: None if column == "-1" else column for role, column in roles.items()}
    if first_index not in ("0", "1", "-1"):
        raise DataError(f"indexing_mode must be the first index, 0 or 1, or -1 to tell it: {uri!r}")
    if form not in ("libsvm", "csv") or settings:
        raise DataError(f"name a file as {FORMS}, not {uri!r}; or read it into a frame")
    try:
        with options_named_as("keyword"):
            options = ReadOptions(form, header=False, delimiter=delimiter, split_text=False)
            fields = _read(path, options, roles)
    except ReadError as error:
        raise DataError(
            f"{error}. Such options belong to DMatrix.from_files; "
            "use that, or read the file into a frame"
        ) from None
    if form == "libsvm" and first_index != "0":
        if 0 not in fields["data"].indices:
            fields["data"] = fields["data"][:, 1:]
        elif first_index == "1":
            raise DataError(f"{path} has an index 0, but indexing_mode=1 says that they start at 1")
    return fields


def _read(path: str, options: ReadOptions, roles: dict[str, str | None]) -> dict[str, Any]:
    file, *more = list_files(path)
    if more:
        raise DataError(f"a DMatrix reads one file, but {path} stands for {1 + len(more)}")
    plan = plan_file(file, options)
    decoded = run_in_order(piece.batches(plan.columns, ()) for piece in plan.pieces)
    table = pa.concat_tables(batch.table for batch in decoded)

    def numbers(name: str) -> NDArray[Any]:
        if name not in plan.columns:
            raise DataError(f"{file.path} has no column {name}")
        cells = TextColumn(table[name].cast(pa.large_string()), options)
        cell_type = decide_type(
            name,
            cells.count_patterns(),
            ExpectedType.NUMBER,
            lambda row: f"{path}, row {row + 1:,}",
        )
        converted = cells.convert(cell_type)
        exact = pa.types.is_integer(converted.type)
        return (converted if exact else converted.cast(pa.float64())).to_numpy(False)

    if options.format == "libsvm":
        fields = {name: numbers(name) for name in plan.columns if name != ENTRIES}
        return {"data": libsvm.sparse_rows(table, libsvm.width(table)), **fields}
    fields = {role: numbers(name) for role, name in roles.items() if name is not None}
    others = {*roles.values(), *plan.blank[-1:]}  # a separator that ends every row adds no column
    features = [numbers(name) for name in plan.columns if name not in others]
    return {"data": np.array(features, float).reshape(len(features), len(table)).T, **fields}
