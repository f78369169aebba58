"""The ranker."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np

from gpuhist_dist.errors import DataError
from gpuhist_dist.estimators.base import Dataset, GPUHistModel, IterationRange, eval_datasets
from gpuhist_dist.matrix import DMatrix
from gpuhist_dist.training.stepping import score_model


class GPUHistRanker(GPUHistModel):
    """Boosted trees that order the rows of each query. See GPUHistModel for the keywords."""

    _defaults: ClassVar = GPUHistModel._defaults | {"objective": "rank:ndcg"}
    _saved_type = "ranker"

    def fit(  # type: ignore[override]  # XGBoost puts the queries before the weights
        self,
        X: Any,
        y: Any,
        group: Any = None,
        qid: Any = None,
        sample_weight: Any = None,
        base_margin: Any = None,
        eval_set: Sequence[tuple[Any, Any]] | None = None,
        eval_group: Sequence[Any] | None = None,
        eval_qid: Sequence[Any] | None = None,
        verbose: bool | int | None = True,
        xgb_model: Any = None,
        sample_weight_eval_set: Sequence[Any] | None = None,
        base_margin_eval_set: Sequence[Any] | None = None,
        feature_weights: Any = None,
    ) -> Self:
        """Queries are given by their sizes in `group`, by `qid`, or by a column "qid" of X."""
        rows = {"data": X, "label": y, "weight": sample_weight, "base_margin": base_margin}
        rows |= {"group": group, "qid": qid}
        sets = eval_datasets(
            eval_set,
            weight=sample_weight_eval_set,
            base_margin=base_margin_eval_set,
            group=eval_group,
            qid=eval_qid,
        )
        training = _with_queries(rows, "group or qid")
        sets = [
            dict(training)
            if all(each[name] is rows[name] for name in rows)
            else _with_queries(each, "eval_group or eval_qid")
            for each in sets
        ]
        return self._fit(training, sets, verbose, xgb_model, feature_weights)

    def _tune(self, rows: Dataset, trials: int, options: dict[str, Any]) -> Self:
        """`tune` takes `group` and `qid` as `fit` does."""
        queries = {name: options.pop(name, None) for name in ("group", "qid")}
        return super()._tune(_with_queries(rows | queries, "group or qid"), trials, options)

    def _predict(
        self, X: Any, margin: bool, validate: bool, base: Any, rounds: IterationRange
    ) -> Any:
        return super()._predict(_split_qid(X)[0], margin, validate, base, rounds)

    def apply(self, X: Any, iteration_range: IterationRange = None) -> Any:
        return super().apply(_split_qid(X)[0], iteration_range)

    def score(self, X: Any, y: Any) -> float:
        """The last of `eval_metric`, or the objective's own metric, over X's column "qid"."""
        qid = _split_qid(X)[1]
        if qid is None:
            raise DataError("score needs X to be a frame with the queries in a column 'qid'")
        y, qid, margins = self._for_scoring(X, y, qid, self.predict(X, output_margin=True))
        # With the margins known, a model of no trees over a column of zeros has the same scores.
        order = np.argsort(qid, kind="stable")
        rows = DMatrix(np.zeros((len(y), 1)), y[order], qid=qid[order], base_margin=margins[order])
        params, functions = self._training_arguments()
        return score_model(None, params, [(rows, "score")], functions.get("custom_metric"))[-1][2]


def _split_qid(X: Any) -> tuple[Any, Any]:
    """X without its column of query ids, and that column if it has one."""
    arrow = hasattr(type(X), "column_names")
    names = list(X.column_names if arrow else getattr(X, "columns", ()))
    if "qid" not in names:
        return X, None
    names.remove("qid")
    return X.select(names) if arrow else X[names], X["qid"]


def _with_queries(rows: Dataset, arguments: str) -> Dataset:
    data, column = _split_qid(rows["data"])
    given = [each for each in (column, rows["group"], rows["qid"]) if each is not None]
    if len(given) != 1:
        raise DataError(f"give the queries once: as {arguments}, or as a column 'qid' of X")
    return rows if column is None else rows | {"data": data, "qid": column}
