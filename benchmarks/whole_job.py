"""From files to a model on one GPU, as users wait for it: python -m benchmarks.whole_job [STEP ...]

The data is 20M rows of 28 numbers and 3 text columns in 16 Parquet files, and a quarter of it as
one CSV file. Every fit has 200 rounds at depth 8. The `decode` and `dask_persist` steps are floors.
Steps in this process are warm; the `command` steps start a process each, with filled caches.
"""

import argparse
import functools
import importlib
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

PARAMS = {"device": "cuda", "objective": "binary:logistic", "max_depth": 8, "eta": 0.1}
CATEGORIES = {"shop": 12, "city": 300, "item": 5000}
ROUNDS = 200
FILES = 16
FILE_ROWS = 1_250_000
REFERENCE = "frame_xgboost"


def table(seed: int, rows: int = FILE_ROWS) -> pa.Table:
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((28, rows), dtype=np.float32).round(4)
    columns = {f"x{i}": x[i].astype(np.float64 if i % 2 else np.float32) for i in range(len(x))}
    for name, count in CATEGORIES.items():
        names = pa.array([f"{name}_{i}" for i in range(count)])
        columns[name] = names.take(rng.zipf(1.3, rows) % count)
    label = x[0] * x[1] + x[2] + rng.normal(size=rows) > 0
    return pa.table(columns | {"y": label.astype(np.int8)})


def write_data(folder: Path) -> None:
    (folder / "parts").mkdir(parents=True, exist_ok=True)
    files = [folder / "parts" / f"{seed}.parquet" for seed in range(FILES)]
    with ThreadPoolExecutor(FILES) as pool:
        list(pool.map(lambda seed: pq.write_table(table(seed), files[seed]), range(FILES)))
    pa.csv.write_csv(pq.read_table(files[: FILES // 4]), folder / "one.csv")
    pq.write_table(table(0, 5000), folder / "tiny.parquet")


@functools.cache
def client() -> Any:
    from dask_cuda import LocalCUDACluster
    from distributed import Client

    return Client(LocalCUDACluster(host="127.0.0.1", dashboard_address=None))


def in_process(library: str, path: str) -> None:
    lib = importlib.import_module(library)
    frame = pq.read_table(path, read_dictionary=list(CATEGORIES)).to_pandas()
    label = frame.pop("y")
    lib.train(PARAMS, lib.QuantileDMatrix(frame, label, enable_categorical=True), ROUNDS)


def persist(path: str) -> None:
    import dask.dataframe as dd
    from distributed import wait

    wait(client().persist(dd.read_parquet(path)))


def on_dask(library: str, path: str) -> None:
    import dask.dataframe as dd

    lib, cluster = importlib.import_module(f"{library}.dask"), client()
    frame = dd.read_parquet(path)
    if library == "xgboost":  # it takes no text, and misaligns a lazy frame with its label
        frame = frame.persist().categorize(list(CATEGORIES)).persist()
    features, label = frame.drop(columns="y"), frame["y"]
    matrix = lib.DaskQuantileDMatrix(cluster, features, label, enable_categorical=True)
    lib.train(cluster, PARAMS, matrix, ROUNDS)


def from_files(path: str) -> None:
    from gpuhist_dist import dask as dgh

    matrix = dgh.DaskQuantileDMatrix.from_files(client(), path, label="y")
    dgh.train(client(), PARAMS, matrix, ROUNDS)


def command(*words: str) -> None:
    subprocess.run([sys.executable, "-m", "gpuhist_dist.cli", *words, "-q"], check=True)


def steps(folder: Path) -> dict[str, tuple[Callable[[str], Any], str]]:
    """Each step's work, and its input within the folder."""
    model, scores = str(folder / "model.json"), str(folder / "scores.parquet")
    options = f"--label y --rounds {ROUNDS} -p max_depth=8 -p eta=0.1".split()

    def train(path: str) -> None:
        command("train", path, *options, "--out", model)

    return {
        "decode_parquet": (pq.read_table, "parts"),
        "decode_csv": (pa.csv.read_csv, "one.csv"),
        REFERENCE: (functools.partial(in_process, "xgboost"), "parts"),
        "frame": (functools.partial(in_process, "gpuhist_dist"), "parts"),
        "command_tiny": (train, "tiny.parquet"),
        "command_csv": (train, "one.csv"),
        "command_parquet": (train, "parts"),
        "command_predict": (lambda path: command("predict", model, path, "--out", scores), "parts"),
        "dask_persist": (persist, "parts"),
        "dask": (functools.partial(on_dask, "gpuhist_dist"), "parts"),
        "dask_from_files": (from_files, "parts"),
        "dask_xgboost": (functools.partial(on_dask, "xgboost"), "parts"),
    }


def time_step(name: str, folder: Path) -> float:
    work, data = steps(folder)[name]
    if not name.startswith("decode"):
        # Only a file of several batches compiles the kernels that join them.
        large = name in ("command_csv", "command_parquet", "dask_from_files")
        work(str(folder / ("parts/0.parquet" if large else "tiny.parquet")))
    start = time.perf_counter()
    work(str(folder / data))
    return time.perf_counter() - start


def main() -> None:
    known = list(steps(Path()))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("steps", nargs="*", help=f"of {', '.join(known)}; default all but the last")
    parser.add_argument("--data", type=Path, help="keep the generated files here, and reuse them")
    parser.add_argument("--json", type=Path, help="also save the figures here")
    options = parser.parse_args()
    if unknown := set(options.steps) - set(known):
        parser.error(f"no such step: {', '.join(sorted(unknown))}")

    seconds: dict[str, float] = {}
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.data or Path(scratch)
        if not (folder / "tiny.parquet").exists():
            write_data(folder)
        for name in options.steps or known[:-1]:
            took = seconds[name] = time_step(name, folder)
            ratio = f"X / {seconds[REFERENCE] / took:.1f}" if REFERENCE in seconds else ""
            print(f"| {name} | {took:.2f} s | {ratio} |", flush=True)
            if options.json:
                options.json.write_text(json.dumps(seconds, indent=1) + "\n")


if __name__ == "__main__":
    main()
