"""`gpuhist predict`."""

from typing import Annotated

from typer import Argument, Option

from gpuhist_dist.cli import options
from gpuhist_dist.cli.options import text
from gpuhist_dist.errors import ParameterError
from gpuhist_dist.terminal import counted, printable


def predict(
    model: Annotated[
        str, Argument(metavar="MODEL", help="A model's file; or, alone, a job in YAML or JSON.")
    ],
    data: Annotated[
        str | None,
        Argument(metavar="DATA", help="A file, folder, glob or URL.", show_default=False),
    ] = None,
    out: Annotated[str | None, text("A .csv, .tsv or .parquet file to write.", "FILE")] = None,
    id: Annotated[list[str] | None, text("Columns to copy into the output.", "A,B")] = None,
    ignore: Annotated[
        list[str] | None, text("Columns that are no features, in a file without a header.", "A,B")
    ] = None,
    output: Annotated[str | None, text("prediction, margin or contributions.", "KIND")] = None,
    all_rounds: Annotated[
        bool | None,
        Option("--all-rounds", help="Use an early-stopped model's rounds after its best too."),
    ] = None,
    param: options.Param = None,
    format: options.Format = None,
    header: options.Header = None,
    delimiter: options.Delimiter = None,
    encoding: options.Encoding = None,
    decimal_comma: options.DecimalComma = None,
    date_format: options.DateFormat = None,
    missing: options.Missing = None,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
    quiet: options.Quiet = False,
) -> None:
    """Write a prediction for each row of some files, in their order."""
    given = dict(locals())
    del given["scheduler"], given["quiet"]
    from gpuhist_dist.cli.running import run_in_terminal
    from gpuhist_dist.jobs.documents import read_job_file

    fields = {}
    if data is None:
        usage = "give the data after the model, as in: gpuhist predict MODEL DATA --out FILE"
        try:
            fields = read_job_file(given.pop("model"))
        except ParameterError:
            if model.lower().endswith((".yaml", ".yml")):
                raise
        if "model" not in fields:
            raise ParameterError(usage)
    job = options.job_from(None if data else model, fields, given)
    outcome = run_in_terminal(job, scheduler, quiet, "flag" if data else "field")
    if not quiet:
        print(printable(f"Wrote {outcome.out}: {counted(outcome.rows, 'row')}"))
