"""What a job's own process does: run the job on the cluster, and report to the service."""

import logging
import math
import os
import signal
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import dask.dataframe  # noqa: F401  (loaded once, before the fork)
from distributed import Client

import gpuhist_dist.dask.executor  # noqa: F401  (loaded once, before the fork)
from gpuhist_dist.booster import Booster
from gpuhist_dist.dask.cluster.security import LocalSecurity
from gpuhist_dist.dask.cluster.tasks import warnings_to
from gpuhist_dist.errors import GPUHistError, TrainingStopped
from gpuhist_dist.jobs.outcome import Outcome
from gpuhist_dist.jobs.runner import destination_of, run_job
from gpuhist_dist.jobs.spec import Job, ModelJob, TrainJob, TuneJob, parse_job
from gpuhist_dist.monitor import Monitor, Update
from gpuhist_dist.service.admission import confined
from gpuhist_dist.service.cluster import TIMEOUT_SECONDS, cluster_status
from gpuhist_dist.service.data_roots import DataRoots
from gpuhist_dist.service.messages import AttemptResult, JobLaunch, WorkersTaken
from gpuhist_dist.service.records import Importance, Result
from gpuhist_dist.service.state_folder import MODEL, PREDICTIONS
from gpuhist_dist.service.updates import UpdateSender, finite, storable, storable_trials
from gpuhist_dist.storage import open_to_read

MAX_IMPORTANCES = 50
MIN_SHARED_SECONDS = 2  # a shorter fit ends before the next job could have read its files
STOPPED = AttemptResult("interrupted", "the job's process was asked to stop")


class _JobMonitor(Monitor):
    def __init__(self, launch: JobLaunch, sender: UpdateSender) -> None:
        super().__init__(sender.report, launch.roots.check_files)
        self._sender, self._is_one_fit = sender, launch.fields.get("kind") == "train"

    def took_workers(self, count: int, seconds: float) -> None:
        if self._is_one_fit and seconds >= MIN_SHARED_SECONDS:
            self._sender.send(WorkersTaken(count))


def execute(launch: JobLaunch, service: Connection) -> None:
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    sender = UpdateSender(service)
    monitor = _JobMonitor(launch, sender)
    signal.signal(signal.SIGTERM, lambda *_: monitor.stop())
    client = connection = None
    try:
        security = LocalSecurity(pem) if (pem := launch.cluster.credentials) else None
        client = Client(launch.cluster.address, timeout=TIMEOUT_SECONDS, security=security)
        connection = client.scheduler_comm
        with warnings_to(lambda text: sender.report(Update("warning", text))):
            result = _run(launch, client, monitor)
    except TrainingStopped:
        result = STOPPED
    except Exception as error:
        # The checkpoint is saved, so a request to stop need not wait for a silent scheduler.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        result = STOPPED if monitor.stopping else _classify_error(error, launch, client, connection)
    sender.send(result)
    if client and result.kind != "interrupted":
        client.close()
    os._exit(0)


def _classify_error(
    error: Exception, launch: JobLaunch, client: Client | None, connection: Any
) -> AttemptResult:
    """A job has only failed if the cluster that it started on is still there."""
    now = cluster_status(client) if client else None
    if now is None or now.identity != launch.cluster.identity:
        return AttemptResult("interrupted", "the scheduler was lost")
    if client and client.scheduler_comm is not connection:  # Dask has reconnected
        return AttemptResult("interrupted", "the connection to the scheduler was lost")
    if not now.workers:
        return AttemptResult("interrupted", "the cluster lost all its workers")
    known = isinstance(error, GPUHistError)
    return AttemptResult(
        "failed", storable(str(error) if known else f"{type(error).__name__}: {error}")
    )


def _run(launch: JobLaunch, client: Client, monitor: Monitor) -> AttemptResult:
    job = confined(parse_job(launch.fields), launch.roots, launch.folder)
    if job.workers and job.workers > len(launch.workers):
        text = f"{job.workers} workers were asked for; the cluster has {len(launch.workers)}"
        monitor.report(Update("warning", text))
    if isinstance(job, ModelJob):
        return _train(job, launch, client, monitor)
    with launch.folder.writing_to(launch.job) as job_folder:
        with_out = job.model_copy(update={"out": job.out or str(job_folder / PREDICTIONS)})
        outcome = run_job(with_out, client, monitor)
    return _succeeded(outcome, None if job.out else PREDICTIONS, job.out, [])


def _train(
    job: TrainJob | TuneJob, launch: JobLaunch, client: Client, monitor: Monitor
) -> AttemptResult:
    """The model goes to the service, which can keep and serve it while its disk is full."""
    user_copy = destination_of(job) if job.out else None
    checkpoints = _named_checkpoint_dir(job, launch.roots) or launch.folder.checkpoints(launch.job)
    paths = {"out": f"memory://{MODEL}", "checkpoint_dir": str(checkpoints)}
    outcome = run_job(job.model_copy(update=paths), client, monitor)
    with open_to_read(outcome.out) as file:
        model = file.read()
    booster = Booster(model_file=bytearray(model))
    out, reason = job.out, ""
    try:
        if user_copy:
            confined(job, launch.roots, launch.folder)  # again, since a link may have changed
            with user_copy.open() as file:
                file.write(model if user_copy.suffix == ".json" else booster.save_raw("ubj"))
    except GPUHistError as error:
        out, reason = None, storable(f"{error}; the model can be downloaded from the service")
    finished = _succeeded(outcome, MODEL, out, _importances(booster))
    return finished._replace(kind="failed" if reason else "succeeded", reason=reason, model=model)


def _succeeded(
    outcome: Outcome, file: str | None, out: str | None, importances: list[Importance]
) -> AttemptResult:
    result = Result(
        file=file,
        out=out,
        rows=outcome.rows,
        rounds=outcome.rounds,
        base_rounds=outcome.base_rounds,
        objective=outcome.objective,
        importances=importances,
        trials=storable_trials(outcome.trials),
    )
    scores = {
        name: dict(zip(metrics, finite(metrics.values()), strict=True))
        for name, metrics in outcome.scores.items()
    }
    return AttemptResult("succeeded", "", result, scores)


def _named_checkpoint_dir(job: Job, roots: DataRoots) -> str | None:
    named = job.locations()
    location = named.get("checkpoint_dir") or named.get("params.checkpoint_dir")
    if location:
        roots.check_files(location, map(str, Path(location).glob("checkpoint*")))
    return location


def _importances(booster: Booster) -> list[Importance]:
    gains = booster.get_score(importance_type="total_gain")
    total = sum(gains.values())
    if not 0 < total < math.inf:
        return []
    best = sorted(gains, key=gains.__getitem__, reverse=True)[:MAX_IMPORTANCES]
    return [Importance(feature=storable(name), share=gains[name] / total) for name in best]
