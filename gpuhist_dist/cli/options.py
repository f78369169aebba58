"""The options that `train` and `predict` share, and their translation into a job."""

import contextlib
import csv
import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from gpuhist_dist.errors import ParameterError

if TYPE_CHECKING:
    from gpuhist_dist.jobs.spec import Job

JOB_SUFFIXES = (".yaml", ".yml", ".json")
COLUMN_LISTS = ("ignore", "categorical", "id")


def text(meaning: str, placeholder: str, *names: str) -> Any:
    return Option(*names, help=meaning, metavar=placeholder, show_default=False)


Param = Annotated[
    list[str] | None,
    text("A parameter, with XGBoost's name. Repeat it for more.", "NAME=VALUE", "-p", "--param"),
]
Workers = Annotated[
    int | None, text("Start a local cluster of N workers, or use N of the scheduler's.", "N")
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


def job_from(fields: Mapping[str, Any], options: Mapping[str, Any]) -> "Job":
    """A job of these fields, with a command's options laid over them."""
    from gpuhist_dist.jobs.spec import parse_job
    from gpuhist_dist.params import main_names

    given = {name: value for name, value in options.items() if value not in (None, [], ())}
    for name in given.keys() & COLUMN_LISTS:
        given[name] = [column for listed in given[name] for column in _split(listed)]
    if pairs := [_pair(setting) for setting in given.pop("param", ())]:
        base = fields.get("params", {})
        given["params"] = main_names(base) | main_names(pairs) if isinstance(base, dict) else base
    return parse_job({**fields, **given})


def _split(listed: str) -> list[str]:
    """Names between commas; one that holds a comma is quoted as in a CSV file."""
    return [name for name in next(csv.reader([listed], skipinitialspace=True), ()) if name]


def _pair(setting: str) -> tuple[str, Any]:
    name, equals, value = setting.partition("=")
    if not equals:
        raise ParameterError(f"-p takes NAME=VALUE, as in -p max_depth=8, not {setting!r}")
    # Numbers stay text, which is parsed by the parameter's own type.
    if value.startswith(("[", "{")):
        with contextlib.suppress(ValueError):
            return name.strip(), json.loads(value)
    return name.strip(), value.strip()
