"""Small jobs that between them launch every kernel, for `make test-sanitized` to start with."""

import re

import numpy as np
import pyarrow as pa
import pytest
import scipy.sparse

import gpuhist_dist as gh
from gpuhist_dist.backend import open_backend
from gpuhist_dist.backend.runtime.cuda.source import kernel_files
from gpuhist_dist.collective.group import SingleRank
from gpuhist_dist.collective.packing import PackingGroup
from tests.conftest import make_backend
from tests.emulator import EmulatedBackend
from tests.model.test_saved_models import saved_by
from tests.tree.growing import as_if_large, grow, make_data

ROWS = 300
QUERIES = {"qid": np.arange(ROWS) // 20}


def fit(device, params, label, x=None, matrix=gh.DMatrix, **more):
    x = make_data(rows=ROWS, missing=0.1).x if x is None else x
    train = gh.DMatrix(x, label, **more)
    valid = matrix(x, label, **more, **({} if matrix is gh.DMatrix else {"ref": train}))
    params = {"max_depth": 3, "device": device} | params
    booster = gh.train(params, train, 2, evals=[(valid, "valid")], verbose_eval=False)
    assert np.isfinite(booster.predict(valid)).all() and booster.num_boosted_rounds() == 2
    return booster, valid


def labels(classes=0):
    y = make_data(rows=ROWS, missing=0.1).y
    return np.argsort(np.argsort(y)) * classes // ROWS if classes else np.exp(y / 4)


def dense_trees(device):
    data = make_data(rows=ROWS, columns=70, missing=0.1, categories=(3, 280))
    kinds = {"feature_types": list(data.shard().schema.types), "weight": labels()}
    sampled = {"subsample": 0.6, "colsample_bytree": 0.4, "colsample_bynode": 0.8}
    fit(device, sampled | {"interaction_constraints": [[0, 1, 69]]}, data.y, data.x, **kinds)
    fit(device, {}, data.y, data.x, gh.QuantileDMatrix, **kinds)


def frames(device):
    x = make_data(rows=ROWS, missing=0.1).x
    columns = {"number": pa.array(x[:, 0], from_pandas=True), "text": labels(5).astype(str)}
    fit(device, {}, labels(), pa.table(columns), gh.QuantileDMatrix)


def layouts(device):
    flags = make_data(rows=ROWS, columns=40, levels=2, missing=0.1)
    data = make_data(rows=ROWS, columns=70, missing=0.3)
    with as_if_large():
        fit(device, {"subsample": 0.6}, flags.y, flags.x, gh.QuantileDMatrix)
        fit(device, {}, data.y, data.x)
        fit(device, {}, data.y, make_data(rows=ROWS, columns=70, missing=0.8).x)
        fit(device, {"grow_policy": "lossguide", "max_leaves": 4}, data.y, data.x)


def other_trees(device):
    x = scipy.sparse.random(ROWS, 9, 0.4, "csr", rng=0)
    fit(device, {"subsample": 0.5, "sampling_method": "gradient_based"}, labels(), x)
    fit(device, {"grow_policy": "lossguide", "max_leaves": 6, "max_depth": 0}, labels())
    fit(device, {"tree_method": "exact"}, labels())
    data = make_data(rows=ROWS, levels=5, weight=labels())
    assert (
        len(grow(data, {"data_split_mode": "col", "max_depth": 2}, device, 1, [100]).trees[0]) > 1
    )


def classes(device):
    metrics = ["logloss", "error", "auc", "aucpr", "ams@0.2"]
    fit(device, {"objective": "binary:logistic", "eval_metric": metrics}, labels(2))
    for objective in ("multi:softprob", "multi:softmax"):
        params = {"objective": objective, "num_class": 3, "eval_metric": ["mlogloss", "merror"]}
        fit(device, params, labels(3))


def rankings(device):
    for more in ({"lambdarank_unbiased": True}, {"lambdarank_pair_method": "mean"}):
        params = {"objective": "rank:ndcg", "eval_metric": ["ndcg@5", "map", "pre@3", "auc"]}
        fit(device, params | more, labels(2), **QUERIES)
    fit(device, {"objective": "rank:map", "eval_metric": "aucpr"}, labels(2), **QUERIES)
    one_long_query = make_data(rows=5000)
    fit(device, {"objective": "rank:ndcg"}, one_long_query.y > 0, one_long_query.x, group=[5000])


def times_and_quantiles(device):
    fit(device, {"objective": "reg:quantileerror", "quantile_alpha": [0.2, 0.8]}, labels())
    fit(device, {"objective": "reg:absoluteerror"}, labels(), weight=labels())
    fit(device, {"objective": "reg:pseudohubererror", "huber_slope": 0.01}, labels())
    fit(device, {"objective": "reg:expectileerror", "expectile_alpha": [0.2, 0.8]}, labels())
    fit(device, {"objective": "survival:cox"}, labels())
    bounds = {"label_lower_bound": labels(), "label_upper_bound": 2 * labels()}
    metrics = ["aft-nloglik", "interval-regression-accuracy"]
    fit(device, {"objective": "survival:aft", "eval_metric": metrics}, None, **bounds)


def explanations(device):
    booster, rows = fit(device, {}, labels())
    margins = booster.predict(rows, output_margin=True)
    for kind in ({"pred_contribs": True}, {"pred_contribs": True, "approx_contribs": True}):
        np.testing.assert_allclose(booster.predict(rows, **kind).sum(axis=1), margins, atol=1e-4)
    pairs = booster.predict(rows, pred_interactions=True)
    np.testing.assert_allclose(pairs.sum(axis=(1, 2)), margins, atol=1e-4)


def vector_leaves(device):
    booster = gh.Booster({"device": device}, model_file=saved_by("3.4")["refused-vector.ubj"])
    assert np.isfinite(booster.inplace_predict(np.zeros((ROWS, 3)))).all()


def changed_trees(device):
    booster, rows = fit(device, {"rate_drop": 1}, labels())
    refresh = {"process_type": "update", "updater": "refresh", "rate_drop": 0}
    assert gh.train(refresh | {"device": device}, rows, 2, xgb_model=booster).get_score()


def vector_training(device):
    data = make_data(rows=ROWS, missing=0.1, categories=(3, 280))
    kinds = {"feature_types": list(data.shard().schema.types)}
    params = {"multi_strategy": "multi_output_tree", "objective": "reg:quantileerror"}
    params |= {"quantile_alpha": [0.1, 0.5, 0.9], "split_outputs": 2, "subsample": 0.7}
    fit(device, params, data.y, data.x, **kinds)


def folds(device):
    rows = gh.QuantileDMatrix(make_data(rows=ROWS).x, labels())
    assert np.isfinite(gh.cv({"max_depth": 2, "device": device}, rows, 1, 2).to_numpy()).all()


def packed_sums(device):
    with open_backend(device) as backend:
        words = backend.asarray(np.arange(5000))
        PackingGroup(SingleRank(), backend, 0).allreduce(words)
        assert backend.read(words).tolist() == list(range(5000))


JOBS = [
    changed_trees,
    folds,
    packed_sums,
    vector_leaves,
    vector_training,
    dense_trees,
    layouts,
    frames,
    other_trees,
    classes,
    rankings,
    times_and_quantiles,
    explanations,
]


@pytest.mark.gpu
@pytest.mark.parametrize("job", JOBS)
def test_on_the_gpu(job):
    job("cuda")


def test_the_jobs_leave_no_kernel_out(monkeypatch):
    make_backend("emulated")  # skips without a compiler
    launched = set()

    class Recording(EmulatedBackend):
        def _start(self, file, name, *rest):
            launched.add(f"{file}.{name}")
            super()._start(file, name, *rest)

    monkeypatch.setattr("gpuhist_dist.backend.cpu.CpuBackend", lambda threads: Recording())
    for job in JOBS:
        job("cpu")
    kernels = {
        f"{file}.{name}"
        for file, path in kernel_files().items()
        for name in re.findall(r"^KERNEL\(.*?\)\s+(\w+)", path.read_text(), re.M)
    }
    assert sorted(kernels - launched) == []
