"""Training parameters: defined, documented and validated here, once."""

import ast
import difflib
import warnings
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from gpuhist_dist.config import chosen_defaults
from gpuhist_dist.errors import GPUHistWarning, ParameterError

MAX_CLASSES = 10_000
MAX_TARGETS = 2**20
MAX_WORKERS = 4096
FLOAT32_MAX = float(np.finfo(np.float32).max)

ALIASES = {
    "learning_rate": "eta",
    "lambda": "reg_lambda",
    "alpha": "reg_alpha",
    "min_split_loss": "gamma",
    "random_state": "seed",
    "n_jobs": "nthread",
}
OBJECTIVES = (
    "reg:squarederror", "reg:squaredlogerror", "reg:logistic", "reg:pseudohubererror",
    "reg:absoluteerror", "reg:quantileerror", "reg:expectileerror", "reg:gamma", "reg:tweedie",
    "count:poisson", "binary:logistic", "binary:logitraw", "binary:hinge", "multi:softmax",
    "multi:softprob", "rank:pairwise", "rank:ndcg", "rank:map", "survival:aft", "survival:cox",
)  # fmt: skip
GPU_TREE_METHODS = {"gpu_hist": "hist", "gpu_exact": "exact"}
GROWING_UPDATERS = {
    "grow_quantile_histmaker": "hist", "grow_gpu_hist": "hist", "grow_histmaker": "approx",
    "grow_gpu_approx": "approx", "grow_colmaker": "exact",
}  # fmt: skip
CHANGING_UPDATERS = ("refresh", "prune", "sync")
NO_LINEAR_MODELS = (
    "booster='gblinear' is not supported, only trees; for a linear model use scikit-learn's or "
    "cuML's ElasticNet or LogisticRegression"
)
# Names that scripts have among their parameters, which XGBoost ignores or which only tune its own
# code. Each gives a warning with this advice.
ADVICE = {
    name: advice
    for names, advice in {
        "n_estimators num_round num_rounds num_boost_round nrounds": (
            "pass the number of rounds as num_boost_round"
        ),
        "early_stopping_rounds callbacks evals maximize verbose_eval": "pass it to train",
        "feval": "pass it to train as custom_metric",
        "missing enable_categorical feature_types feature_weights": "pass it to the DMatrix",
        "importance_type": "pass it to get_score",
        "kwargs": "pass its entries themselves",
        "predictor n_gpus fail_on_invalid_gpu_id": "use device",
        "silent verbose": "use verbosity",
        "sketch_eps": "use max_bin",
        "use_label_encoder": "leave it out, since classes may have any labels",
        "use_rmm use_cuda_async_pool": "a pool of RMM's is used if there is one",
        "num_feature": "the data gives the number of columns",
        "num_output_group": "use num_class or num_target",
        "boost_from_average": "the intercept is the best constant unless base_score is set",
        "feature_selector top_k lambda_bias": "it belongs to linear models",
        "cache_opt deterministic_histogram extmem_single_page opt_dense_col sketch_ratio "
        "single_precision_histogram sparse_threshold": "it tunes XGBoost's own code",
    }.items()
    for name in names.split()
}
# Names that it would be wrong to ignore.
REFUSED = {
    "gpu_id": "use device",
    "default_direction": "each split learns where missing values go",
}


def _literal(value: Any) -> Any:
    """XGBoost also takes lists written as text, such as "(1,0,-1)"."""
    if not isinstance(value, str):
        return value
    try:
        node = ast.parse(value.strip() or "()", mode="eval").body
        parsed = ast.literal_eval(node)
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        raise ValueError("Input should be a list") from None
    if isinstance(node, ast.Dict):
        for key, entry in zip(node.keys, node.values, strict=True):
            if key and parsed[ast.literal_eval(key)] != ast.literal_eval(entry):
                raise ValueError(f"the key {ast.unparse(key)} is given two values")
    return parsed


def _listed(value: Any) -> Any:
    return (value,) if isinstance(value, str | int | float) else value


def _numbers(value: Any) -> Any:
    return _listed(_literal(value))


def _directions(value: Any) -> Any:
    value = _numbers(value)
    if isinstance(value, set | frozenset):
        raise ValueError("Input should be a list or a dict, since a set has no order")
    # A pandas Series would be read in its own order, whatever columns its index names.
    if hasattr(value, "to_dict") and list(value.keys()) != list(range(len(value))):
        if not value.keys().is_unique:
            raise ValueError("Input names a column twice")
        return value.to_dict()
    return value


def _not_a_flag(column: Any) -> Any:
    if isinstance(column, bool | np.bool_):
        raise ValueError("Input should be a column's name or index, not a Boolean mask")
    return column


def _workers(value: Any) -> Any:
    text = str(value).removesuffix(".0")
    if text in ("all", "auto"):
        return text
    if not (text.isdecimal() and len(text) < 9 and 0 < int(text) <= MAX_WORKERS):
        raise ValueError(f"Input should be 'all', 'auto' or a number from 1 to {MAX_WORKERS}")
    return int(text)


def _objective(name: str) -> str:
    if name == "reg:linear":
        return "reg:squarederror"
    if name in OBJECTIVES:
        return name
    nearest = difflib.get_close_matches(name.lower(), OBJECTIVES, n=1, cutoff=0.5)
    hint = f"did you mean {nearest[0]!r}?" if nearest else f"choose from {', '.join(OBJECTIVES)}"
    raise ValueError(f"unknown objective; {hint}")


def _updater(text: str) -> str:
    first, *others = names = [name.strip() for name in text.split(",")]
    if not {*others, *{first} - GROWING_UPDATERS.keys()}.issubset(CHANGING_UPDATERS):
        raise ValueError(
            f"Input should be one of {', '.join([*GROWING_UPDATERS, *CHANGING_UPDATERS])}, which "
            "may be followed by any of the last three, with commas between"
        )
    return ",".join(names)


def _levels(alphas: tuple[float, ...]) -> tuple[float, ...]:
    if len(alphas) > MAX_CLASSES or not all(0 <= alpha <= 1 for alpha in alphas):
        raise ValueError(f"Input should be at most {MAX_CLASSES} numbers between 0 and 1")
    if list(alphas) != sorted(alphas):
        raise ValueError("Input should be in ascending order")
    return alphas


Share = Annotated[float, Field(gt=0, le=1)]
Probability = Annotated[float, Field(ge=0, le=1)]
Penalty = Annotated[float, Field(ge=0, le=FLOAT32_MAX)]
Positive = Annotated[float, Field(gt=0, le=FLOAT32_MAX)]
Count = Annotated[int, Field(ge=0, lt=2**31)]
Numbers = Annotated[tuple[float, ...], BeforeValidator(_numbers)]
ColumnKey = Annotated[int | str, BeforeValidator(_not_a_flag)]
Direction = Annotated[int, Field(ge=-1, le=1)]
Workers = Annotated[
    Literal["all", "auto"] | Annotated[int, Field(ge=1, le=MAX_WORKERS)], BeforeValidator(_workers)
]


class Params(BaseModel):
    """Every parameter, under its main name. Each docstring is the text of the manual."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )

    objective: Annotated[str, AfterValidator(_objective)] = "reg:squarederror"
    """The loss to minimise."""
    num_class: Annotated[int, Field(ge=0, le=MAX_CLASSES)] = 0
    """Number of classes, for the `multi:` objectives."""
    num_target: Annotated[int, Field(ge=0, le=MAX_TARGETS)] = 0
    """Number of outputs, for a custom objective. 0 or 1 for one for each column of labels."""
    base_score: Numbers | None = None
    """The intercept, on the scale of predictions. The best constant when unset."""
    eval_metric: Annotated[tuple[str, ...], BeforeValidator(_listed)] = ()
    """Metrics for the evaluation sets. The objective's own when unset."""
    disable_default_eval_metric: bool = False
    """Leave out the objective's own metric."""
    seed: Annotated[int, Field(ge=-(2**63), lt=2**64)] = 0
    """Seed of all sampling."""
    seed_per_iteration: bool = False
    """Accepted for XGBoost's sake: each round's sampling always depends on the seed and the
    round's number alone."""

    scale_pos_weight: Penalty = 1.0
    """Factor on the weight of rows whose label is 1."""
    huber_slope: Positive = 1.0
    """Residual at which `reg:pseudohubererror` and `mphe` turn from quadratic to linear."""
    quantile_alpha: Annotated[Numbers, AfterValidator(_levels)] = ()
    """The quantiles that `reg:quantileerror` predicts, in ascending order: one output each."""
    expectile_alpha: Annotated[Numbers, AfterValidator(_levels)] = ()
    """The expectiles that `reg:expectileerror` predicts, in ascending order: one output each."""
    tweedie_variance_power: Annotated[float, Field(ge=1, lt=2)] = 1.5
    """Variance power of `reg:tweedie`: 1 is Poisson, and near 2 is gamma."""
    aft_loss_distribution: Literal["normal", "logistic", "extreme"] = "normal"
    """Distribution of the noise in log time, for `survival:aft` and `aft-nloglik`."""
    aft_loss_distribution_scale: Positive = 1.0
    """Scale of that noise."""
    lambdarank_pair_method: Literal["topk", "mean"] = "topk"
    """Pair each of a query's top documents with all others, or each document with random ones."""
    lambdarank_num_pair_per_sample: Annotated[int, Field(ge=1, lt=2**31)] | None = None
    """How many top documents (32 when unset), or how many random partners (1 when unset)."""
    lambdarank_normalization: bool = True
    """Scale a query's gradients so that queries with many pairs do not dominate."""
    lambdarank_score_normalization: bool = True
    """Divide a pair's weight by the distance between its scores."""
    lambdarank_unbiased: bool = False
    """Treat labels as clicks, and correct for the position at which each row was shown."""
    lambdarank_bias_norm: Penalty = 1.0
    """How strongly the estimated position bias is drawn towards none."""
    ndcg_exp_gain: bool = True
    """NDCG's gain is 2^label - 1, rather than the label itself."""

    booster: Literal["gbtree", "dart"] = "gbtree"
    """Both mean trees. It is `rate_drop` or `one_drop` that turns DART on."""
    multi_strategy: Literal["one_output_per_tree", "multi_output_tree"] = "one_output_per_tree"
    """Each class, target or quantile has its own trees, or all share trees with vector leaves."""
    split_outputs: Annotated[int, Field(ge=0, le=MAX_CLASSES)] = 0
    """With vector leaves, choose splits from a random projection of the gradients onto this many
    outputs; 0 for all of them. The leaves are always fitted to all."""
    tree_method: Literal["auto", "hist", "approx", "exact"] = "auto"
    """How splits are found; `auto` is `hist`. `gpu_hist` and `gpu_exact` are aliases."""
    grow_policy: Literal["depthwise", "lossguide"] = "depthwise"
    """Split the shallowest leaf first, or the one with the largest gain."""
    eta: Penalty = 0.3
    """Learning rate."""
    gamma: Penalty = 0.0
    """Least gain that a split needs."""
    max_depth: Count = 6
    """Greatest depth of a tree; 0 for no limit."""
    max_leaves: Count = 0
    """Most leaves in a tree; 0 for no limit."""
    max_bin: Annotated[int, Field(ge=2, le=65_536)] = 256
    """Most bins for a numeric column."""
    min_child_weight: Penalty = 1.0
    """Least hessian sum in a leaf."""
    max_delta_step: Penalty | None = None
    """Bound on a leaf's weight; 0 for none. Unset means 0, or 0.7 for `count:poisson`."""
    reg_lambda: Penalty = 1.0
    """L2 penalty on leaf weights."""
    reg_alpha: Penalty = 0.0
    """L1 penalty on leaf weights."""
    subsample: Share = 1.0
    """Share of the rows that each tree sees."""
    sampling_method: Literal["uniform", "gradient_based"] = "uniform"
    """Draw rows alike, or in proportion to the size of their gradients."""
    colsample_bytree: Share = 1.0
    """Share of the columns that each tree sees."""
    colsample_bylevel: Share = 1.0
    """Share of a tree's columns that each level sees."""
    colsample_bynode: Share = 1.0
    """Share of a level's columns that each node sees."""
    num_parallel_tree: Annotated[int, Field(ge=1, lt=2**31)] = 1
    """Trees per round and output, which share the learning rate."""
    monotone_constraints: Annotated[
        dict[ColumnKey, Direction] | tuple[Direction, ...], BeforeValidator(_directions)
    ] = ()
    """1, 0 or -1 for each column: a list in column order, or a dict by name or index. Names are
    text, and an index that is also another column's name is refused."""
    interaction_constraints: Annotated[
        tuple[tuple[ColumnKey, ...], ...], BeforeValidator(_literal)
    ] = ()
    """Lists of the columns, by name or index, that may share a path in a tree."""
    category_encoding: Literal["partition", "target"] = "partition"
    """Find sets of categories from each node's gradients, or split on each category's
    cross-fitted target statistics and count. The model has categorical splits either way."""
    max_cat_to_onehot: Annotated[int, Field(ge=1, lt=2**31)] = 4
    """A column with fewer categories than this is split one category at a time."""
    max_cat_threshold: Annotated[int, Field(ge=1, lt=2**31)] = 64
    """A partition splits off fewer categories than this."""
    max_cached_hist_node: Annotated[int, Field(ge=0)] | None = None
    """Most histograms kept for subtraction. Unset fits them to memory. Never changes the model."""

    rate_drop: Probability = 0.0
    """DART: the chance that a round leaves an earlier tree out of its gradients."""
    one_drop: bool = False
    """Drop at least one tree in each round that is not skipped."""
    skip_drop: Probability = 0.0
    """The chance that a round drops no tree at all."""
    sample_type: Literal["uniform", "weighted"] = "uniform"
    """Drop trees alike, or in proportion to their weights."""
    normalize_type: Literal["tree", "forest"] = "tree"
    """A new tree weighs as much as each dropped tree, or as all of them together."""

    process_type: Literal["default", "update"] = "default"
    """Add new trees, or pass those of `xgb_model` through `updater`."""
    updater: Annotated[str, AfterValidator(_updater)] | None = None
    """`refresh`, `prune` or both, with a comma between, for `process_type="update"`. XGBoost's
    name of a growing updater, such as `grow_gpu_hist`, overrides `tree_method`."""
    refresh_leaf: bool = True
    """Whether `refresh` sets the leaves' values, as well as the nodes' gains and covers."""

    device: Annotated[str, Field(pattern=r"^(auto|cpu|(cuda|gpu)(:\d+)?)$")] = "auto"
    """`auto`, `cpu`, `cuda` or `cuda:N`. `cuda` needs a usable GPU; several workers need N = 0."""
    nthread: Annotated[int, Field(le=4096), AfterValidator(lambda count: max(count, -1))] = 0
    """CPU threads; 0 or less for all, which on Dask means the worker's threads."""
    verbosity: Annotated[int, Field(ge=0, le=3)] = 1
    """2 and above report time per phase, bytes all-reduced and peak memory."""
    validate_parameters: bool = True
    """False makes an unknown parameter a warning rather than an error."""
    collective: Literal["auto", "nccl", "ucx", "tcp"] = "auto"
    """How ranks sum their histograms; `auto` is NCCL on GPUs and TCP on CPUs."""
    workers: Workers = "all"
    """How many of a cluster's workers train: `all`, a number, or `auto` for the quickest
    [layout](scaling.md). The others stay free for other fits."""
    data_split_mode: Literal["row", "col", "auto"] = "row"
    """Whether each worker holds some rows, or some columns of all rows. `auto` takes the quicker,
    and is the default under `workers="auto"`."""
    external_memory: Literal["auto", "off", "host", "disk"] = "auto"
    """Where pages of bins live. `auto` leaves the device only when they would not fit."""
    page_rows: Annotated[int, Field(ge=1, lt=2**31)] | None = None
    """Rows in a page. Unset fits pages to memory."""
    debug_synchronize: bool = False
    """Compare each rank's trees with rank 0's after every round."""
    timeout: Positive = 60.0
    """Seconds without a sign of life after which a rank counts as lost."""
    max_restarts: Count = 3
    """How often training starts again after losing a rank, with no round finished in between."""
    checkpoint_dir: str | None = None
    """A path or fsspec URL for checkpoints. The same call again resumes from them."""

    @model_validator(mode="before")
    @classmethod
    def _classes_imply_softmax(cls, given: dict[str, Any]) -> dict[str, Any]:
        several = str(given.get("num_class", 0)) not in ("0", "1")
        return {"objective": "multi:softmax"} | given if several else given

    @model_validator(mode="before")
    @classmethod
    def _updater_names_tree_method(cls, given: dict[str, Any]) -> dict[str, Any]:
        method = GROWING_UPDATERS.get(str(given.get("updater")).partition(",")[0].strip())
        return given | {"tree_method": method} if method else given

    @property
    def leaf_bound(self) -> float:
        """`max_delta_step`, or the objective's default for it; 0 for no bound."""
        if self.max_delta_step is None:
            return 0.7 if self.objective == "count:poisson" else 0.0
        return self.max_delta_step

    @property
    def drops_trees(self) -> bool:
        return (self.rate_drop > 0 or self.one_drop) and self.skip_drop < 1

    @property
    def updaters(self) -> list[str]:
        return self.updater.split(",") if self.updater else []

    @property
    def growing_gamma(self) -> float:
        """XGBoost's `grow_colmaker` leaves `gamma` to a `prune` after it."""
        names = self.updaters
        return 0.0 if "grow_colmaker" in names and "prune" not in names else self.gamma

    def has_vector_leaves(self, n_outputs: int) -> bool:
        return self.multi_strategy == "multi_output_tree" and n_outputs > 1

    def updated(self, changes: "ParamsLike") -> "Params":
        return parse_params(self.given() | main_names(_used(changes, self.validate_parameters)))

    def given(self) -> dict[str, Any]:
        """The parameters that were set, rather than left at their defaults."""
        return self.model_dump(exclude_unset=True)


ParamsLike = Params | Mapping[str, Any] | Iterable[tuple[str, Any]] | None

# These say how to run, not what to learn: none changes a model or is stored in one.
EXECUTION_PARAMS = frozenset({
    "device", "nthread", "verbosity", "validate_parameters", "collective", "data_split_mode",
    "external_memory", "page_rows", "max_cached_hist_node", "debug_synchronize", "timeout",
    "max_restarts", "checkpoint_dir", "workers",
})  # fmt: skip


def parse_params(given: ParamsLike) -> Params:
    """Validate a dict or a list of pairs, as `xgboost.train` takes them."""
    if isinstance(given, Params):
        return given
    try:
        return Params(**chosen_defaults() | main_names(_used(given)))
    except ValidationError as error:
        raise ParameterError(_explain(error)) from None


def checked_count(value: Any, what: str, least: int = 0) -> int:
    """For the arguments that are not among the parameters, such as a number of rounds."""
    number = _plain(value)
    if isinstance(number, int | float) and number >= least and number % 1 == 0:
        return int(number)
    raise ParameterError(f"{what} must be a whole number, {least} or more, not {value!r}")


def _used(given: ParamsLike, validate: Any = True) -> ParamsLike:
    """Without the names that have no effect, each of which is a warning."""
    if isinstance(given, Params):
        return given
    pairs, used = _pairs(given), []
    for name, value in pairs:
        if name == "validate_parameters" and value is not None:
            validate = value
    lenient = str(validate).lower() in ("0", "false")
    for name, value in pairs:
        known = name in Params.model_fields or name in ALIASES or name in REFUSED
        if known or not (lenient or name in ADVICE):
            used.append((name, value))
        elif value is not None:
            warnings.warn(f"ignored: {_unknown(str(name))}", GPUHistWarning, stacklevel=1)
    return used


def main_names(given: ParamsLike) -> dict[str, Any]:
    """Resolve aliases, and drop the parameters that are None. Any other name is an error."""
    if isinstance(given, Params):
        return given.given()
    values: dict[str, Any] = {}
    spelling: dict[str, str] = {}
    pairs = _pairs(given)
    # First, since its own parameters would be reported as unknown.
    if any(name == "booster" and str(value) == "gblinear" for name, value in pairs):
        raise ParameterError(NO_LINEAR_MODELS)
    for name, value in pairs:
        main = ALIASES.get(name, name)
        # An XGBoost estimator's repr, which people paste, lists its dropped names as None.
        if value is None and (main in Params.model_fields or main in ADVICE or main in REFUSED):
            continue
        if name == "default_direction" and str(value) == "learn":  # XGBoost's default
            continue
        if main not in Params.model_fields:
            raise ParameterError(_unknown(str(name)))
        value = _plain(value)
        if callable(value) and main in ("objective", "eval_metric"):
            raise ParameterError(
                f"{name} takes names: give train a function as obj or custom_metric"
            )
        if main == "tree_method":
            value = GPU_TREE_METHODS.get(str(value), value)
        if main == "eval_metric":
            value = (*values.get(main, ()), *listed_metrics(value))
        elif main in values and values[main] != value:
            both = f"{spelling[main]}={values[main]!r} and {name}={value!r}"
            if spelling[main] != name:
                raise ParameterError(f"{both} are the same parameter")
            # Scripts for XGBoost override a parameter by appending a pair, so this is no error.
            warnings.warn(f"{both} are both given; the last counts", GPUHistWarning, stacklevel=1)
        spelling.setdefault(main, name)
        values[main] = value
    return values


def _pairs(given: Any) -> list[tuple[Any, Any]]:
    listed = given.items() if isinstance(given, Mapping) else () if given is None else given
    try:
        return [(name, value) for name, value in listed]
    except (TypeError, ValueError):
        raise TypeError(
            f"params must be a dict or a list of pairs, not {type(given).__name__}"
        ) from None


def listed_metrics(value: Any) -> list[Any]:
    # Early stopping watches the last, and a set's own order differs from process to process.
    if isinstance(value, set | frozenset):
        return sorted(value, key=str)
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return value.__fspath__() if hasattr(value, "__fspath__") else value


def _unknown(name: str) -> str:
    if advice := ADVICE.get(name) or REFUSED.get(name):
        return f"{name!r} is not a parameter: {advice}"
    nearest = difflib.get_close_matches(name.lower(), [*Params.model_fields, *ALIASES], n=1)
    hint = f"; did you mean {nearest[0]!r}?" if nearest else ""
    return f"unknown or unsupported parameter {name!r}{hint}"


def _explain(error: ValidationError) -> str:
    # A union reports each of its arms; the deepest location is the arm that the user meant.
    fault = max(error.errors(), key=lambda fault: len(fault["loc"]))
    reason = fault["msg"].removeprefix("Value error, ")
    if not fault["loc"]:
        return reason
    if fault["loc"] == ("device",):
        reason = "Input should be 'auto', 'cpu', 'cuda' or 'cuda:N'"
    return f"{fault['loc'][0]}={fault['input']!r}: {reason}"
