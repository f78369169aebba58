"""`gpuhist train`."""

from typing import Annotated

from gpuhist_dist.cli import options
from gpuhist_dist.cli.options import Text, text
from gpuhist_dist.terminal import counted, printable, scores_text


def train(
    data: options.Data,
    label: options.Label = None,
    out: options.ModelFile = None,
    valid: Annotated[Text, text("Data to score after each round.", "DATA")] = None,
    valid_fraction: Annotated[float | None, text("Hold out this share instead.", "SHARE")] = None,
    rounds: Annotated[int | None, text("Boosting rounds; 100 when unset.", "N")] = None,
    base_model: Annotated[Text, text("Add the rounds to this model.", "MODEL")] = None,
    early_stopping_rounds: Annotated[
        int | None, text("Stop after N rounds without a better validation score.", "N")
    ] = None,
    param: options.Param = None,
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
    """Train a model on Parquet, CSV, TSV or LIBSVM files."""
    given = dict(locals())
    from gpuhist_dist.cli.running import run_command

    outcome = run_command("train", given)
    if not quiet:
        size, scores = counted(outcome.rounds, "round"), scores_text(outcome.scores)
        print(printable(f"Wrote {outcome.out}: {size}  {scores}".rstrip()))
