"""The one path for progress: from the work, to whoever follows it and may stop it.

    with Monitor(print):  # is given every Update of the fits that this thread starts
        train(...)

Updates are made in the calling process, also when the work is done on a cluster.
"""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from gpuhist_dist.errors import TrainingStopped

current_monitor: ContextVar["Monitor | None"] = ContextVar("current_monitor", default=None)


@dataclass(frozen=True)
class Update:
    """A line of text, or a count of finished work.

    A count begins with "start", which comes again after each restart, perhaps with work done.
    "reading" counts the bytes of a long read of files, and has a text that says so.
    """

    kind: Literal["info", "warning", "start", "advance", "reading"]
    text: str = ""
    unit: Literal["round", "row", "trial"] = "round"
    done: int = 0
    total: int = 0
    # By evaluation set and metric, the scores of the rounds that end with round `done`: all of
    # them at a start, and otherwise those since the previous update.
    history: dict[str, dict[str, list[Any]]] = field(default_factory=dict)
    best_round: int | None = None  # early stopping's best so far, counted from 1
    # Of a search, each trial that has started: its "trial" number, "status", "score", "rounds",
    # whether it is the "best", its "weight" once there is a result, "params" and "error".
    trials: list[dict[str, Any]] = field(default_factory=list)


class Monitor:
    """`listener` is called in the thread that does the work, which waits for it.

    `approve` is given a job's location and the files it stands for, before any is opened. It
    raises to refuse them.
    """

    def __init__(
        self,
        listener: Callable[[Update], None] = lambda update: None,
        approve: Callable[[str, Sequence[str]], None] = lambda location, paths: None,
    ) -> None:
        self.report, self.approve = listener, approve
        self.stopping = False

    def note(self, text: str) -> None:
        self.report(Update("info", text))

    def took_workers(self, count: int, seconds: float) -> None:
        """An automatic layout leaves a cluster's other workers free, for about this long."""

    def stop(self) -> None:
        """Have the work save and raise TrainingStopped. Safe in a signal handler or any thread."""
        self.stopping = True

    def check(self) -> None:
        if self.stopping:
            raise TrainingStopped("training was stopped on request")

    def __enter__(self) -> Self:
        self.check()
        self._token = current_monitor.set(self)
        return self

    def __exit__(self, *error: object) -> None:
        current_monitor.reset(self._token)


def last_scores(history: dict[str, dict[str, list[Any]]]) -> dict[str, dict[str, Any]]:
    return {
        name: {metric: scores[-1] for metric, scores in metrics.items() if scores}
        for name, metrics in history.items()
    }
