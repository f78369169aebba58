"""What a new process pays before it trains at speed: python -m benchmarks.start_up.

On a CPU it also times a whole `gpuhist train`.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.timing import ON_GPU, hardware, seconds
from benchmarks.workloads import WORKLOADS, generate

HIGGS = WORKLOADS["higgs"]
FIRST_FIT = """
import numpy as np, gpuhist_dist as gh
from benchmarks.timing import Fit, seconds, xp
from benchmarks.workloads import WORKLOADS, generate
load = WORKLOADS["higgs"]
fit = Fit(gh, load.params, *map(xp.asarray, generate(np, load, 20_000, 0)))
print(seconds(lambda: fit(2)) - seconds(lambda: fit(2)))
"""


def first_fits(folder: str) -> None:
    caches = ("XDG_CACHE_HOME", "CUPY_CACHE_DIR", "CUDA_CACHE_PATH")
    environment = os.environ | dict.fromkeys(caches, folder)
    for state in ("empty", "filled"):
        extra = float(subprocess.check_output([sys.executable, "-c", FIRST_FIT], env=environment))
        print(f"First fit, caches {state}: {extra:.1f} s more than the second")


def whole_command(folder: str) -> None:
    x, y = generate(np, HIGGS, 5000, 0)
    table = Path(folder, "small.csv")
    pd.DataFrame(x).add_prefix("x").assign(y=y).to_csv(table, index=False)
    command = [Path(sys.executable).with_name("gpuhist"), "train", table, "--label", "y"]
    command += ["--out", Path(folder, "model.json")]
    took = seconds(lambda: subprocess.run(command, check=True, capture_output=True), 3)
    print(f"gpuhist train on 5,000 rows of CSV: {took:.1f} s")


if __name__ == "__main__":
    print(hardware())
    with tempfile.TemporaryDirectory() as scratch:
        first_fits(scratch)
        if not ON_GPU:
            whole_command(scratch)
