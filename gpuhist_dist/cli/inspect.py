"""`gpuhist inspect`."""

from typing import Annotated

from typer import Argument

from gpuhist_dist.cli.terminal import printable


def inspect(
    model: Annotated[str, Argument(metavar="MODEL", help="A model's file, ours or XGBoost's.")],
) -> None:
    """Describe a model: its task, its trees and the columns that matter most."""
    from gpuhist_dist.jobs.models import load_booster

    print(printable(load_booster(model).describe()))
