"""Cross-validation: a model for each fold, all boosted in step."""

import dataclasses
import types
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gpuhist_dist.backend import Backend, open_backend, streams
from gpuhist_dist.booster import Booster
from gpuhist_dist.callback import EarlyStopping, TrainingCallback, TrainingCheckPoint
from gpuhist_dist.collective.group import Group, SingleRank
from gpuhist_dist.data.shard import Shard
from gpuhist_dist.errors import ParameterError
from gpuhist_dist.matrix import DMatrix
from gpuhist_dist.params import Params, ParamsLike, parse_params
from gpuhist_dist.training.callback_list import CallbackList, all_callbacks
from gpuhist_dist.training.custom import CustomMetric, CustomObjective, refuse_names
from gpuhist_dist.training.diagnosis import warn_of_failed_fit
from gpuhist_dist.training.fold_matrices import (
    FoldMatrices,
    copied_folds,
    in_training_order,
    masked_folds,
)
from gpuhist_dist.training.folds import FoldRule, Order
from gpuhist_dist.training.learner import ModelSpec
from gpuhist_dist.training.loop import boost, checked_rounds
from gpuhist_dist.training.progress import Scores
from gpuhist_dist.training.session import Session

Table = dict[str, list[float]]
Preprocessor = Callable[[DMatrix, DMatrix, dict[str, Any]], tuple[Any, Any, Any]]

# In a smaller table a held-out row can move a cut, and copies cost little. So there each fold finds
# bins of its own, as in XGBoost.
MIN_ROWS_TO_SHARE_BINS = 10_000


class FoldScores(NamedTuple):
    """One finished round."""

    epoch: int
    scores: Scores
    attributes: dict[str, str]


ScoreListener = Callable[[FoldScores], None] | None


@dataclasses.dataclass
class Fold:
    bst: Booster
    dtrain: DMatrix
    dtest: DMatrix

    @property
    def watchlist(self) -> list[tuple[DMatrix, str]]:
        return [(self.dtrain, "train"), (self.dtest, "test")]

    def eval(self, iteration: int, feval: Any = None, output_margin: bool = True) -> str:
        return self.bst.eval_set(self.watchlist, iteration, feval, output_margin)

    def __getattr__(self, name: str) -> Any:
        """As in XGBoost, a fold has the methods of its model."""
        if name.startswith("_") or name == "bst":
            raise AttributeError(name)
        return getattr(self.bst, name)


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
        alike = ("attr", "attributes", "num_boosted_rounds", "best_iteration", "best_score")
        if name not in (*alike, "_params"):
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
    fpreproc: Preprocessor | None = None,
    as_pandas: bool = True,
    verbose_eval: bool | int | None = None,
    show_stdv: bool = True,
    seed: int = 0,
    callbacks: Sequence[TrainingCallback] | None = None,
    shuffle: bool = True,
    custom_metric: CustomMetric | None = None,
    *,
    groups: Any = None,
    time: Any = None,
) -> Any:
    """Each round's mean and standard deviation of the scores over the folds, as `xgboost.cv`.

    `folds` is a scikit-learn splitter, or pairs of training and test row numbers. Without it
    there are `nfold` folds, drawn with `seed`, which keep queries whole. They keep `groups` whole
    too, or with `time` each tests on one period and trains on all earlier ones. Either is a column
    or a value for each row, and `time=True` takes the order of the rows.

    `metrics` replaces `eval_metric`. `fpreproc(dtrain, dtest, params)` may return others for each
    fold. After an early stop the table ends at the best round. The rest is as in `train`.
    """
    plan = CrossValidation.of_arguments(locals())
    if not isinstance(dtrain, DMatrix):
        raise TypeError(f"dtrain must be a gpuhist_dist DMatrix, not {type(dtrain)}")
    with open_backend(plan.params.device, plan.params.nthread) as backend:
        table = plan.run(*in_training_order(dtrain), backend, SingleRank())
    return as_frame(table) if as_pandas else table


def as_frame(table: Table) -> Any:
    import pandas as pd

    return pd.DataFrame(table)


@dataclasses.dataclass(frozen=True)
class CrossValidation:
    """A call of `cv`, but for its rows. It pickles if the user's functions do."""

    params: Params
    given: dict[str, Any]  # the parameters under the names that the author of `fpreproc` used
    rounds: int
    rule: FoldRule
    obj: CustomObjective | None
    custom_metric: CustomMetric | None
    fpreproc: Preprocessor | None
    callbacks: list[TrainingCallback]

    @classmethod
    def of_arguments(cls, arguments: dict[str, Any]) -> "CrossValidation":
        call = types.SimpleNamespace(**arguments)
        refuse_names(call.obj, call.custom_metric)
        given = call.params if isinstance(call.params, dict) else parse_params(call.params).given()
        given = given | {"eval_metric": call.metrics} if call.metrics else given
        params, rounds = parse_params(given), checked_rounds(call.num_boost_round)
        stopping = call.early_stopping_rounds, call.maximize
        listed = all_callbacks(call.callbacks, call.verbose_eval, *stopping, call.show_stdv)
        if params.checkpoint_dir or any(map(_needs_one_model, listed)):
            raise ParameterError(
                "cv keeps no model, so checkpoint_dir, TrainingCheckPoint and save_best do not "
                "apply"
            )
        ways = {way: arguments[way] for way in ("shuffle", "folds", "groups", "time")}
        rule = FoldRule.checked(call.nfold, call.seed, stratified=bool(call.stratified), **ways)
        return cls(params, given, rounds, rule, call.obj, call.custom_metric, call.fpreproc, listed)

    def run(
        self, whole: Shard, order: Order, backend: Backend, group: Group, emit: ScoreListener = None
    ) -> Table:
        """All ranks call this together, and get the same table."""
        specs, custom = [], bool(self.obj)
        for train, test in self._fold_matrices(whole, order, backend, group):
            params = self.params
            if self.fpreproc:
                with streams.user_code():
                    train, test, own = self.fpreproc(train, test, dict(self.given))
                params = parse_params(own)
            evals = [(train, "train"), (test, "test")]
            spec = ModelSpec(params, train, evals, None, custom, self.custom_metric, custom)
            specs.append(spec._replace(n_rounds=self.rounds))
        with Session(specs, backend, group) as session:
            model = Folds([
                Fold(learner.booster, *(matrix for matrix, _ in learner.spec.evals))
                for learner in session.learners
            ])  # fmt: skip
            table = _score_table(session, self.obj, self.callbacks, model, self.rounds, emit)
            warn_of_failed_fit(session, 0)
        return table

    def _fold_matrices(
        self, whole: Shard, order: Order, backend: Backend, group: Group
    ) -> FoldMatrices:
        splits = self.rule.splits(whole, order, backend, group)
        has_values = not (whole.binned and whole.binned.raw_released)
        small = group.locate(whole.n_rows)[1] < MIN_ROWS_TO_SHARE_BINS
        if self.fpreproc or (small and has_values):
            return copied_folds(whole, splits, backend, group)
        # A custom objective works in CuPy if its labels are on the GPU.
        return masked_folds(
            whole, splits, self.params, backend, group, targets_on_device=not self.obj
        )


def _needs_one_model(callback: TrainingCallback) -> bool:
    saves_best = isinstance(callback, EarlyStopping) and callback.save_best
    return bool(saves_best) or isinstance(callback, TrainingCheckPoint)


def _score_table(
    session: Session,
    obj: CustomObjective | None,
    listed: list[TrainingCallback],
    model: Folds,
    rounds: int,
    emit: ScoreListener,
) -> Table:
    table: Table = {}
    callbacks = CallbackList(listed, model, session.group)
    callbacks.before_training()
    for epoch, _, scores, stopped in boost(session, obj, callbacks, {}, range(rounds), _averaged):
        add_to_table(table, scores)
        if emit:
            emit(FoldScores(epoch, scores, model.attributes()))
        if stopped:
            rounds = int(model.attr("best_iteration") or epoch) + 1
    callbacks.after_training()
    return {column: values[:rounds] for column, values in table.items()}


def add_to_table(table: Table, scores: Scores) -> None:
    for name, metric, (mean, deviation) in scores:
        table.setdefault(f"{name}-{metric}-mean", []).append(mean)
        table.setdefault(f"{name}-{metric}-std", []).append(deviation)


def _averaged(by_fold: list[Scores]) -> Scores:
    """Each score as its mean and standard deviation over the folds."""
    values = np.array([[score[2] for score in scores] for scores in zip(*by_fold, strict=True)])
    values = values.reshape(-1, len(by_fold))
    pairs = zip(values.mean(axis=1).tolist(), values.std(axis=1).tolist(), strict=True)
    return [(*score[:2], pair) for score, pair in zip(by_fold[0], pairs, strict=True)]
