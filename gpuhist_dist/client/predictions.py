"""A prediction job's CSV file as a frame, with the types that the job wrote."""

import io
import re
from collections.abc import Sequence

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from gpuhist_dist.jobs.output import FORMULA

CELL = re.compile(rb'("(?:[^"]+|"")*+"|[^,\n]*)[,\n]')


def read_predictions(content: bytes, ids: Sequence[str]) -> pd.DataFrame:
    """Text stays text, such as an id of 007, and scores are float32, as a Booster gives them."""
    parsing = csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=False)
    with csv.open_csv(io.BytesIO(content), parse_options=parsing) as reader:
        names = reader.schema.names
    quoted = _quoted_columns(content, len(names))
    types = {names[position]: pa.string() for position in quoted}
    scores = names[len(set(ids)) :]  # the ids come first
    types |= {name: pa.float32() for name in scores if name != "prediction"}  # which may be a class
    conversion = csv.ConvertOptions(
        column_types=types,
        null_values=[""],
        strings_can_be_null=True,
        quoted_strings_can_be_null=False,
    )
    table = csv.read_csv(io.BytesIO(content), parse_options=parsing, convert_options=conversion)
    if "prediction" in scores and pa.types.is_floating(table["prediction"].type):
        narrow = table["prediction"].cast(pa.float32())
        table = table.set_column(names.index("prediction"), "prediction", narrow)
    columns = [_unescaped(one) if one.type == pa.string() else one for one in table.columns]
    frame = pa.table(columns, _unescaped(pa.array(names)).to_pylist())
    return frame.to_pandas(integer_object_nulls=True)


def _quoted_columns(content: bytes, width: int) -> set[int]:
    """The writer quotes all text and nothing else, so a column's first value tells."""
    quoted: dict[int, bool] = {}
    for number, cell in enumerate(CELL.finditer(content)):
        if number >= width and cell[1]:
            quoted.setdefault(number % width, cell[1].startswith(b'"'))
        if len(quoted) == width:
            break
    return {position for position, is_text in quoted.items() if is_text}


def _unescaped(cells: pa.Array) -> pa.Array:
    """Without the apostrophe that keeps a spreadsheet from running a cell as a formula."""
    return pc.replace_substring_regex(cells, f"^'({FORMULA.removeprefix('^')})", r"\1")
