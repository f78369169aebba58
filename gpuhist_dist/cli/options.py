"""The options that `train`, `tune` and `predict` share, and their translation into a job."""

import csv
import json
import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from gpuhist_dist.errors import GPUHistWarning, ParameterError, StorageError
from gpuhist_dist.storage import canonical

if TYPE_CHECKING:
    from gpuhist_dist.jobs.spec import Job

JOB_SUFFIXES = (".yaml", ".yml", ".json")
COLUMN_LISTS = ("ignore", "categorical", "id")


def text(meaning: str, placeholder: str, *names: str) -> Any:
    return Option(*names, help=meaning, metavar=placeholder, show_default=False)


Text = str | None
Columns = list[str] | None
Data = Annotated[
    str, Argument(metavar="DATA", help="A file, folder, glob or URL; or a job in YAML or JSON.")
]
Label = Annotated[
    Columns, text("The column to predict, by name or position. Repeatable.", "COLUMN")
]
ModelFile = Annotated[Text, text("The model's file: JSON for .json, else UBJSON.", "MODEL")]
Weight = Annotated[Text, text("The column of row weights.", "COLUMN")]
Query = Annotated[Text, text("The column of query ids, for ranking.", "COLUMN")]
Ignore = Annotated[Columns, text("Columns to leave out.", "A,B")]
Categorical = Annotated[Columns, text("Columns whose numbers are names.", "A,B")]
DropUnlabelled = Annotated[
    bool | None, Option("--drop-unlabelled", help="Leave out the rows that have no label.")
]
CheckpointDir = Annotated[
    Text, text("Save progress here, also on SIGTERM. The same command resumes.", "FOLDER")
]
Param = Annotated[
    list[str] | None,
    text("A parameter, with XGBoost's name. Repeat it for more.", "NAME=VALUE", "-p", "--param"),
]
Workers = Annotated[
    str | None, text("Use N workers of a local cluster or the scheduler's; or all, or auto.", "N")
]
Scheduler = Annotated[str | None, text("Run on this Dask scheduler's workers.", "ADDRESS")]
Quiet = Annotated[bool, Option("--quiet", "-q", help="Say nothing but warnings and errors.")]
Format = Annotated[str | None, text("parquet, csv or libsvm. Found out when unset.", "NAME")]
Header = Annotated[
    bool | None,
    Option(
        "--header/--no-header", help="Whether a CSV file names its columns.", show_default=False
    ),
]
Delimiter = Annotated[str | None, text("What separates cells, or 'tab'.", "CHARACTER")]
Encoding = Annotated[str | None, text("The encoding of text files, if not UTF-8.", "NAME")]
DecimalComma = Annotated[
    bool | None, Option("--decimal-comma", help="Numbers are written as 1.234,5.")
]
DateFormat = Annotated[str | None, text("How dates are written, such as %d/%m/%Y.", "FORMAT")]
Missing = Annotated[list[str] | None, text("A value that means missing. Repeatable.", "VALUE")]


def is_job_file(argument: str) -> bool:
    return argument.lower().endswith(JOB_SUFFIXES)


def job_from(job_file: str | None, fields: Mapping[str, Any], options: Mapping[str, Any]) -> "Job":
    """A job of a file's fields, with a command's options laid over them."""
    from gpuhist_dist.jobs.spec import parse_job
    from gpuhist_dist.params import main_names

    given = {name: value for name, value in options.items() if value not in (None, [], ())}
    for name in given.keys() & COLUMN_LISTS:
        given[name] = [column for listed in given[name] for column in _split(listed)]
    pairs = _pairs(given.pop("param", ()))
    if isinstance(base := fields.get("params", {}), dict) and (pairs or base):
        kept = main_names(base) if pairs else dict(base)
        if "checkpoint_dir" in given:
            kept.pop("checkpoint_dir", None)
        given["params"] = kept | main_names(pairs)
    job = parse_job({**fields, **given})
    if job_file and job.out and canonical(job.out) == canonical(job_file):
        raise StorageError(f"cannot write {job.out}: it is an input of this job")
    for name in given.keys() & fields.keys() & {*COLUMN_LISTS, "missing", "label"}:
        # Whoever adds --ignore to a job that has some may well mean both.
        listed = fields[name] if isinstance(fields[name], list) else [fields[name]]
        lost = [one for one in listed if one is not None and str(one) not in given[name]]
        if lost and (name != "label" or len(listed) > 1):
            message = f"--{name} replaces the list in {job_file}, which also has {lost[0]!r}"
            warnings.warn(message, GPUHistWarning, stacklevel=2)
    return job


def _split(listed: str) -> list[str]:
    """Names between commas; one that holds a comma is quoted as in a CSV file."""
    return [name for name in next(csv.reader([listed], skipinitialspace=True), ()) if name]


def _pairs(settings: Sequence[str]) -> list[tuple[str, Any]]:
    """Metrics add up. Any other parameter has one value, as `main_names` checks for aliases."""
    pairs = [name_and_value(setting, "-p", "max_depth=8") for setting in settings]
    seen: dict[str, Any] = {}
    for name, value in pairs:
        if name != "eval_metric" and seen.setdefault(name, value) != value:
            raise ParameterError(f"-p {name} is given twice, as {seen[name]!r} and {value!r}")
    return pairs


def name_and_value(setting: str, flag: str, example: str) -> tuple[str, Any]:
    from gpuhist_dist.jobs.documents import unique_keys

    name, equals, value = setting.partition("=")
    if not equals:
        raise ParameterError(f"{flag} takes NAME=VALUE, as in {flag} {example}, not {setting!r}")
    # Numbers stay text, which is parsed by the parameter's own type.
    if value.startswith(("[", "{")):
        try:
            return name.strip(), json.loads(value, object_pairs_hook=unique_keys)
        except json.JSONDecodeError:
            pass
        except ValueError as error:
            raise ParameterError(f"{flag} {name}: {error}") from None
    return name.strip(), value.strip()
