"""What a job is. It is data, never code, and is written in JSON or YAML."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    Field,
    model_validator,
)

from gpuhist_dist.data.files.fields import (
    ColumnName,
    FileFields,
    Texts,
    TrainingFields,
    parse_fields,
)
from gpuhist_dist.errors import ParameterError
from gpuhist_dist.params import main_names, parse_params
from gpuhist_dist.tuning import MAX_TRIALS

VERSION = 1
MAX_FOLDS = 100
TABLE_SUFFIXES = (".csv", ".tsv", ".parquet")
PATH_FIELDS = ("data", "valid", "model", "base_model", "out", "checkpoint_dir")


def _checked_params(params: dict[str, Any]) -> dict[str, Any]:
    parse_params(main_names(params))  # a name without effect is an error here, not a warning
    return params


@contextlib.contextmanager
def _about_field(field: str) -> Iterator[None]:
    """The service tells the field at fault from the first word of a message."""
    try:
        yield
    except ParameterError as error:
        named = str(error).startswith(f"{field} ")
        raise ParameterError(str(error) if named else f"{field}: {error}") from None


Location = Annotated[str, Field(min_length=1, max_length=4096, pattern=r"^[^\x00]*$")]


class _Basics(BaseModel):
    """A class of their own, so that these come first among a job's fields."""

    model_config = FileFields.model_config

    name: Annotated[str, Field(max_length=200)] | None = None
    """A name for people to know the job by."""
    data: Location
    """A file, folder, glob or fsspec URL."""
    out: Location | None = None
    """Where the result is written."""
    params: Annotated[dict[str, Any], AfterValidator(_checked_params)] = {}
    """Parameters, with XGBoost's names."""
    workers: Annotated[int, Field(ge=1, le=4096)] | None = None
    """How many workers to run on: a number, all or auto. Unset is auto."""
    priority: Annotated[int, Field(ge=-100, le=100)] = 0
    """In the service's queue. A higher priority starts sooner, and may suspend a lower one."""

    @model_validator(mode="before")
    @classmethod
    def _workers_in_either_place(cls, given: Any) -> Any:
        """A number is a field, since it sizes a local cluster and the queue goes by it."""
        if not (isinstance(given, dict) and isinstance(params := given.get("params", {}), dict)):
            return given
        if given.get("workers") in ("all", "auto"):
            return given | {"workers": None, "params": params | {"workers": given["workers"]}}
        if isinstance(text := given.get("workers"), str) and text.isalpha():
            raise ValueError(f"workers: Input should be a number, 'all' or 'auto', not {text!r}")
        number = str(params.get("workers"))
        if given.get("workers") is None and number.isdecimal():
            return given | {"workers": number}
        return given


class _Job(FileFields, _Basics):
    version: Annotated[int, Field(ge=1, le=VERSION)] = 1
    """The version of this format that the job is written in."""

    def locations(self) -> dict[str, str]:
        """Everything that the job would read or write, by field."""
        named = {field: getattr(self, field, None) for field in PATH_FIELDS}
        named["params.checkpoint_dir"] = self.params.get("checkpoint_dir")
        return {field: location for field, location in named.items() if location is not None}


class ModelJob(TrainingFields, _Job):
    """What the jobs that make a model share."""

    checkpoint_dir: Location | None = None
    """Where checkpoints are kept. The same job again resumes from them."""

    @model_validator(mode="after")
    def _one_checkpoint_dir(self) -> Self:
        if len({self.checkpoint_dir, self.params.get("checkpoint_dir")} - {None}) > 1:
            raise ValueError("checkpoint_dir is given twice, as a field and in params")
        return self


class TrainJob(ModelJob):
    """Train a model. A column is given by its name, in any letter case, or by its position."""

    kind: Literal["train"] = "train"
    rounds: Annotated[int, Field(ge=0, lt=2**31)] = 100
    """Boosting rounds."""
    base_model: Location | None = None
    """A model to add the rounds to: a file or, in the service, job://ID."""
    valid: Location | None = None
    """Data to score after each round."""
    valid_fraction: Annotated[float, Field(gt=0, lt=1)] | None = None
    """The share of the rows, or of the queries, to hold out and score after each round."""
    early_stopping_rounds: Annotated[int, Field(ge=1, lt=2**31)] | None = None
    """Stop after this many rounds without a better validation score, and keep the best round."""

    @model_validator(mode="after")
    def _fields_agree(self) -> Self:
        if self.valid and self.valid_fraction:
            raise ValueError("valid_fraction: give either valid or valid_fraction, not both")
        if self.early_stopping_rounds and not (self.valid or self.valid_fraction):
            raise ValueError("early_stopping_rounds needs valid or valid_fraction")
        return self


class TuneJob(ModelJob):
    """Search for the best model by cross-validation. What `params` sets stays fixed."""

    kind: Literal["tune"] = "tune"
    trials: Annotated[int, Field(ge=1, le=MAX_TRIALS)] = 32
    """How many settings to try."""
    space: dict[str, Any] | None = None
    """What to search instead of the built-in space: for each parameter a list of values, such as
    [4, 6, 8], or a range, such as {"low": 0.01, "high": 0.3, "log": true}."""
    metric: Annotated[str, Field(max_length=200)] | None = None
    """What trials are judged by. The objective's own when unset."""
    time_budget: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    """Seconds after which the trials stop where they are."""
    max_trees: Annotated[int, Field(ge=1, lt=2**31)] | None = None
    """The most trees in the model."""
    nfold: Annotated[int, Field(ge=2, le=MAX_FOLDS)] = 5
    """How many folds each trial has."""
    groups: ColumnName | None = None
    """A column whose rows of one value stay in one fold."""
    time: ColumnName | None = None
    """A column by which each fold tests on one period, and trains on the earlier ones."""

    @model_validator(mode="after")
    def _search_is_possible(self) -> Self:
        from gpuhist_dist.metrics import names
        from gpuhist_dist.tuning.space import parse_space

        if self.groups is not None and self.time is not None:
            raise ValueError("groups: give either groups or time, not both")
        if self.space is not None:
            with _about_field("space"):
                parse_space(self.space, parse_params(self.params).given())
        if self.metric is not None:
            with _about_field("metric"):
                names.parse(self.metric)
        return self


class PredictJob(_Job):
    """Write a prediction for each row, in order. `out` ends in .csv, .tsv or .parquet."""

    kind: Literal["predict"] = "predict"
    model: Location
    """The model: a file or, in the service, job://ID."""
    id: Texts = ()
    """Columns to copy into the predictions."""
    ignore: Texts = ()
    """Columns that are no features, for a file whose columns are matched by position."""
    output: Literal["prediction", "margin", "contributions"] = "prediction"
    """What to write for each row."""
    all_rounds: bool = False
    """Use every round of an early-stopped model, and not only those up to its best."""


# Each kind is run by the module of its name in jobs/kinds/.
Job = TrainJob | TuneJob | PredictJob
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
    for field in (field for field in fields if field not in JOB_KINDS[kind].model_fields):
        if others := [name for name, other in JOB_KINDS.items() if field in other.model_fields]:
            raise ParameterError(
                f"{field}: no such field in a job of kind {kind}, only in {' and '.join(others)}"
                + "; the file to write is named by out" * (field == "output")
            )
    return parse_fields(JOB_KINDS[kind], fields)
