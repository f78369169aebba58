"""`gpuhist export`."""

from typing import Annotated

from typer import Argument, Option

from gpuhist_dist.cli.options import text
from gpuhist_dist.errors import ParameterError
from gpuhist_dist.terminal import counted, printable

ENDINGS = (".onnx", ".json", ".ubj")


def export(
    model: Annotated[str, Argument(metavar="MODEL", help="A model's file, ours or XGBoost's.")],
    out: Annotated[str, text("An .onnx, .json or .ubj file to write.", "FILE")],
    all_rounds: Annotated[
        bool, Option("--all-rounds", help="Keep an early-stopped model's rounds after its best.")
    ] = False,
) -> None:
    """Write a model for a serving system: as ONNX, or in either of XGBoost's formats."""
    if not out.lower().endswith(ENDINGS):
        raise ParameterError(f"--out {out}: the name must end in one of {', '.join(ENDINGS)}")
    from gpuhist_dist.booster import Booster

    booster = Booster(model_file=model)
    if all_rounds:
        booster._ensemble.forget_best_round()
    booster = booster._up_to_best_round()
    booster.save_model(out)
    print(printable(f"Wrote {out}: {counted(booster.num_boosted_rounds(), 'round')}"))
