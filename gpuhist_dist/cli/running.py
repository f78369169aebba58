"""A job run from the terminal: its cluster, its progress bar, and the signals that stop it."""

import contextlib
import logging
import signal
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from gpuhist_dist.backend import gpu_problem, open_backend
from gpuhist_dist.cli import options
from gpuhist_dist.cli.startup import gpu_count, keep_pandas_unloaded, start_cuda
from gpuhist_dist.data.files.advice import Naming
from gpuhist_dist.errors import CollectiveError, ParameterError, TrainingStopped
from gpuhist_dist.jobs.documents import read_job_file
from gpuhist_dist.jobs.outcome import Outcome
from gpuhist_dist.jobs.spec import JOB_KINDS, Job
from gpuhist_dist.monitor import Monitor
from gpuhist_dist.params import parse_params
from gpuhist_dist.progress_bar import ProgressBar
from gpuhist_dist.terminal import counted, say

if TYPE_CHECKING:
    from distributed import Client

CONNECT_SECONDS = 10
# One GPU reads this much and trains this many rounds on it in about the time that a cluster takes
# to start. More rounds count as more bytes.
SMALL_JOB_BYTES, SMALL_JOB_ROUNDS = 1 << 30, 500


def run_command(kind: str, arguments: dict[str, Any]) -> Outcome:
    """`gpuhist train` or `tune`, whose `data` may be a job's file."""
    given = dict(arguments)
    scheduler, quiet = given.pop("scheduler"), given.pop("quiet")
    job_file = given.pop("data") if options.is_job_file(given["data"]) else None
    fields = read_job_file(job_file) if job_file else {}
    if isinstance(fields, Mapping):
        named = fields.get("kind", "predict" if "model" in fields else kind)
        if named != kind and named in list(JOB_KINDS):
            raise ParameterError(f"{job_file} is a {named} job: run it with gpuhist {named}")
        fields = {"kind": kind, **fields}
    job = options.job_from(job_file, fields, given)
    return run_in_terminal(job, scheduler, quiet, "field" if job_file else "flag")


def run_in_terminal(job: Job, scheduler: str | None, quiet: bool, naming: Naming) -> Outcome:
    device = parse_params(job.params).device
    if not scheduler and device != "cpu":
        start_cuda(device, job.workers)
    bar = ProgressBar(quiet)
    monitor = Monitor(bar.show)
    with _stopping_on_signals(monitor) as received:
        from gpuhist_dist.jobs.runner import destination_of, run_job

        destination = destination_of(job)  # refuses a bad --out before a cluster is started
        try:
            with _client_for(job, scheduler, monitor) as client, contextlib.closing(bar):
                return run_job(job, client, monitor, naming)
        except TrainingStopped as stopped:
            if not received:
                raise
            kept, best = [], getattr(stopped, "result", None)
            # Ctrl-C is how a person says that a search has gone on for long enough.
            if best and received[0] == signal.SIGINT:
                destination.write_booster(best.booster)
                kept.append(f"{destination.location} has the best model so far")
    if (bar.done or best) and any(field.endswith("checkpoint_dir") for field in job.locations()):
        done = counted(bar.done, "trial") if best else f"round {bar.done:,}"
        kept.append(f"the same command resumes from the checkpoint, after {done}")
    say(f"stopped by {received[0].name}; {', and '.join(kept) or 'nothing was written'}")
    raise SystemExit(128 + received[0])


@contextlib.contextmanager
def _stopping_on_signals(monitor: Monitor) -> Iterator[list[signal.Signals]]:
    """Slurm and Kubernetes pre-empt with SIGTERM. A second Ctrl-C does not wait for a round."""
    received: list[signal.Signals] = []

    def stop(number: int, frame: object) -> None:
        if received and number == signal.SIGINT:
            raise KeyboardInterrupt
        received.append(signal.Signals(number))
        monitor.stop()

    before = {number: signal.signal(number, stop) for number in (signal.SIGTERM, signal.SIGINT)}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@contextlib.contextmanager
def _client_for(job: Job, scheduler: str | None, monitor: Monitor) -> Iterator["Client | None"]:
    device = parse_params(job.params).device
    if scheduler:
        with connect(scheduler) as client:
            monitor.note(f"Running on the cluster at {scheduler}, which has {_workers_of(client)}")
            yield client
        return
    on_gpus = device != "cpu" and not gpu_problem()
    count = job.workers or (gpu_count() if on_gpus and ":" not in device else 1)
    if count > 1 and (reason := _why_one_gpu_is_quicker(job)):
        monitor.note(f"Using 1 of {count} GPUs: {reason}")
        count = 1
    if count == 1:
        if device not in ("auto", "cpu") and (":" in device or not on_gpus):
            open_backend(device)  # refuses a GPU that is not there
        named = f" {device}" if ":" in device else ""
        monitor.note(f"Running on {f'the GPU{named}' if on_gpus else 'the CPU'}, in this process")
        keep_pandas_unloaded()
        yield None
        return
    from gpuhist_dist.dask.cluster.futures import run_on_workers
    from gpuhist_dist.dask.cluster.local import local_cluster

    with local_cluster(job.workers, device) as client:
        run_on_workers(client, _ignore_interrupts)
        kind = "GPUs, in a LocalCUDACluster" if on_gpus else "the CPU, in a local cluster"
        monitor.note(f"Running on {kind} of {_workers_of(client)}")
        yield client


def _why_one_gpu_is_quicker(job: Job) -> str | None:
    """Known from the files' sizes alone, before any is read and a layout can be chosen."""
    from gpuhist_dist.data.files.listing import list_files

    if job.workers or job.params.get("workers") == "all" or job.kind not in ("train", "predict"):
        return None
    n_bytes = sum(file.size for file in list_files(job.data))
    if (
        n_bytes * max(getattr(job, "rounds", 0), SMALL_JOB_ROUNDS)
        > SMALL_JOB_BYTES * SMALL_JOB_ROUNDS
    ):
        return None
    return f"{n_bytes:,} bytes of files would not repay the start of a cluster"


def _workers_of(client: "Client") -> str:
    from gpuhist_dist.dask.cluster.futures import ask_scheduler

    return counted(len(ask_scheduler(client, "ncores")), "worker")


def _ignore_interrupts() -> None:
    """A terminal sends Ctrl-C to the workers too, but it is for this process to stop them."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def connect(address: str) -> "Client":
    from distributed import Client

    for logger in ("distributed", "distributed.client"):  # they log what we then report
        logging.getLogger(logger).setLevel(logging.CRITICAL)
    try:
        return Client(address, timeout=CONNECT_SECONDS)
    except (OSError, ValueError) as error:
        raise CollectiveError(f"cannot reach a Dask scheduler at {address}: {error}") from None
    except TypeError:  # Dask's answer to a TLS address without a certificate
        raise CollectiveError(
            f"{address} speaks TLS, but Dask's configuration has no certificate; set DASK_CONFIG "
            "to a file that has distributed.comm.tls"
        ) from None
