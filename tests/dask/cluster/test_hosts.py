"""Three hosts made of network namespaces, which nothing outside them can see."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.clusters import PRIVATE


def test_three_hosts_train_over_tls_and_survive_cut_links(tmp_path):
    if not (shutil.which("unshare") and shutil.which("ip")):
        pytest.skip("needs unshare and ip")
    wiring = "ip link add hub type bridge && ip link add one type veth peer name two"
    probe = subprocess.run([*PRIVATE, "sh", "-c", wiring], capture_output=True, text=True)
    if probe.returncode:
        pytest.skip(f"cannot make network namespaces: {probe.stderr.strip()}")

    command = [*PRIVATE, sys.executable, "-m", "tests.dask.cluster.hosts", tmp_path]
    subprocess.run(command, cwd=Path(__file__).parents[3], check=True, timeout=400)
    report = json.loads((tmp_path / "report.json").read_text())
    assert report["whole"]

    (warning,) = report["between two"].pop("warnings")
    assert "is cut off" in warning and "10.77.0.1" in warning and "10.77.0.2" in warning
    assert report["between two"] == {"same": True, "left": 2}

    (warning,) = report["to one"].pop("warnings")
    assert "tls://10.77.0.3" in warning and "no sign of life for 5 s" in warning
    assert report["to one"] == {"same": True, "left": 1}
