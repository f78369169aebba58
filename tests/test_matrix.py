import weakref
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import gpuhist_dist as gh
from gpuhist_dist.errors import DataError, GPUHistError, GPUHistWarning, StorageError

RNG = np.random.default_rng(0)
X = RNG.normal(size=(300, 4)).astype(np.float32)
X[RNG.random(X.shape) < 0.1] = np.nan
Y = np.nan_to_num(X[:, 0] * X[:, 1])


def model(matrix, params=None, **options):
    params = {"max_depth": 3, **(params or {})}
    return gh.train(params, matrix, 3, verbose_eval=False, **options).save_raw("json")


class Batches(gh.DataIter):
    """Refills one buffer, as loaders do, and notes whether any batch is kept alive."""

    def __init__(self, **options):
        super().__init__(**options)
        self.buffer, self.given, self.max_alive = np.empty((100, 4), np.float32), [], 0

    def reset(self):
        self.start = 0

    def next(self, input_data):
        self.max_alive = max(self.max_alive, sum(ref() is not None for ref in self.given))
        if self.start == len(X):
            return False
        rows = slice(self.start, self.start + 100)
        self.buffer[:] = X[rows]
        batch = self.buffer[:]
        self.given.append(weakref.ref(batch))
        input_data(data=batch, label=Y[rows])
        self.start += 100
        return True


@pytest.mark.parametrize("kind", [np.array, scipy.sparse.csr_matrix])
def test_methods_agree_with_xgboost(kind):
    xgboost = pytest.importorskip("xgboost")
    rows = [7, 2, 2, 299]
    fields = {"weight": abs(Y), "base_margin": -Y, "feature_names": list("abcd")}
    pair = [library.DMatrix(kind(X), Y, **fields) for library in (gh, xgboost)]
    for ours, theirs in (pair, [matrix.slice(rows) for matrix in pair]):
        for name in "num_row num_col num_nonmissing get_label get_weight get_base_margin".split():  # noqa: SIM905
            np.testing.assert_array_equal(getattr(ours, name)(), getattr(theirs, name)(), name)
        assert (ours.get_data() != theirs.get_data()).nnz == 0
        assert (ours.feature_names, ours.feature_types) == (list("abcd"), theirs.feature_types)
    for matrix in pair:
        matrix.set_group([100, 200])
        matrix.set_float_info("label_lower_bound", Y)
    for field in ("label_lower_bound", "label_upper_bound"):
        np.testing.assert_array_equal(*(matrix.get_float_info(field) for matrix in pair))
    np.testing.assert_array_equal(*(matrix.get_uint_info("group_ptr") for matrix in pair))


def test_a_dmatrix_owns_its_rows():
    data, label = X.copy(), Y.copy()
    matrix = gh.DMatrix(data, label)
    data[:], label[:] = 0, 0
    matrix.get_label()[:] = 0
    assert model(matrix) == model(gh.DMatrix(X, Y))


def test_a_refused_setter_changes_nothing():
    matrix = gh.DMatrix(X, Y, feature_names=list("abcd"))
    with pytest.raises(DataError, match="label has 2 rows"):
        matrix.set_label([1, 2])
    with pytest.raises(DataError, match="'a' occurs 2 times"):
        matrix.feature_names = list("aabc")
    assert (matrix.get_label() == Y).all() and matrix.feature_names == list("abcd")


def test_new_weights_move_the_cuts():
    matrix, weight, params = gh.DMatrix(X, Y), np.exp(3 * np.nan_to_num(X[:, 0])), {"max_bin": 4}
    model(matrix, params)
    matrix.set_weight(weight)
    assert model(matrix, params) == model(gh.DMatrix(X, Y, weight=weight), params)


def test_weights_of_queries_and_flat_margins():
    matrix = gh.DMatrix(X[:3], group=[1, 2], weight=[5, 7], base_margin=np.arange(6))
    assert matrix.get_weight().tolist() == [5, 7, 7]
    assert matrix.get_base_margin().tolist() == [[0, 1], [2, 3], [4, 5]]
    assert matrix.get_group().tolist() == [1, 2]


@pytest.mark.parametrize(
    "make",
    [
        lambda: gh.QuantileDMatrix(X.astype(float), Y),
        lambda: gh.QuantileDMatrix(Batches()),
        lambda: gh.DMatrix(Batches()),
        lambda: gh.ExtMemQuantileDMatrix(Batches()),
        lambda: gh.ExtMemQuantileDMatrix(Batches(on_host=False)),
    ],
)
def test_every_kind_of_matrix_gives_one_model(make):
    assert model(make()) == model(gh.DMatrix(X, Y))


def test_a_quantised_matrix_lets_its_input_go():
    data, batches = X.copy(), Batches()
    held = weakref.ref(data)
    matrices = [gh.QuantileDMatrix(data, Y), gh.QuantileDMatrix(batches)]
    del data
    assert held() is None and batches.max_alive <= 1
    passes = len(batches.given)
    assert model(matrices[0]) == model(matrices[1]) and len(batches.given) == passes


def test_ref_gives_the_cuts_and_the_schema():
    frame = pd.DataFrame({"x": X[:, 0], "c": RNG.choice(list("abc"), len(X))})
    other = frame[frame["c"] != "a"].iloc[:, ::-1]
    label = Y + (frame["c"] == "c").to_numpy()
    train = gh.QuantileDMatrix(frame, label, max_bin=8)
    valid = gh.QuantileDMatrix(other, label[other.index], ref=train)
    assert (valid.feature_names, valid.get_categories()) == (["x", "c"], {"c": ("a", "b", "c")})
    np.testing.assert_equal(valid.get_quantile_cut(), train.get_quantile_cut())
    scores, evals = {}, [(valid, "binned"), (gh.DMatrix(other, label[other.index]), "raw")]
    model(train, {"max_bin": 8}, evals=evals, evals_result=scores)
    assert scores["binned"] == scores["raw"]
    with pytest.raises(GPUHistError, match="max_bin"):
        model(train, {"max_bin": 16})


def test_an_iterator_that_changes_between_passes_is_refused():
    class Shrinking(Batches):
        def reset(self):
            self.start = 100 if self.given else 0

    with pytest.raises(DataError, match="300 rows at first and 200 on a later pass"):
        gh.QuantileDMatrix(Shrinking())


@pytest.mark.parametrize("kind", [gh.DMatrix, gh.QuantileDMatrix])
def test_bad_rows_are_refused_before_the_first_round(kind):
    frame = pd.DataFrame(X.copy(), columns=list("abcd"))
    frame.loc[17, "c"] = np.inf
    with pytest.raises(DataError, match=r"(?=.*column 'c')(?=.*row 17)"):
        model(kind(frame, Y))


def test_categories_that_differ_between_parts_are_not_confused():
    class Parts(gh.DataIter):
        def reset(self):
            self.left = [["a", "b"], ["b", "c"]]

        def next(self, input_data):
            if not self.left:
                return False
            names = self.left.pop() * 50
            label = [10 * "abc".index(name) for name in names]
            input_data(data=pd.DataFrame({"c": pd.Categorical(names)}), label=label)
            return True

    booster = gh.train({"eta": 1}, gh.QuantileDMatrix(Parts()), 5)
    shuffled = pd.DataFrame({"c": pd.Categorical(list("abc"), list("cba"))})
    np.testing.assert_allclose(booster.predict(gh.DMatrix(shuffled)), [0, 10, 20], atol=1e-3)


def test_a_model_without_names_takes_the_codes_of_the_dtype():
    codes = np.arange(90.0)[:, None] % 3
    booster = gh.train({"eta": 1}, gh.DMatrix(codes, codes * 10, feature_types=["c"]), 5)
    frame = pd.DataFrame({"c": pd.Categorical(["a", "z"], ["z", "unused", "a"])})
    with pytest.warns(GPUHistWarning, match="no names for the categories of column 0"):
        results = booster.predict(gh.DMatrix(frame)), booster.inplace_predict(frame)
    for scores in results:
        np.testing.assert_allclose(scores, [20, 0], atol=1e-3)


def test_a_column_of_ids_is_warned_of():
    frame = pd.DataFrame({"x": X[:, 0], "key": [f"k{row}" for row in range(len(X))]})
    with pytest.warns(GPUHistWarning, match="column 'key' looks like an id"):
        model(gh.DMatrix(frame, Y))


def test_scattered_queries_train_as_grouped_ones():
    qid, label, params = np.arange(300) % 15, Y > 0, {"objective": "rank:pairwise"}
    order = np.argsort(qid, kind="stable")
    grouped = gh.DMatrix(X[order], label[order], qid=qid[order])
    assert model(gh.DMatrix(X, label, qid=qid), params) == model(grouped, params)


def test_files_are_read_as_xgboost_reads_them(tmp_path):
    (tmp_path / "a.txt").write_text("1 qid:4 0:1.5 3:0\n0 qid:4 1:2\n")
    (tmp_path / "a.csv").write_text("1,0.5,\n0,2,3\n")
    sparse = gh.DMatrix(f"{tmp_path}/a.txt?format=libsvm")
    assert sparse.get_data().toarray().tolist() == [[1.5, 0, 0, 0], [0, 2, 0, 0]]
    assert (sparse.num_nonmissing(), sparse.get_group().tolist()) == (3, [2])
    dense = gh.DMatrix(f"{tmp_path}/a.csv?format=csv&label_column=0")
    assert (dense.get_label().tolist(), dense.num_nonmissing(), dense.num_col()) == ([1, 0], 3, 2)
    with pytest.raises(DataError, match="format=libsvm"):
        gh.DMatrix(tmp_path / "a.txt")


@pytest.mark.filterwarnings("ignore:.*Text file input")
def test_a_separator_that_ends_every_row_adds_no_column(tmp_path):
    xgboost = pytest.importorskip("xgboost")
    (tmp_path / "a.csv").write_text("1,0.5,7,\n0,2,3,\n")
    uri = f"{tmp_path}/a.csv?format=csv&label_column=0"
    assert gh.DMatrix(uri).num_col() == xgboost.DMatrix(uri).num_col() == 2


def test_advice_on_a_file_does_not_end_at_options_that_a_matrix_lacks(tmp_path):
    (tmp_path / "a.csv").write_text("1,0.5\n0,2\n1,oops\n")
    with pytest.raises(DataError, match=r"row 3.*oops.*read the file into a frame"):
        gh.DMatrix(f"{tmp_path}/a.csv?format=csv")


@pytest.mark.parametrize(
    "data", [scipy.sparse.csr_matrix(X), pd.DataFrame({"x": X[:, 0], "c": list("abc") * 100})]
)
def test_save_binary_keeps_everything(tmp_path, data):
    weights = np.arange(1, data.shape[1] + 1)
    matrix = gh.DMatrix(data, Y, weight=abs(Y), group=[100, 200], feature_weights=weights)
    matrix.save_binary(tmp_path / "rows.buffer")
    loaded, params = gh.DMatrix(tmp_path / "rows.buffer"), {"colsample_bynode": 0.5}
    assert loaded.get_group().tolist() == [100, 200]
    assert model(loaded, params) == model(matrix, params)
    names = list("pqrs")[: data.shape[1]]
    other = gh.DMatrix(tmp_path / "rows.buffer", -Y, feature_names=names)
    assert (other.get_label() == -Y).all() and other.feature_names == names


def test_a_matrix_saved_by_the_first_release_still_loads():
    matrix = gh.DMatrix(Path(__file__).with_name("data") / "matrix-v1.buffer")
    assert (matrix.get_categories(), matrix.get_label().tolist()) == ({"c": ("a", "b")}, [1, 0])
    assert matrix.get_data().toarray().tolist() == [[1.5, 1, 86400], [2, 0, 0]]
    assert (matrix._shard.schema.times, matrix._shard.dtype_codes) == ({2: "date"}, {1: (1, 0)})


@pytest.mark.parametrize(
    "facts, message", [(b'{"version": 2}', "version 2, .* upgrade"), (b'{"version": 1}', "intact")]
)
def test_a_later_or_damaged_matrix_is_refused(tmp_path, facts, message):
    np.savez(tmp_path / "rows.npz", gpuhist=np.frombuffer(facts, np.uint8))
    with pytest.raises(DataError, match=message):
        gh.DMatrix(tmp_path / "rows.npz")


def test_pages_on_disk_go_to_the_folder_of_the_prefix(tmp_path):
    with pytest.raises(StorageError, match="absent"):
        gh.ExtMemQuantileDMatrix(Batches(cache_prefix=f"{tmp_path}/absent/cache", on_host=False))


@pytest.mark.gpu
def test_device_inputs_stay_on_the_device_and_give_the_cpu_model():
    import cupy
    import cupyx.scipy.sparse

    class OnlyDLPack:
        def __init__(self, array):
            self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    class OnlyInterface:
        def __init__(self, array):
            self.array, self.__cuda_array_interface__ = array, array.__cuda_array_interface__

    rows, label, weight = cupy.asarray(X), cupy.asarray(Y), cupy.asarray(abs(Y))
    expected = model(gh.DMatrix(X, Y, weight=abs(Y)), {"device": "cpu"})
    marked = cupy.asarray(np.nan_to_num(X, nan=-999).astype(float), order="F")
    spaced = cupy.asarray(np.repeat(X, 2, axis=1))[:, ::2]
    for data in (rows, marked, spaced, OnlyDLPack(rows), OnlyInterface(rows)):
        missing = -999 if data is marked else None
        for kind in (gh.DMatrix, gh.QuantileDMatrix):
            matrix = kind(data, label, weight=weight, missing=missing)
            assert isinstance(matrix._shard.targets.label, cupy.ndarray)
            assert model(matrix, {"device": "cuda"}) == expected
        assert isinstance(next(iter(gh.DMatrix(data)._shard.batches())), cupy.ndarray)

    sparse = scipy.sparse.csr_matrix(np.where(X > 0, X, 0))
    expected = model(gh.DMatrix(sparse, Y), {"device": "cpu"})
    matrix = gh.DMatrix(cupyx.scipy.sparse.csr_matrix(sparse), label)
    assert isinstance(next(iter(matrix._shard.batches())).values, cupy.ndarray)
    assert model(matrix, {"device": "cuda"}) == expected
    assert (matrix.slice([9, 2]).get_data() != sparse[[9, 2]]).nnz == 0

    weight[17] = -1
    with pytest.raises(DataError, match="weight is -1 at row 17"):
        gh.QuantileDMatrix(rows, label, weight=weight)
    label[5] = np.nan
    with pytest.raises(DataError, match=r"label is NaN \(missing\) at row 5"):
        gh.DMatrix(rows, label)


@pytest.mark.gpu
def test_torch_tensors_on_either_side():
    torch = pytest.importorskip("torch")
    expected = model(gh.DMatrix(X, Y), {"device": "cpu"})
    for side in ("cpu", "cuda") if torch.cuda.is_available() else ("cpu",):
        data = torch.tensor(X, device=side, requires_grad=True)
        matrix = gh.QuantileDMatrix(data, torch.tensor(Y, device=side))
        assert model(matrix, {"device": "cuda"}) == expected
