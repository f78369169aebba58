"""What `Booster.describe` shows, as text and as HTML."""

import html
import itertools
import reprlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from gpuhist_dist.model import attributes
from gpuhist_dist.model.ensemble import Ensemble
from gpuhist_dist.model.feature_map import FeatureMap, escaped
from gpuhist_dist.model.importance import importances
from gpuhist_dist.model.nodes import Nodes

History = Mapping[str, Mapping[str, Sequence[Any]]]
Curves = dict[tuple[str, str], list[float]]

COLUMNS_SHOWN, ROUNDS_SHOWN, ITEMS_SHOWN = 30, 8, 4
MAX_CELL_LENGTH, BAR_WIDTH = 70, 20
PADDING = "padding:0.2em 0.6em"  # not every notebook has styles for tables
ATTRIBUTE_TITLES = {
    attributes.CLASSES: "Classes",
    attributes.DATA_SETTINGS: "Data settings",
    attributes.ESTIMATOR: "Saved by",
    attributes.FILE_COLUMNS: "Training file",
}


class SummaryTable(NamedTuple):
    title: str
    header: tuple[str, ...]
    rows: Sequence[tuple[str, ...]]
    numeric: Sequence[int] = ()  # the columns that are aligned to the right
    bars: Sequence[float] = ()  # a length from 0 to 1 for each row
    note: str = ""


class Description(str):
    """Plain text that a notebook shows as tables."""

    _html = ""

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return self._html


def describe(ensemble: Ensemble, history: History) -> Description:
    tables = [_overview(ensemble), _columns(ensemble)]
    if curves := learning_curves(history):
        tables.append(_history(ensemble, curves))
    description = Description("\n\n".join(map(_as_text, tables)))
    description._html = f"<div>{''.join(map(_as_html, tables))}</div>"
    return description


def learning_curves(history: History) -> Curves:
    """By evaluation set and metric. Cross-validation's pairs give their mean."""
    return {
        (name, metric): [float(np.ravel(score)[0]) for score in scores]
        for name, metrics in history.items()
        for metric, scores in metrics.items()
        if len(scores)
    }


def _overview(ensemble: Ensemble) -> SummaryTable:
    schema, nodes = ensemble.schema, Nodes(ensemble.trees)
    settings = ", ".join(f"{key}={value}" for key, value in ensemble.objective_params.items())
    categorical = (schema.types or ()).count("c")
    rows = [
        ("Objective", ensemble.objective + (f" ({settings})" if settings else "")),
        ("Outputs", f"{ensemble.n_outputs:,}"),
        ("Intercept", _first_few([f"{score:.6g}" for score in ensemble.base_score])),
        (
            "Columns",
            f"{schema.n_features:,}" + f" ({categorical:,} categorical)" * (categorical > 0),
        ),
        ("Rounds", f"{ensemble.n_rounds:,}"),
        ("Trees", f"{len(ensemble.trees):,}"),
    ]
    if ensemble.trees:
        for label, values in ("Leaves", (nodes.sizes + 1) // 2), ("Depth", nodes.tree_depths):
            rows.append((label, f"{values.mean():,.1f} on average, {values.max():,} at most"))
    rows += [(ATTRIBUTE_TITLES.get(key, key), text) for key, text in ensemble.attributes.items()]
    note = ""
    if ensemble.n_best_rounds < ensemble.n_rounds:
        note = (
            f"Estimators and the command predict with the best {ensemble.n_best_rounds:,} rounds. "
            f"A Booster and these tables use all {ensemble.n_rounds:,}."
        )
    return SummaryTable("Model", (), rows, note=note)


def _columns(ensemble: Ensemble) -> SummaryTable:
    schema, feature_map = ensemble.schema, FeatureMap(ensemble.schema)
    gains, splits = importances(ensemble, "total_gain"), importances(ensemble, "weight")
    gains = {feature: max(gain, 0.0) for feature, gain in gains.items()}
    unused = (feature for feature in range(schema.n_features) if feature not in gains)
    ranked = itertools.chain(sorted(gains, key=lambda feature: -gains[feature]), unused)
    total, best = sum(gains.values()) or 1, max(gains.values(), default=0) or 1
    rows: list[tuple[str, ...]] = []
    bars = []
    for feature in itertools.islice(ranked, COLUMNS_SHOWN):
        kind: str = schema.times.get(feature, "number")
        if schema.is_categorical(feature):
            kind = "category codes"
        if names := schema.categories.get(feature):
            examples = _first_few([reprlib.repr(name) for name in names])
            kind = f"{len(names):,} categories: {examples}"
        gain = gains.get(feature, 0)
        n_splits = splits.get(feature, 0)
        rows.append((feature_map.name(feature), kind, f"{n_splits:,.0f}", f"{gain / total:.1%}"))
        bars.append(gain / best)
    rest = schema.n_features - len(rows)
    note = f"and {rest:,} more; {schema.n_features - len(gains):,} are never split on" * (rest > 0)
    return SummaryTable(
        "Columns, by total gain", ("Name", "Type", "Splits", "Gain"), rows, (2, 3), bars, note
    )


def _history(ensemble: Ensemble, curves: Curves) -> SummaryTable:
    count = max(map(len, curves.values()))
    first = first_round(ensemble, curves)
    shown = set(np.linspace(0, count - 1, ROUNDS_SHOWN).round().astype(int).tolist())
    best = ensemble.best_round
    if best is not None and 0 <= best - first < count:
        shown.add(best - first)
    rows = [
        (
            "best: " * (first + i == best) + str(first + i),
            *(f"{scores[i]:#.5g}" if i < len(scores) else "" for scores in curves.values()),
        )
        for i in sorted(shown)
    ]
    header = ("Round", *(f"{name}-{metric}" for name, metric in curves))
    return SummaryTable("Training history", header, rows, range(len(header)))


def first_round(ensemble: Ensemble, curves: Curves) -> int:
    """The round of a history's first score: a continued model has earlier rounds with none."""
    best, score = ensemble.best_round, ensemble.attributes.get("best_score")
    if best == ensemble.n_rounds - 1:  # `save_best` may have dropped later rounds that have scores
        for scores in reversed(curves.values()):
            if score in (texts := list(map(str, scores))):
                return max(0, best - texts.index(score))
    return max(0, ensemble.n_rounds - max(map(len, curves.values())))


def _first_few(items: list[str]) -> str:
    return ", ".join(items[:ITEMS_SHOWN]) + ", ..." * (len(items) > ITEMS_SHOWN)


def _cells(table: SummaryTable) -> Iterator[list[str]]:
    for row in filter(None, [table.header, *table.rows]):
        cells = (escaped(cell[: MAX_CELL_LENGTH + 1]) for cell in row)
        yield [c if len(c) <= MAX_CELL_LENGTH else f"{c[: MAX_CELL_LENGTH - 3]}..." for c in cells]


def _as_text(table: SummaryTable) -> str:
    rows = list(_cells(table))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [table.title]
    for row, bar in zip(rows, [0, *table.bars] if table.bars else [0] * len(rows), strict=True):
        cells = [
            (str.rjust if i in table.numeric else str.ljust)(cell, widths[i])
            for i, cell in enumerate(row)
        ]
        lines.append("  ".join(["", *cells, "#" * round(bar * BAR_WIDTH)]).rstrip())
    return "\n".join(lines + [f"  {table.note}"] * bool(table.note))


def _as_html(table: SummaryTable) -> str:
    lines = []
    for number, row in enumerate(_cells(table)):
        tag = "th" if table.header and not number else "td"
        cells = [
            f'<{tag} style="{PADDING};text-align:{"right" if i in table.numeric else "left"}">'
            f"{html.escape(cell)}</{tag}>"
            for i, cell in enumerate(row)
        ]
        if table.bars:
            width = 10 * table.bars[number - 1] if number else 0
            bar = f'<div style="width:{width:.2f}em;height:0.8em;background:#3b7dbd"></div>'
            cells.append(f"<{tag}>{bar}</{tag}>")
        lines.append(f"<tr>{''.join(cells)}</tr>")
    note = f"<p>{table.note}</p>" if table.note else ""
    # Notebooks would typeset what stands between two dollar signs.
    opening = '<table class="tex2jax_ignore mathjax_ignore">'
    return f"<h4>{table.title}</h4>{opening}{''.join(lines)}</table>{note}"
