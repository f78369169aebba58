import contextlib
import json
import os
import shutil
import warnings
import zipfile
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st

import gpuhist_dist as gh
from gpuhist_dist.collective.group import SingleRank
from gpuhist_dist.errors import TrainingStopped
from gpuhist_dist.params import parse_params
from gpuhist_dist.training import fingerprint, journal
from gpuhist_dist.training.checkpoint import CheckpointStore
from gpuhist_dist.training.journal import Journal
from gpuhist_dist.training.loop import run
from tests.disks import fill, on_small_disk, remount
from tests.monitors import monitoring
from tests.ranks import on_ranks
from tests.training.tasks import SAMPLED, part, raw, regression, sharded

DATA, VALID = regression(), regression(200, seed=1)
PARAMS = SAMPLED | {"eta": 0.9}


@pytest.fixture(autouse=True)
def save_every_round(monkeypatch):
    monkeypatch.setattr(journal, "SECONDS_BETWEEN_CHECKPOINTS", 0)
    monkeypatch.setattr(journal, "SAVING_SHARE", np.inf)


def train(place, rounds=30, data=DATA, valid=VALID, params=None, **options):
    """The booster, and the rounds that this call trained."""
    stop_after, trained = options.pop("stop_after", None), []

    def on_round(finished):
        trained.append(finished.done - 1)
        if len(trained) == stop_after:
            monitor.stop()

    options = {"early_stopping_rounds": 3, "verbose_eval": False} | options
    params = PARAMS | {"checkpoint_dir": place} | (params or {})
    with monitoring(on_round) as monitor:
        evals = [(gh.DMatrix(*valid), "valid")]
        return gh.train(params, gh.DMatrix(*data), rounds, evals=evals, **options), trained


def stop_after(rounds, place, **options):
    with pytest.raises(TrainingStopped) as caught:
        train(place, stop_after=rounds, **options)
    return caught.value


def assert_undisturbed(booster):
    expected, _ = train(None)
    assert 5 < expected.num_boosted_rounds() < 30
    assert raw(booster) == raw(expected) and booster._history == expected._history


@pytest.mark.parametrize("scheme", ["", "memory:/"])
def test_the_same_call_resumes(scheme, tmp_path, monkeypatch, device):
    monkeypatch.setattr(journal, "SECONDS_BETWEEN_CHECKPOINTS", 1e6)  # the stop itself saves
    place = f"{scheme}{tmp_path}/run"
    assert stop_after(3, place, params={"device": device}).booster.num_boosted_rounds() == 3
    booster, trained = train(place, params={"nthread": 1})
    assert trained[0] == 3
    assert_undisturbed(booster)
    booster, trained = train(place)
    assert trained == []
    assert_undisturbed(booster)


def test_another_number_of_ranks_resumes(tmp_path):
    stop_after(3, tmp_path)
    params = parse_params(PARAMS | {"checkpoint_dir": tmp_path})
    resume = Journal(params, 3).progress
    assert resume.epochs == 3
    assert_undisturbed(
        sharded(3, params, DATA, 30, VALID, resume=resume, early_stopping_rounds=3)[1]
    )


def test_a_finished_run_can_be_extended_but_not_shortened(tmp_path):
    train(tmp_path, 3)
    with pytest.raises(gh.StorageError, match="already has 3 rounds"):
        train(tmp_path, 2)
    assert_undisturbed(train(tmp_path)[0])


def flipped(content):
    middle = len(content) // 2
    return content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]


@pytest.mark.parametrize("damage", [lambda c: c[: len(c) // 2], lambda c: b"", flipped])
def test_a_torn_checkpoint_falls_back_to_the_one_before(damage, tmp_path):
    (tmp_path / "notes.txt").write_text("not ours")
    stop_after(4, tmp_path)
    names = sorted(path.name for path in tmp_path.iterdir())
    assert names == ["checkpoint-000003.zip", "checkpoint-000004.zip", "notes.txt"]
    last = tmp_path / names[1]
    last.write_bytes(damage(last.read_bytes()))
    with pytest.warns(gh.GPUHistWarning, match="000004.zip .* damaged"):
        booster, trained = train(tmp_path)
    assert trained[0] == 3
    assert_undisturbed(booster)


def altered(array, place):
    array = array.copy()
    array[place] += 1
    return array


@pytest.mark.parametrize(
    ("change", "part"),
    [
        ({"params": {"max_depth": 4}}, "parameter max_depth"),
        ({"params": {"subsample": 1.0}}, "parameter subsample"),
        ({"data": (altered(DATA[0], (399, 3)), DATA[1])}, "training data"),
        ({"data": (DATA[0], altered(DATA[1], 7))}, "training data"),
        ({"data": (DATA[0][::-1], DATA[1][::-1])}, "training data"),
        ({"valid": (altered(VALID[0], (0, 0)), VALID[1])}, "evaluation data"),
        ({"early_stopping_rounds": 4}, "early stopping"),
        ({"custom_metric": lambda scores, rows: ("m", 0)}, "custom objective or metric"),
    ],
)
def test_another_run_is_refused_and_the_checkpoint_kept(change, part, tmp_path):
    stop_after(2, tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(gh.StorageError, match=f"differs in: {part}\\."):
        train(tmp_path, **change)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_continued_model_resumes_only_from_the_same_start(tmp_path):
    start, _ = train(None, 2)
    stop_after(2, tmp_path, xgb_model=start)
    with pytest.raises(gh.StorageError, match="starting model"):
        train(tmp_path, xgb_model=start[:1])
    assert raw(train(tmp_path, xgb_model=start)[0]) == raw(train(None, xgb_model=start)[0])


def test_a_failed_write_keeps_the_earlier_ones_and_the_run(tmp_path, monkeypatch):
    stop_after(3, tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}

    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.warns(gh.GPUHistWarning, match="No space left"):
        assert_undisturbed(train(tmp_path)[0])
        with pytest.raises(gh.StorageError, match="No space left") as caught:
            train(tmp_path, stop_after=1)
    assert caught.value.booster.num_boosted_rounds() == 4
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_an_unusable_place_is_refused_before_the_first_round(tmp_path):
    (tmp_path / "file").touch()
    for place in (tmp_path / "file" / "run", "nosuchscheme://run"):
        with pytest.raises(gh.StorageError, match="run") as caught:
            train(place)
        assert not hasattr(caught.value, "booster")


def test_a_real_disk_that_is_read_only_or_full(tmp_path):
    def contents():
        return {path: path.read_bytes() for path in tmp_path.glob("check*")}

    def work():
        stop_after(3, tmp_path)
        before = contents()
        remount(tmp_path, "ro")
        with pytest.raises(gh.StorageError, match="Read-only") as caught:
            train(tmp_path)
        assert not hasattr(caught.value, "booster")
        with warnings.catch_warnings(action="error"):
            assert train(tmp_path, 3)[0].num_boosted_rounds() == 3  # which needs no write
        remount(tmp_path, "rw")
        fill(tmp_path)
        with pytest.warns(gh.GPUHistWarning, match="No space left"):
            assert_undisturbed(train(tmp_path)[0])
        assert contents() == before

    on_small_disk(tmp_path, "200k", work)


@pytest.mark.parametrize("other_run", [{"eta": 0.1}, {}])
def test_a_fit_that_waited_deletes_nothing_of_one_that_took_its_folder(other_run, tmp_path):
    params = parse_params(PARAMS | {"checkpoint_dir": tmp_path})
    waiting = Journal(params, 2)
    stop_after(5, tmp_path, params=other_run)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    options = {"evals": [(gh.DMatrix(*VALID), "valid")], "early_stopping_rounds": 3}
    refused = pytest.raises(gh.StorageError, match="another run has written checkpoint-00000")
    with refused if other_run else contextlib.nullcontext(), waiting:
        run(params, gh.DMatrix(*DATA), 2, emit=waiting.record, **options)
    assert {path: path.read_bytes() for path in before} == before
    assert train(tmp_path, params=other_run)[1][0] == 5


FIXTURE = Path(__file__).with_name("format1")


def test_format_1_still_resumes(tmp_path):
    shutil.copytree(FIXTURE, tmp_path, dirs_exist_ok=True)
    X = np.arange(8, dtype=np.float32)[:, None]
    dtrain = gh.DMatrix(X, X[:, 0] ** 2)
    saved = CheckpointStore(str(tmp_path)).load(parse_params({}))
    assert (saved.epochs, saved.ensemble.n_rounds, len(saved.history["t"]["rmse"])) == (2, 2, 2)
    params = {"max_depth": 1, "checkpoint_dir": tmp_path}
    booster = gh.train(params, dtrain, 3, evals=[(dtrain, "t")], verbose_eval=False)
    assert raw(booster[:2]) == raw(saved.booster()) and booster.num_boosted_rounds() == 3


def test_a_later_format_is_refused_rather_than_overwritten(tmp_path):
    with zipfile.ZipFile(tmp_path / "checkpoint-000009.zip", "w") as archive:
        archive.writestr("state.json", json.dumps({"format": 2}))
    with pytest.raises(gh.StorageError, match="has format 2"):
        train(tmp_path)


def test_a_later_releases_model_is_refused_rather_than_overwritten(tmp_path):
    stop_after(1, tmp_path)
    path = tmp_path / "checkpoint-000001.zip"
    with zipfile.ZipFile(path) as archive:
        state = archive.read("state.json")
        model = json.loads(raw(gh.Booster(model_file=archive.read("model.ubj"))))
    model["learner"]["attributes"]["gpuhist_format"] = "99"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("state.json", state)
        archive.writestr("model.ubj", json.dumps(model))
    before = path.read_bytes()
    with pytest.raises(gh.StorageError, match="upgrade"):
        train(tmp_path)
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    "change",
    [{"monotone_constraints": {0: -1}}, {"interaction_constraints": [[0], [1, 2]], "eta": 0.1}],
)
def test_what_a_callback_has_set_carries_over(change, tmp_path):
    callback = gh.callback.TrainingCallback()
    callback.after_iteration = lambda model, epoch, log: epoch == 0 and model.set_param(change)
    stop_after(2, tmp_path, callbacks=[callback])
    resumed, whole = (train(place, 4, callbacks=[callback])[0] for place in (tmp_path, None))
    assert raw(resumed) == raw(whole) != raw(train(None, 4)[0])


@settings(max_examples=15)
@given(st.lists(st.integers(0, 400), max_size=3), st.integers(1, 2000))
def test_the_digest_ignores_sharding_batching_and_sparsity(cuts, cells):
    X = np.where(DATA[0] > 3, DATA[0], np.nan)
    expected = fingerprint.data_digest(gh.DMatrix(X, DATA[1])._shard, SingleRank())
    ends = [0, *sorted(cuts), 400]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fingerprint, "CELLS_AT_A_TIME", cells)
        for table in (X, np.asfortranarray(X), scipy.sparse.csr_array(np.nan_to_num(X))):

            def digest(group, table=table):
                return fingerprint.data_digest(part((table, DATA[1]), group, ends)._shard, group)

            assert set(on_ranks(len(ends) - 1, digest)) == {expected}


@pytest.mark.gpu
def test_the_digest_is_the_same_for_device_data():
    import cupy

    host = (np.where(DATA[0] > 3, DATA[0], np.nan), DATA[1], np.arange(400) // 20)
    shards = [gh.DMatrix(X, y, qid=q)._shard for X, y, q in (host, map(cupy.asarray, host))]
    assert len({fingerprint.data_digest(shard, SingleRank()) for shard in shards}) == 1
