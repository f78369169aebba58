"""The `gpuhist` command. Each command has a module, which imports what is slow only when run."""

import atexit
import gc

import typer

from gpuhist_dist.cli import (
    doctor,
    export,
    inspect,
    jobs,
    predict,
    serve,
    submit,
    tokens,
    train,
    tune,
)
from gpuhist_dist.cli.repeats import RefusingRepeats
from gpuhist_dist.terminal import plain_errors
from gpuhist_dist.version import __version__

app = typer.Typer(
    name="gpuhist",
    cls=RefusingRepeats,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("train", no_args_is_help=True)(train.train)
app.command("tune", no_args_is_help=True)(tune.tune)
app.command("predict", no_args_is_help=True)(predict.predict)
app.command("inspect", no_args_is_help=True)(inspect.inspect)
app.command("export", no_args_is_help=True)(export.export)
app.command("doctor")(doctor.doctor)
app.command("serve", no_args_is_help=True)(serve.serve)
app.command("submit", no_args_is_help=True)(submit.submit)
app.add_typer(jobs.app, name="jobs")
app.add_typer(tokens.app, name="tokens")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(__version__)
        raise typer.Exit


@app.callback()
def _overview(
    version: bool = typer.Option(
        False, "--version", callback=_print_version, is_eager=True, help="Print the version."
    ),
) -> None:
    """Gradient-boosted trees on many GPUs."""


def main(arguments: list[str] | None = None) -> None:
    if arguments is None:  # the process is the command's own
        # Imports and models make many objects and little garbage, and exiting needs no collection.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
    with plain_errors():
        app(arguments, prog_name="gpuhist")
