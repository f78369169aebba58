"""Trees as XGBoost's text, JSON and Graphviz dumps, and as its table."""

import json
import math
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gpuhist_dist.errors import ParameterError
from gpuhist_dist.model.ensemble import Ensemble
from gpuhist_dist.model.feature_map import FeatureMap, escaped
from gpuhist_dist.model.tree import LEAF, Tree

if TYPE_CHECKING:
    import pandas as pd

YES_COLOR, NO_COLOR = "#FF0000", "#0000FF"
VALUES_SHOWN = 3  # of a vector leaf, in all formats but JSON


class NodeSplit(NamedTuple):
    """A split as dumps and plots show it. `yes`, `no` and `missing` are child nodes."""

    name: str
    test: float | list[int] | None  # a threshold, codes, or None for an indicator
    yes: int
    no: int
    missing: int

    @property
    def shows_missing(self) -> bool:
        """A dump takes it for granted that an indicator's missing values go to "no"."""
        return self.test is not None or self.missing != self.no

    @property
    def question(self) -> str:
        if isinstance(self.test, list):
            return f"{self.name}:{{{','.join(map(str, self.test))}}}"
        return self.name if self.test is None else f"{self.name}<{_number(self.test)}"


def split_at(tree: Tree, node: int, feature_map: FeatureMap) -> NodeSplit | None:
    left, feature = int(tree.left[node]), int(tree.feature[node])
    if left == LEAF:
        return None
    name, kind = feature_map.name(feature), feature_map.kind(feature)
    missing = left + (not tree.missing_left[node])
    if node in tree.categories:
        return NodeSplit(name, tree.categories[node].tolist(), left + 1, left, missing)
    if kind == "i":  # an indicator: "no" is the child that missing values go to
        return NodeSplit(name, None, 2 * left + 1 - missing, missing, missing)
    threshold = float(tree.value[node])
    if kind == "bool" and 0 < threshold <= 1:  # an indicator whose "yes" is True
        return NodeSplit(name, None, left + 1, left, missing)
    whole = kind == "int" and abs(threshold) < 2**63  # the lowest float splits off missing values
    return NodeSplit(name, math.ceil(threshold) if whole else threshold, left, left + 1, missing)


def preorder(tree: Tree, max_depth: float = math.inf) -> Iterator[tuple[int, int]]:
    """Each node with its depth. There is no recursion, since a tree may be of any depth."""
    waiting = [(0, 0)]
    while waiting:
        node, depth = waiting.pop()
        yield node, depth
        if (left := int(tree.left[node])) != LEAF and depth < max_depth:
            waiting += [(left + 1, depth + 1), (left, depth + 1)]


def dump_trees(
    ensemble: Ensemble, feature_map: FeatureMap, with_stats: bool, dump_format: str
) -> list[str]:
    writers: dict[str, Any] = {"text": _text, "json": _json, "dot": dot}
    if dump_format not in writers:
        raise ParameterError(f"dump_format={dump_format!r} should be 'text', 'json' or 'dot'")
    return [writers[dump_format](tree, feature_map, with_stats) for tree in ensemble.trees]


def join_dumps(dumps: list[str], dump_format: str) -> str:
    if dump_format == "json":
        return "[\n" + ",\n".join(dumps) + "\n]"
    return "".join(f"booster[{number}]:\n{text}" for number, text in enumerate(dumps))


def _number(value: Any) -> str:
    return str(value) if isinstance(value, int) else f"{value:.9g}"


def leaf_text(tree: Tree, node: int, number: Callable[[Any], str] = _number) -> str:
    """Such as "0.5", or for a vector leaf "[0.5, 2, ..., -1]"."""
    if tree.vectors is None:
        return number(tree.value[node])
    values = tree.vectors[node]
    shown = [*map(number, values[:-1][: VALUES_SHOWN - 1])] + ["..."] * (len(values) > VALUES_SHOWN)
    return f"[{', '.join(shown)}, {number(values[-1])}]"


def _stats(tree: Tree, node: int, with_stats: bool) -> dict[str, str]:
    fields = ("cover",) if tree.left[node] == LEAF else ("gain", "cover")
    return {field: _number(getattr(tree, field)[node]) for field in fields if with_stats}


def _text(tree: Tree, feature_map: FeatureMap, with_stats: bool) -> str:
    lines = []
    for node, depth in preorder(tree):
        if split := split_at(tree, node, feature_map):
            question = split.question.replace("\\", "\\\\").replace('"', '\\"')
            line = f"[{escaped(question)}] yes={split.yes},no={split.no}"
            line += f",missing={split.missing}" * split.shows_missing
        else:
            line = f"leaf={leaf_text(tree, node)}"
        stats = "".join(f",{key}={value}" for key, value in _stats(tree, node, with_stats).items())
        lines.append("\t" * depth + f"{node}:{line}{stats}\n")
    return "".join(lines)


def _json(tree: Tree, feature_map: FeatureMap, with_stats: bool) -> str:
    text, last_depth = [], -1
    for node, depth in preorder(tree):
        if depth <= last_depth:
            text.append(" ]}" * (last_depth - depth) + ",\n")
        fields: dict[str, Any] = {"nodeid": node}
        if split := split_at(tree, node, feature_map):
            fields |= {"depth": depth, "split": json.dumps(split.name, ensure_ascii=False)}
            if split.test is not None:
                listed = isinstance(split.test, list)
                fields["split_condition"] = split.test if listed else _number(split.test)
            fields |= {"yes": split.yes, "no": split.no}
            fields |= {"missing": split.missing} if split.shows_missing else {}
        else:
            values = ", ".join(map(_number, tree.leaf_values[node]))
            fields["leaf"] = values if tree.vectors is None else f"[{values}]"
        fields |= _stats(tree, node, with_stats)
        body = ", ".join(f'"{key}": {value}' for key, value in fields.items())
        text.append("  " * (depth + 1) + "{ " + body + (', "children": [\n' if split else " }"))
        last_depth = depth
    return "".join(text) + " ]}" * last_depth


def dot(
    tree: Tree,
    feature_map: FeatureMap,
    with_stats: bool,
    *,
    graph: Mapping[str, Any] | None = None,
    split_style: Mapping[str, Any] | None = None,
    leaf_style: Mapping[str, Any] | None = None,
    colors: tuple[str, str] = (YES_COLOR, NO_COLOR),
) -> str:
    lines = [f"graph [ {_dot_attributes({'rankdir': 'TB', **(graph or {})})} ]"]
    for node, _ in preorder(tree):
        split = split_at(tree, node, feature_map)
        label = [escaped(split.question) if split else f"leaf={leaf_text(tree, node)}"]
        label += [f"{key}={value}" for key, value in _stats(tree, node, with_stats).items()]
        style = (split_style if split else leaf_style) or {}
        lines.append(f"{node} [ {_dot_attributes({'label': chr(10).join(label), **style})} ]")
        if split:
            for child, answer, color in zip(
                (split.yes, split.no), ("yes", "no"), colors, strict=True
            ):
                edge = {"label": answer + ", missing" * (child == split.missing), "color": color}
                lines.append(f"{node} -> {child} [{_dot_attributes(edge)}]")
    return "digraph {\n" + "".join(f"    {line}\n" for line in lines) + "}"


def _dot_attributes(attributes: Mapping[str, Any]) -> str:
    return " ".join(
        f"{key}={json.dumps(str(value), ensure_ascii=False)}" for key, value in attributes.items()
    )


def node_table(ensemble: Ensemble, feature_map: FeatureMap) -> "pd.DataFrame":
    """A row for each node. As in XGBoost, a leaf's value stands under Gain.

    A vector leaf has a row for each output, and the splits above it have no Target.
    """
    import pandas as pd

    types = {
        "Tree": "int64", "Target": "int64", "Node": "int64", "ID": object, "Feature": object,
        "Split": "float64", "Yes": object, "No": object, "Missing": object, "Gain": "float64",
        "Cover": "float64", "Category": object,
    }  # fmt: skip
    if any(tree.vectors is not None for tree in ensemble.trees):
        types["Target"] = "Int64"
    rows = []
    for number, (tree, output) in enumerate(
        zip(ensemble.trees, ensemble.tree_outputs, strict=True)
    ):
        for node in range(len(tree)):
            row = {"Tree": number, "Node": node, "ID": f"{number}-{node}"}
            row |= {"Feature": "Leaf", "Cover": tree.cover[node]}
            if split := split_at(tree, node, feature_map):
                row |= {"Feature": split.name, "Gain": tree.gain[node]}
                row["Category" if isinstance(split.test, list) else "Split"] = split.test
                for key, child in zip(("Yes", "No", "Missing"), split[2:], strict=True):
                    row[key] = f"{number}-{child}"
                rows.append(row | {"Target": output if tree.vectors is None else None})
            else:
                values = enumerate(tree.leaf_values[node], output)
                rows += [row | {"Target": target, "Gain": value} for target, value in values]
    return pd.DataFrame(rows, columns=list(types)).astype(types)


def threshold_histogram(nodes: "pd.DataFrame", name: str, bins: int | None) -> "pd.DataFrame":
    import pandas as pd

    splits = nodes[nodes["Feature"] == name]
    if splits["Category"].notna().any():
        raise ParameterError(f"{name!r} is categorical, so its splits have no thresholds")
    # The lowest float is no value of the feature: it separates missing values from all others.
    thresholds = splits["Split"][splits["Split"] > np.finfo(np.float32).min]
    distinct = thresholds.nunique()
    counts, edges = np.histogram(
        thresholds, max(1, distinct if bins is None else min(distinct, bins))
    )
    return pd.DataFrame({"SplitValue": edges[1:][counts > 0], "Count": counts[counts > 0] * 1.0})
