"""What a job's own process does: run the job on the cluster, and report to the service."""

import logging
import math
import os
import signal
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from distributed import Client

import gpuhist_dist.jobs.cluster  # noqa: F401  (loaded once, before the fork)
from gpuhist_dist.booster import Booster
from gpuhist_dist.dask.cluster.tasks import warnings_to
from gpuhist_dist.errors import GPUHistError, TrainingStopped
from gpuhist_dist.jobs.models import load_booster
from gpuhist_dist.jobs.outcome import Outcome
from gpuhist_dist.jobs.runner import destination_of, run_job
from gpuhist_dist.jobs.spec import Job, TrainJob, parse_job
from gpuhist_dist.monitor import Monitor, Update
from gpuhist_dist.service.admission import confined
from gpuhist_dist.service.attempt import JobLaunch, Verdict
from gpuhist_dist.service.cluster import ANSWER_SECONDS, sight
from gpuhist_dist.service.folder import MODEL, PREDICTIONS
from gpuhist_dist.service.records import Importance, Result
from gpuhist_dist.service.roots import Roots
from gpuhist_dist.service.updates import UpdateSender, finite, storable

IMPORTANCES_KEPT = 50
STOPPED = Verdict("interrupted", "the job's process was asked to stop")


def execute(order: JobLaunch, service: Connection) -> None:
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    sender = UpdateSender(service)
    monitor = Monitor(sender.report, order.roots.check_found)
    signal.signal(signal.SIGTERM, lambda *_: monitor.stop())
    client = connection = None
    try:
        client = Client(order.cluster.address, timeout=ANSWER_SECONDS)
        connection = client.scheduler_comm
        with warnings_to(lambda text: sender.report(Update("warning", text))):
            verdict = Verdict("succeeded", _run(order, client, monitor))
    except TrainingStopped:
        verdict = STOPPED
    except Exception as error:
        # The checkpoint is saved, so a request to stop need not wait for a silent scheduler.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        verdict = STOPPED if monitor.stopping else _blame(error, order, client, connection)
    sender.send(verdict)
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
    return Verdict("failed", storable(str(error) if known else f"{type(error).__name__}: {error}"))


def _run(order: JobLaunch, client: Client, monitor: Monitor) -> tuple[Result, dict[str, Any]]:
    job = confined(parse_job(order.fields), order.roots, order.folder)
    if job.workers and job.workers > len(order.workers):
        text = f"{job.workers} workers were asked for; the cluster has {len(order.workers)}"
        monitor.report(Update("warning", text))
    home = order.folder.of(order.job)
    home.mkdir(exist_ok=True)
    if isinstance(job, TrainJob):
        outcome, importances = _train(job, order, client, monitor)
        file: str | None = MODEL
    else:
        own = job.model_copy(update={"out": job.out or str(home / PREDICTIONS)})
        outcome, importances = run_job(own, client, monitor), []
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
        name: dict(zip(metrics, finite(metrics.values()), strict=True))
        for name, metrics in outcome.scores.items()
    }
    return result, scores


def _train(
    job: TrainJob, order: JobLaunch, client: Client, monitor: Monitor
) -> tuple[Outcome, list[Importance]]:
    copy = destination_of(job) if job.out else None
    checkpoints = _own_checkpoints(job, order.roots) or order.folder.checkpoints(order.job)
    kept = {"out": str(order.folder.of(order.job) / MODEL), "checkpoint_dir": str(checkpoints)}
    outcome = run_job(job.model_copy(update=kept), client, monitor)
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
    return [Importance(feature=storable(name), share=gains[name] / total) for name in best]


def _sync(folder: Path) -> None:
    """The store must not say that there is a result which a power cut could still undo."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
