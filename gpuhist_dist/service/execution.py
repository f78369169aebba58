"""What a job's own process does: run the job on the cluster, and report to the service."""

import contextlib
import logging
import math
import os
import signal
import threading
import time
from collections.abc import Iterable, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from distributed import Client

import gpuhist_dist.jobs.cluster  # noqa: F401  (loaded once, before the fork)
from gpuhist_dist.booster import Booster
from gpuhist_dist.dask.cluster.tasks import warnings_to
from gpuhist_dist.errors import GPUHistError, TrainingStopped
from gpuhist_dist.jobs.models import load_booster
from gpuhist_dist.jobs.monitor import History, Monitor, Outcome, Scores
from gpuhist_dist.jobs.runner import destination_of, run_job
from gpuhist_dist.jobs.spec import Job, TrainJob, parse_job
from gpuhist_dist.service.admission import confined
from gpuhist_dist.service.attempt import JobLaunch, Verdict
from gpuhist_dist.service.cluster import ANSWER_SECONDS, sight
from gpuhist_dist.service.folder import MODEL, PREDICTIONS
from gpuhist_dist.service.records import Importance, Result
from gpuhist_dist.service.roots import Roots

# Rounds that finish within this time make one event, and so one write to the store.
BATCH_SECONDS = 0.25
IMPORTANCES_KEPT = 50
MAX_TEXT_LENGTH = 4000
STOPPED = Verdict("interrupted", "the job's process was asked to stop")


class Reporter(Monitor):
    def __init__(self, service: Connection, roots: Roots) -> None:
        self._service, self._roots = service, roots
        self._lock = threading.RLock()
        self._unsent: tuple[int, int, int, dict[str, Any]] | None = None
        self._started = False
        threading.Thread(target=self._flush_regularly, daemon=True).start()

    @property
    def stopping(self) -> bool:
        return self._stopping

    def send(self, message: Any) -> None:
        with self._lock:
            self._flush()
            self._service.send(message)

    def _flush(self) -> None:
        with self._lock:
            if self._unsent:
                self._service.send(("progress", *self._unsent))
            self._unsent = None

    def _flush_regularly(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                time.sleep(BATCH_SECONDS)
                self._flush()

    def approve(self, location: str, paths: Sequence[str]) -> None:
        self._roots.check_found(location, paths)

    def note(self, text: str) -> None:
        self.send(("info", _storable(text)))

    def warn(self, text: str) -> None:
        self.send(("warning", _storable(text)))

    def start(self, done: int, total: int, history: History) -> None:
        if self._started:
            self.send(("restart",))
        self._started = True
        if done:
            self.note(f"Resuming after round {done:,}")
        curves = {
            name: {metric: _finite(scores) for metric, scores in metrics.items()}
            for name, metrics in history.items()
        }
        self.send(("progress", done, total, 0, curves))

    def advance(self, done: int, total: int, scores: Scores) -> None:
        with self._lock:
            first, curves = self._unsent[2:] if self._unsent else (done - 1 if scores else 0, {})
            for name, metrics in scores.items():
                for metric, score in metrics.items():
                    curves.setdefault(name, {}).setdefault(metric, []).extend(_finite([score]))
            self._unsent = (done, total, first, curves)


def execute(order: JobLaunch, service: Connection) -> None:
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    reporter = Reporter(service, order.roots)
    signal.signal(signal.SIGTERM, lambda *_: reporter.stop())
    client = connection = None
    try:
        client = Client(order.cluster.address, timeout=ANSWER_SECONDS)
        connection = client.scheduler_comm
        with warnings_to(reporter.warn):
            verdict = Verdict("succeeded", _run(order, client, reporter))
    except TrainingStopped:
        verdict = STOPPED
    except Exception as error:
        # The checkpoint is saved, so a request to stop need not wait for a silent scheduler.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        verdict = STOPPED if reporter.stopping else _blame(error, order, client, connection)
    reporter.send(verdict)
    if client and verdict.kind != "interrupted":
        client.close()
    os._exit(0)


def _blame(error: Exception, order: JobLaunch, client: Client | None, connection: Any) -> Verdict:
    """A job has only failed if the cluster that it started on is still there."""
    now = sight(client) if client else None
    if now is None or now.identity != order.cluster.identity:
        return Verdict("interrupted", "the scheduler was lost")
    if client and client.scheduler_comm is not connection:  # Dask has quietly made another
        return Verdict("interrupted", "the connection to the scheduler was lost")
    if not now.workers:
        return Verdict("interrupted", "the cluster lost all its workers")
    known = isinstance(error, GPUHistError)
    return Verdict("failed", _storable(str(error) if known else f"{type(error).__name__}: {error}"))


def _run(order: JobLaunch, client: Client, reporter: Reporter) -> tuple[Result, dict[str, Any]]:
    job = confined(parse_job(order.fields), order.roots, order.folder)
    if job.workers and job.workers > len(order.workers):
        reporter.warn(f"{job.workers} workers were asked for; the cluster has {len(order.workers)}")
    home = order.folder.of(order.job)
    home.mkdir(exist_ok=True)
    if isinstance(job, TrainJob):
        outcome, importances = _train(job, order, client, reporter)
        file: str | None = MODEL
    else:
        own = job.model_copy(update={"out": job.out or str(home / PREDICTIONS)})
        outcome, importances = run_job(own, client, reporter), []
        file = None if job.out else PREDICTIONS
    for folder in (home, home.parent):
        _sync(folder)
    result = Result(
        file=file,
        out=job.out,
        rows=outcome.rows,
        rounds=outcome.rounds,
        objective=outcome.objective,
        importances=importances,
    )
    scores = {
        name: dict(zip(metrics, _finite(metrics.values()), strict=True))
        for name, metrics in outcome.scores.items()
    }
    return result, scores


def _train(
    job: TrainJob, order: JobLaunch, client: Client, reporter: Reporter
) -> tuple[Outcome, list[Importance]]:
    copy = destination_of(job) if job.out else None
    checkpoints = _own_checkpoints(job, order.roots) or order.folder.checkpoints(order.job)
    kept = {"out": str(order.folder.of(order.job) / MODEL), "checkpoint_dir": str(checkpoints)}
    outcome = run_job(job.model_copy(update=kept), client, reporter)
    booster = load_booster(outcome.out)
    if copy:
        confined(job, order.roots, order.folder)  # hours may have passed
        with copy.open() as file:
            file.write(booster.save_raw("json" if copy.suffix == ".json" else "ubj"))
    return outcome, _importances(booster)


def _own_checkpoints(job: Job, roots: Roots) -> str | None:
    named = job.locations()
    place = named.get("checkpoint_dir") or named.get("params.checkpoint_dir")
    if place:
        roots.check_found(place, map(str, Path(place).glob("checkpoint*")))
    return place


def _importances(booster: Booster) -> list[Importance]:
    gains = booster.get_score(importance_type="total_gain")
    total = sum(gains.values())
    if not 0 < total < math.inf:
        return []
    best = sorted(gains, key=gains.__getitem__, reverse=True)[:IMPORTANCES_KEPT]
    return [Importance(feature=_storable(name), share=gains[name] / total) for name in best]


def _sync(folder: Path) -> None:
    """The store must not say that there is a result which a power cut could still undo."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _finite(scores: Iterable[float]) -> list[float | None]:
    return [float(score) if math.isfinite(score) else None for score in scores]


def _storable(text: str) -> str:
    """A file's name need not be Unicode, and a cell can be of any length."""
    return text[:MAX_TEXT_LENGTH].encode(errors="backslashreplace").decode()
