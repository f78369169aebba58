"""The report of `gpuhist doctor --scaling`."""

from collections.abc import Iterator

from distributed import Client

from gpuhist_dist.dask.doctor import ClusterReport
from gpuhist_dist.dask.layout.explanation import SPLIT_NAMES, describe_link
from gpuhist_dist.dask.self_test import MAX_ROUNDS, LayoutResult, SelfTest
from gpuhist_dist.errors import GPUHistError

HEADER = "  Workers  Split    First round  Later rounds  Speed-up  Model"
DIFFERS = "which is a fault of gpuhist_dist or of the hardware: please report this output"


def scaling_lines(client: Client, report: ClusterReport, timeout: float) -> Iterator[str]:
    """Each as soon as it is known. Notes and problems are added to the report."""
    test = SelfTest(client, all(facts["GPU"] for facts in report.workers.values()), timeout)
    try:
        yield from _layouts(test, report.problems)
        yield from _recovery(test, report.problems)
    except GPUHistError as error:
        report.problems.append(f"training failed: {error}")
    report.notes += test.warnings


def _layouts(test: SelfTest, problems: list[str]) -> Iterator[str]:
    for table in (test.narrow, test.wide):
        yield f"Training on {table.rows:,} rows of {table.columns} columns, to depth {table.depth}"
        yield HEADER
        for result in test.layouts(table):
            yield _row(result)
            yield from [f"    For {MAX_ROUNDS:,} rounds: {result.choice}"] if result.choice else ()
            if not result.same_bytes:
                layout = f"workers={result.workers!r} and data_split_mode={result.split!r}"
                problems.append(f"{layout} gave another model than one worker, {DIFFERS}")
    links = test.links()
    yield from ["Links, as the automatic layout sees them"] if links else ()
    for link in links:
        where = "between hosts" if link.between_hosts else "on one host"
        yield f"  {link.size} workers {where}: {describe_link(link)}"


def _row(result: LayoutResult) -> str:
    alone = result.workers == 1
    split = "" if alone else SPLIT_NAMES.get(result.split, result.split)
    model = "" if alone else "same bytes" if result.same_bytes else "DIFFERS"
    return (
        f"  {result.workers:>7}  {split:<7}  {result.first_round_seconds:9.2f} s  "
        f"{result.round_seconds * 1e3:9.2f} ms  {result.speed_up:7.2f}x  {model}"
    ).rstrip()


def _recovery(test: SelfTest, problems: list[str]) -> Iterator[str]:
    yield "A killed rank"
    if obstacle := test.obstacle_to_killing():
        yield f"  not run: {obstacle}"
        return
    seconds, same_bytes = test.kill_a_rank()
    model = "the same bytes" if same_bytes else "ANOTHER model"
    yield f"  training went on after {seconds:.1f} s, to {model}"
    if not same_bytes:
        problems.append(f"a fit that lost a rank gave another model, {DIFFERS}")
