"""The caller's side of a run: it keeps the finished rounds, prints the log and saves checkpoints.

    with Journal(params) as journal:
        booster = run(params, ..., resume=journal.progress, emit=journal.record)

On a cluster the journal lives at the client, is given rank 0's events in order, and its
`progress` starts each new attempt. An exception that leaves the block saves a checkpoint, and
carries the model so far as `.booster` and `.history`.
"""

import contextlib
import time
import warnings
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, Self

from gpuhist_dist.collective.context import print_now
from gpuhist_dist.errors import GPUHistWarning, StorageError, TrainingStopped
from gpuhist_dist.params import Params
from gpuhist_dist.training.checkpoint import CheckpointStore
from gpuhist_dist.training.progress import Event, Progress, Round

SECONDS_BETWEEN_CHECKPOINTS = 5.0
# A large model or a slow store stretches the interval, so that saving stays this share of a run.
SAVING_SHARE = 0.05

_watcher: ContextVar["Watcher | None"] = ContextVar("watcher", default=None)


class Watcher:
    """Follows the runs that this thread starts inside `with watcher:`, local or on a cluster."""

    def __init__(
        self,
        on_round: Callable[[Round], None] = lambda finished: None,
        on_start: Callable[[Progress], None] = lambda progress: None,
        log: Callable[[str], None] = print_now,
    ) -> None:
        self.on_round = on_round
        self.on_start = on_start  # called again whenever the run is resumed
        self.log = log
        self.stopping = False

    def stop(self) -> None:
        """Have the run save and raise TrainingStopped. Safe in a signal handler or any thread."""
        self.stopping = True

    def __enter__(self) -> Self:
        self._token = _watcher.set(self)
        return self

    def __exit__(self, *error: object) -> None:
        _watcher.reset(self._token)


class Journal:
    def __init__(self, params: Params) -> None:
        self._watcher = _watcher.get() or Watcher()
        self._store = CheckpointStore(params.checkpoint_dir) if params.checkpoint_dir else None
        # Only ever replaced or appended to, so Ctrl-C cannot leave half a round in it.
        self._record: tuple[Progress | None, list[Round]] = (
            self._store.load(params) if self._store else None,
            [],
        )
        self._next_save = 0.0
        self._began = False

    @property
    def progress(self) -> Progress | None:
        """The state after the last finished round, or None if the run has yet to start."""
        start, rounds = self._record
        if start is None:
            return None
        progress = start.copy()
        for finished in rounds:
            progress.add(finished)
        return progress

    def record(self, event: Event) -> None:
        if isinstance(event, str):
            self._watcher.log(event)
            return
        if isinstance(event, Progress):
            fresh = self._record[0] is None
            self._record = (event, [])
            if fresh:  # A store that cannot be written is an error now, not a surprise later.
                self.save()
            self._began = True
            self._watcher.on_start(event)
        else:
            self._record[1].append(event)
            for line in event.lines:
                self._watcher.log(line)
            self._watcher.on_round(event)
            if self._store and time.monotonic() >= self._next_save:
                self._try_to_save()
        self.check()

    def check(self) -> None:
        """Raise TrainingStopped if the watcher asked for that. Call it while waiting for events."""
        if self._watcher.stopping:
            raise TrainingStopped("training was stopped on request")

    def save(self) -> None:
        began = time.monotonic()
        try:
            if self._store and (progress := self.progress):
                self._store.save(progress)
        finally:
            took = time.monotonic() - began
            self._next_save = began + max(SECONDS_BETWEEN_CHECKPOINTS, took / SAVING_SHARE)

    def _try_to_save(self) -> bool:
        try:
            self.save()
        except StorageError as error:
            warnings.warn(f"{error}; the earlier checkpoints are kept", GPUHistWarning, 2)
            return False
        return self._store is not None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: Any, traceback: object) -> None:
        # A checkpoint that the run has not accepted is not this run's to write or to hand over.
        if not self._began:
            return
        if isinstance(error, TrainingStopped) and self._watcher.stopping:
            try:
                self.save()
            except StorageError as failure:  # TrainingStopped would say that the run is safe
                self._attach(failure, saved=False)
                raise
            self._attach(error, saved=self._store is not None)
        else:
            self._attach(error, saved=self._try_to_save())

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
