"""Budgets follow the least limit on the process, and a fit that cannot fit says so."""

import tracemalloc

import numpy as np
import psutil
import pytest

import gpuhist_dist as gh
from gpuhist_dist import host_memory
from gpuhist_dist.host_memory import free_host_bytes

MIB = 1 << 20


def resident_mib():
    return psutil.Process().memory_info().rss // MIB


@pytest.mark.parametrize(
    ("line", "limited", "files"),
    [
        ("0::/job/step", "job", ("memory.max", "memory.current", "")),
        ("0::/", "", ("memory.max", "memory.current", "")),
        (
            "4:memory:/docker/id",
            "memory",
            ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
        ),
    ],
)
def test_a_control_group_or_its_parent(line, limited, files, tmp_path, monkeypatch):
    (tmp_path / "job/step").mkdir(parents=True)
    (tmp_path / "job/step/memory.max").write_text("max\n")
    (folder := tmp_path / limited).mkdir(exist_ok=True)
    (folder / files[0]).write_text(f"{500 * MIB}\n")
    (folder / files[1]).write_text(f"{450 * MIB}\n")
    (folder / "memory.stat").write_text(f"anon 1\n{files[2]}inactive_file {50 * MIB}\n")
    (tmp_path / "membership").write_text(f"1:cpu:/other\n{line}\n")
    monkeypatch.setattr(host_memory, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(host_memory, "MEMBERSHIP", tmp_path / "membership")
    assert free_host_bytes() == 100 * MIB


@pytest.mark.parametrize("name", ["SLURM_MEM_PER_NODE", "SLURM_MEM_PER_CPU"])
def test_slurm(name, monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "2")
    monkeypatch.setenv(name, "0")  # all of the node
    assert free_host_bytes() > 200 * MIB
    monkeypatch.setenv(name, str((resident_mib() + 100) // (2 if "CPU" in name else 1)))
    assert 90 * MIB < free_host_bytes() < 110 * MIB


def test_a_dask_worker():
    from distributed import Client

    from tests.dask.clusters import on_threads

    def free(dask_limit):
        from distributed import get_worker

        get_worker().memory_manager.memory_limit = dask_limit
        return free_host_bytes()

    with on_threads(1, memory_limit=0) as cluster, Client(cluster) as client:
        found = client.submit(free, int((resident_mib() + 200) * MIB / 0.8)).result()
    assert 150 * MIB < found < 220 * MIB


@pytest.mark.parametrize(
    ("shape", "params", "advice"),
    [
        ((40_000, 1), {"objective": "multi:softprob", "num_class": 1000}, "more workers or fewer"),
        ((4000, 1500), {"max_bin": 4000}, "lower max_bin"),
        ((30_000, 100), {"tree_method": "exact"}, "use tree_method='hist'"),
    ],
)
def test_a_fit_that_cannot_fit_says_so_before_the_first_round(shape, params, advice, monkeypatch):
    matrix = gh.DMatrix(np.random.default_rng(0).random(shape, np.float32), np.zeros(shape[0]))
    monkeypatch.setattr(host_memory, "_slurm_limit", lambda: (resident_mib() + 64) * MIB)
    words = rf"needs at least [\d,]+ bytes of memory, and Slurm's limit leaves [\d,]+; .*{advice}"
    with pytest.raises(gh.DeviceError, match=words) as refusal:
        gh.train(params | {"device": "cpu"}, matrix, 1)
    assert not hasattr(refusal.value, "booster")


CPU = {"device": "cpu"}
CLASSES = CPU | {"objective": "multi:softprob", "num_class": 1000}


@pytest.mark.parametrize(
    ("fit", "advice"),
    [
        (lambda rows: gh.train(CLASSES, rows, 1), "fewer rows"),
        (lambda rows: gh.train(CLASSES, rows.slice([0, 1]), 1, [(rows, "valid")]), "fewer rows"),
        (lambda rows: gh.cv(CPU, rows, 1, nfold=60), "in 60 folds .* lower nfold"),
        (lambda rows: gh.tune(CPU, rows, 1, nfold=60, verbose=False), "in 60 folds .* lower nfold"),
    ],
    ids=["classes", "evaluation", "cv", "tune"],
)
def test_it_says_so_before_it_has_taken_the_memory(fit, advice, monkeypatch):
    values = np.arange(100_000, dtype=np.float32) % 7
    rows, limit = gh.DMatrix(values[:, None], values), 64 * MIB
    monkeypatch.setattr(
        host_memory, "_room_left", lambda budget, worker=None: [(limit, "the limit")]
    )
    tracemalloc.start()
    try:
        with pytest.raises(gh.DeviceError, match=advice):
            fit(rows)
        assert tracemalloc.get_traced_memory()[1] < limit
    finally:
        tracemalloc.stop()
