"""A whole model as the document that XGBoost stores in JSON or UBJSON."""

from typing import Any

import numpy as np

from gpuhist_dist.errors import ModelError
from gpuhist_dist.model import attributes
from gpuhist_dist.model.category_format import read_categories, write_categories
from gpuhist_dist.model.ensemble import Ensemble
from gpuhist_dist.model.json_text import float_text
from gpuhist_dist.model.objective_format import read_objective, write_objective
from gpuhist_dist.model.schema import Schema, TimeKind
from gpuhist_dist.model.section import INT32_MAX, Section
from gpuhist_dist.model.tree import LEAF, Tree
from gpuhist_dist.model.tree_format import read_tree, write_tree
from gpuhist_dist.params import FLOAT32_MAX, MAX_CLASSES, MAX_TARGETS, NO_LINEAR_MODELS

FORMAT_VERSION = 1
XGBOOST_VERSION = [3, 1, 0]  # the first with category names and an intercept for each output
UNTRUNCATED_NAMES_VERSION = [3, 4, 0]  # the first to store non-ASCII category names in full


def write_ensemble(ensemble: Ensemble, category_names: bool = True) -> dict[str, Any]:
    schema = ensemble.schema
    model: dict[str, Any] = {
        "gbtree_model_param": {
            "num_parallel_tree": str(ensemble.num_parallel_tree),
            "num_trees": str(len(ensemble.trees)),
        },
        "iteration_indptr": list(ensemble.round_starts),
        "tree_info": list(ensemble.tree_outputs),
        "trees": [write_tree(tree, i, schema.n_features) for i, tree in enumerate(ensemble.trees)],
    }
    if any(weight != 1 for weight in ensemble.tree_weights.values()):
        weights = [ensemble.tree_weights.get(i, 1) for i in range(len(ensemble.trees))]
        model["weight_drop"] = list(np.array(weights, np.float32))  # untyped, as in XGBoost
    if category_names and schema.categories:
        model["cats"] = write_categories(schema)
    scores = [float_text(score) for score in np.array(ensemble.base_score, np.float32).tolist()]
    reserved = {attributes.FORMAT: str(FORMAT_VERSION)}
    if schema.times:
        reserved[attributes.TIMES] = attributes.encode(dict(sorted(schema.times.items())))
    learner = {
        "attributes": ensemble.attributes | reserved,
        "feature_names": list(schema.names or ()),
        "feature_types": list(schema.types or ()),
        "gradient_booster": {"model": model, "name": "gbtree"},
        "learner_model_param": {
            # XGBoost 3.0 silently reads a list as 0.5, so write none unless it is needed.
            "base_score": scores[0] if len(set(scores)) == 1 else f"[{','.join(scores)}]",
            "boost_from_average": "0",
            "num_class": str(ensemble.num_class),
            "num_feature": str(schema.n_features),
            "num_target": str(ensemble.num_target),
        },
        "objective": write_objective(
            ensemble.objective, ensemble.objective_params, ensemble.num_class
        ),
    }
    return {"learner": learner, "version": XGBOOST_VERSION}


def read_ensemble(document: Any) -> Ensemble:
    top = Section(document)
    if "learner" not in top:
        raise ModelError("it has no 'learner', so it was not written by save_model")
    learner = top["learner"]
    texts = _read_attributes(learner)
    model = _read_booster(learner["gradient_booster"])
    sizes = learner["learner_model_param"]
    objective, objective_params = read_objective(learner["objective"])
    ensemble = Ensemble(
        schema=_read_schema(learner, model, texts, top.integers("version", 3).tolist()),
        objective=objective,
        base_score=tuple(np.array(sizes.numbers_in_text("base_score"), np.float32).tolist()),
        num_class=sizes.count("num_class", 0, MAX_CLASSES),
        num_target=sizes.count("num_target", 1, MAX_TARGETS, default=1),
        num_parallel_tree=model["gbtree_model_param"].count("num_parallel_tree", 1, INT32_MAX, 1),
        objective_params=objective_params,
        attributes={key: text for key, text in texts.items() if key not in attributes.RESERVED},
    )
    _check_outputs(sizes, ensemble)
    ensemble.base_score *= ensemble.n_outputs // len(ensemble.base_score)
    _read_trees(model, ensemble)
    # XGBoost keeps the weights beside the trees from 3.4, and a level higher before.
    for section in model, learner["gradient_booster"]:
        if "weight_drop" in section:
            ensemble.tree_weights = _read_weights(section, ensemble.trees)
    return ensemble


def _read_attributes(learner: Section) -> dict[str, str]:
    if "attributes" not in learner:
        return {}
    stored = learner["attributes"]
    version = stored.count(attributes.FORMAT, 1, INT32_MAX, default=FORMAT_VERSION)
    if version > FORMAT_VERSION:
        raise ModelError(
            f"it has format version {version}, and this release reads up to {FORMAT_VERSION}; "
            "upgrade gpuhist_dist"
        )
    # Through `texts`, which refuses a key that is not valid Unicode.
    keys = Section({"keys": list(stored.fields)}, stored.path).texts("keys")
    return {key: stored.text(key) for key in keys}


def _read_booster(booster: Section) -> Section:
    name = booster.text("name")
    if name == "dart":  # as XGBoost wrote it before 3.3
        return booster["gbtree"]["model"]
    if name == "gblinear":
        raise ModelError(NO_LINEAR_MODELS)
    if name != "gbtree":
        raise ModelError(f"booster={name[:60]!r} is not supported, only gbtree and dart")
    return booster["model"]


def _read_weights(section: Section, trees: list[Tree]) -> dict[int, float]:
    weights = section.floats("weight_drop", len(trees)).tolist()
    for weight, tree in zip(weights, trees, strict=True):
        largest = float(abs(tree.leaf_values[tree.left == LEAF]).max())
        if not 0 <= weight * max(1, largest) <= FLOAT32_MAX:
            raise section.error("weight_drop", f"holds {weight}, which is negative or too large")
    return {number: weight for number, weight in enumerate(weights) if weight != 1}


def _read_schema(
    learner: Section, model: Section, texts: dict[str, str], version: list[int]
) -> Schema:
    n_features = learner["learner_model_param"].count("num_feature", 1, INT32_MAX)
    names, types = learner.texts("feature_names"), learner.texts("feature_types")
    for key, listed in ("feature_names", names), ("feature_types", types):
        if listed and len(listed) != n_features:
            raise learner.error(key, f"has {len(listed)} entries for {n_features} features")
    if len(set(names)) < len(names):
        raise learner.error("feature_names", "names a feature twice")
    truncated = version < UNTRUNCATED_NAMES_VERSION and attributes.FORMAT not in texts
    named = read_categories(model["cats"], n_features, truncated) if "cats" in model else ({}, {})
    schema = Schema(
        n_features, names or None, types or None, *named, _read_times(texts, n_features)
    )
    for feature in schema.categories:
        if not schema.is_categorical(feature):
            raise model.error("cats", f"has categories for the numeric {schema.column(feature)}")
    return schema


def _read_times(texts: dict[str, str], n_features: int) -> dict[int, TimeKind]:
    if attributes.TIMES not in texts:
        return {}
    times = attributes.decode(attributes.TIMES, texts[attributes.TIMES], dict[int, TimeKind])
    if not all(0 <= feature < n_features for feature in times):
        raise ModelError(f"the attribute {attributes.TIMES} is not for {n_features} features")
    return times


def _check_outputs(sizes: Section, ensemble: Ensemble) -> None:
    outputs, scores = ensemble.n_outputs, len(ensemble.base_score)
    if ensemble.num_class > 1 and ensemble.num_target > 1:
        raise sizes.error("num_class", "and num_target cannot both be above 1")
    if ensemble.objective.startswith("multi:") and not ensemble.num_class:
        raise sizes.error("num_class", f"is 0, but the objective is {ensemble.objective}")
    if scores not in (1, outputs):
        raise sizes.error("base_score", f"has {scores} values for {outputs} outputs")


def _read_trees(model: Section, ensemble: Ensemble) -> None:
    stored = model.sections("trees")
    count = model["gbtree_model_param"].count("num_trees", 0, INT32_MAX)
    if count != len(stored):
        raise model.error("trees", f"has {len(stored)} entries, but num_trees is {count}")
    # XGBoost places a tree by its id, not by its position in the list.
    by_number = {tree.count("id", 0, count - 1): tree for tree in stored}
    if len(by_number) < count:
        raise model.error("trees", "uses an id twice")
    shape = ensemble.schema.n_features, ensemble.n_outputs
    ensemble.trees = [read_tree(by_number[i], *shape) for i in range(count)]

    outputs = model.integers("tree_info", count)
    model.check_range("tree_info", outputs, 0, ensemble.n_outputs - 1)
    ensemble.tree_outputs = (outputs * [tree.vectors is None for tree in ensemble.trees]).tolist()
    if "iteration_indptr" in model:
        starts = model.integers("iteration_indptr").tolist()
    else:
        starts = list(range(0, count + 1, ensemble.n_outputs * ensemble.num_parallel_tree))
    if starts[:1] != [0] or starts[-1] != count or starts != sorted(starts):
        raise model.error("iteration_indptr", f"does not divide the {count} trees into rounds")
    ensemble.round_starts = starts
