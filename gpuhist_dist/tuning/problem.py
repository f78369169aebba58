"""What all trials of a search have in common, once its rows have been seen."""

import dataclasses
import hashlib
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuhist_dist import objectives
from gpuhist_dist.backend import Array, Backend
from gpuhist_dist.callback import direction
from gpuhist_dist.collective.group import Group
from gpuhist_dist.collective.sums import exact_sums
from gpuhist_dist.data.gathering import gather_targets
from gpuhist_dist.data.shard import Shard, Targets
from gpuhist_dist.matrix import DMatrix
from gpuhist_dist.model.ensemble import Ensemble
from gpuhist_dist.model.tree import Tree
from gpuhist_dist.training.continuation import new_ensemble, set_objective
from gpuhist_dist.training.custom import no_features
from gpuhist_dist.training.evaluation import EvaluationSet, model_margins
from gpuhist_dist.training.fingerprint import fingerprint
from gpuhist_dist.training.folds import Order, Split
from gpuhist_dist.tuning.plan import SearchPlan
from gpuhist_dist.tuning.recipe import TableShape
from gpuhist_dist.tuning.state import SETTINGS_OF


@dataclasses.dataclass(frozen=True, eq=False)
class SearchProblem:
    """With this and the trials, the caller can make the result without the ranks."""

    blank: Ensemble  # a model of no trees
    outputs: list[int]  # of a round's trees
    shape: TableShape
    settings: list[dict[str, Any]]  # by trial
    metric: str
    maximize: bool
    direction_is_certain: bool
    targets: Targets  # of all rows, on the host
    held_out: list[NDArray[np.int64]]  # by fold, ascending
    fingerprint: dict[str, str]  # computed only for checkpoints

    @property
    def trees_in_round(self) -> int:
        """Of all folds."""
        return len(self.held_out) * len(self.outputs)

    def loss_of(self, scores: Sequence[float]) -> float:
        mean = math.fsum(scores) / len(scores) if all(map(math.isfinite, scores)) else math.nan
        return -mean if self.maximize else mean

    def score_of(self, loss: float) -> float:
        return -loss if self.maximize else loss

    def fold_models(
        self, base_scores: Sequence[Sequence[float]], trees: list[Tree]
    ) -> list[Ensemble]:
        """From a trial's trees, which are by round and then by fold."""
        models = [
            dataclasses.replace(self.blank, base_score=tuple(own)).copy() for own in base_scores
        ]
        for step, first in enumerate(range(0, len(trees), width := len(self.outputs))):
            models[step % len(models)].add_round(trees[first : first + width], self.outputs)
        return models


class MarginScorer:
    """Scores any margins of these rows by the search's metric, as a trial of `settings` would."""

    def __init__(
        self,
        plan: SearchPlan,
        settings: dict[str, Any],
        blank: Ensemble,
        shard: Shard,
        backend: Backend,
        group: Group,
    ) -> None:
        loss = objectives.bind(plan.trial_params(settings), shard, backend, group, custom=True)
        scoring = loss, None, plan.custom_metric, False
        self._set = EvaluationSet(DMatrix._wrap(shard), "held out", blank, *scoring)
        self.margins: Array = self._set.margins  # at first, those of no trees

    def score(self) -> tuple[str, float]:
        scorer = self._set.custom or self._set.evaluator
        return list(scorer.evaluate(self.margins).items())[-1]


def study(
    plan: SearchPlan, whole: Shard, order: Order, backend: Backend, group: Group, remote: bool
) -> tuple[SearchProblem, list[Split]]:
    """All ranks call this together. What would fail in every trial fails here."""
    params, schema = plan.params, whole.schema
    loss = objectives.bind(params, whole, backend, group)
    blank = new_ensemble(whole, loss)
    set_objective(blank, loss)
    rule = plan.rule.for_objective(params.objective)
    splits = rule.splits(whole, order, backend, group)
    n_trees = 1 if params.has_vector_leaves(loss.n_outputs) else loss.n_outputs
    outputs = np.repeat(range(n_trees), params.num_parallel_tree).tolist()
    shape = TableShape(
        loss.labels.total_rows,
        schema.n_features,
        (schema.types or ()).count("c"),
        loss.n_outputs,
        params.objective,
        plan.max_rounds(len(splits), len(outputs)),
        loss.labels.total_weight / loss.labels.total_rows,
        _mean_hessian(blank, whole, loss),
    )
    settings = plan.all_settings(shape)
    # A remote caller will score the blend without features, so a metric must not need them.
    scored = dataclasses.replace(whole, batches=no_features) if remote else whole
    metric, score = MarginScorer(plan, {}, blank, scored, backend, group).score()
    maximize, certain = direction(metric, score, plan.maximize)
    held_out = [np.flatnonzero(rows) if rows.dtype == bool else np.sort(rows) for _, rows in splits]
    hashes = {}
    if params.checkpoint_dir:
        hashes = fingerprint(
            params, DMatrix._wrap(whole), [], None, [plan.custom_metric], [], group
        )
        hashes |= {
            "folds": _digest(*(rows.tobytes() for split in splits for rows in split)),
            "direction of the metric": str(maximize),
            "max_trees": str(plan.max_trees),
            **{f"{SETTINGS_OF}{k}": repr(own) for k, own in enumerate(settings)},
        }
    targets = gather_targets(whole, backend, group)
    fields = blank, outputs, shape, settings, metric, maximize, certain, targets, held_out, hashes
    return SearchProblem(*fields), splits


def _mean_hessian(blank: Ensemble, whole: Shard, loss: objectives.Loss) -> float:
    margins = model_margins(blank, whole, loss.backend)
    gradients = loss.backend.empty((*margins.shape, 2), np.float32)
    loss.gradients(margins, gradients, 0)
    (total,) = exact_sums(loss.backend, loss.group, [(gradients[..., 1].flatten(), None)])
    return total / (loss.labels.total_rows * loss.n_outputs)


def _digest(*parts: bytes) -> str:
    return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).hexdigest()
