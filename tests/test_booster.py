import copy
import io
import json
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import gpuhist_dist as gh
from gpuhist_dist.model import files
from gpuhist_dist.params import Params
from tests.forests import as_sparse, naive_margins, random_ensemble, random_rows


@pytest.fixture
def booster():
    return gh.Booster(model_file=files.to_bytes(random_ensemble(rounds=5, outputs=2)))


@pytest.fixture
def x(booster):
    return random_rows(booster._ensemble.schema, 40)


def margins(booster, x, **options):
    return booster.inplace_predict(x, predict_type="margin", **options)


def csr_parts(x):
    batch = as_sparse(x)
    return batch.values, batch.features, batch.row_start.astype(np.int32)


def test_every_kind_of_input_predicts_alike(booster, x, device):
    booster.set_param("device", device)
    expected = naive_margins(booster._ensemble, x)
    sparse = scipy.sparse.csr_matrix(csr_parts(x), x.shape)
    for data in x, x.astype(np.float64), np.asfortranarray(x), x.tolist(), sparse:
        assert_array_equal(margins(booster, data), expected, strict=True)
        assert_array_equal(booster.predict(gh.DMatrix(data), output_margin=True), expected)
    assert_array_equal(margins(booster, np.nan_to_num(x, nan=-99), missing=-99), expected)


def test_predictions_are_the_training_margins(device):
    rng = np.random.default_rng(0)
    x = np.float32(np.where(rng.random((500, 4)) < 0.2, np.nan, rng.normal(size=(500, 4))))
    y, seen = np.isnan(x[:, 0]) + np.nan_to_num(x[:, 1]), []

    def metric(predictions, data):
        seen.append(np.array(predictions.tolist(), np.float32))
        return "nothing", 0.0

    data = gh.DMatrix(x, y)
    options = {"evals": [(data, "train")], "custom_metric": metric, "verbose_eval": False}
    model = gh.train({"device": device}, data, 6, **options)
    for rounds in 1, 6:
        assert_array_equal(margins(model, x, iteration_range=(0, rounds)), seen[rounds - 1])
    assert_array_equal(model.predict(gh.QuantileDMatrix(x, y)), seen[-1])


@pytest.mark.gpu
def test_device_input_gives_device_output(booster):
    import cupy
    import cupyx.scipy.sparse

    x = random_rows(booster._ensemble.schema, 300_001)
    start = np.float32(np.random.default_rng(0).normal(size=(len(x), 2)))
    on_cpu = gh.Booster({"device": "cpu"}, model_file=booster)
    expected = on_cpu.inplace_predict(x, base_margin=start)
    sparse = cupyx.scipy.sparse.csr_matrix(tuple(map(cupy.asarray, csr_parts(x))), x.shape)
    for data in cupy.asarray(x), cupy.asarray(np.asfortranarray(x)), sparse:
        found = booster.inplace_predict(data, base_margin=cupy.asarray(start))
        assert isinstance(found, cupy.ndarray)
        assert_array_equal(found.get(), expected)
    found = booster.predict(gh.DMatrix(cupy.asarray(x[:3000])), pred_interactions=True)
    assert_array_equal(found, on_cpu.predict(gh.DMatrix(x[:3000]), pred_interactions=True))


@pytest.mark.gpu
@pytest.mark.parametrize("features", [28, 90, 2000])
def test_full_tiles_on_a_real_device(features):
    import cupy

    model = random_ensemble(features=features, categorical=0, rounds=150, depth=7)
    booster = gh.Booster({"device": "cpu"}, model_file=files.to_bytes(model))
    x = random_rows(model.schema, 6_000_011 // features)
    assert_array_equal(booster.inplace_predict(cupy.asarray(x)).get(), booster.inplace_predict(x))


@pytest.mark.gpu
def test_cells_beyond_two_to_the_31():
    import cupy

    model = random_ensemble(features=64, categorical=0)
    last = random_rows(model.schema, 100)
    x = cupy.zeros((2**25 + 100, 64), np.float32)
    x[-100:] = cupy.asarray(last)
    found = gh.Booster(model_file=files.to_bytes(model)).inplace_predict(x)[-100:].get()
    del x
    cupy.get_default_memory_pool().free_all_blocks()
    assert_array_equal(found, naive_margins(model, last)[:, 0])


def test_threads_share_a_booster(booster, x, device):
    booster.set_param("device", device)
    with ThreadPoolExecutor(4) as pool:
        found = pool.map(lambda i: margins(booster, x, iteration_range=(0, i % 5 + 1)), range(30))
    for i, values in enumerate(found):
        assert_array_equal(values, naive_margins(booster[: i % 5 + 1]._ensemble, x))


def test_columns_are_matched_by_name_unless_told_not_to():
    frame = pd.DataFrame({"a": np.arange(20.0), "b": np.arange(20.0) % 3})
    model = gh.train({}, gh.DMatrix(frame, frame["a"]), 2)
    expected = model.inplace_predict(frame)
    assert_array_equal(model.predict(gh.DMatrix(frame[["b", "a"]])), expected)
    renamed = frame.set_axis(["p", "q"], axis=1)
    assert_array_equal(model.inplace_predict(renamed, validate_features=False), expected)
    with pytest.raises(gh.DataError, match="lacks columns 'a', 'b'"):
        model.inplace_predict(renamed)
    model.feature_names = ["p", "q"]
    assert_array_equal(model.inplace_predict(renamed[["q", "p"]]), expected)


def test_slices(booster, x):
    booster.set_attr(best_iteration=3, note="kept")
    assert_array_equal(margins(booster[1:4], x), margins(booster, x, iteration_range=(1, 4)))
    assert booster[::2]._ensemble.trees[2:4] == booster[2]._ensemble.trees
    assert booster[-1].save_raw() == booster[4:].save_raw() == list(booster)[4].save_raw()
    assert booster[...].attributes() == {"note": "kept"} and booster.best_iteration == 3
    start = np.float32(booster._ensemble.base_score)
    parts = sum(margins(part, x) - start for part in booster)
    assert_allclose(parts + start, margins(booster, x), atol=1e-5)
    for beyond in 5, slice(0, 6):
        with pytest.raises(IndexError):
            booster[beyond]
    for senseless in slice(3, 1), slice(None, None, -1):
        with pytest.raises(gh.ParameterError, match="at least one round"):
            booster[senseless]


def test_attributes(booster):
    assert not hasattr(booster, "best_iteration") and not hasattr(booster, "best_score")
    booster.best_iteration, booster.best_score = 2, 0.1 + 0.2
    booster.set_attr(gone="x", kept=1)
    booster.set_attr(gone=None)
    back = gh.Booster(model_file=booster.save_raw())
    assert (back.best_iteration, back.best_score) == (2, 0.1 + 0.2)
    assert back.attributes().keys() == {"best_iteration", "best_score", "kept"}
    with pytest.raises(gh.ParameterError, match="reserved"):
        booster.set_attr(gpuhist_format=9)


@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, lambda booster: pickle.loads(pickle.dumps(booster))]
)
def test_copies_are_whole_and_independent(booster, x, duplicate):
    booster.set_param({"eta": 0.5, "device": "cpu"})
    booster._history = {"train": {"rmse": [1.0]}}
    size = len(pickle.dumps(booster))
    booster.inplace_predict(x)
    assert len(pickle.dumps(booster)) == size
    twin = duplicate(booster)
    assert (twin.save_raw(), twin.save_config()) == (booster.save_raw(), booster.save_config())
    assert twin._history == booster._history
    twin.set_attr(only="here")
    assert not booster.attributes()
    assert duplicate(gh.Booster({"eta": 0.5}))._params.eta == 0.5


def test_a_pickle_of_a_later_release_is_refused(booster, monkeypatch):
    with monkeypatch.context() as later:
        later.setattr("gpuhist_dist.booster.PICKLE_VERSION", 2)
        pickled = pickle.dumps(booster)
    with pytest.raises(gh.ModelError, match="upgrade"):
        pickle.loads(pickled)


WITHOUT_CUPY = """
import pickle, sys
sys.modules.update(cupy=None, dask=None, distributed=None, xgboost=None, sklearn=None)
import numpy as np, gpuhist_dist as gh
x = np.load("x.npy")
models = pickle.load(open("model.pickle", "rb")), gh.Booster(model_file="model.ubj")
np.save("found.npy", [model.inplace_predict(x) for model in models])
"""


def test_a_gpu_model_opens_without_cupy_or_a_cluster(device, tmp_path):
    x = np.random.default_rng(0).normal(size=(100, 3))
    model = gh.train({"device": device}, gh.DMatrix(x, x[:, 0]), 3)
    expected = model.inplace_predict(x)
    model.set_param("device", "cuda")
    model.save_model(tmp_path / "model.ubj")
    (tmp_path / "model.pickle").write_bytes(pickle.dumps(model))
    np.save(tmp_path / "x.npy", x)
    script = f"import sys; sys.path[:] = {sys.path!r}{WITHOUT_CUPY}"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert_array_equal(np.load(tmp_path / "found.npy"), [expected, expected])


UNUSUAL = {
    "workers": 3,
    "objective": "count:poisson", "num_class": 1, "base_score": (0.1, 0.2), "seed": 2**64 - 1,
    "eval_metric": ("mae", "error@0.7"), "monotone_constraints": {"it's": 1, 3: -1},
    "interaction_constraints": (("a", 1), (2,)), "quantile_alpha": (0.1,), "device": "cuda:1",
    "expectile_alpha": (0.1, 0.9), "tweedie_variance_power": 1.25, "max_delta_step": 0.0,
    "checkpoint_dir": "s3://bucket/é", "max_cached_hist_node": 0, "page_rows": 9,
    "lambdarank_num_pair_per_sample": 3,
}  # fmt: skip


def unusual_params():
    """Every parameter away from its default, also those that are added later."""
    values = {}
    for name, field in Params.model_fields.items():
        default, choices = field.default, getattr(field.annotation, "__args__", ())
        if name in UNUSUAL:
            values[name] = UNUSUAL[name]
        elif isinstance(default, bool):
            values[name] = not default
        elif isinstance(default, int):
            values[name] = default + 1
        elif isinstance(default, float):
            values[name] = default / 3 or 0.1
        elif isinstance(default, str) and choices:
            values[name] = choices[-1]
    return values


@pytest.mark.parametrize(
    "params",
    [
        unusual_params(),
        unusual_params() | {"objective": "rank:map", "monotone_constraints": (1,)},
        {"objective": "multi:softprob", "num_class": 3, "eta": 0.3},
        {"objective": "count:poisson"},
        {},
    ],
)
def test_the_configuration_holds_every_parameter(params):
    saved, loaded = gh.Booster(params), gh.Booster({"max_bin": 17})
    config = saved.save_config()
    assert all(f'"{name}"' in config for name in Params.model_fields.keys() - {"eval_metric"})
    loaded.load_config(config)
    assert loaded._params == saved._params and loaded._params.given() == saved._params.given()


def test_the_configuration_is_read_and_edited_as_in_xgboost(booster):
    config = json.loads(booster.save_config())
    learner = config["learner"]
    assert learner["objective"]["name"] == "multi:softprob"
    scores = json.loads(learner["learner_model_param"]["base_score"])
    assert_array_equal(np.float32(scores), np.float32(booster._ensemble.base_score))
    learner["gradient_booster"]["tree_train_param"]["max_depth"] = "9"
    booster.load_config(json.dumps(config))
    assert booster._params.max_depth == 9
    learner["gradient_booster"]["tree_train_param"]["max_dpeth"] = "9"
    with pytest.raises(gh.ParameterError, match="did you mean 'max_depth'"):
        booster.load_config(json.dumps(config))
    config["gpuhist_dist"]["version"] = 2
    for text, message in (json.dumps(config), "upgrade"), ("{", "truncated"), ("{}", "learner"):
        with pytest.raises(gh.ParameterError, match=message):
            booster.load_config(text)


def test_set_param(booster, x):
    booster.set_param("learning_rate", "0.5")
    booster.set_param([("max_depth", 3)])
    assert (booster._params.eta, booster._params.max_depth) == (0.5, 3)
    probabilities = booster.inplace_predict(x)
    booster.set_param({"objective": "multi:softmax"})
    assert_array_equal(booster.inplace_predict(x), probabilities.argmax(axis=1))
    for bad in {"objective": "reg:gamma"}, {"num_class": 5}, {"eta": -1}, {"etta": 1}:
        with pytest.raises(gh.ParameterError):
            booster.set_param(bad)
    assert (booster._params.objective, booster._params.eta) == ("multi:softmax", 0.5)


def test_misuse_is_explained(booster, x):
    for call in gh.Booster().save_raw, gh.Booster().describe, lambda: margins(gh.Booster(), x):
        with pytest.raises(gh.ModelError, match="no model yet"):
            call()
    for call, message in [
        (lambda: booster.predict(x), "inplace_predict takes arrays"),
        (lambda: booster.load_model(io.BytesIO()), "path or bytes, not BytesIO"),
        (lambda: gh.Booster("model.json"), "model_file="),
        (lambda: booster.inplace_predict(x, missing="NA"), "missing must be one number"),
    ]:
        with pytest.raises(TypeError, match=message):
            call()
    with pytest.raises(gh.DataError, match="5 columns, but 6"):
        booster.inplace_predict(x[:, :5])
    for call, message in [
        (lambda: booster.predict(gh.DMatrix(x), pred_leaf=True, pred_contribs=True), "choose one"),
        (lambda: booster.inplace_predict(x, predict_type="leaf"), "predict_type"),
        (lambda: booster.save_raw("deprecated"), "'json' or 'ubj'"),
        (lambda: booster.get_score(importance_type="size"), "total_gain"),
        (lambda: booster.get_dump(dump_format="xml"), "dump_format"),
        (lambda: booster.get_split_value_histogram("f5"), "categorical"),
    ]:
        with pytest.raises(gh.ParameterError, match=message):
            call()


@pytest.mark.parametrize(
    ("objective", "own", "message"),
    [("reg:gamma", {}, "must be above 0"), ("reg:tweedie", {"tweedie_variance_power": 9}, "power")],
)
def test_a_failed_load_changes_nothing(booster, objective, own, message):
    before, model = (booster.save_raw(), booster.save_config()), random_ensemble()
    model.objective, model.objective_params, model.base_score = objective, own, (len(own) - 0.5,)
    with pytest.raises(gh.ModelError, match=message):
        booster.load_model(files.to_bytes(model))
    assert (booster.save_raw(), booster.save_config()) == before
