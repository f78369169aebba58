"""The objective and its parameters in XGBoost's file."""

from collections.abc import Mapping
from typing import Any

from gpuhist_dist.errors import ModelError
from gpuhist_dist.model.section import Section

Block = tuple[str, dict[str, Any]]  # its key, and its parameters with their defaults

UNSET_PAIRS = 2**32 - 1
NO_PARAMS: Block = ("", {})
REG_LOSS: Block = ("reg_loss_param", {"scale_pos_weight": 1.0})
SOFTMAX: Block = ("softmax_multiclass_param", {})
RANKING: Block = (
    "lambdarank_param",
    {
        "lambdarank_bias_norm": 1.0,
        "lambdarank_normalization": True,
        "lambdarank_num_pair_per_sample": UNSET_PAIRS,
        "lambdarank_pair_method": "topk",
        "lambdarank_score_normalization": True,
        "lambdarank_unbiased": False,
        "ndcg_exp_gain": True,
    },
)
BLOCKS: dict[str, Block] = {
    "binary:hinge": NO_PARAMS,
    "binary:logistic": REG_LOSS,
    "binary:logitraw": REG_LOSS,
    "count:poisson": ("poisson_regression_param", {"max_delta_step": 0.7}),
    "multi:softmax": SOFTMAX,
    "multi:softprob": SOFTMAX,
    "rank:map": RANKING,
    "rank:ndcg": RANKING,
    "rank:pairwise": RANKING,
    "reg:absoluteerror": NO_PARAMS,
    "reg:expectileerror": ("expectile_loss_param", {"expectile_alpha": (0.5,)}),
    "reg:gamma": REG_LOSS,
    "reg:logistic": REG_LOSS,
    "reg:pseudohubererror": ("pseudo_huber_param", {"huber_slope": 1.0}),
    "reg:quantileerror": ("quantile_loss_param", {"quantile_alpha": (0.5,)}),
    "reg:squarederror": REG_LOSS,
    "reg:squaredlogerror": REG_LOSS,
    "reg:tweedie": ("tweedie_regression_param", {"tweedie_variance_power": 1.5}),
    "survival:aft": (
        "aft_loss_param",
        {"aft_loss_distribution": "normal", "aft_loss_distribution_scale": 1.0},
    ),
    "survival:cox": NO_PARAMS,
}


def write_objective(name: str, params: Mapping[str, Any], num_class: int) -> dict[str, Any]:
    key, defaults = _block(name)
    block = {param: _text(params.get(param), default) for param, default in defaults.items()}
    if key == SOFTMAX[0]:
        block["num_class"] = str(num_class)
    stored: dict[str, Any] = {"name": name, key: block} if key else {"name": name}
    if params.get("lambdarank_unbiased"):
        # XGBoost requires these position biases. We store none, and recompute them from the trees.
        stored |= {"ti+": [], "tj-": []}
    return stored


def read_objective(stored: Section) -> tuple[str, dict[str, Any]]:
    name = stored.text("name")
    key, defaults = _block(name)
    if key not in stored:
        return name, {}
    block, params = stored[key], {}
    for param, default in defaults.items():
        if param in block and (value := _value(block, param, default)) is not None:
            params[param] = value
    return name, params


def _block(name: str) -> Block:
    if name not in BLOCKS:
        raise ModelError(f"the objective {name[:60]!r} is not supported")
    return BLOCKS[name]


def _text(value: Any, default: Any) -> str:
    value = default if value is None else value
    if isinstance(default, tuple):
        numbers = value if isinstance(value, tuple | list) else [value]
        return f"[{','.join(repr(float(number)) for number in numbers)}]"
    if isinstance(default, float):
        return repr(float(value))
    return str(int(value) if isinstance(default, int) else value)


def _value(block: Section, param: str, default: Any) -> Any:
    if isinstance(default, str):
        return block.text(param)
    if isinstance(default, bool):
        return bool(block.count(param, 0, 1))
    if isinstance(default, int):
        pairs = block.count(param, 1, UNSET_PAIRS)
        return None if pairs == UNSET_PAIRS else pairs
    numbers = block.numbers_in_text(param)
    return numbers if isinstance(default, tuple) else numbers[0]
