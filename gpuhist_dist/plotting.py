"""Pictures of a model. All but `to_graphviz` need only Matplotlib."""

import textwrap
import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from gpuhist_dist.booster import Booster
from gpuhist_dist.errors import GPUHistWarning, ModelError, ParameterError
from gpuhist_dist.extras import import_extra
from gpuhist_dist.model import dump
from gpuhist_dist.model.description import first_round, learning_curves
from gpuhist_dist.model.feature_map import FeatureMap, escaped
from gpuhist_dist.model.schema import Schema
from gpuhist_dist.model.tree import LEAF, Tree
from gpuhist_dist.storage import PathLike

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = ["plot_importance", "plot_learning_curve", "plot_tree", "to_graphviz"]

BLUE, ORANGE, GREY = "#2a6fb0", "#c8641e", "#666666"
NO_MATH_TEXT: dict[str, Any] = {"parse_math": False}  # a column may be called "$ in, $ out"
FONT_POINTS, LINE_CHARACTERS, CATEGORIES_SHOWN = 9, 24, 6
MAX_INCHES = 200
LOWEST = float(np.finfo(np.float32).min)


def plot_importance(
    booster: Any,
    ax: "Axes | None" = None,
    height: float = 0.6,
    xlim: tuple[float, float] | None = None,
    ylim: tuple[float, float] | None = None,
    title: str | None = "Feature importance",
    xlabel: str | None = "Importance score",
    ylabel: str | None = "Features",
    fmap: PathLike = "",
    importance_type: str = "weight",
    max_num_features: int | None = None,
    grid: bool = True,
    show_values: bool = True,
    values_format: str | None = None,
    **kwargs: Any,
) -> "Axes":
    """Bars for a Booster, an estimator or a dict of scores. `kwargs` go to `barh`."""
    given = isinstance(booster, Mapping)
    scores = booster if given else _booster(booster).get_score(fmap, importance_type)
    ranked = sorted(scores.items(), key=lambda item: -item[1])[:max_num_features][::-1]
    if not ranked:
        raise ModelError("there are no importances to plot: no tree has a split")
    names, values = zip(*ranked, strict=True)
    ax = ax or _axes(7, 1.5 + 0.26 * len(names))
    bars = ax.barh(range(len(names)), values, height=height, **kwargs)
    ax.set_yticks(range(len(names)), [escaped(str(name)) for name in names], **NO_MATH_TEXT)
    if show_values:
        texts = [values_format.format(v=v) if values_format else _short(v) for v in values]
        ax.bar_label(bars, texts, padding=3)
    ax.set_xlim(xlim or (min(0, *values), 1.15 * max(values) or 1))
    ax.set_ylim(ylim or (-0.7, len(names) - 0.3))
    ax.set(title=title or "", xlabel=xlabel or "", ylabel=ylabel or "", axisbelow=True)
    if grid:
        ax.grid(axis="x", alpha=0.3)
    return ax


def plot_learning_curve(
    booster: Any, *, metric: str | None = None, ax: "Axes | None" = None
) -> "Axes":
    """One metric of each evaluation set by round, for a Booster, an estimator or `evals_result`.

    The metric is by default the last one, which early stopping watches.
    """
    model = None if isinstance(booster, Mapping) else _booster(booster)
    curves = learning_curves(booster if model is None else model._history)
    if not curves:
        raise ModelError("there is no history to plot: train with evals; a model's file keeps none")
    metrics = list(dict.fromkeys(name for _, name in curves))
    metric = metric or metrics[-1]
    if metric not in metrics:
        raise ParameterError(f"metric={metric!r} is not in the history, which has {metrics}")
    ax = ax or _axes(7, 4.2)
    first = 0 if model is None else first_round(model._ensemble, curves)
    lines = {}
    for (name, scored), scores in curves.items():
        if scored == metric:
            rounds = range(first, first + len(scores))
            (lines[escaped(name)],) = ax.plot(
                rounds, scores, marker="." if len(scores) < 30 else ""
            )
    if model is not None and (best := model._ensemble.best_round) is not None:
        lines[f"best round: {best}"] = ax.axvline(best, color=GREY, linestyle=":")
    for text in ax.legend(lines.values(), lines.keys()).get_texts():
        text.set(**NO_MATH_TEXT)
    ax.locator_params(axis="x", integer=True)
    ax.set(title="Learning curve", xlabel="Round")
    ax.set_ylabel(escaped(metric), **NO_MATH_TEXT)
    ax.grid(alpha=0.3)
    return ax


def plot_tree(
    booster: Any,
    fmap: PathLike = "",
    num_trees: int | None = None,
    rankdir: str | None = None,
    ax: "Axes | None" = None,
    with_stats: bool = False,
    tree_idx: int = 0,
    *,
    max_depth: int | None = 6,
    yes_color: str = BLUE,
    no_color: str = ORANGE,
    **kwargs: Any,
) -> "Axes":
    """Draw one tree down to `max_depth`, in the direction "TB" (top to bottom), "BT", "LR" or "RL".

    `num_trees` is XGBoost's older name for `tree_idx`. Of the options of `to_graphviz`, only the
    `fillcolor` in `condition_node_params` and `leaf_node_params` has an effect.
    """
    tree, schema = _tree(booster, tree_idx if num_trees is None else num_trees)
    if rankdir not in (None, "TB", "BT", "LR", "RL"):
        raise ParameterError(f"rankdir={rankdir!r} should be 'TB', 'BT', 'LR' or 'RL'")
    split_fill = (kwargs.pop("condition_node_params", None) or {}).get("fillcolor", "#e8eff7")
    leaf_fill = (kwargs.pop("leaf_node_params", None) or {}).get("fillcolor", "#eef3e4")
    if kwargs:
        message = f"plot_tree ignores {', '.join(kwargs)}; Graphviz options go to to_graphviz"
        warnings.warn(message, GPUHistWarning, stacklevel=2)
    feature_map = FeatureMap(schema, fmap)
    depths = dict(dump.preorder(tree, len(tree) if max_depth is None else max_depth))
    ends = [node for node in depths if int(tree.left[node]) not in depths]
    across: dict[int, float] = {node: position for position, node in enumerate(ends)}
    for node in reversed(depths):
        if (left := int(tree.left[node])) in depths:
            across[node] = (across[left] + across[left + 1]) / 2
    texts = {node: _node_text(tree, node, schema, feature_map, with_stats) for node in depths}
    for node in ends:
        texts[node] += "\n(splits go on)" * bool(tree.left[node] != LEAF)

    downward = rankdir in ("TB", "BT") or (rankdir is None and len(ends) <= 8)
    positions = {n: (across[n], depths[n]) if downward else (depths[n], across[n]) for n in depths}
    columns, rows = (int(extent) + 1 for extent in np.max(list(positions.values()), axis=0))
    lines = [text.splitlines() for text in texts.values()]
    width = (max(len(line) for text in lines for line in text) * 0.62 + 2) * FONT_POINTS / 72
    height = (max(map(len, lines)) * 1.2 + 1.2) * FONT_POINTS / 72
    needed = columns * (width + (0 if downward else 0.9)), rows * (height + 0.6 * downward)
    ax = ax or _axes(needed[0] + 0.2, needed[1] + 0.2)
    available = np.array(ax.get_window_extent().size) / ax.figure.dpi
    font = FONT_POINTS * min(1.3, *(available / needed))

    centred: dict[str, Any] = {"ha": "center", "va": "center", **NO_MATH_TEXT}
    for node, position in positions.items():
        fill = leaf_fill if tree.left[node] == LEAF else split_fill
        box = {"boxstyle": "round,pad=0.35", "facecolor": fill, "edgecolor": GREY, "linewidth": 0.6}
        ax.text(position[0], position[1], texts[node], fontsize=font, bbox=box, **centred)
        split = dump.split_at(tree, node, feature_map)
        if split is None or split.yes not in positions:
            continue
        for child, answer, color in (split.yes, "yes", yes_color), (split.no, "no", no_color):
            ax.plot(*zip(position, positions[child], strict=True), color=color, linewidth=0.9)
            answer += ", missing" * (child == split.missing)
            blank = {"facecolor": "white", "edgecolor": "none", "pad": 0.8}
            x, y = np.average([position, positions[child]], axis=0, weights=[0.45, 0.55])
            ax.text(x, y, answer, fontsize=0.85 * font, color=color, bbox=blank, **centred)
    ax.set(xlim=(-0.5, columns - 0.5), ylim=(rows - 0.5, -0.5))
    ax.xaxis.set_inverted(rankdir == "RL")
    ax.yaxis.set_inverted(rankdir != "BT")
    ax.set_axis_off()
    return ax


def to_graphviz(
    booster: Any,
    fmap: PathLike = "",
    num_trees: int | None = None,
    rankdir: str | None = None,
    yes_color: str | None = None,
    no_color: str | None = None,
    condition_node_params: Mapping[str, Any] | None = None,
    leaf_node_params: Mapping[str, Any] | None = None,
    with_stats: bool = False,
    tree_idx: int = 0,
    **kwargs: Any,
) -> Any:
    """One tree as a `graphviz.Source`. `kwargs` are attributes of the graph."""
    tree, schema = _tree(booster, tree_idx if num_trees is None else num_trees)
    source = dump.dot(
        tree,
        FeatureMap(schema, fmap),
        with_stats,
        graph={"rankdir": rankdir or "TB", **kwargs},
        split_style=condition_node_params,
        leaf_style=leaf_node_params,
        colors=(yes_color or dump.YES_COLOR, no_color or dump.NO_COLOR),
    )
    return import_extra("graphviz", "plot", "plotting").Source(source)


def _axes(width: float, height: float) -> "Axes":
    size = min(width, MAX_INCHES), min(height, MAX_INCHES)
    pyplot = import_extra("matplotlib.pyplot", "plot", "plotting")
    _, ax = pyplot.subplots(figsize=size, layout="constrained")
    return ax


def _booster(model: Any) -> Booster:
    booster = model.get_booster() if hasattr(model, "get_booster") else model
    if not isinstance(booster, Booster):
        raise TypeError(f"expected a Booster or a fitted estimator, not {type(model).__name__}")
    return booster


def _tree(model: Any, number: int) -> tuple[Tree, Schema]:
    ensemble = _booster(model)._trained
    if not -len(ensemble.trees) <= number < len(ensemble.trees):
        raise ParameterError(f"there is no tree {number} among {len(ensemble.trees)}")
    return ensemble.trees[number], ensemble.schema


def _short(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"


def _node_text(tree: Tree, node: int, schema: Schema, feature_map: FeatureMap, stats: bool) -> str:
    split = dump.split_at(tree, node, feature_map)
    if split is None:
        question = dump.leaf_text(tree, node, "{:+.4g}".format)
    elif isinstance(split.test, list):
        names = schema.categories.get(int(tree.feature[node]), ())
        listed = [str(names[c] if c < len(names) else c) for c in split.test[:CATEGORIES_SHOWN]]
        more = len(split.test) - len(listed)
        question = f"{split.name} in {', '.join(listed)}" + f" and {more} more" * (more > 0)
    elif split.test is None:
        question = split.name
    elif split.test <= LOWEST:
        question = f"{split.name} is missing" if split.missing == split.yes else "never"
    else:
        question = f"{split.name} < {split.test:.6g}"
    lines = textwrap.wrap(escaped(question), LINE_CHARACTERS, max_lines=4, placeholder=" ...")
    if stats:
        lines += [f"gain {_short(tree.gain[node])}"] * (split is not None)
        lines.append(f"cover {_short(tree.cover[node])}")
    return "\n".join(lines)
