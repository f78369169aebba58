"""Warns at the end of a fit that has learnt nothing, or has diverged."""

import math
import warnings

from gpuhist_dist import metrics
from gpuhist_dist.errors import GPUHistWarning
from gpuhist_dist.training.evaluation import model_margins
from gpuhist_dist.training.learner import Learner
from gpuhist_dist.training.session import Session

# Their default metrics are not the losses that they minimise.
UNSCORED_OBJECTIVES = ("rank:", "binary:hinge", "binary:logitraw")
# Sampling alone can raise the training loss a little on labels that are mostly noise.
MAX_RELATIVE_RISE = 0.25
# A fit on fewer rows only tries the program out, and nobody expects a split of it.
MIN_ROWS_TO_SPLIT = 4


def warn_of_failed_fit(session: Session, first_round: int) -> None:
    """Warn once, for the first model that failed. `first_round` is the first of this fit."""
    for learner in session.learners:
        learner.close()  # scoring then reuses the grower's memory
        if learner.ensemble.n_rounds > first_round and (
            message := _lack_of_rows(learner)
            or _divergence(learner, first_round)
            or _lack_of_splits(learner)
        ):
            if session.group.rank == 0:
                warnings.warn(message, GPUHistWarning, stacklevel=4)
            return


def _lack_of_rows(learner: Learner) -> str | None:
    empty = not learner.loss.labels.total_rows
    return "the training data has no rows, so its trees add nothing" if empty else None


def _lack_of_splits(learner: Learner) -> str | None:
    too_few = learner.loss.labels.total_rows < MIN_ROWS_TO_SPLIT
    if too_few or any(len(tree) > 1 for tree in learner.ensemble.trees):
        return None
    return (
        "no tree has a split, so the model ignores every column; check that the labels and the "
        "columns vary, or lower min_child_weight, gamma or reg_alpha"
    )


def _divergence(learner: Learner, first_round: int) -> str | None:
    """Compare the training loss with that of no trees, and that of the model before this fit."""
    loss, ensemble = learner.loss, learner.ensemble
    if learner.spec.custom_objective or loss.objective.name.startswith(UNSCORED_OBJECTIVES):
        return None
    if learner.data_changed(resumable=False):  # after the last round, so the margins are stale
        return None
    defaults = {"eval_metric": (), "disable_default_eval_metric": False}
    (name,) = metrics.names_for(loss.params.model_copy(update=defaults))
    evaluator = metrics.Evaluator([name], loss, loss.labels)
    after = evaluator.evaluate(learner.margins)[name]
    # The metric ignores scale_pos_weight, so it may rise by that factor while the loss falls.
    weight = loss.params.scale_pos_weight
    factor = max(weight, 1 / weight) if weight else math.inf
    spare = learner.gradients.reshape(2, *learner.margins.shape)[0]
    for rounds in sorted({0, first_round}):
        margins = model_margins(ensemble, learner.shard, loss.backend, rounds, out=spare)
        before = evaluator.evaluate(margins)[name]
        limit = before + abs(before) * (factor - 1 + MAX_RELATIVE_RISE) + 1e-6
        if after <= limit or not math.isfinite(limit):
            return None
    return (
        f"training diverged: {name} on the training rows rose from {before:.4g} to {after:.4g}; "
        "lower eta, set max_delta_step, or rescale the labels"
    )
