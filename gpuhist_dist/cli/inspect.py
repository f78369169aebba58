"""`gpuhist inspect`."""

from typing import Annotated

from typer import Argument

from gpuhist_dist.terminal import printable


def inspect(
    model: Annotated[
        str, Argument(metavar="MODEL", help="A model's file, ours or XGBoost's, or a checkpoint.")
    ],
) -> None:
    """Describe a model: its task, its trees, its columns and, from a checkpoint, its history."""
    from gpuhist_dist.booster import Booster
    from gpuhist_dist.training.checkpoint import NAME, CheckpointStore

    folder, _, name = model.rpartition("/")
    if NAME.fullmatch(name):
        booster = CheckpointStore(folder or ".").booster(name)
    else:
        booster = Booster(model_file=model)
    print(printable(booster.describe()))
    best, rounds = booster._ensemble.n_best_rounds, booster.num_boosted_rounds()
    if best < rounds:
        print(f"\ngpuhist predict uses the best {best:,} of the {rounds:,} rounds by default.")
