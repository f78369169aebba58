"""The caller's side of a run: it keeps the finished rounds, reports them and saves checkpoints.

    with Journal(params, rounds) as journal:
        booster = run(params, ..., resume=journal.progress, emit=journal.record)

On a cluster the journal lives at the client, is given rank 0's events in order, and its
`progress` starts each new attempt. An exception that leaves the block saves a checkpoint, and
carries the model so far as `.booster` and `.history`.
"""

import contextlib
import time
import warnings
from abc import ABC, abstractmethod
from typing import Any, Generic, Literal, Self

from gpuhist_dist.callback import History
from gpuhist_dist.collective.context import print_now
from gpuhist_dist.errors import GPUHistWarning, StorageError, TrainingStopped
from gpuhist_dist.monitor import Monitor, Update, current_monitor
from gpuhist_dist.params import Params
from gpuhist_dist.tracking import TrackedFit, current_fit
from gpuhist_dist.training.checkpoint import (
    CheckpointConflict,
    CheckpointFolder,
    CheckpointStore,
    State,
)
from gpuhist_dist.training.progress import Event, Round, RunState, add_scores

SECONDS_BETWEEN_CHECKPOINTS = 5.0
# A large model or a slow store stretches the interval, so that saving stays this share of a run.
SAVING_SHARE = 0.05


def _print_text(update: Update) -> None:
    if update.kind == "info":
        print_now(update.text)


def tracked_params(params: Params, rounds: int, patience: int | None) -> dict[str, Any]:
    """What an experiment tracker is told of a call to `train`."""
    stopping = {"early_stopping_rounds": patience} if patience else {}
    return params.given() | {"num_boost_round": rounds} | stopping


class BaseJournal(ABC, Generic[State]):
    """When to save, and what happens at the end: alike for `train` and `tune`."""

    def __init__(self, store: CheckpointFolder[State] | None) -> None:
        self._monitor, self._store = current_monitor.get() or Monitor(_print_text), store
        self._next_save = 0.0
        self._started = False
        self._writable = False  # known of the store, once this run has had reason to write

    @property
    @abstractmethod
    def progress(self) -> State | None: ...

    @abstractmethod
    def _attach(self, error: Any, saved: bool) -> None:
        """Put the work so far on the exception that ends it, if there is one."""

    def _check_writable(self) -> None:
        if self._store and not self._writable:
            self._store.check_writable()
        self._writable = True

    def _save_if_due(self) -> None:
        if self._store and time.monotonic() >= self._next_save:
            self._try_to_save()

    def check(self) -> None:
        """Raise TrainingStopped if a stop was asked for. Call it while waiting for events."""
        self._monitor.check()

    def save(self) -> None:
        began = time.monotonic()
        try:
            if self._store and (progress := self.progress):
                self._store.save(progress)
        finally:
            took = time.monotonic() - began
            self._next_save = began + max(SECONDS_BETWEEN_CHECKPOINTS, took / SAVING_SHARE)

    def _try_to_save(self, fatal: tuple[type[Exception], ...] = (CheckpointConflict,)) -> bool:
        try:
            self.save()
        except fatal:
            raise
        except StorageError as error:
            warnings.warn(f"{error}; the earlier checkpoints are kept", GPUHistWarning, 2)
            return False
        return self._store is not None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: Any, traceback: object) -> None:
        # Until the run starts, the loaded checkpoint may be another run's: leave it alone.
        if not self._started:
            return
        fatal: tuple[type[Exception], ...] = (CheckpointConflict,) if error is None else ()
        if isinstance(error, TrainingStopped) and self._monitor.stopping:
            fatal = (StorageError,)  # TrainingStopped would say that the run is safe
        try:
            # A finished run that was only read back has nothing to save.
            saved = self._writable and not isinstance(error, CheckpointConflict)
            saved = saved and self._try_to_save(fatal)
        except StorageError as failure:
            self._attach(failure, saved=False)
            raise
        self._attach(error, saved)


class Journal(BaseJournal[RunState]):
    def __init__(self, params: Params, rounds: int) -> None:
        super().__init__(CheckpointStore(params.checkpoint_dir) if params.checkpoint_dir else None)
        self._tracker = current_fit.get() or TrackedFit()
        self._rounds = rounds
        # The state at the last start, and the rounds since. It is only ever replaced or appended
        # to, so Ctrl-C cannot leave half a round in it.
        self._state: tuple[RunState | None, list[Round]] = (
            self._store.load(params) if self._store else None,
            [],
        )
        self._earlier_rounds = 0  # of the model that training continues from

    @property
    def progress(self) -> RunState | None:
        """The state after the last finished round, or None if the run has yet to start."""
        start, rounds = self._state
        if start is None:
            return None
        progress = start.copy()
        for finished in rounds:
            progress.add(finished)
        return progress

    def record(self, event: Event) -> None:
        if isinstance(event, str):
            self._monitor.note(event)
            return
        if isinstance(event, RunState):
            fresh = self._state[0] is None
            self._state = (event, [])
            if fresh:  # so that a checkpoint_dir that cannot be written fails at once
                self.save()
                self._writable = True
            elif event.epochs < self._rounds and not event.stopped:
                self._check_writable()
            self._started = True
            self._earlier_rounds = event.ensemble.n_rounds - event.epochs
            self._report("start", event.epochs, event.history, event.ensemble.attributes)
        else:
            self._state[1].append(event)
            self._check_writable()  # a run that a callback had stopped goes on
            for line in event.lines:
                self._monitor.note(line)
            history: History = {}
            add_scores(history, event.scores)
            self._report("advance", event.epoch + 1, history, event.attributes)
            self._save_if_due()
        self.check()

    def _report(
        self,
        kind: Literal["start", "advance"],
        done: int,
        history: History,
        attributes: dict[str, str],
    ) -> None:
        index = attributes.get("best_iteration", "")
        best = int(index) + 1 - self._earlier_rounds if index.isdecimal() else 0
        self._tracker.add_scores(done, history)
        self._monitor.report(
            Update(kind, "", "round", done, self._rounds, history, best if best > 0 else None)
        )

    def _attach(self, error: Any, saved: bool) -> None:
        progress = None if error is None else self.progress
        if progress is None or not (progress.epochs or isinstance(error, TrainingStopped)):
            return
        with contextlib.suppress(AttributeError):  # an exception class may be frozen
            error.booster, error.history = progress.booster(), progress.history
            error.add_note(
                f"The model after {progress.epochs} rounds is this exception's .booster"
                + (". The same call again resumes from there." if saved else ".")
            )
