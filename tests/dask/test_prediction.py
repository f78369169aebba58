import gc

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from dask.highlevelgraph import HighLevelGraph
from distributed import Client, futures_of

import gpuhist_dist as gh
from gpuhist_dist import dask as dgh
from gpuhist_dist.errors import DataError, GPUHistWarning
from tests.dask.clusters import PARAMS, chunked, table

X, Y = table(120)
FRAME = pd.DataFrame(X, columns=list("abcde"))


@pytest.fixture(scope="module")
def regressor():
    return gh.train(PARAMS, gh.DMatrix(FRAME, Y), 3)


@pytest.fixture(scope="module")
def classifier():
    params = PARAMS | {"objective": "multi:softprob", "num_class": 3}
    return gh.train(params, gh.DMatrix(FRAME, np.digitize(Y, [-1, 1])), 2)


def value(client, collection):
    return client.compute(collection).result()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"output_margin": True, "iteration_range": (0, 1)},
        {"strict_shape": True},
        {"pred_leaf": True},
        {"pred_leaf": True, "strict_shape": True},
        {"pred_contribs": True},
        {"pred_interactions": True},
    ],
    ids=str,
)
def test_every_kind_of_prediction_from_every_kind_of_input(client, regressor, classifier, options):
    array, frame = chunked(X, (50, 0, 1, 69)), dd.from_pandas(FRAME, npartitions=2)
    matrix = dgh.DaskDMatrix(client, frame)
    for booster in (regressor, classifier):
        expected = booster.predict(gh.DMatrix(FRAME), **options)
        for data in (array, frame, matrix):
            lazy = dgh.predict(client, booster, data, **options)
            assert isinstance(lazy, da.Array) == (data is not frame or expected.ndim > 2)
            np.testing.assert_array_equal(value(client, lazy), expected, strict=True)
            assert data is not array or (lazy.shape, lazy.dtype) == (expected.shape, expected.dtype)


def test_index_order_and_divisions_are_kept(client, regressor, classifier):
    names = np.random.default_rng(0).choice(list("pqrs"), len(FRAME))
    shuffled = dd.from_pandas(FRAME.set_axis(names), npartitions=3, sort=False)
    numbered = dd.from_pandas(FRAME.assign(row=range(120)), npartitions=3)
    emptied = numbered[(numbered.row < 40) | (numbered.row > 85)]
    for data in (shuffled, emptied):
        rows = value(client, data)
        for booster in (regressor, classifier):
            lazy = dgh.inplace_predict(client, booster, data)
            assert lazy.divisions == data.divisions
            found = value(client, lazy)
            pd.testing.assert_index_equal(found.index, rows.index)
            np.testing.assert_array_equal(found, booster.inplace_predict(rows))
    both = value(client, emptied.assign(score=dgh.predict(client, regressor, emptied)))
    np.testing.assert_array_equal(both.score, regressor.inplace_predict(both))


def test_columns_are_matched_by_name(client, regressor):
    frame = dd.from_pandas(FRAME.assign(extra=1)[["extra", *"edcba"]], npartitions=2)
    found = value(client, dgh.predict(client, {"booster": regressor, "history": {}}, frame))
    np.testing.assert_array_equal(found, regressor.inplace_predict(X))
    with pytest.raises(DataError, match="lacks column 'c'"):
        dgh.predict(client, regressor, frame.drop(columns="c"))


def test_it_is_lazy_and_the_model_is_one_result(client, regressor):
    def unreadable():
        raise FileNotFoundError("not yet")

    block = da.from_delayed(dask.delayed(unreadable)(), (10, 5), np.float32)
    lazy = dgh.predict(client, regressor, da.concatenate([block] * 20))
    again = dgh.inplace_predict(client, regressor, chunked(X, 10))
    keys = [{future.key for future in futures_of(each)} for each in (lazy, again)]
    assert len(keys[0]) == 1 and keys[0] == keys[1]
    with pytest.raises(FileNotFoundError):
        value(client, lazy)


def test_a_future_model_on_sparse_rows_and_unknown_chunks(client, regressor):
    model, dense = client.scatter(regressor), np.where(X > 0, X, 0)
    sparse = chunked(dense, 50).map_blocks(scipy.sparse.csr_matrix)
    expected = regressor.inplace_predict(dense, missing=0)
    np.testing.assert_array_equal(value(client, dgh.predict(client, model, sparse)), expected)
    some = da.from_array(dense, chunks=(50, 2))[chunked(Y > 0, 50)]
    found = value(client, dgh.predict(client, model, some, missing=0))
    np.testing.assert_array_equal(found, expected[Y > 0])


def test_base_margin_cut_otherwise(client, regressor):
    expected = regressor.inplace_predict(X, base_margin=Y)
    series = dd.from_pandas(pd.Series(Y), npartitions=5)
    for data, margin in [(chunked(X, 50), series), (dd.from_pandas(FRAME, 2), chunked(Y, 7))]:
        lazy = dgh.inplace_predict(client, regressor, data, base_margin=margin)
        np.testing.assert_array_equal(value(client, lazy), expected)
        lazy = dgh.predict(client, regressor, dgh.DaskDMatrix(client, data, base_margin=margin))
        gc.collect()  # the matrix is gone, and the result must hold its partitions
        np.testing.assert_array_equal(value(client, lazy), expected)
    with pytest.raises(DataError, match="base_margin has 119 rows"):
        dgh.inplace_predict(client, regressor, chunked(X, 50), base_margin=chunked(Y[1:], 50))


def test_small_files_and_unknown_chunks(client, regressor, tmp_path):
    wide = FRAME.assign(**{f"unused{number}": Y for number in range(9)})
    dd.from_pandas(wide, npartitions=10).to_parquet(tmp_path, compute_kwargs={"scheduler": "sync"})
    everything = dd.read_parquet(tmp_path)
    for data in (everything[list(FRAME)], chunked(X, 50)[chunked(np.ones(120, bool), 50)]):
        matrix = dgh.DaskQuantileDMatrix(client, data, chunked(Y, 120))
        for _ in ("with its partitions", "after a fit has released them"):
            errors = dgh.predict(client, regressor, matrix) - chunked(Y, 7)
            np.testing.assert_array_equal(value(client, errors), regressor.inplace_predict(X) - Y)
            dgh.train(client, PARAMS, matrix, 1)
    for margin in (None, everything.unused0):
        lazy = dgh.inplace_predict(client, regressor, everything[list(FRAME)], base_margin=margin)
        expected = regressor.inplace_predict(X, base_margin=None if margin is None else Y)
        np.testing.assert_array_equal(value(client, lazy), expected)


def test_an_unseen_category_is_missing_with_one_warning_for_each_call(client):
    known = pd.DataFrame({"kind": ["a", "b", None] * 40})
    booster = gh.train(PARAMS, gh.DMatrix(known, np.arange(120) % 3), 2)
    data = dd.from_pandas(known.fillna("new"), npartitions=6)
    with Client(client.scheduler.address, set_as_default=False) as other:
        for caller in (other, client, client):
            with pytest.warns(GPUHistWarning, match="column 'kind'") as caught:
                found = value(caller, dgh.predict(caller, booster, data))
            assert [each.category for each in caught].count(GPUHistWarning) == 1
            np.testing.assert_array_equal(found, booster.inplace_predict(known))


def test_the_graph_for_a_base_margin_has_no_layer_for_each_partition(client):
    booster = gh.train({"device": "cpu"}, gh.DMatrix(np.eye(2), np.arange(2)), 1)

    def layers(partitions):
        rows = da.zeros((partitions, 2), chunks=(1, 2))
        return len(dgh.inplace_predict(client, booster, rows, base_margin=rows[:, 0]).dask.layers)

    assert layers(200) == layers(2)


def test_a_frames_graph_has_no_task_that_all_partitions_share(client, regressor):
    lazy = dgh.predict(client, regressor, dd.from_pandas(FRAME, npartitions=30))
    gc.collect()  # the result alone must hold the model
    assert len(lazy.optimize().dask) % 30 == 0
    np.testing.assert_array_equal(value(client, lazy), regressor.inplace_predict(X))


def test_no_graph_has_a_layer_for_each_partition(client, regressor, tmp_path, monkeypatch):
    layers, make = [], HighLevelGraph.__init__

    def counting(graph, by_name, *rest, **named):
        layers.append(len(by_name))
        make(graph, by_name, *rest, **named)

    frame = dd.from_pandas(FRAME.assign(y=Y), npartitions=30)
    frame.to_parquet(tmp_path, write_index=False, compute_kwargs={"scheduler": "sync"})
    files = dgh.DaskDMatrix.from_files(client, tmp_path, "y")
    monkeypatch.setattr(HighLevelGraph, "__init__", counting)
    assert dgh.predict(client, regressor, files).npartitions == 30
    dgh.inplace_predict(client, regressor, frame, base_margin=frame.y)
    dgh.DaskXGBClassifier(n_estimators=1).fit(chunked(X, 4), chunked(Y > 0, 4))
    assert max(layers) < 30
