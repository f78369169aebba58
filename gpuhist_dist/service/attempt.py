"""One attempt at a job: its process, and what that process tells the store."""

import contextlib
import logging
import multiprocessing
import multiprocessing.forkserver
import signal
import time
from dataclasses import dataclass
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any, NamedTuple

from gpuhist_dist.monitor import Update
from gpuhist_dist.service.children import live_and_die_with_parent
from gpuhist_dist.service.cluster import ClusterStatus
from gpuhist_dist.service.folder import StateFolder
from gpuhist_dist.service.roots import Roots
from gpuhist_dist.service.store import Store

CHECK_SECONDS = 0.1
# How long a job may take to save its checkpoint, once it is asked to stop.
STOPPING_SECONDS = 20

log = logging.getLogger(__package__)


@dataclass(frozen=True)
class JobLaunch:
    """All that a job's process is told."""

    job: str
    fields: dict[str, Any]
    workers: tuple[str, ...]
    cluster: ClusterStatus
    roots: Roots
    folder: StateFolder


class Verdict(NamedTuple):
    kind: str  # "succeeded", "failed" or "interrupted"
    details: Any  # the result and the scores, or the reason


def warm_up() -> None:
    """Jobs' processes are forked from one that has done the imports, which take seconds."""
    multiprocessing.forkserver.set_forkserver_preload([f"{__package__}.execution"])
    multiprocessing.forkserver.ensure_running()


def _execute(order: JobLaunch, service: Connection) -> None:
    live_and_die_with_parent()
    from gpuhist_dist.service.execution import execute

    execute(order, service)


class Attempt:
    def __init__(self, order: JobLaunch, store: Store) -> None:
        self.order, self._store = order, store
        self.stopped_for: str | None = None
        self.furthest = 0
        self._started: set[str] = set()  # the units whose count has begun

    def stop(self, reason: str) -> None:
        """Safe from any thread."""
        self.stopped_for = self.stopped_for or reason

    def run(self) -> Verdict:
        context = multiprocessing.get_context("forkserver")
        ours, theirs = context.Pipe(duplex=False)
        process = context.Process(target=_execute, args=(self.order, theirs))
        with ours, theirs:
            try:
                process.start()
            except (OSError, EOFError) as error:
                return Verdict("interrupted", f"the job's process could not start: {error}")
            theirs.close()
            try:
                verdict = self._listen(process, ours)
                process.join(1)
            finally:
                process.kill()
                process.join()
        verdict = verdict or Verdict("interrupted", _cause_of_death(process.exitcode or 0))
        process.close()
        if self.stopped_for and verdict.kind != "succeeded":
            return Verdict("interrupted", self.stopped_for)
        return verdict

    def _listen(self, process: BaseProcess, line: Connection) -> Verdict | None:
        deadline = None
        with contextlib.suppress(EOFError, OSError):
            while deadline is None or time.monotonic() < deadline:
                if self.stopped_for and deadline is None:
                    process.terminate()
                    deadline = time.monotonic() + STOPPING_SECONDS
                if line.poll(CHECK_SECONDS):
                    if isinstance(message := line.recv(), Verdict):
                        return message
                    self._record(message)
        return None

    def _record(self, update: Update) -> None:
        job, store = self.order.job, self._store
        if update.kind in ("info", "warning"):
            store.log(job, update.kind, update.text)
            return
        if update.kind == "start":
            if update.unit in self._started:
                store.count_restart(job)
            self._started.add(update.unit)
            if update.done:
                store.log(job, "info", f"Resuming after {update.unit} {update.done:,}")
        self.furthest = max(self.furthest, update.done)
        store.advance(job, update)


def _cause_of_death(code: int) -> str:
    if code == -signal.SIGKILL:
        return "the job's process was killed, perhaps for lack of memory"
    return f"the job's process ended with {f'signal {-code}' if code < 0 else f'status {code}'}"
