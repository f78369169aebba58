"""Cross-validation: a model for each fold, all boosted in step."""

import contextlib
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuhist_dist.backend import open_backend, streams
from gpuhist_dist.booster import Booster
from gpuhist_dist.callback import EarlyStopping, History, TrainingCallback, TrainingCheckPoint
from gpuhist_dist.collective.group import SingleRank
from gpuhist_dist.errors import ParameterError
from gpuhist_dist.matrix import DMatrix, QuantileDMatrix
from gpuhist_dist.params import ParamsLike, checked_count, parse_params
from gpuhist_dist.training.custom import CustomMetric, CustomObjective
from gpuhist_dist.training.hooks import Hooks, all_callbacks
from gpuhist_dist.training.loop import checked_rounds
from gpuhist_dist.training.progress import add_scores
from gpuhist_dist.training.session import Trainer

Split = tuple[NDArray[np.int64], NDArray[np.int64]]  # rows to train on, and rows to test on


@dataclasses.dataclass
class Fold:
    bst: Booster
    dtrain: DMatrix
    dtest: DMatrix


@dataclasses.dataclass
class Folds:
    """What callbacks get as the model."""

    cvfolds: list[Fold]

    def set_attr(self, **attributes: Any) -> None:
        for fold in self.cvfolds:
            fold.bst.set_attr(**attributes)

    def set_param(self, params: Any, value: Any = None) -> None:
        for fold in self.cvfolds:
            fold.bst.set_param(params, value)

    def __getattr__(self, name: str) -> Any:
        if name not in ("attr", "attributes", "num_boosted_rounds", "best_iteration", "best_score"):
            raise AttributeError(f"cv has a model for each fold: use cvfolds[i].bst.{name}")
        return getattr(self.cvfolds[0].bst, name)


def cv(
    params: ParamsLike,
    dtrain: DMatrix,
    num_boost_round: int = 10,
    nfold: int = 3,
    stratified: bool = False,
    folds: Any = None,
    metrics: str | Sequence[str] = (),
    obj: CustomObjective | None = None,
    maximize: bool | None = None,
    early_stopping_rounds: int | None = None,
    fpreproc: Callable[[DMatrix, DMatrix, dict[str, Any]], tuple[Any, Any, Any]] | None = None,
    as_pandas: bool = True,
    verbose_eval: bool | int | None = None,
    show_stdv: bool = True,
    seed: int = 0,
    callbacks: Sequence[TrainingCallback] | None = None,
    shuffle: bool = True,
    custom_metric: CustomMetric | None = None,
) -> Any:
    """Each round's mean and standard deviation of the scores over the folds, as `xgboost.cv`.

    `folds` is a scikit-learn splitter, or pairs of training and test row numbers. Without it
    there are `nfold` folds, drawn with `seed`, which keep queries whole. `metrics` replaces
    `eval_metric`. `fpreproc(dtrain, dtest, params)` may return others for each fold. After an
    early stop the table ends at the best round. The other arguments are those of `train`.
    """
    if not isinstance(dtrain, DMatrix) or isinstance(dtrain, QuantileDMatrix):
        raise TypeError("cv needs a plain DMatrix, since each fold finds bins of its own")
    # `fpreproc` expects the parameters under the names that its author used.
    given = params if isinstance(params, dict) else parse_params(params).given()
    given = given | {"eval_metric": metrics} if metrics else given
    params, rounds = parse_params(given), checked_rounds(num_boost_round)
    listed = all_callbacks(callbacks, verbose_eval, early_stopping_rounds, maximize, show_stdv)
    if params.checkpoint_dir or any(map(_needs_one_model, listed)):
        raise ParameterError(
            "cv keeps no model, so checkpoint_dir, TrainingCheckPoint and save_best do not apply"
        )
    splits = _splits(dtrain, nfold, stratified, folds, shuffle, seed)

    with open_backend(params.device, params.nthread) as backend, contextlib.ExitStack() as stack:
        trainers, model = [], Folds([])
        for rows in splits:
            train, test, own = (*(dtrain.slice(part, allow_groups=True) for part in rows), given)
            if fpreproc:
                with streams.user_code():
                    train, test, own = fpreproc(train, test, dict(given))
            evals = [(train, "train"), (test, "test")]
            trainer = Trainer(
                parse_params(own), train, backend, SingleRank(), evals, None, obj, custom_metric
            )
            trainers.append(stack.enter_context(contextlib.closing(trainer)))
            model.cvfolds.append(Fold(trainer.booster, train, test))
        table = _boost(trainers, model, Hooks(listed, SingleRank()), rounds)
    if not as_pandas:
        return table
    import pandas as pd

    return pd.DataFrame(table)


def _needs_one_model(callback: TrainingCallback) -> bool:
    saves_best = isinstance(callback, EarlyStopping) and callback.save_best
    return bool(saves_best) or isinstance(callback, TrainingCheckPoint)


def _boost(trainers: list[Trainer], model: Folds, hooks: Hooks, rounds: int) -> dict[str, Any]:
    table: dict[str, list[float]] = {}
    history: History = {}
    hooks.before_training(model)
    for epoch in range(rounds):
        if hooks.stop_before(model, epoch, history):
            break
        queued = [trainer.queue_round() for trainer in trainers]
        scores = [each.finish_round(round)[2] for each, round in zip(trainers, queued, strict=True)]
        for across in zip(*scores, strict=True):
            name, metric, _ = across[0]
            values = np.array([value for _, _, value in across])
            mean, deviation = float(values.mean()), float(values.std())
            add_scores(history, [(name, metric, (mean, deviation))])
            table.setdefault(f"{name}-{metric}-mean", []).append(mean)
            table.setdefault(f"{name}-{metric}-std", []).append(deviation)
        if hooks.stop_after(model, epoch, history):
            rounds = int(model.attr("best_iteration") or epoch) + 1
            break
    hooks.after_training(model)
    return {column: values[:rounds] for column, values in table.items()}


def _splits(
    matrix: DMatrix, nfold: int, stratified: bool, folds: Any, shuffle: bool, seed: int
) -> list[Split]:
    """The same folds as XGBoost draws from this seed."""
    nfold = nfold if folds is not None else checked_count(nfold, "nfold", least=2)
    sizes = matrix.get_group()
    query = np.repeat(np.arange(len(sizes)), sizes) if len(sizes) else None
    if folds is None and stratified:
        if query is not None:
            raise ParameterError("stratified folds would cut queries apart")
        try:
            from sklearn.model_selection import StratifiedKFold
        except ImportError as error:
            raise ImportError("stratified folds need pip install scikit-learn") from error

        folds = StratifiedKFold(nfold, shuffle=shuffle, random_state=seed if shuffle else None)
    if hasattr(folds, "split"):
        folds = folds.split(np.empty((matrix.num_row(), 0)), matrix.get_label(), query)
    if folds is not None:
        return _given_splits(folds)

    count, unit = (matrix.num_row(), "rows") if query is None else (len(sizes), "queries")
    if nfold > count:
        raise ParameterError(f"nfold={nfold}, but there are only {count} {unit}")
    order = np.random.RandomState(seed).permutation(count) if shuffle else np.arange(count)
    fold = np.empty(count, np.int64)
    for number, members in enumerate(np.array_split(order, nfold)):
        fold[members] = number
    fold = fold if query is None else fold[query]
    return [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in range(nfold)]


def _given_splits(folds: Any) -> list[Split]:
    try:
        splits = [(np.asarray(train), np.asarray(test)) for train, test in folds]
    except (TypeError, ValueError):
        splits = []
    if not splits or any(rows.dtype.kind not in "iu" for split in splits for rows in split):
        raise ParameterError(
            "folds must be a splitter, or pairs of row numbers to train on and to test on; "
            "a number of folds is nfold"
        )
    return splits
