"""`gpuhist train`."""

from typing import Annotated

from typer import Argument, Option

from gpuhist_dist.cli import options
from gpuhist_dist.cli.options import text
from gpuhist_dist.errors import ParameterError
from gpuhist_dist.terminal import counted, printable, scores_text

Text = str | None
Columns = list[str] | None


def train(
    data: Annotated[
        str, Argument(metavar="DATA", help="A file, folder, glob or URL; or a job in YAML or JSON.")
    ],
    label: Annotated[
        Columns, text("The column to predict, by name or position. Repeatable.", "COLUMN")
    ] = None,
    out: Annotated[Text, text("The model's file: JSON for .json, else UBJSON.", "MODEL")] = None,
    valid: Annotated[Text, text("Data to score after each round.", "DATA")] = None,
    valid_fraction: Annotated[float | None, text("Hold out this share instead.", "SHARE")] = None,
    rounds: Annotated[int | None, text("Boosting rounds; 100 when unset.", "N")] = None,
    base_model: Annotated[Text, text("Add the rounds to this model.", "MODEL")] = None,
    early_stopping_rounds: Annotated[
        int | None, text("Stop after N rounds without a better validation score.", "N")
    ] = None,
    param: options.Param = None,
    weight: Annotated[Text, text("The column of row weights.", "COLUMN")] = None,
    query: Annotated[Text, text("The column of query ids, for ranking.", "COLUMN")] = None,
    ignore: Annotated[Columns, text("Columns to leave out.", "A,B")] = None,
    categorical: Annotated[Columns, text("Columns whose numbers are names.", "A,B")] = None,
    drop_unlabelled: Annotated[
        bool | None, Option("--drop-unlabelled", help="Leave out the rows that have no label.")
    ] = None,
    format: options.Format = None,
    header: options.Header = None,
    delimiter: options.Delimiter = None,
    encoding: options.Encoding = None,
    decimal_comma: options.DecimalComma = None,
    date_format: options.DateFormat = None,
    missing: options.Missing = None,
    checkpoint_dir: Annotated[
        Text, text("Save progress here, also on SIGTERM. The same command resumes.", "FOLDER")
    ] = None,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
    quiet: options.Quiet = False,
) -> None:
    """Train a model on Parquet, CSV, TSV or LIBSVM files."""
    given = dict(locals())
    del given["scheduler"], given["quiet"]
    from gpuhist_dist.cli.running import run_in_terminal
    from gpuhist_dist.jobs.documents import read_job_file
    from gpuhist_dist.jobs.spec import TrainJob

    job_file = given.pop("data") if options.is_job_file(data) else None
    job = options.job_from(job_file, read_job_file(job_file) if job_file else {}, given)
    if not isinstance(job, TrainJob):
        raise ParameterError(f"{data} is a {job.kind} job: run it with gpuhist {job.kind}")
    outcome = run_in_terminal(job, scheduler, quiet, "field" if job_file else "flag")
    if not quiet:
        size, scores = counted(outcome.rounds, "round"), scores_text(outcome.scores)
        print(printable(f"Wrote {outcome.out}: {size}  {scores}".rstrip()))
