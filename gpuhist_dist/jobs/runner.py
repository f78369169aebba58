"""The one way in which a job is run."""

from typing import TYPE_CHECKING

from gpuhist_dist.errors import ParameterError
from gpuhist_dist.jobs.executor import Executor, LocalExecutor
from gpuhist_dist.jobs.kinds.predict import predict_job
from gpuhist_dist.jobs.kinds.train import train_job
from gpuhist_dist.jobs.outcome import Outcome
from gpuhist_dist.jobs.output import Destination
from gpuhist_dist.jobs.spec import Job, TrainJob
from gpuhist_dist.monitor import Monitor
from gpuhist_dist.params import parse_params

if TYPE_CHECKING:
    from distributed import Client


def run_job(job: Job, client: "Client | None" = None, monitor: Monitor | None = None) -> Outcome:
    """Run a job on a client's cluster, or in this process, and write its result to `job.out`.

    To choose `out` or `checkpoint_dir` for a job, use `job.model_copy(update=...)`. A job that
    fails, or that `monitor.stop()` ends with TrainingStopped, leaves `out` as it was.
    """
    destination = destination_of(job)
    monitor = monitor or Monitor()
    place: Executor = LocalExecutor(monitor)
    if client is not None:
        from gpuhist_dist.jobs.cluster import OnCluster

        place = OnCluster(monitor, client, job.workers, parse_params(job.params).timeout)
    if isinstance(job, TrainJob):
        return train_job(job, place, destination)
    return predict_job(job, place, destination)


def destination_of(job: Job) -> Destination:
    """Raises if the result could not be written."""
    if job.out is None:
        raise ParameterError("out: name the file to write, as in --out FILE")
    inputs = [location for field, location in job.locations().items() if field != "out"]
    return Destination(job.out, inputs)
