"""The one way in which a job is run."""

import importlib
from typing import TYPE_CHECKING

from gpuhist_dist.data.files.advice import Naming, options_named_as
from gpuhist_dist.errors import ParameterError
from gpuhist_dist.executor import Executor
from gpuhist_dist.jobs.outcome import Outcome
from gpuhist_dist.jobs.output import Destination, check_output_is_no_input
from gpuhist_dist.jobs.spec import Job
from gpuhist_dist.local_executor import LocalExecutor
from gpuhist_dist.monitor import Monitor
from gpuhist_dist.params import parse_params
from gpuhist_dist.threads import thread_limit

if TYPE_CHECKING:
    from distributed import Client


def run_job(
    job: Job,
    client: "Client | None" = None,
    monitor: Monitor | None = None,
    naming: Naming = "field",
) -> Outcome:
    """Run a job on a client's cluster, or in this process, and write its result to `job.out`.

    To choose `out` or `checkpoint_dir` for a job, use `job.model_copy(update=...)`. A job that
    fails, or that `monitor.stop()` ends with TrainingStopped, leaves `out` as it was.
    `naming` is how messages name an option.
    """
    destination, params = destination_of(job), parse_params(job.params)
    executor: Executor = LocalExecutor(monitor)
    if client is not None:
        from gpuhist_dist.dask.executor import DaskExecutor

        if job.workers is None and "workers" not in params.model_fields_set:
            job = job.model_copy(update={"params": job.params | {"workers": "auto"}})
        executor = DaskExecutor(client, monitor, params.timeout, max_workers=job.workers)
    kind = importlib.import_module(f"gpuhist_dist.jobs.kinds.{job.kind}")
    with options_named_as(naming), thread_limit(params.nthread):
        return kind.run(job, executor, destination)


def destination_of(job: Job) -> Destination:
    """Raises if the result could not be written."""
    if job.out is None:
        raise ParameterError("out: name the file to write, as in --out FILE")
    destination = Destination(job.out)
    check_output_is_no_input(job)
    return destination
