"""Parameters as JSON, in the layout of XGBoost's `save_config`, where every value is text."""

import json
from typing import Any

import numpy as np

from gpuhist_dist.errors import ModelError, ParameterError
from gpuhist_dist.model.ensemble import Ensemble
from gpuhist_dist.model.json_text import decode, float_text
from gpuhist_dist.model.objective_format import BLOCKS, UNSET_PAIRS, write_objective
from gpuhist_dist.model.section import INT32_MAX, Section
from gpuhist_dist.params import ALIASES, NO_LINEAR_MODELS, Params, parse_params

CONFIG_VERSION = 1
XGBOOST_RELEASE = [3, 4, 1]  # XGBoost ignores the configuration of any release but its own
GENERIC = ("device", "nthread", "seed", "seed_per_iteration", "validate_parameters")
LEARNER = ("booster", "disable_default_eval_metric", "multi_strategy", "objective")
TREE = (
    "colsample_bylevel", "colsample_bynode", "colsample_bytree", "eta", "gamma", "grow_policy",
    "interaction_constraints", "max_bin", "max_cat_threshold", "max_cat_to_onehot",
    "max_delta_step", "max_depth", "max_leaves", "min_child_weight", "monotone_constraints",
    "refresh_leaf", "reg_alpha", "reg_lambda", "sampling_method", "subsample",
)  # fmt: skip
DART = ("normalize_type", "one_drop", "rate_drop", "sample_type", "skip_drop")
# XGBoost's internal state and implementation choices, which are no parameters of ours.
IGNORED = {
    "fail_on_invalid_gpu_id", "gpu_id", "num_trees", "predictor", "rng_state", "size_leaf_vector",
    "sparse_threshold", "updater_seq", "cache_opt", "sketch_ratio",
}  # fmt: skip
# What XGBoost writes for a parameter that was never set.
UNSET = {
    "max_delta_step": "0",
    "lambdarank_num_pair_per_sample": str(UNSET_PAIRS),
}
OBJECTIVE_OF_METRIC = {
    "aft-nloglik": "survival:aft", "expectile": "reg:expectileerror", "map": "rank:map",
    "mphe": "reg:pseudohubererror", "ndcg": "rank:ndcg", "pre": "rank:map",
    "quantile": "reg:quantileerror",
}  # fmt: skip


def write_config(params: Params, ensemble: Ensemble, for_xgboost: dict[str, Any]) -> str:
    """`for_xgboost` has the values that XGBoost needs in place of ours, such as a real device.

    Our own section lists each with the value that it stands for. So loading restores ours, unless
    the user has edited the text.
    """
    ours = {name: _text(value) for name, value in vars(params).items()}
    theirs = {name: _text(value) for name, value in for_xgboost.items()}
    theirs |= {name: text for name, text in UNSET.items() if not ours[name]}
    theirs["max_delta_step"] = ours["max_delta_step"] or f"{params.leaf_bound:g}"
    texts = ours | theirs
    placed = {"eval_metric"}

    def take(*names: str) -> dict[str, str]:
        placed.update(names)
        taken = {name: texts[name] for name in names}
        return taken | {alias: taken[main] for alias, main in ALIASES.items() if main in taken}

    objective = write_objective(params.objective, vars(params), params.num_class)
    for key, block in objective.items():
        if isinstance(block, dict):
            objective[key] = take(*block)
    scores = map(float_text, np.array(ensemble.base_score, np.float32).tolist())
    learner = {
        "generic_param": take(*GENERIC) | {"rng_state": _rng_state(params.seed)},
        "gradient_booster": {
            "dart_train_param": take(*DART),
            "gbtree_model_param": take("num_parallel_tree")
            | {"num_trees": str(len(ensemble.trees))},
            "gbtree_train_param": take("tree_method"),
            "name": "gbtree",
            "specified_updater": False,
            "tree_train_param": take(*TREE),
            "updater": [],
        },
        "learner_model_param": {
            "base_score": f"[{','.join(scores)}]",
            "num_class": str(ensemble.num_class),
            "num_feature": str(ensemble.schema.n_features),
            "num_target": str(ensemble.num_target),
        },
        "learner_train_param": take(*LEARNER),
        "metrics": [_metric(name, texts) for name in for_xgboost["eval_metric"]],
        "objective": objective,
    }
    own = {
        "version": CONFIG_VERSION,
        "given": sorted(params.given()),
        "param": {name: text for name, text in ours.items() if name not in placed},
        "stands_for": {
            name: [text, ours[name]]
            for name, text in theirs.items()
            if name in placed and text != ours[name]
        },
    }
    config = {"gpuhist_dist": own, "learner": learner, "version": XGBOOST_RELEASE}
    return json.dumps(config, sort_keys=True)


def _rng_state(seed: int) -> str:
    """XGBoost's generator just after seeding: a Mersenne Twister's words, and its position."""
    state = np.random.RandomState(seed % 2**32).get_state(legacy=False)["state"]
    return " ".join(map(str, [*state["key"].tolist(), state["pos"]]))


def _metric(name: str, texts: dict[str, str]) -> dict[str, Any]:
    """XGBoost keeps a copy of an objective's parameters with each metric that reads them."""
    family = name.partition("@")[0].removesuffix("-")
    if family not in OBJECTIVE_OF_METRIC:
        return {"name": name}
    key, names = BLOCKS[OBJECTIVE_OF_METRIC[family]]
    block = {each: texts[each] for each in names}
    if "lambdarank_pair_method" in block:  # here these two hold the metric's cut-off
        cut_off = name.partition("@")[2].removesuffix("-") or str(UNSET_PAIRS)
        block |= {"lambdarank_pair_method": "topk", "lambdarank_num_pair_per_sample": cut_off}
    return {"name": name, key: block}


def read_config(config: str | bytes) -> Params:
    """Parse our text or XGBoost's. A default value counts as unset, unless the user had set it."""
    try:
        top = Section(decode(config))
        pairs = _pairs(top["learner"])
        given: tuple[str, ...] = ()
        if "gpuhist_dist" in top:
            own = top["gpuhist_dist"]
            if own.count("version", 1, INT32_MAX) > CONFIG_VERSION:
                raise ModelError("a later release wrote it; upgrade gpuhist_dist")
            pairs = _restored(pairs, own["stands_for"]) if "stands_for" in own else pairs
            pairs += _texts(own["param"])
            given = own.texts("given")
    except ModelError as error:
        raise ParameterError(f"cannot load the configuration: {error}") from None
    pairs = [
        (name, text)
        for name, text in pairs
        if text and name not in IGNORED and (name in given or UNSET.get(name) != text)
    ]
    values, defaults = vars(parse_params(pairs)), vars(Params())
    return parse_params({k: v for k, v in values.items() if k in given or v != defaults[k]})


def _restored(pairs: list[tuple[str, str]], stands_for: Section) -> list[tuple[str, str]]:
    """With our own values in place of those that were written for XGBoost, and not edited."""
    metrics = _text(tuple(text for name, text in pairs if name == "eval_metric"))
    restored = []
    for name, text in pairs:
        main = ALIASES.get(name, name)
        if main in stands_for and len(both := stands_for.texts(main)) == 2:
            if name == "eval_metric" and metrics == both[0]:  # the objective's default metric
                continue
            text = both[1] if text == both[0] else text
        restored.append((name, text))
    return restored


def _pairs(learner: Section) -> list[tuple[str, str]]:
    general = _texts(learner["learner_train_param"])
    booster, objective = learner["gradient_booster"], learner["objective"]
    blocks = [learner["generic_param"]]
    if "dart_train_param" in booster:
        blocks.append(booster["dart_train_param"])
    if booster.text("name") == "gblinear":
        raise ModelError(NO_LINEAR_MODELS)
    if booster.text("name") == "dart":  # as XGBoost wrote it before 3.3
        booster = booster["gbtree"]
    blocks.append(booster["gbtree_model_param"])
    # XGBoost writes an updater even if none was given, and itself loads no process_type.
    general.append(("tree_method", booster["gbtree_train_param"].text("tree_method")))
    if "tree_train_param" in booster:
        blocks.append(booster["tree_train_param"])
    blocks += [objective[key] for key in objective.fields if key.endswith("_param")]
    metrics = [("eval_metric", metric.text("name")) for metric in learner.sections("metrics")]
    return general + [pair for block in blocks for pair in _texts(block)] + metrics


def _texts(block: Section) -> list[tuple[str, str]]:
    return [(name, block.text(name)) for name in block.fields]


def _text(value: Any) -> str:
    return "" if value is None else str(int(value) if isinstance(value, bool) else value)
