"""What a job is. It is data, never code, and is written in JSON or YAML."""

import codecs
import datetime
import difflib
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from gpuhist_dist.errors import ParameterError
from gpuhist_dist.params import parse_params

VERSION = 1
TABLE_SUFFIXES = (".csv", ".tsv", ".parquet")
PATH_FIELDS = ("data", "valid", "model", "out", "checkpoint_dir")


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


def _checked_params(params: dict[str, Any]) -> dict[str, Any]:
    parse_params(params)
    return params


Location = Annotated[str, Field(min_length=1, max_length=4096, pattern=r"^[^\x00]*$")]
Column = Annotated[str, Field(min_length=1)]
Texts = Annotated[
    tuple[str, ...],
    BeforeValidator(lambda value: [value] if isinstance(value, str | int | float) else value),
]


class _Job(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
    )

    name: Annotated[str, Field(max_length=200)] | None = None
    """A name for people to know the job by."""
    data: Location
    """A file, folder, glob or fsspec URL."""
    out: Location | None = None
    """Where the result is written."""
    params: Annotated[dict[str, Any], AfterValidator(_checked_params)] = {}
    """Parameters, with XGBoost's names."""
    workers: Annotated[int, Field(ge=1, le=4096)] | None = None
    """How many workers to run on."""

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
    version: Annotated[int, Field(ge=1, le=VERSION)] = 1
    """The version of this format that the job is written in."""

    def locations(self) -> dict[str, str]:
        """Everything that the job would read or write, by field."""
        named = {field: getattr(self, field, None) for field in PATH_FIELDS}
        named["params.checkpoint_dir"] = self.params.get("checkpoint_dir")
        return {field: location for field, location in named.items() if location is not None}


class TrainJob(_Job):
    """Train a model. A column is given by its name, in any letter case, or by its position."""

    kind: Literal["train"] = "train"
    label: Column | Annotated[tuple[Column, ...], Field(min_length=1)] | None = None
    """The column to predict, or a list of them for several outputs. LIBSVM files need none."""
    rounds: Annotated[int, Field(ge=0, lt=2**31)] = 100
    """Boosting rounds."""
    valid: Location | None = None
    """Data to score after each round."""
    valid_fraction: Annotated[float, Field(gt=0, lt=1)] | None = None
    """The share of the rows, or of the queries, to hold out for that instead."""
    early_stopping_rounds: Annotated[int, Field(ge=1, lt=2**31)] | None = None
    """Stop after this many rounds without a better validation score, and keep the best round."""
    weight: Column | None = None
    """The column of row weights."""
    query: Column | None = None
    """The column of query ids, for ranking."""
    ignore: Texts = ()
    """Columns to leave out."""
    categorical: Texts = ()
    """Columns whose values are names, although they may look like numbers."""
    drop_unlabelled: bool = False
    """Leave out the rows whose label is missing, which are otherwise an error."""
    checkpoint_dir: Location | None = None
    """Where checkpoints are kept. The same job again resumes from them."""

    @property
    def labels(self) -> tuple[str, ...]:
        return (self.label,) if isinstance(self.label, str) else self.label or ()

    @model_validator(mode="after")
    def _fields_agree(self) -> Self:
        folders = {self.checkpoint_dir, self.params.get("checkpoint_dir")} - {None}
        if len(folders) > 1:
            raise ValueError("checkpoint_dir is given twice, as a field and in params")
        if self.valid and self.valid_fraction:
            raise ValueError("give either valid or valid_fraction, not both")
        if self.early_stopping_rounds and not (self.valid or self.valid_fraction):
            raise ValueError("early_stopping_rounds needs valid or valid_fraction")
        return self


class PredictJob(_Job):
    """Write a prediction for each row, in order. `out` ends in .csv, .tsv or .parquet."""

    kind: Literal["predict"] = "predict"
    model: Location
    """The model's file."""
    id: Texts = ()
    """Columns to copy into the predictions."""
    ignore: Texts = ()
    """Columns that are no features, for a file whose columns are matched by position."""
    output: Literal["prediction", "margin", "contributions"] = "prediction"
    """What to write for each row."""
    all_rounds: bool = False
    """Use every round of an early-stopped model, and not only those up to its best."""


# Each kind is run by the module of its name in jobs/kinds/.
Job = TrainJob | PredictJob
JOB_KINDS: dict[str, type[Job]] = {one.model_fields["kind"].default: one for one in get_args(Job)}


def parse_job(fields: Any) -> Job:
    """A job that has a `model` and no `kind` is a prediction."""
    if not isinstance(fields, Mapping):
        raise ParameterError("a job must be a mapping of fields, such as data, label and rounds")
    if isinstance(version := fields.get("version"), int) and version > VERSION:
        raise ParameterError(
            f"version: the job has {version}, and this release reads up to {VERSION}; "
            "upgrade gpuhist_dist"
        )
    kind = fields.get("kind", "predict" if "model" in fields else "train")
    if not isinstance(kind, str) or kind not in JOB_KINDS:
        raise ParameterError(f"kind: Input should be {' or '.join(map(repr, JOB_KINDS))}")
    job_type = JOB_KINDS[kind]
    try:
        return job_type.model_validate(dict(fields))
    except ValidationError as error:
        errors = error.errors()
        first = next((first for first in errors if first["type"] == "extra_forbidden"), errors[0])
    # For a union such as `label`, pydantic adds the name of the member that it tried.
    field = ".".join(map(str, first["loc"][: 1 if first["loc"][:1] == ("label",) else None]))
    reason = first["msg"].removeprefix("Value error, ")
    if first["type"] == "extra_forbidden":
        nearest = difflib.get_close_matches(field.lower(), job_type.model_fields, n=1)
        reason = "no such field" + (f"; did you mean {nearest[0]!r}?" if nearest else "")
    elif field == "output":
        reason += "; the file to write is named by out"
    elif first["type"] == "string_type" and isinstance(first["input"], bool | datetime.date):
        reason += "; YAML needs quotes around a date, and around words such as no and on"
    raise ParameterError(f"{field}: {reason}" if field else reason)
