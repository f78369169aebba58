"""A job run from the terminal: its cluster, its progress bar, and the signals that stop it."""

import contextlib
import logging
import signal
import sys
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from gpuhist_dist.backend import gpu_problem, open_backend
from gpuhist_dist.cli.terminal import counted, printable, say, scores_text
from gpuhist_dist.errors import CollectiveError, TrainingStopped
from gpuhist_dist.jobs.monitor import History, Monitor, Outcome, Scores
from gpuhist_dist.jobs.spec import Job, TrainJob
from gpuhist_dist.params import parse_params

if TYPE_CHECKING:
    from distributed import Client

SECONDS_BETWEEN_LINES = 5.0
CONNECT_SECONDS = 10


class Display(Monitor):
    """A bar on a terminal. A log gets a line every few seconds instead."""

    def __init__(self, unit: str, quiet: bool) -> None:
        self._unit, self._quiet = unit, quiet
        self._bar: Any = None
        self._next_line = 0.0
        self.done = 0

    def note(self, text: str) -> None:
        if not self._quiet:
            say(text)

    def start(self, done: int, total: int, history: History) -> None:
        self.done = done
        if done:
            self.note(f"Resuming after round {done:,}")
        if self._bar is None and sys.stderr.isatty() and not self._quiet:
            from rich import console, progress

            self._bar = progress.Progress(
                progress.BarColumn(bar_width=20),
                progress.MofNCompleteColumn(),
                progress.TimeRemainingColumn(elapsed_when_finished=True),
                progress.TextColumn("{task.description}", markup=False),
                console=console.Console(file=sys.stderr),
                redirect_stdout=False,
            )
            self._task = self._bar.add_task("", total=total, completed=done)
            self._bar.start()

    def advance(self, done: int, total: int, scores: Scores) -> None:
        self.done = done
        if self._bar is not None:
            self._bar.update(self._task, completed=done, description=printable(scores_text(scores)))
        elif done == total or time.monotonic() >= self._next_line:
            self._next_line = time.monotonic() + SECONDS_BETWEEN_LINES
            self.note(f"{self._unit} {done:,}/{total:,}  {scores_text(scores)}".rstrip())

    def close(self) -> None:
        if self._bar is not None:
            self._bar.stop()


def run_in_terminal(job: Job, scheduler: str | None, quiet: bool) -> Outcome:
    display = Display("round" if isinstance(job, TrainJob) else "row", quiet)
    with _stopping_on_signals(display) as received:
        from gpuhist_dist.jobs.runner import destination_of, run_job

        destination_of(job)  # before a cluster is started for nothing
        try:
            with _client_for(job, scheduler, display) as client, contextlib.closing(display):
                return run_job(job, client, display)
        except TrainingStopped:
            if not received:
                raise
    kept = "nothing was written"
    if display.done and any(field.endswith("checkpoint_dir") for field in job.locations()):
        kept = f"the same command resumes from the checkpoint, after round {display.done:,}"
    say(f"stopped by {received[0].name}; {kept}")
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
def _client_for(job: Job, scheduler: str | None, display: Display) -> Iterator["Client | None"]:
    device = parse_params(job.params).device
    if scheduler:
        with connect(scheduler) as client:
            workers = counted(len(client.nthreads()), "worker")
            display.note(f"Running on the cluster at {scheduler}, which has {workers}")
            yield client
        return
    on_gpus = device != "cpu" and not gpu_problem()
    if not job.workers and (not on_gpus or ":" in device):
        where = f"the GPU {device}" if on_gpus else "the CPU"
        if device not in ("auto", "cpu"):
            open_backend(device)  # refuses a GPU that is not there
        display.note(f"Running on {where}, in this process")
        yield None
        return
    from gpuhist_dist.dask.cluster.local import local_cluster

    with local_cluster(job.workers, device) as client:
        client.run(_ignore_interrupts)
        kind = "GPUs, in a LocalCUDACluster" if on_gpus else "the CPU, in a local cluster"
        display.note(f"Running on {kind} of {counted(len(client.nthreads()), 'worker')}")
        yield client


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
