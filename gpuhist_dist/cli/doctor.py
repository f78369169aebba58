"""`gpuhist doctor`."""

from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from gpuhist_dist.terminal import printable

if TYPE_CHECKING:
    from gpuhist_dist.dask.doctor import ClusterReport, CollectiveCheck

CPU_WORKERS = 2  # the fewest that have anything to sum


def doctor(
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="A Dask scheduler. Otherwise, this machine.")
    ] = None,
    timeout: Annotated[float, Option(min=1, help="Seconds to wait for each answer.")] = 30,
) -> None:
    """Report what each worker has, time each collective, and say how to fix what fails."""
    from gpuhist_dist.backend import uses_gpu
    from gpuhist_dist.cli.running import connect
    from gpuhist_dist.dask.cluster.local import local_cluster
    from gpuhist_dist.dask.doctor import examine

    workers = None if scheduler or uses_gpu("auto") else CPU_WORKERS
    with connect(scheduler) if scheduler else local_cluster(workers) as client:
        report = examine(client, timeout)
    print(printable("\n".join(_lines(report))))
    if report.problems:
        raise Exit(1)


def _lines(report: "ClusterReport") -> list[str]:
    lines = []
    for address, facts in report.workers.items():
        lines += [f"Worker {address}"]
        lines += [f"  {name:<14}{value or 'none'}" for name, value in facts.items()]
    if report.checks:
        lines += [f"All-reduce among {len(report.workers)}"]
        lines += [f"  {check.collective:<14}{_outcome(check)}" for check in report.checks]
    lines += [f"Note: {note}" for note in report.notes]
    lines += [f"Problem: {problem}" for problem in report.problems]
    return lines if report.problems else [*lines, "No problem found."]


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
