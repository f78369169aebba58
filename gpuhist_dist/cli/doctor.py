"""`gpuhist doctor`."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from gpuhist_dist.terminal import printable

if TYPE_CHECKING:
    from gpuhist_dist.dask.doctor import ClusterReport, CollectiveCheck

MIN_CPU_WORKERS = 2  # the fewest that have anything to sum
MAX_CPU_WORKERS = 4  # of --scaling, which otherwise starts one for each core


def doctor(
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="A Dask scheduler. Otherwise, this machine.")
    ] = None,
    timeout: Annotated[float, Option(min=1, help="Seconds to wait for each answer.")] = 30,
    scaling: Annotated[
        bool,
        Option(
            "--scaling",
            help="Also train on 1 to N workers, compare models and speeds, and kill a rank.",
        ),
    ] = False,
) -> None:
    """Report what each worker has, time each collective, and say how to fix what fails."""
    from dask.system import CPU_COUNT

    from gpuhist_dist.backend import uses_gpu
    from gpuhist_dist.cli.running import connect
    from gpuhist_dist.dask.cluster.local import local_cluster
    from gpuhist_dist.dask.doctor import examine

    on_cpus = max(MIN_CPU_WORKERS, min(CPU_COUNT, MAX_CPU_WORKERS) * scaling)
    workers = None if scheduler or uses_gpu("auto") else on_cpus
    with connect(scheduler) if scheduler else local_cluster(workers) as client:
        report = examine(client, timeout)
        _print(_lines(report))
        if scaling and not report.problems:
            from gpuhist_dist.cli.scaling import scaling_lines

            _print(scaling_lines(client, report, timeout))
    _print(f"Note: {note}" for note in report.notes)
    _print([f"Problem: {problem}" for problem in report.problems] or ["No problem found."])
    if report.problems:
        raise Exit(1)


def _print(lines: Iterable[str]) -> None:
    for line in lines:
        print(printable(line), flush=True)


def _lines(report: "ClusterReport") -> list[str]:
    lines = []
    for address, facts in report.workers.items():
        lines += [f"Worker {address}"]
        lines += [f"  {name:<14}{value or 'none'}" for name, value in facts.items()]
    if report.checks:
        lines += [f"All-reduce among {len(report.workers)}"]
        lines += [f"  {check.collective:<14}{_outcome(check)}" for check in report.checks]
    return lines


def _outcome(check: "CollectiveCheck") -> str:
    from gpuhist_dist.dask.doctor import LARGE_BYTES, SMALL_BYTES

    if check.seconds is None:
        return f"not run: {check.skipped}" if check.skipped else "failed"
    small, large = check.seconds
    over = ", ".join(check.transports) or "transports that its log did not name"
    return (
        f"{SMALL_BYTES // 2**10} KiB in {small * 1e3:.2f} ms, "
        f"{LARGE_BYTES // 2**20} MiB in {large * 1e3:.2f} ms ({LARGE_BYTES / large / 1e9:.2f} GB/s)"
    ) + (f", over {over}" if check.collective == "nccl" else "")
