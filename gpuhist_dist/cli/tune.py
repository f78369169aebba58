"""`gpuhist tune`."""

import contextlib
import json
import shlex
from collections.abc import Sequence
from typing import Annotated, Any

from gpuhist_dist.cli import options
from gpuhist_dist.cli.options import Text, text
from gpuhist_dist.errors import ParameterError
from gpuhist_dist.terminal import counted, printable, scores_text

SPACE_HELP = (
    "Search this instead of the built-in space: max_depth=4,6,8 or subsample=0.5..1 or "
    "eta=0.01..0.3:log. Repeatable."
)


def tune(
    data: options.Data,
    label: options.Label = None,
    out: options.ModelFile = None,
    trials: Annotated[int | None, text("Settings to try; 32 when unset.", "N")] = None,
    time_budget: Annotated[
        float | None, text("Stop the trials after this long.", "SECONDS")
    ] = None,
    max_trees: Annotated[int | None, text("The most trees in the model.", "N")] = None,
    metric: Annotated[
        Text, text("What to judge by; the objective's own when unset.", "NAME")
    ] = None,
    space: Annotated[list[str] | None, text(SPACE_HELP, "NAME=VALUES")] = None,
    param: options.Param = None,
    nfold: Annotated[int | None, text("Folds; 5 when unset.", "N")] = None,
    groups: Annotated[Text, text("Keep rows with the same value in one fold.", "COLUMN")] = None,
    time: Annotated[Text, text("Test each fold on rows later than its own.", "COLUMN")] = None,
    weight: options.Weight = None,
    query: options.Query = None,
    ignore: options.Ignore = None,
    categorical: options.Categorical = None,
    drop_unlabelled: options.DropUnlabelled = None,
    format: options.Format = None,
    header: options.Header = None,
    delimiter: options.Delimiter = None,
    encoding: options.Encoding = None,
    decimal_comma: options.DecimalComma = None,
    date_format: options.DateFormat = None,
    missing: options.Missing = None,
    checkpoint_dir: options.CheckpointDir = None,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
    quiet: options.Quiet = False,
) -> None:
    """Search for the best model by cross-validation. What -p sets stays fixed."""
    given = locals() | {"space": _space(space or ()) or None}
    from gpuhist_dist.cli.running import run_command

    outcome = run_command("tune", given)
    if not quiet:
        scored = [trial for trial in outcome.trials if trial["best"]]
        settings = [
            f"-p {shlex.quote(f'{k}={_as_text(v)}')}" for k, v in scored[0]["params"].items()
        ]
        print(printable(f"Best trial: --rounds {scored[0]['rounds']} {' '.join(settings)}"))
        size = counted(outcome.rounds, "round")
        print(printable(f"Wrote {outcome.out}: {size}  {scores_text(outcome.scores)}"))


def _space(entries: Sequence[str]) -> dict[str, Any]:
    """In the form of a job's field."""
    space: dict[str, Any] = {}
    for entry in entries:
        name, values = options.name_and_value(entry, "--space", "max_depth=4,6,8")
        if name in space:
            raise ParameterError(f"--space {name} is given twice")
        if isinstance(values, str) and ".." in values:
            low, _, high = values.removesuffix(":log").partition("..")
            values = {
                "low": _as_value(low),
                "high": _as_value(high),
                "log": values.endswith(":log"),
            }
        elif isinstance(values, str):
            values = [_as_value(value) for value in values.split(",") if value.strip()]
        space[name] = values
    return space


def _as_value(written: str) -> Any:
    for number in (int, float):
        with contextlib.suppress(ValueError):
            return number(written)
    return written.strip()


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)
