"""The examples, run as their first lines say. tests/deploy runs the multi-node one."""

import re
import runpy
import shutil
import sys

import pytest

from gpuhist_dist import Booster
from gpuhist_dist.cli import main
from gpuhist_dist.data.binning import binned
from tests.dask.clusters import quick_workers
from tests.deploy.programs import ROOT, environment, run
from tests.flights import flights_path

EXAMPLES = ROOT / "examples"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    flights_path()
    folder = tmp_path_factory.mktemp("examples")
    run(sys.executable, EXAMPLES / "save_flights.py", folder / "data", "--every", 10)
    return folder


def test_the_job_file(folder):
    with pytest.raises(SystemExit, match="0"):
        main(["train", shutil.copy(EXAMPLES / "job.yaml", folder), "-p", "device=cpu"])
    model = Booster(model_file=folder / "data" / "model.json")
    assert model.num_features() == 8 and model.best_score > 0.62


def test_the_search_bins_once(folder, monkeypatch, capsys):
    searches, find_cuts = [], binned.find_cuts
    monkeypatch.setattr(binned, "find_cuts", lambda *a: searches.append(1) or find_cuts(*a))
    monkeypatch.setattr(sys, "argv", ["", str(folder / "data"), "--trials=3", "--rounds=15"])
    runpy.run_path(str(EXAMPLES / "search.py"), run_name="__main__")
    *trials, best = map(float, re.findall(r"AUC ([\d.]+)", capsys.readouterr().out))
    assert len(set(trials)) == 3 and best == max(trials) > 0.62
    assert len(searches) == 1


def test_from_files_to_onnxruntime(folder, tmp_path):
    mlflow = pytest.importorskip("mlflow")
    script = [EXAMPLES / "end_to_end.py", folder / "data", "--out", tmp_path]
    said = run(sys.executable, *script, "--trials=2", "--max-trees=60")
    auc, difference = map(float, re.findall(r"(?:AUC|at most) ([\d.e-]+)", said)[-2:])
    assert auc > 0.62 and difference < 1e-5
    store = mlflow.MlflowClient(f"sqlite:///{tmp_path}/mlflow.db")
    (logged,) = store.search_runs([store.get_experiment_by_name("flights").experiment_id])
    assert logged.data.params["trials"] == "2" and len(logged.outputs.model_outputs) == 1
    assert "reasons.png" in [each.path for each in store.list_artifacts(logged.info.run_id)]


def test_the_local_cuda_cluster(device, monkeypatch, capsys):
    script = str(EXAMPLES / "local_cuda_cluster.py")
    command = [script, f"--device={device}", "--rows=20000", "--rounds=40"]
    if device == "cuda":
        said = run(sys.executable, *command)
    else:  # the demo's test starts workers as a user's script does
        monkeypatch.setattr(sys, "argv", command)
        with quick_workers():
            runpy.run_path(script, run_name="__main__")
        said = capsys.readouterr().out
    assert float(re.search(r"explains ([\d.]+)%", said)[1]) > 85


def test_the_demo(device):
    flights_path()
    env = environment(CUDA_VISIBLE_DEVICES="") if device == "cpu" else None
    said = run(sys.executable, EXAMPLES / "flights.py", "--rounds", 5, env=env)
    assert ("LocalCUDACluster" in said) == (device == "cuda")
    safest, riskiest = map(int, re.findall(r"(\d+)% were late", said))
    assert riskiest > 3 * safest
