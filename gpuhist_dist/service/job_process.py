"""One attempt at a job, in the service: a thread starts its process and stores its updates."""

import collections
import contextlib
import dataclasses
import signal
import threading
from collections.abc import Callable
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any, Literal

from gpuhist_dist.errors import StorageError
from gpuhist_dist.monitor import Update
from gpuhist_dist.service.messages import AttemptResult, JobLaunch, WorkersTaken
from gpuhist_dist.service.processes import start_child
from gpuhist_dist.service.store import Store

EXIT_SECONDS = 1


def _execute(service: Connection, launch: JobLaunch) -> None:
    from gpuhist_dist.service.execution import execute  # the service itself must not load Dask

    execute(launch, service)


class JobProcess:
    """The thread calls `on_heard` with the work done, at each sign of life, `on_layout` with the
    number of workers if the job leaves some, and last `on_ended`."""

    def __init__(
        self,
        launch: JobLaunch,
        store: Store,
        on_heard: Callable[[int], None],
        on_layout: Callable[[int], None],
        on_ended: Callable[[AttemptResult], None],
    ) -> None:
        self._launch, self._store, self._on_heard = launch, store, on_heard
        self._on_layout = on_layout
        self._unstored: collections.deque[Update] = collections.deque()
        self._started: set[str] = set()  # the units whose count has begun
        self._tenths_read = 0
        self._trials: dict[int, dict[str, Any]] = {}  # as they were last stored
        self._process: BaseProcess | None = None
        self._lock = threading.Lock()
        self._stopping = False
        threading.Thread(target=lambda: on_ended(self._run()), name=f"job {launch.job}").start()

    def send_signal(self, action: Literal["terminate", "kill"]) -> None:
        with self._lock:
            self._stopping = True
            if self._process:
                getattr(self._process, action)()

    def store_updates(self) -> None:
        """Those that meet a full disk are kept, in order, and the job goes on."""
        while self._unstored:
            self._record(self._unstored[0])
            self._unstored.popleft()

    def _run(self) -> AttemptResult:
        try:
            process, pipe = start_child(_execute, self._launch)
        except OSError as error:
            return AttemptResult("interrupted", f"the job's process could not start: {error}")
        with self._lock:
            self._process = process
            if self._stopping:
                process.kill()
        with pipe:
            result = self._listen(process, pipe)
            process.join(EXIT_SECONDS)
        self.send_signal("kill")
        process.join()
        with self._lock, contextlib.closing(process):
            self._process = None
            return result or AttemptResult("interrupted", _exit_reason(process.exitcode or 0))

    def _listen(self, process: BaseProcess, pipe: Connection) -> AttemptResult | None:
        """The dispatcher keeps the deadline, and ends this wait by killing the process."""
        with contextlib.suppress(Exception):  # a message that is cut short can raise almost any
            while pipe in wait([pipe, process.sentinel]):
                if isinstance(message := pipe.recv(), AttemptResult):
                    return message
                if isinstance(message, WorkersTaken):
                    self._on_layout(message.number)
                    continue
                self._on_heard(message.done if message and message.kind != "reading" else 0)
                self._unstored += [message] if message else []
                with contextlib.suppress(StorageError):
                    self.store_updates()
        return None

    def _record(self, update: Update) -> None:
        job, store = self._launch.job, self._store
        if update.kind in ("info", "warning"):
            store.log(job, update.kind, update.text)
            return
        if update.kind == "reading":
            before, self._tenths_read = self._tenths_read, 10 * update.done // max(update.total, 1)
            if before != self._tenths_read:
                store.log(job, "info", update.text)
            return
        # A count that begins again means that training went on after the loss of a worker.
        restarted = update.kind == "start" and update.unit in self._started
        known = {} if update.kind == "start" else self._trials
        changed = [trial for trial in update.trials if trial != known.get(trial["trial"])]
        store.advance(job, dataclasses.replace(update, trials=changed), restarted)
        self._trials = {trial["trial"]: trial for trial in update.trials}
        self._started.add(update.unit)


def _exit_reason(code: int) -> str:
    if code == -signal.SIGKILL:
        return "the job's process was killed, perhaps for lack of memory"
    return f"the job's process ended with {f'signal {-code}' if code < 0 else f'status {code}'}"
