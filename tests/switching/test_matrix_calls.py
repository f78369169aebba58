"""Calls on matrices, each made on XGBoost too."""

import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import gpuhist_dist as gh
from tests.training.tasks import classes, raw, regression

xgb = pytest.importorskip("xgboost")

X, Y = regression(120)
GRADES, SIZES = classes(3, 120)[1], [20] * 6
QUERY_WEIGHTS = np.arange(1, 7, dtype=np.float32)
RANKING = {"objective": "rank:ndcg"}
TYPED = pd.DataFrame(
    {"n": X[:, 0].astype(int), "b": X[:, 1] > 5, "x": X[:, 2], "m": pd.array(X[:, 3], "Int16")}
)
NAMED = pd.DataFrame(
    {"x": X[:, 1], "c": pd.Categorical(np.array(list("abcdefghijkl"))[X[:, 0].astype(int)])}
)


def batches(library, parts):
    class Batches(library.DataIter):
        left = ()

        def reset(self):
            self.left = list(parts)

        def next(self, input_data):
            if not self.left:
                return False
            input_data(**self.left.pop(0))
            return True

    iterator = Batches()
    iterator.reset()
    return iterator


@pytest.mark.parametrize("by_setter", [False, True])
@pytest.mark.parametrize("queries", [{"group": SIZES}, {"qid": np.arange(120) // 20}])
def test_weights_may_come_before_their_queries(queries, by_setter):
    rows = gh.DMatrix(X, GRADES, weight=np.ones(120) if by_setter else QUERY_WEIGHTS)
    if by_setter:
        rows.set_weight(QUERY_WEIGHTS)
    assert_array_equal(rows.get_weight(), QUERY_WEIGHTS)
    with pytest.raises(gh.DataError, match="6 values, but there are 120 rows in 2 queries"):
        rows.set_group([60, 60])
    rows.set_info(**queries)
    at_once = gh.DMatrix(X, GRADES, weight=QUERY_WEIGHTS, group=SIZES)
    assert raw(gh.train(RANKING, rows, 2)) == raw(gh.train(RANKING, at_once, 2))


@pytest.mark.parametrize(
    "use",
    [
        lambda rows, _: gh.train({}, rows, 1),
        lambda rows, _: gh.train({}, rows.slice([1, 2, 3]), 1),
        lambda rows, _: gh.train({}, gh.DMatrix(X, Y), 1, [(rows, "valid")]),
        lambda rows, _: gh.cv({}, rows, 1),
        lambda rows, _: gh.tune({}, rows, 1),
        lambda rows, folder: rows.save_binary(folder / "rows"),
    ],
)
def test_too_few_weights_are_never_dropped(use, tmp_path):
    with pytest.raises(gh.DataError, match="weight has 6 rows"):
        use(gh.DMatrix(X, Y, weight=QUERY_WEIGHTS), tmp_path)


@pytest.mark.parametrize("field", ["label", "weight", "base_margin", "group", "feature_weights"])
@pytest.mark.parametrize("library", [xgb, gh])
def test_an_empty_value_clears_its_field(library, field):
    value = {"group": SIZES, "feature_weights": [1, 2, 3, 4]}.get(field, abs(Y))
    rows = library.DMatrix(X, **{field: value})
    rows.set_info(**{field: np.empty(0)})
    assert not len(rows.get_group() if field == "group" else rows.get_float_info(field))


def test_cleared_weights_leave_no_trace_in_the_bins():
    rows, params = gh.DMatrix(X, Y, weight=X[:, 0] ** 4), {"max_bin": 4}
    gh.train(params, rows, 1)
    rows.set_weight([])
    assert raw(gh.train(params, rows, 1)) == raw(gh.train(params, gh.DMatrix(X, Y), 1))


@pytest.mark.parametrize("library", [xgb, gh])
def test_labels_in_a_row_and_row_numbers_as_floats(library):
    assert_array_equal(library.DMatrix(X, Y[None]).slice(np.array([3.0, 1])).get_label(), Y[[3, 1]])


def to_polars(frame):
    return pytest.importorskip("polars").from_pandas(frame)


@pytest.mark.parametrize("convert", [lambda frame: frame, to_polars, pa.Table.from_pandas])
def test_integers_and_booleans_have_xgboosts_types_and_change_no_model(convert, tmp_path):
    rows = gh.DMatrix(convert(TYPED), Y)
    assert rows.feature_types == xgb.DMatrix(convert(TYPED)).feature_types
    rows.save_binary(tmp_path / "rows")
    assert gh.DMatrix(tmp_path / "rows").feature_types == ["int", "i", "float", "int"]
    assert raw(gh.train({}, rows, 2)) == raw(gh.train({}, gh.DMatrix(TYPED.astype(float), Y), 2))
    rows.feature_types = ["q"] * 4
    assert rows.feature_types == ["q"] * 4


def test_a_dump_shows_integers_and_booleans():
    params = {"max_depth": 1, "tree_method": "exact", "eta": 1, "lambda": 0, "base_score": 0}
    ours, theirs = (each.train(params, each.DMatrix(TYPED, TYPED.n > 3), 1) for each in (gh, xgb))
    assert ours.get_dump()[0].split()[0] == theirs.get_dump()[0].split()[0] == "0:[n<4]"
    booster = gh.train(params | {"tree_method": "hist"}, gh.DMatrix(TYPED, TYPED.b), 1)
    question, false, true = pickle.loads(pickle.dumps(booster)).get_dump()[0].splitlines()
    assert question.startswith("0:[b] yes=2,no=1") and true == "\t2:leaf=1" and "1:leaf" in false


def test_a_dump_rounds_no_threshold_of_later_rows_with_fractions():
    params = {"max_depth": 1, "base_score": 0, "eta": 0}
    first = gh.train(params, gh.DMatrix(TYPED, Y), 1)
    later = gh.train(
        params, gh.DMatrix(TYPED.assign(n=TYPED.n + 0.5), TYPED.n > 3), 1, xgb_model=first
    )
    assert later.get_dump()[1].startswith("0:[n<4.5]")


def test_integers_that_are_declared_categories_stay_so(tmp_path):
    TYPED.assign(y=Y).to_parquet(path := tmp_path / "rows.parquet")
    assert gh.DMatrix.from_files(path, "y", categorical=["n"]).feature_types[0] == "c"


def test_categories_go_to_arrow_and_encode_another_matrix():
    few = NAMED[NAMED.c.isin(["j", "l"])]
    few = few.assign(c=few.c.cat.remove_unused_categories())
    found = []
    for library in xgb, gh:
        booster = library.train({}, library.DMatrix(NAMED, Y), 2)
        rows = library.DMatrix(few, feature_types=booster.get_categories())
        listed = rows.get_categories(export_to_arrow=True).to_arrow()
        assert library.DMatrix(X).get_categories().empty() and not rows.get_categories().empty()
        assert_array_equal(booster.predict(rows), booster.inplace_predict(few))
        found.append((listed, rows.get_data().toarray().tolist()))
    assert found[0] == found[1]
    categories = pickle.loads(pickle.dumps(booster.get_categories()))
    assert categories == {"c": tuple("abcdefghijkl")} and categories.to_arrow() == listed
    newer = gh.DMatrix(few.assign(c="0"), feature_types=categories)
    assert newer.get_categories() == {"c": (*"abcdefghijkl", "0")}
    with pytest.raises(gh.DataError, match="must be a frame with that column"):
        gh.DMatrix(X, feature_types=categories)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        *(("1 1:2 3:4\n0 2:1\n", f"libsvm&indexing_mode={mode}") for mode in (0, 1, -1)),
        ("1 0:2 3:4\n0 2:1\n", "libsvm&indexing_mode=-1"),
        ("1;2;3\n4;5;6\n", "csv&label_column=0&delimiter=;"),
        ("1,2,3\n4,5,6\n", "csv&label_column=-1"),
    ],
)
def test_the_options_of_a_files_name(text, options, tmp_path):
    (tmp_path / "rows").write_text(text)
    ours, theirs = (each.DMatrix(f"{tmp_path}/rows?format={options}") for each in (gh, xgb))
    assert_array_equal(ours.get_data().toarray(), theirs.get_data().toarray(), strict=True)
    assert_array_equal(ours.get_label(), theirs.get_label())


@pytest.mark.parametrize(("mode", "words"), [(1, "has an index 0"), (2, "must be the first")])
def test_a_wrong_indexing_mode_is_refused(mode, words, tmp_path):
    (tmp_path / "rows").write_text("1 0:2 3:4\n")
    with pytest.raises(gh.DataError, match=words):
        gh.DMatrix(f"{tmp_path}/rows?format=libsvm&indexing_mode={mode}")


@pytest.mark.parametrize("kind", [gh.DMatrix, gh.QuantileDMatrix, gh.ExtMemQuantileDMatrix])
def test_batches_may_be_sparse_and_dense(kind, device):
    holed, xp = np.where(X, X, np.nan), np if device == "cpu" else pytest.importorskip("cupy")
    tables = xp.asarray(holed[:40]), scipy.sparse.csr_matrix(X[40:80]), pd.DataFrame(holed[80:])
    parts = [{"data": table, "label": y} for table, y in zip(tables, np.split(Y, 3), strict=True)]
    parts = [part | {"feature_names": list("abcd")} for part in parts]
    whole = gh.DMatrix(scipy.sparse.csr_matrix(X), Y, feature_names=list("abcd"))
    params = {"device": device}
    assert raw(gh.train(params, kind(batches(gh, parts)), 2)) == raw(gh.train(params, whole, 2))


@pytest.mark.parametrize("vector", [X[:, 0], X[:, 0].tolist()], ids=["array", "list"])
def test_a_model_of_one_column_takes_a_vector(vector):
    booster = gh.train({}, gh.DMatrix(X[:, :1], Y), 2)
    assert_allclose(booster.inplace_predict(vector), booster.to_xgboost().inplace_predict(X[:, 0]))


def test_the_cuts_of_the_approx_method():
    cuts = []
    for library in xgb, gh:
        library.train({"tree_method": "approx"}, rows := library.DMatrix(X, Y), 1)
        starts, edges = rows.get_quantile_cut()
        cuts.append((starts.tolist(), edges[1:12].tolist()))
    assert cuts[0] == cuts[1]


def test_a_quantile_matrix_knows_its_reference():
    first = gh.QuantileDMatrix(X, Y)
    assert first.ref is None and gh.QuantileDMatrix(X, ref=first).ref() is first


@pytest.mark.parametrize("kind", [gh.DMatrix, gh.QuantileDMatrix])
@pytest.mark.parametrize(
    ("params", "expected"),
    [
        ({}, 0),
        ({"objective": "binary:logistic", "subsample": 0.5, "lambda": 0}, 0.5),
        ({"objective": "count:poisson", "grow_policy": "lossguide", "max_leaves": 3}, 1),
        ({"objective": "multi:softprob", "num_class": 4}, 0.25),
        ({"objective": "rank:ndcg", "base_score": 3}, 3),
    ],
)
def test_training_on_no_rows_is_a_warning(params, expected, kind, device):
    with pytest.warns(gh.GPUHistWarning, match="training data has no rows"):
        booster = gh.train(params | {"device": device}, kind(X[:0], Y[:0]), 2)
    assert booster.num_boosted_rounds() == 2
    assert_allclose(booster.to_xgboost().inplace_predict(X), expected)


@pytest.mark.parametrize("rows", [X, scipy.sparse.csr_matrix(X), NAMED], ids=type)
@pytest.mark.parametrize("kind", [gh.DMatrix, gh.QuantileDMatrix])
def test_a_matrix_of_no_rows(kind, rows, device):
    full, history = kind(rows, Y), {}
    empty = kind(rows[:0], Y[:0], **({} if kind is gh.DMatrix else {"ref": full}))
    params = {"device": device, "eval_metric": ["rmse", "mae"]}
    with pytest.warns(gh.GPUHistWarning, match="evaluation set has no rows"):
        booster = gh.train(params, full, 2, [(empty, "none")], evals_result=history)
    assert np.isnan([history["none"]["rmse"], history["none"]["mae"]]).sum() == 4
    assert booster.predict(empty).shape == (0,) and kind(rows[:0]).num_row() == 0
