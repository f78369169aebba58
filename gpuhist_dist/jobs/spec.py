"""What a job is. It is data, never code, and is written in JSON or YAML."""

import codecs
import difflib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import yaml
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

MAX_JOB_BYTES = 2**20
MAX_NESTING = 16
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

    def locations(self) -> dict[str, str]:
        """Everything that the job would read or write, by field."""
        named = {field: getattr(self, field, None) for field in PATH_FIELDS}
        named["params.checkpoint_dir"] = self.params.get("checkpoint_dir")
        return {field: location for field, location in named.items() if location is not None}


class TrainJob(_Job):
    """Train a model. A column is given by its name, in any letter case, or by its position."""

    kind: Literal["train"] = "train"
    label: Column | None = None
    """The column to predict. LIBSVM files need none."""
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

    @model_validator(mode="after")
    def _validation_is_clear(self) -> Self:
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


Job = TrainJob | PredictJob


def parse_job(fields: Any) -> Job:
    """A job that has a `model` and no `kind` is a prediction."""
    if not isinstance(fields, Mapping):
        raise ParameterError("a job must be a mapping of fields, such as data, label and rounds")
    kind = fields.get("kind", "predict" if "model" in fields else "train")
    job_type = PredictJob if kind == "predict" else TrainJob
    try:
        return job_type.model_validate(dict(fields))
    except ValidationError as error:
        faults = error.errors()
        fault = next((fault for fault in faults if fault["type"] == "extra_forbidden"), faults[0])
    field = ".".join(map(str, fault["loc"]))
    reason = fault["msg"].removeprefix("Value error, ")
    if fault["type"] == "extra_forbidden":
        nearest = difflib.get_close_matches(field.lower(), job_type.model_fields, n=1)
        reason = "no such field" + (f"; did you mean {nearest[0]!r}?" if nearest else "")
    raise ParameterError(f"{field}: {reason}" if field else reason)


def read_document(text: str | bytes) -> Any:
    """JSON or YAML as plain values, within the limits on size and nesting."""
    if len(text) > MAX_JOB_BYTES:
        raise ParameterError(f"a job is at most {MAX_JOB_BYTES:,} bytes")
    try:
        try:  # YAML does not allow all JSON, such as tabs before a key
            document = json.loads(text)
        except json.JSONDecodeError:
            _check_yaml(text)
            document = yaml.safe_load(text)
    except RecursionError:
        raise _too_deep() from None
    except (yaml.YAMLError, ValueError) as error:
        reason = " ".join(str(error).split())
        raise ParameterError(f"the job cannot be read as JSON or YAML: {reason}") from None
    _check_depth(document, 0)
    return document


def _check_yaml(text: str | bytes) -> None:
    depth = 0
    for event in yaml.parse(text, yaml.SafeLoader):
        if isinstance(event, yaml.AliasEvent):  # a few of them can stand for gigabytes
            raise ValueError("aliases are not allowed")
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_NESTING:
            raise _too_deep()


def _check_depth(value: Any, depth: int) -> None:
    if isinstance(value, dict | list):
        if depth == MAX_NESTING:
            raise _too_deep()
        for inner in value.values() if isinstance(value, dict) else value:
            _check_depth(inner, depth + 1)


def _too_deep() -> ParameterError:
    return ParameterError(f"a job nests at most {MAX_NESTING} levels deep")


def read_job_file(path: str) -> dict[str, Any]:
    """The fields in a file, not yet checked. Relative paths in it count from its folder."""
    try:
        with Path(path).open("rb") as file:
            fields = read_document(file.read(MAX_JOB_BYTES + 1))
    except (OSError, ParameterError) as error:
        raise ParameterError(f"{path}: {getattr(error, 'strerror', error)}") from None
    if not isinstance(fields, dict):
        raise ParameterError(f"{path} must hold a job's fields, such as data, label and rounds")
    for field in PATH_FIELDS:
        location = fields.get(field)
        if isinstance(location, str) and location and "://" not in location:
            fields[field] = str(Path(path).absolute().parent / Path(location).expanduser())
    return fields
