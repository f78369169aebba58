"""How the caller of a job follows it, and stops it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from gpuhist_dist.errors import TrainingStopped

if TYPE_CHECKING:
    from gpuhist_dist.training.journal import Watcher

Scores = dict[str, dict[str, float]]  # by evaluation set, then metric
History = dict[str, dict[str, list[float]]]


@dataclass(frozen=True)
class Outcome:
    out: str
    rows: int
    objective: str
    rounds: int
    scores: Scores = field(default_factory=dict)  # of the model as it was saved
    history: History = field(default_factory=dict)


class Monitor:
    """Override what you need. It is called in the thread that runs the job.

    Warnings about the data and the cluster go through Python's `warnings`, not through here.
    """

    _stopping = False
    _watcher: "Watcher | None" = None

    def approve(self, location: str, paths: Sequence[str]) -> None:
        """The files that a location stands for, before any is opened. Raise to refuse them."""

    def note(self, text: str) -> None:
        """A line for the user, such as the objective that was inferred."""

    def start(self, done: int, total: int, history: History) -> None:
        """Boosting or predicting begins: after a restart again, and perhaps with rounds done."""

    def advance(self, done: int, total: int, scores: Scores) -> None:
        """A round is finished, or more rows are predicted."""

    def stop(self) -> None:
        """Have the job save a checkpoint and raise TrainingStopped. Safe from any thread."""
        self._stopping = True
        if self._watcher:
            self._watcher.stop()

    def check(self) -> None:
        if self._stopping:
            raise TrainingStopped("the job was stopped on request")

    def watcher(self, rounds: int) -> "Watcher":
        """What passes a training run's events on to this monitor."""
        from gpuhist_dist.training.journal import Watcher
        from gpuhist_dist.training.progress import Round

        def on_round(finished: Round) -> None:
            scores: Scores = {}
            for name, metric, score in finished.scores:
                scores.setdefault(name, {})[metric] = score
            self.advance(finished.epoch + 1, rounds, scores)

        self._watcher = Watcher(
            on_round, lambda state: self.start(state.epochs, rounds, state.history), self.note
        )
        self.check()
        return self._watcher
