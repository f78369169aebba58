"""Whatever writes to a disk that is full, read-only or gone says so, and harms nothing there."""

import shutil
import tempfile
import warnings

import numpy as np
import pandas as pd
import pytest

import gpuhist_dist as gh
from gpuhist_dist.callback import TrainingCheckPoint
from gpuhist_dist.jobs.runner import run_job
from gpuhist_dist.jobs.spec import parse_job
from tests.disks import fill, on_small_disk, remount
from tests.monitors import monitoring

X = np.random.default_rng(0).normal(size=(200, 3)).astype(np.float32)
Y = X.sum(axis=1)
CPU = {"device": "cpu"}

FAULTS = {
    "full": lambda folder: fill(folder.parent),
    "read-only": lambda folder: remount(folder.parent, "ro"),
    "gone": lambda folder: (shutil.rmtree(folder), remount(folder.parent, "ro")),
}


class OneBatch(gh.DataIter):
    def reset(self):
        self.left = True

    def next(self, input_data):
        if left := self.left:
            input_data(data=X, label=Y)
        self.left = False
        return left


def train(params=(), **options):
    return gh.train(CPU | dict(params), gh.DMatrix(X, Y), 3, **options)


def predict(inputs, out):
    paths = {"model": inputs / "model.json", "data": inputs / "rows.parquet", "out": out}
    run_job(parse_job({"kind": "predict"} | {name: str(path) for name, path in paths.items()}))


WRITERS = {
    "a model": lambda folder, _: train().save_model(folder / "old.json"),
    "a matrix": lambda folder, _: gh.DMatrix(X, Y).save_binary(folder / "old.json"),
    "checkpoints": lambda folder, _: train({"checkpoint_dir": folder}),
    "a callback's models": lambda folder, _: train(
        callbacks=[TrainingCheckPoint(folder / "models", interval=1)]
    ),
    "pages": lambda folder, _: train({"external_memory": "disk"}),
    "an iterator's rows": lambda folder, _: train(
        evals=[(gh.DMatrix(OneBatch(cache_prefix=f"{folder}/cache")), "valid")]
    ),
    "a CSV file's sample": lambda _, inputs: gh.DMatrix.from_files(inputs / "rows.csv", "y"),
    "predictions as text": lambda folder, inputs: predict(inputs, folder / "old.csv"),
    "predictions as Parquet": lambda folder, inputs: predict(inputs, folder / "new.parquet"),
}


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder, table = tmp_path_factory.mktemp("inputs"), pd.DataFrame(X, columns=list("abc"))
    table.assign(y=Y).to_csv(folder / "rows.csv", index=False)
    table.to_parquet(folder / "rows.parquet")
    gh.train(CPU, gh.DMatrix(table, Y), 1).save_model(folder / "model.json")
    for write in WRITERS.values():  # they work on a sound disk, and compile what they need
        write(tmp_path_factory.mktemp("sound"), folder)
    return folder


def on_disk(tmp_path, work):
    def prepared():
        (folder := tmp_path / "disk" / "folder").mkdir()
        for name in ("old.json", "old.csv"):
            (folder / name).write_text("from before")
        work(folder)

    on_small_disk(tmp_path / "disk", "128k", prepared)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("writer", WRITERS)
def test_a_write_fails_with_a_storage_error(writer, fault, inputs, tmp_path, monkeypatch):
    def work(folder):
        FAULTS[fault](folder)
        monkeypatch.setattr(tempfile, "tempdir", str(folder))
        before = contents(folder)
        with pytest.raises(gh.StorageError, match=r"No space left|Read-only|No such file"):
            WRITERS[writer](folder, inputs)
        assert contents(folder) == before

    on_disk(tmp_path, work)


@pytest.mark.parametrize("fault", FAULTS)
def test_checkpoints_that_fail_in_mid_run_cost_no_model(fault, tmp_path):
    def work(folder):
        def after(finished):
            if finished.done == 1:
                FAULTS[fault](folder)

        with (
            warnings.catch_warnings(record=True, action="always") as caught,
            monitoring(after),
        ):
            booster = train({"checkpoint_dir": folder})
        assert booster.save_raw() == train().save_raw()
        assert "checkpoint" in str(caught[0].message)

    on_disk(tmp_path, work)
