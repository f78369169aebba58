"""Why the result of a search may not be what its caller wanted."""

from collections.abc import Iterator

from gpuhist_dist.tuning.problem import SearchProblem
from gpuhist_dist.tuning.result import TuneResult
from gpuhist_dist.tuning.trial import Trials, order


def doubts(problem: SearchProblem, trials: Trials, result: TuneResult) -> Iterator[str]:
    """The text of each warning, for a search that ended with a model."""
    ranked = sorted(trials.values(), key=order)
    if failed := [trial for trial in ranked if trial.status == "failed"]:
        yield (
            f"{len(failed)} of {len(trials)} trials failed, and the search went on without "
            f"them; trial {failed[0].number}: {failed[0].error}"
        )
    losses = ranked[0].losses
    # Boosting improves nearly any metric at first, so this suggests a wrong guess.
    if not problem.direction_is_certain and len(losses) > 1 and losses[-1] >= losses[0]:
        yield (
            f"tune took {'higher' if problem.maximize else 'lower'} {problem.metric} to be better, "
            f"but in the best trial it went from {problem.score_of(losses[0]):.5g} to "
            f"{problem.score_of(losses[-1]):.5g}; if that is the wrong direction, pass "
            f"maximize={not problem.maximize}"
        )
    if all(trial.status != "finished" for trial in ranked):
        yield (
            f"the time budget ran out before any trial had finished, at round {len(losses):,} of "
            "the best, so the model may be weak; allow more time, or set a higher eta"
        )
    if all(len(tree) == 1 for tree in result.booster._ensemble.trees):
        yield (
            "no tree of the result has a split, so it ignores every column; check that the labels "
            "and the columns vary, or lower min_child_weight, gamma or reg_alpha"
        )
