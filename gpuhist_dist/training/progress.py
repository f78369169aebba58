"""What a run tells its caller, and the state from which it can go on. All of it pickles."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from gpuhist_dist.booster import Booster
from gpuhist_dist.callback import History
from gpuhist_dist.model.ensemble import Ensemble
from gpuhist_dist.model.tree import Tree
from gpuhist_dist.params import Params

Scores = list[tuple[str, str, Any]]  # evaluation set, metric, score


class Round(NamedTuple):
    """One finished round."""

    epoch: int  # counts the rounds of this call, from 0
    trees: list[Tree]
    outputs: list[int]
    scores: Scores
    lines: list[str]  # to print
    attributes: dict[str, str]  # all of the model's
    changes: dict[str, Any]  # the present value of each parameter that a callback ever changed
    stopped: bool  # a callback made this round the last
    weights: dict[int, float] | None = None  # those that it set, by tree number


@dataclass(eq=False)
class RunState:
    """Everything needed to go on to the result of an undisturbed run."""

    ensemble: Ensemble
    params: Params  # as the run began
    epochs: int = 0
    history: History = field(default_factory=dict)
    changes: dict[str, Any] = field(default_factory=dict)
    stopped: bool = False
    # False if read from a checkpoint. A callback's stop holds when Dask restarts the ranks, but
    # only early stopping holds when the user calls `train` again.
    same_call: bool = False
    # A hash of each of the run's inputs; computed only for checkpoints.
    fingerprint: dict[str, str] = field(default_factory=dict)

    def copy(self) -> "RunState":
        history = {
            name: {metric: list(scores) for metric, scores in metrics.items()}
            for name, metrics in self.history.items()
        }
        return replace(self, ensemble=self.ensemble.copy(), history=history)

    def add(self, finished: Round) -> None:
        self.ensemble.add_round(finished.trees, finished.outputs, finished.weights)
        self.ensemble.attributes = dict(finished.attributes)
        add_scores(self.history, finished.scores)
        self.epochs = finished.epoch + 1
        self.changes = finished.changes
        self.stopped, self.same_call = finished.stopped, True

    def booster(self) -> Booster:
        booster = Booster._wrap(self.ensemble, self.params.updated(self.changes))
        booster._history = self.history
        return booster


# A run emits a RunState before its first round, then each Round, then any closing lines of text.
Event = RunState | Round | str


def add_scores(history: History, scores: Scores) -> None:
    for name, metric, score in scores:
        history.setdefault(name, {}).setdefault(metric, []).append(score)


def differences(before: Params, after: Params) -> dict[str, Any]:
    old = vars(before)
    return {name: value for name, value in vars(after).items() if value != old[name]}
