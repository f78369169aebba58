import functools
import io
import json
import tarfile
import warnings
import zipfile

import numpy as np
import pandas as pd
import pytest

from gpuhist_dist import Booster, DMatrix, GPUHistWarning, ModelError
from tests.model.save_with_xgboost import FOLDER, frame, table_for

RELEASES = ["1.7", "2.0", "2.1", "3.0", "3.1", "3.2", "3.3", "3.4"]


@functools.cache
def saved_by(release):
    (path,) = FOLDER.glob(f"xgboost-{release}.*")
    with tarfile.open(path) as archive:
        return {member.name: archive.extractfile(member).read() for member in archive}


@pytest.mark.filterwarnings("ignore:the model has no names for the categories")
@pytest.mark.parametrize("release", RELEASES)
def test_xgboosts_models_predict_the_same(release):
    files = saved_by(release)
    names = [name for name in files if f"{name}.npy" in files]
    assert len(names) >= 24
    for name in names:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", GPUHistWarning)
            booster = Booster({"device": "cpu"}, model_file=files[name])
        assert bool(caught) == ("accents" in name and release in ("3.1", "3.2", "3.3")), name
        expected = np.load(io.BytesIO(files[f"{name}.npy"]))
        for model in booster, Booster(model_file=booster.save_raw("json")):
            table = table_for(name)
            for found in model.predict(DMatrix(table)), model.inplace_predict(table):
                np.testing.assert_allclose(found, expected, 2e-6, 1e-7, err_msg=name, strict=True)


def test_a_frame_for_a_model_from_before_category_names_is_warned_of():
    booster = Booster(model_file=saved_by("2.1")["categories.json"])
    with pytest.warns(GPUHistWarning, match="no names for the categories of column"):
        booster.inplace_predict(frame())


@pytest.mark.parametrize("release", RELEASES)
def test_other_kinds_of_model_are_refused_by_name(release):
    refused = {name: raw for name, raw in saved_by(release).items() if name.startswith("refused")}
    del refused["refused-DART.json"]  # test_tree_weights.py reads it
    refused.pop("refused-vector.ubj", None)  # and test_vector_leaves.py this one
    assert refused
    for name, raw in refused.items():
        with pytest.raises(ModelError, match=name.removeprefix("refused-").partition(".")[0]):
            Booster(model_file=raw)


def test_deleted_nodes_are_left_behind():
    def trees(raw):
        return json.loads(raw)["learner"]["gradient_booster"]["model"]["trees"]

    raw = saved_by("1.7")["pruned.json"]
    before = [tree["tree_param"] for tree in trees(raw)]
    assert any(tree["num_deleted"] != "0" for tree in before)
    after = [len(tree["parents"]) for tree in trees(Booster(model_file=raw).save_raw("json"))]
    assert after == [int(tree["num_nodes"]) - int(tree["num_deleted"]) for tree in before]


@pytest.mark.parametrize("suffix", ["json", "ubj"])
def test_our_first_format_is_still_read_and_written(suffix):
    path = FOLDER / f"format-1.{suffix}"
    booster = Booster(model_file=path)
    expected = np.load(io.BytesIO(saved_by("3.4")["categories.json.npy"]))
    rows = frame().assign(size=pd.to_timedelta(frame()["size"], "s"))
    np.testing.assert_allclose(booster.inplace_predict(rows), expected, rtol=1e-6)
    assert booster.save_raw(suffix) == path.read_bytes()


def test_a_loaded_leaf_keeps_a_base_weight_without_the_learning_rate():
    with zipfile.ZipFile(FOLDER.parents[1] / "training/format1/checkpoint-000002.zip") as archive:
        raw = archive.read("model.ubj")
    booster = Booster(model_file=raw)
    tree = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]["model"]["trees"][0]
    assert tree["split_conditions"][-1] == pytest.approx(0.3 * tree["base_weights"][-1])
    assert booster.save_raw() == booster[:].save_raw() == raw


def test_our_first_configuration_is_still_read():
    booster = Booster()
    booster.load_config((FOLDER / "config-1.json").read_text())
    assert booster._params.given() == {
        "objective": "reg:tweedie",
        "eta": 0.3,
        "max_depth": 4,
        "collective": "tcp",
        "eval_metric": ("mae",),
    }
