"""The command's time and host memory at two sizes: python -m benchmarks.data_growth [CASE ...]

The rows are those of benchmarks/whole_job.py. The larger Parquet folder has ten hard links to each
file, and the larger gzip file repeats the smaller one's rows ten times. Exits with 1 if the time
for a row grows by more than 20%, or the memory by more than half.
"""

import argparse
import contextlib
import gzip
import io
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import pyarrow.parquet as pq
from pyarrow import csv

from benchmarks.whole_job import ROUNDS, table, write_data

CASES = ("train_parquet", "predict_parquet", "train_gzip")
FACTOR = 10
MAX_TIME_GROWTH, MAX_MEMORY_GROWTH = 1.2, 1.5
MEMBER_ROWS = 50_000
SAMPLE_SECONDS = 0.05


def linked_folder(parts: Path, scratch: Path, copies: int) -> tuple[Path, int]:
    (folder := scratch / f"parts-{copies}").mkdir(exist_ok=True)
    files = sorted(parts.iterdir()) * copies
    for number, file in enumerate(files):
        with contextlib.suppress(FileExistsError):
            (folder / f"{number}.parquet").hardlink_to(file)
    return folder, sum(pq.read_metadata(file).num_rows for file in files)


def gzip_file(scratch: Path, rows: int) -> tuple[Path, int]:
    """A gzip file may be a series of compressed members."""
    csv.write_csv(table(0, MEMBER_ROWS), text := io.BytesIO())
    header, _, body = text.getvalue().partition(b"\n")
    member, count = gzip.compress(body, 1), max(1, rows // MEMBER_ROWS)
    with (path := scratch / "rows.csv.gz").open("wb") as file:
        file.writelines([gzip.compress(header + b"\n"), *[member] * count])
    return path, count * MEMBER_ROWS


def measure(*words: object) -> tuple[float, int]:
    """A command's seconds, and the peak of the memory that it and its workers hold."""
    start, peak = time.perf_counter(), 0
    command = [sys.executable, "-m", "gpuhist_dist.cli", *map(str, words), "-q"]
    with subprocess.Popen(command) as child:
        while child.poll() is None:
            with contextlib.suppress(psutil.Error):
                family = [parent := psutil.Process(child.pid), *parent.children(recursive=True)]
                peak = max(peak, sum(one.memory_info().rss for one in family))
            time.sleep(SAMPLE_SECONDS)
    if child.returncode:
        raise SystemExit(child.returncode)
    return time.perf_counter() - start, peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"of {', '.join(CASES)}; default all")
    parser.add_argument("--data", type=Path, help="the folder of whole_job.py's files")
    parser.add_argument("--rounds", type=int, default=ROUNDS)
    parser.add_argument("--text-rows", type=int, default=1_000_000, help="of the smaller gzip file")
    options, grew = parser.parse_args(), False
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"no such case: {', '.join(sorted(unknown))}")
    with tempfile.TemporaryDirectory(dir=options.data and options.data.parent) as name:
        scratch, folder = Path(name), options.data or Path(name)
        if not (folder / "tiny.parquet").exists():
            write_data(folder)
        model = scratch / "model.ubj"
        fit = ["--label", "y", "--rounds", options.rounds, "-p", "max_depth=8", "--out"]
        measure("train", folder / "parts/0.parquet", *fit, model)  # which also fills the caches
        print("| Case | Rows | Seconds | ns a row | Peak host MiB |\n|---|--:|--:|--:|--:|")
        for case in options.cases or CASES:
            costs = []
            for copies in 1, FACTOR:
                if case == "train_gzip":
                    data, rows = gzip_file(scratch, options.text_rows * copies)
                else:
                    data, rows = linked_folder(folder / "parts", scratch, copies)
                if case == "predict_parquet":
                    seconds, peak = measure("predict", model, data, "--out", scratch / "p.parquet")
                else:
                    seconds, peak = measure("train", data, *fit, scratch / "other.ubj")
                costs.append((seconds / rows, peak))
                figures = f"{seconds:.1f} | {1e9 * seconds / rows:,.0f} | {peak >> 20:,}"
                print(f"| {case} | {rows:,} | {figures} |", flush=True)
            (row_time, memory), (later_time, later_memory) = costs
            grew |= later_time > MAX_TIME_GROWTH * row_time
            grew |= later_memory > MAX_MEMORY_GROWTH * memory
    raise SystemExit(grew)


if __name__ == "__main__":
    main()
