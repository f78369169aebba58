"""Cross-validation: a model for each fold, all boosted in step."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuhist_dist.backend import Backend, open_backend, streams
from gpuhist_dist.booster import Booster
from gpuhist_dist.callback import EarlyStopping, TrainingCallback, TrainingCheckPoint
from gpuhist_dist.collective.group import SingleRank
from gpuhist_dist.data.binning.binned import keeps_rows
from gpuhist_dist.data.convert.arrays import concatenate
from gpuhist_dist.data.convert.sparse import stack_sparse
from gpuhist_dist.data.loading import load_batches
from gpuhist_dist.data.rows import take_from_batch
from gpuhist_dist.errors import ParameterError
from gpuhist_dist.matrix import DMatrix, QuantileDMatrix
from gpuhist_dist.params import Params, ParamsLike, checked_count, parse_params
from gpuhist_dist.training.callback_list import CallbackList, all_callbacks
from gpuhist_dist.training.custom import CustomMetric, CustomObjective, refuse_names
from gpuhist_dist.training.diagnosis import warn_of_failed_fit
from gpuhist_dist.training.learner import ModelSpec
from gpuhist_dist.training.loop import boost, checked_rounds
from gpuhist_dist.training.progress import Scores
from gpuhist_dist.training.session import Session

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
    refuse_names(obj, custom_metric)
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

    with open_backend(params.device, params.nthread) as backend:
        specs, folds = [], []
        take = dtrain.slice if fpreproc else _slicer(dtrain, params, backend)
        for rows in splits:
            train, test, own = (*map(take, rows), given)
            if fpreproc:
                with streams.user_code():
                    train, test, own = fpreproc(train, test, dict(given))
            evals, custom = [(train, "train"), (test, "test")], bool(obj)
            spec = ModelSpec(parse_params(own), train, evals, None, custom, custom_metric, custom)
            specs.append(spec._replace(n_rounds=rounds))
            folds.append((train, test))
        with Session(specs, backend, SingleRank()) as session:
            pairs = zip(session.learners, folds, strict=True)
            model = Folds([Fold(learner.booster, *matrices) for learner, matrices in pairs])
            table = _score_table(session, obj, listed, model, rounds)
            warn_of_failed_fit(session, 0)
    if not as_pandas:
        return table
    import pandas as pd

    return pd.DataFrame(table)


def _slicer(matrix: DMatrix, params: Params, backend: Backend) -> Callable[[Any], DMatrix]:
    """Rows that fit a GPU easily are uploaded once, and a fold's are copied only while in use."""
    shard = matrix._shard
    n_bytes = 4 * shard.n_rows * shard.schema.n_features
    if not keeps_rows(params, backend) or n_bytes > backend.free_bytes() // 16:
        return matrix.slice
    uploaded = [loaded.batch for loaded in load_batches(shard.batches(), backend)]
    if not uploaded:
        return matrix.slice
    whole = stack_sparse(uploaded) if shard.sparse else concatenate(uploaded)
    targets = DMatrix._wrap(dataclasses.replace(shard, batches=list))

    def take(rows: NDArray[np.int64]) -> DMatrix:
        part, own = targets.slice(rows), backend.asarray(rows.astype(np.int64, copy=False))
        part._shard.batches = lambda: [take_from_batch(whole, own)]
        return part

    return take


def _needs_one_model(callback: TrainingCallback) -> bool:
    saves_best = isinstance(callback, EarlyStopping) and callback.save_best
    return bool(saves_best) or isinstance(callback, TrainingCheckPoint)


def _score_table(
    session: Session,
    obj: CustomObjective | None,
    listed: list[TrainingCallback],
    model: Folds,
    rounds: int,
) -> dict[str, list[float]]:
    table: dict[str, list[float]] = {}
    callbacks = CallbackList(listed, model, session.group)
    callbacks.before_training()
    for epoch, _, scores, stopped in boost(session, obj, callbacks, {}, range(rounds), _averaged):
        for name, metric, (mean, deviation) in scores:
            table.setdefault(f"{name}-{metric}-mean", []).append(mean)
            table.setdefault(f"{name}-{metric}-std", []).append(deviation)
        if stopped:
            rounds = int(model.attr("best_iteration") or epoch) + 1
    callbacks.after_training()
    return {column: values[:rounds] for column, values in table.items()}


def _averaged(by_fold: list[Scores]) -> Scores:
    """Each score as its mean and standard deviation over the folds."""
    values = np.array([[score[2] for score in scores] for scores in zip(*by_fold, strict=True)])
    values = values.reshape(-1, len(by_fold))
    pairs = zip(values.mean(axis=1).tolist(), values.std(axis=1).tolist(), strict=True)
    return [(*score[:2], pair) for score, pair in zip(by_fold[0], pairs, strict=True)]


def _splits(
    matrix: DMatrix, nfold: int, stratified: bool, folds: Any, shuffle: bool, seed: int
) -> list[Split]:
    """The same folds as XGBoost draws from this seed."""
    nfold = nfold if folds is not None else checked_count(nfold, "nfold", least=2)
    query = _query_numbers(matrix)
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

    count, unit = (matrix.num_row(), "rows") if query is None else (query.max() + 1, "queries")
    if nfold > count:
        raise ParameterError(f"nfold={nfold}, but there are only {count} {unit}")
    order = np.random.RandomState(seed).permutation(count) if shuffle else np.arange(count)
    fold = np.empty(count, np.min_scalar_type(nfold))
    for number, members in enumerate(np.array_split(order, nfold)):
        fold[members] = number
    fold = fold if query is None else fold[query]
    return [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in range(nfold)]


def _query_numbers(matrix: DMatrix) -> NDArray[np.int64] | None:
    """Each row's query, from 0: in order of appearance, or of `qid` if the rows are shuffled."""
    sizes = matrix.get_group()
    if not len(sizes):
        return None
    ids, by_id = np.unique(matrix.get_uint_info("qid"), return_inverse=True)
    return by_id if len(ids) < len(sizes) else np.repeat(np.arange(len(sizes)), sizes)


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
