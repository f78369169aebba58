"""What a user can say about files: as a job's fields, a command's options or keywords."""

import codecs
import datetime
import difflib
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from gpuhist_dist.errors import ParameterError


def _encoding(name: str) -> str:
    try:
        "".encode(codecs.lookup(name).name)
    except (LookupError, ValueError):
        raise ValueError("Input should be the name of a text encoding") from None
    return name


def _delimiter(text: str) -> str:
    character = "\t" if text in ("tab", "\\t") else text
    if len(character) != 1 or not character.isascii() or character in '"\r\n\0':
        raise ValueError("Input should be one ASCII character, or 'tab'")
    return character


ColumnName = Annotated[str, Field(min_length=1)]
Texts = Annotated[
    tuple[str, ...],
    BeforeValidator(lambda value: [value] if isinstance(value, str | int | float) else value),
]


class FileFields(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        defer_build=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
    )

    format: Literal["parquet", "csv", "libsvm"] | None = None
    """Found from each file when unset."""
    header: bool | None = None
    """Whether a CSV file names its columns. Without a header they are named 0, 1, 2 and so on."""
    delimiter: Annotated[str, AfterValidator(_delimiter)] | None = None
    """What separates the cells of a CSV file."""
    encoding: Annotated[str, AfterValidator(_encoding)] = "utf-8"
    """The encoding of text files."""
    decimal_comma: bool = False
    """Numbers are written as 1.234,5."""
    date_format: Annotated[str, Field(pattern=r"^[^\x00]*%[^\x00]+$")] | None = None
    """How dates are written, such as %d/%m/%Y, if not year-month-day."""
    missing: Texts = ()
    """Values that mean missing, beside the usual spellings."""


class TrainingFields(FileFields):
    label: ColumnName | Annotated[tuple[ColumnName, ...], Field(min_length=1)] | None = None
    """The column to predict, or a list of them for several outputs. LIBSVM files need none."""
    weight: ColumnName | None = None
    """The column of row weights."""
    query: ColumnName | None = None
    """The column of query ids, for ranking."""
    ignore: Texts = ()
    """Columns to leave out."""
    categorical: Texts = ()
    """Columns whose values are names, although they may look like numbers."""
    drop_unlabelled: bool = False
    """Leave out the rows whose label is missing, which are otherwise an error."""

    @property
    def labels(self) -> tuple[str, ...]:
        return (self.label,) if isinstance(self.label, str) else self.label or ()


def parse_fields(model: type[FileFields], fields: Mapping[str, Any]) -> Any:
    """An instance of the model, or an error that names the first bad field."""
    try:
        return model.model_validate(dict(fields))
    except ValidationError as error:
        errors = error.errors()
        first = next((first for first in errors if first["type"] == "extra_forbidden"), errors[0])
    # For a union such as `label`, pydantic adds the name of the member that it tried.
    field = ".".join(map(str, first["loc"][: 1 if first["loc"][:1] == ("label",) else None]))
    reason = first["msg"].removeprefix("Value error, ")
    if first["type"] == "extra_forbidden":
        nearest = difflib.get_close_matches(field.lower(), model.model_fields, n=1)
        reason = "no such field" + (f"; did you mean {nearest[0]!r}?" if nearest else "")
    elif field == "output":
        reason += "; the file to write is named by out"
    elif first["type"] == "string_type" and isinstance(first["input"], bool | datetime.date):
        reason += "; YAML needs quotes around a date, and around words such as no and on"
    raise ParameterError(f"{field}: {reason}" if field else reason)
