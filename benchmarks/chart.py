"""Draws the manual's chart: python -m benchmarks.chart FIGURES.json OUT.svg, after speed --json."""

import json
import sys
from pathlib import Path

import matplotlib as mpl
from matplotlib.figure import Figure

from benchmarks.workloads import WORKLOADS

PANELS = {
    "round ms": "A boosting round",
    "set-up ms": "Binning and set-up",
    "predict ms": "Prediction",
}


def draw(figures: Path, out: Path) -> None:
    results = [
        result for result in json.loads(figures.read_text()) if result["workload"] in WORKLOADS
    ]
    names = [result["workload"] for result in results]
    chart = Figure(figsize=(9, 3.2), layout="constrained")
    for axes, (key, title) in zip(chart.subplots(1, 3, sharey=True), PANELS.items(), strict=True):
        ratios = [result["xgboost"][key] / result["ours"][key] for result in results]
        axes.bar_label(axes.barh(names, ratios, color="#3572a5"), fmt="%.1fx", padding=3)
        axes.axvline(1, color="black", linewidth=0.8)
        axes.set(title=title, xticks=[1], xticklabels=["XGBoost"], xlim=(0, 1.25 * max(ratios)))
        axes.set_ylim(len(names) - 0.5, -0.5)
        axes.spines[["top", "right"]].set_visible(False)
    first = results[0]
    chart.suptitle(f"Speed-up over XGBoost {first['xgboost version']} on one {first['hardware']}")
    with mpl.rc_context({"svg.fonttype": "none"}):
        chart.savefig(out, metadata={"Date": None} if out.suffix == ".svg" else None)


if __name__ == "__main__":
    draw(*map(Path, sys.argv[1:]))
