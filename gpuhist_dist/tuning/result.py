"""What `tune` returns, made at the caller from the reports of the trials."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gpuhist_dist.backend import Backend
from gpuhist_dist.booster import Booster
from gpuhist_dist.collective.group import SingleRank
from gpuhist_dist.data.convert.targets import take_targets
from gpuhist_dist.data.rows import take_rows
from gpuhist_dist.data.shard import Batch, Shard
from gpuhist_dist.errors import GPUHistError
from gpuhist_dist.objectives import objective_for
from gpuhist_dist.params import Params, parse_params
from gpuhist_dist.training.folds import Order
from gpuhist_dist.tuning.blend import Weights, averaged, choose_weights
from gpuhist_dist.tuning.plan import SearchPlan
from gpuhist_dist.tuning.problem import MarginScorer, SearchProblem
from gpuhist_dist.tuning.trial import MAX_CANDIDATES, Trial, Trials, order

if TYPE_CHECKING:
    import pandas as pd

Floats = NDArray[np.float32]


@dataclasses.dataclass(frozen=True, eq=False)
class TuneResult:
    """The result of `tune`. Its fields can also be read as a dict's, like those of `dask.train`."""

    booster: Booster
    """One model: the average of the folds of the best trials."""
    params: dict[str, Any]
    """The best single trial's, for `train`."""
    rounds: int
    """That trial's number of rounds, for `train`."""
    trials: "pd.DataFrame"
    """Each trial's status, score, rounds, weight in `booster`, settings and error."""
    predictions: Floats | None
    """Out of fold, in the rows' order. None only if an interrupt left no finished trial in use."""
    metric: str
    score: float
    """Of `predictions`, as a mean over the folds. Choosing by it makes it a little optimistic."""
    _rows: list[dict[str, Any]]  # `trials`, as jobs report them

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]

    def __repr__(self) -> str:
        return f"<TuneResult of {len(self.trials)} trials: {self.metric} {self.score:.5g}>"


def trial_rows(problem: SearchProblem, trials: Trials, weights: Weights) -> list[dict[str, Any]]:
    """A dict for each trial that has started, which JSON can hold."""
    best = min(trials.values(), key=order, default=None)
    return [
        {
            "trial": number,
            "status": trial.status,
            "score": problem.score_of(trial.loss) if trial.best_rounds else None,
            "rounds": trial.best_rounds,
            "best": trial is best and trial.best_rounds > 0,
            "weight": weights.get(number, 0.0),
            "params": problem.settings[number],
            "error": trial.error,
        }
        for number, trial in sorted(trials.items())
    ]


class ResultMaker:
    """`batches` are the rows' features, which only a custom metric may ask for."""

    def __init__(
        self,
        plan: SearchPlan,
        problem: SearchProblem,
        batches: Callable[[], Iterable[Batch]],
        order: Order,
        backend: Backend,
    ) -> None:
        self._plan, self._problem, self._order, self._backend = plan, problem, order, backend
        self._whole = Shard(problem.blank.schema, problem.shape.n_rows, batches, problem.targets)

    def result(self, trials: Trials) -> TuneResult:
        problem = self._problem
        usable = sorted((own for own in map(self._with_trees, trials.values()) if own), key=order)
        if not usable:
            first = trials[min(trials)]
            raise GPUHistError(f"no trial gave a model; trial {first.number} failed: {first.error}")
        best, candidates = usable[0], [trial for trial in usable if trial.margins][:MAX_CANDIDATES]
        weights, loss, predictions = {best.number: 1.0}, best.loss, None
        with self._backend:
            blend = self._blend(candidates, trials) if candidates else None
            # After an interrupt the best trial may be one that was still running.
            if blend and (best.margins or blend[1] <= loss):
                weights, loss = blend
                predictions = self._predictions(_weighted_margins(trials, weights))
        params = self._params_of(best).given()
        booster = self._booster([each for each in usable if each.number in weights], weights)
        rows, scored = (
            trial_rows(problem, trials, weights),
            (problem.metric, problem.score_of(loss)),
        )
        return TuneResult(
            booster, params, best.best_rounds, _as_frame(rows), predictions, *scored, rows
        )

    def _params_of(self, trial: Trial) -> Params:
        fixed = self._plan.params.given() | {"checkpoint_dir": None}
        return parse_params(fixed | self._problem.settings[trial.number])

    def _with_trees(self, trial: Trial) -> Trial | None:
        """The trial as far as its trees have been reported, if any have."""
        if not trial.settled:
            rounds = trial.n_trees // self._problem.trees_in_round
            trial = dataclasses.replace(trial, losses=trial.losses[:rounds])
        return trial if trial.parts and trial.best_rounds else None

    def _blend(self, candidates: list[Trial], trials: Trials) -> tuple[Weights, float]:
        problem, backend = self._problem, self._backend
        # The blend stores the best trial's noise for survival:aft, and aft-nloglik depends on it.
        scoring = self._plan, problem.settings[candidates[0].number], problem.blank
        scorers = [
            MarginScorer(*scoring, self._rows(rows), backend, SingleRank())
            for rows in problem.held_out
        ]

        def loss_of(weights: Weights) -> float:
            for scorer, margins in zip(scorers, _weighted_margins(trials, weights), strict=True):
                backend.write(scorer.margins, margins)
            return problem.loss_of([scorer.score()[1] for scorer in scorers])

        sizes = {each.number: each.best_rounds * problem.trees_in_round for each in candidates}
        return choose_weights(sizes, loss_of, self._plan.max_trees or math.inf)

    def _rows(self, rows: NDArray[np.int64]) -> Shard:
        whole, targets = self._whole, take_targets(self._whole.targets, rows)
        taken = functools.cache(lambda: list(take_rows(whole, rows).batches()))
        return dataclasses.replace(whole, n_rows=len(rows), batches=taken, targets=targets)

    def _predictions(self, by_fold: list[Floats]) -> Floats:
        """A row that several folds hold out gets their mean margin, and one that none does NaN."""
        problem, blank = self._problem, self._problem.blank
        sums = np.zeros((problem.shape.n_rows, blank.n_outputs), np.float32)
        for rows, margins in zip(problem.held_out, by_fold, strict=True):
            np.add.at(sums, rows, margins.T)
        counts = np.bincount(np.concatenate(problem.held_out), minlength=len(sums))
        means = np.ascontiguousarray(sums.T / np.maximum(counts, 1).astype(np.float32))
        objective = objective_for(blank.objective, blank.objective_params)
        values = self._backend.read(
            objective.predictions(self._backend, self._backend.asarray(means))
        )
        values = np.where(counts > 0, values, np.float32(np.nan))
        values = values if self._order is None else values[:, np.argsort(self._order)]
        return values[0] if len(values) == 1 else np.ascontiguousarray(values.T)

    def _booster(self, members: list[Trial], weights: Weights) -> Booster:
        problem, models = self._problem, []
        for trial in members:
            trees = trial.trees()[: trial.best_rounds * problem.trees_in_round]
            folds = problem.fold_models(trial.base_scores, trees)
            models += [(model, weights[trial.number] / len(folds)) for model in folds]
        blend = averaged(models, uses_intercepts=problem.targets.base_margin is None)
        params = self._params_of(members[0])
        blend.objective_params = objective_for(params.objective, vars(params)).params
        return Booster._wrap(blend, params)


def _weighted_margins(trials: Trials, weights: Weights) -> list[Floats]:
    """By fold. NumPy's float32 sums and products are the same on every machine."""
    scaled = (
        [np.float32(weight) * margins for margins in trials[number].margins]
        for number, weight in sorted(weights.items())
    )
    return [functools.reduce(np.add, parts) for parts in zip(*scaled, strict=True)]


def _as_frame(rows: list[dict[str, Any]]) -> "pd.DataFrame":
    import pandas as pd

    frame = pd.DataFrame(rows).drop(columns="best").set_index("trial").astype({"score": float})
    settings = pd.DataFrame(frame.pop("params").tolist(), frame.index)
    errors = frame.pop("error")
    return frame.join(settings).join(errors)
