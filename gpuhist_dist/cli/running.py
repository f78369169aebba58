"""A job run from the terminal: its cluster, its progress bar, and the signals that stop it."""

import contextlib
import logging
import signal
import sys
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from gpuhist_dist.backend import gpu_problem, open_backend
from gpuhist_dist.cli.startup import gpu_count, keep_pandas_unloaded, start_cuda
from gpuhist_dist.cli.terminal import counted, printable, say, scores_text
from gpuhist_dist.data.files.advice import Naming
from gpuhist_dist.errors import CollectiveError, TrainingStopped
from gpuhist_dist.jobs.outcome import Outcome
from gpuhist_dist.jobs.spec import Job
from gpuhist_dist.monitor import Monitor, Update, last_scores
from gpuhist_dist.params import parse_params

if TYPE_CHECKING:
    from distributed import Client

SECONDS_BETWEEN_LINES = 5.0
CONNECT_SECONDS = 10


class ProgressBar:
    """Shows updates: as a bar on a terminal, and as a line every few seconds in a log."""

    def __init__(self, quiet: bool) -> None:
        self._quiet = quiet
        self._bar: Any = None
        self._next_line = 0.0
        self.done = 0

    def show(self, update: Update) -> None:
        if update.kind in ("start", "advance"):
            self.done = update.done
        if self._quiet:
            return
        if update.kind == "start":
            self._start(update)
        elif update.kind == "advance":
            self._advance(update)
        elif update.kind != "reading":
            say(update.text)
        elif sys.stderr.isatty():
            self._draw(update, update.text, counts=False)
        elif self._line_is_due():
            say(update.text)

    def _start(self, update: Update) -> None:
        if update.done:
            say(f"Resuming after {update.unit} {update.done:,}")
        self._next_line = 0.0
        if sys.stderr.isatty():
            self._draw(update, "")

    def _advance(self, update: Update) -> None:
        done, total, scores = update.done, update.total, scores_text(last_scores(update.history))
        if update.best_round:
            scores += f"  best round {update.best_round:,}"
        if sys.stderr.isatty():
            self._draw(update, scores)
        elif done == total or self._line_is_due():
            say(f"{update.unit} {done:,}/{total:,}  {scores}".rstrip())

    def _line_is_due(self) -> bool:
        if due := time.monotonic() >= self._next_line:
            self._next_line = time.monotonic() + SECONDS_BETWEEN_LINES
        return due

    def _draw(self, update: Update, text: str, counts: bool = True) -> None:
        if self._bar is None:
            from rich import console, progress

            self._bar = progress.Progress(
                progress.BarColumn(bar_width=20),
                progress.TimeRemainingColumn(elapsed_when_finished=True),
                progress.TextColumn("{task.description}", markup=False),
                console=console.Console(file=sys.stderr),
                redirect_stdout=False,
            )
            self._task = self._bar.add_task("")
            self._bar.start()
        text = f"{update.done:,}/{update.total:,}  {text}" if counts else text
        # A reset forgets the speed of what was counted before.
        change = self._bar.reset if update.kind == "start" else self._bar.update
        change(self._task, completed=update.done, total=update.total, description=printable(text))

    def close(self) -> None:
        if self._bar is not None:
            self._bar.stop()


def run_in_terminal(job: Job, scheduler: str | None, quiet: bool, naming: Naming) -> Outcome:
    device = parse_params(job.params).device
    if not scheduler and device != "cpu":
        start_cuda(device, job.workers)
    bar = ProgressBar(quiet)
    monitor = Monitor(bar.show)
    with _stopping_on_signals(monitor) as received:
        from gpuhist_dist.jobs.runner import destination_of, run_job

        destination_of(job)  # refuses a bad --out before a cluster is started
        try:
            with _client_for(job, scheduler, monitor) as client, contextlib.closing(bar):
                return run_job(job, client, monitor, naming)
        except TrainingStopped:
            if not received:
                raise
    kept = "nothing was written"
    if bar.done and any(field.endswith("checkpoint_dir") for field in job.locations()):
        kept = f"the same command resumes from the checkpoint, after round {bar.done:,}"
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
def _client_for(job: Job, scheduler: str | None, monitor: Monitor) -> Iterator["Client | None"]:
    device = parse_params(job.params).device
    if scheduler:
        with connect(scheduler) as client:
            workers = counted(len(client.nthreads()), "worker")
            monitor.note(f"Running on the cluster at {scheduler}, which has {workers}")
            yield client
        return
    on_gpus = device != "cpu" and not gpu_problem()
    if (job.workers or (gpu_count() if on_gpus and ":" not in device else 1)) == 1:
        if device not in ("auto", "cpu") and (":" in device or not on_gpus):
            open_backend(device)  # refuses a GPU that is not there
        named = f" {device}" if ":" in device else ""
        monitor.note(f"Running on {f'the GPU{named}' if on_gpus else 'the CPU'}, in this process")
        keep_pandas_unloaded()
        yield None
        return
    from gpuhist_dist.dask.cluster.local import local_cluster

    with local_cluster(job.workers, device) as client:
        client.run(_ignore_interrupts)
        kind = "GPUs, in a LocalCUDACluster" if on_gpus else "the CPU, in a local cluster"
        monitor.note(f"Running on {kind} of {counted(len(client.nthreads()), 'worker')}")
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
