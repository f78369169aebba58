"""One attempt at a job, seen from the service: start its process and store its updates."""

import contextlib
import signal
import time
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess

from gpuhist_dist.monitor import Update
from gpuhist_dist.service.messages import AttemptResult, JobLaunch
from gpuhist_dist.service.processes import start_child
from gpuhist_dist.service.store import Store

CHECK_SECONDS = 0.1
# How long a job may take to save its checkpoint, once it is asked to stop.
STOPPING_SECONDS = 20


def _execute(service: Connection, launch: JobLaunch) -> None:
    from gpuhist_dist.service.execution import execute  # the service itself must not load Dask

    execute(launch, service)


class JobProcess:
    def __init__(self, launch: JobLaunch, store: Store) -> None:
        self.launch, self._store = launch, store
        self.stop_reason: str | None = None
        self.max_done = 0
        self._started: set[str] = set()  # the units whose count has begun

    def stop(self, reason: str) -> None:
        """Safe from any thread."""
        self.stop_reason = self.stop_reason or reason

    def run(self) -> AttemptResult:
        try:
            process, pipe = start_child(_execute, self.launch)
        except OSError as error:
            return AttemptResult("interrupted", f"the job's process could not start: {error}")
        with pipe:
            try:
                result = self._listen(process, pipe)
                process.join(1)
            finally:
                process.kill()
                process.join()
        result = result or AttemptResult("interrupted", _exit_reason(process.exitcode or 0))
        process.close()
        if self.stop_reason and result.kind != "succeeded":
            return AttemptResult("interrupted", self.stop_reason)
        return result

    def _listen(self, process: BaseProcess, pipe: Connection) -> AttemptResult | None:
        deadline = None
        with contextlib.suppress(EOFError, OSError):
            while deadline is None or time.monotonic() < deadline:
                if self.stop_reason and deadline is None:
                    process.terminate()
                    deadline = time.monotonic() + STOPPING_SECONDS
                if pipe.poll(CHECK_SECONDS):
                    if isinstance(message := pipe.recv(), AttemptResult):
                        return message
                    self._record(message)
        return None

    def _record(self, update: Update) -> None:
        job, store = self.launch.job, self._store
        if update.kind in ("info", "warning"):
            store.log(job, update.kind, update.text)
            return
        if update.kind == "start":
            if update.unit in self._started:  # training went on after the loss of a worker
                store.count_restart(job)
            self._started.add(update.unit)
            if update.done:
                store.log(job, "info", f"Resuming after {update.unit} {update.done:,}")
        self.max_done = max(self.max_done, update.done)
        store.advance(job, update)


def _exit_reason(code: int) -> str:
    if code == -signal.SIGKILL:
        return "the job's process was killed, perhaps for lack of memory"
    return f"the job's process ended with {f'signal {-code}' if code < 0 else f'status {code}'}"
