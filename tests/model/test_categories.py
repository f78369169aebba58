"""A category's name and its code stay together, or the user is told."""

import copy
import json
import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st

import gpuhist_dist as gh

pytestmark = pytest.mark.filterwarnings("error::gpuhist_dist.GPUHistWarning")

EXACT = {"eta": 1, "lambda": 0, "min_child_weight": 0, "nthread": 1}
LEVELS = pd.DataFrame({"level": pd.Categorical(["low", "mid", "high"] * 4, ["low", "mid", "high"])})
TARGETS = np.array([0.0, 10, 20] * 4)
CODES = LEVELS["level"].cat.codes.to_numpy(np.float32)[:, None]
STORES = {"B": 1, "D": 2, None: 2, "A": 50, "C": 100}


def stores(*names):
    names = list(names) * 3
    return pd.DataFrame({"store": names}), np.array([STORES[name] for name in names], float)


def warnings_of(call):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        call()
    return [str(each.message) for each in caught if each.category is gh.GPUHistWarning]


class OneBatch(gh.DataIter):
    def __init__(self, data, label):
        super().__init__()
        self.batch = {"data": data, "label": label}

    def reset(self):
        self.done = False

    def next(self, input_data):
        if self.done:
            return False
        input_data(**self.batch)
        self.done = True
        return True


def coded(**options):
    return gh.DMatrix(CODES, TARGETS, **options)


def named():
    return gh.DMatrix(LEVELS, TARGETS)


BARE_CODES = {
    "inplace_predict": lambda m: m.get_booster().inplace_predict(CODES),
    "predict": lambda m: m.get_booster().predict(coded()),
    "marked": lambda m: m.get_booster().predict(coded(feature_types=["c"])),
    "sparse": lambda m: m.get_booster().predict(gh.DMatrix(scipy.sparse.csr_matrix(CODES))),
    "evals": lambda m: gh.train(EXACT, named(), 3, evals=[(coded(), "codes")], verbose_eval=False),
    "eval": lambda m: m.get_booster().eval(coded()),
    "ref": lambda m: gh.QuantileDMatrix(CODES, TARGETS, ref=named()),
    "iterator": lambda m: gh.QuantileDMatrix(OneBatch(CODES, TARGETS), ref=named()),
    "continued": lambda m: gh.train(EXACT, coded(), 3, xgb_model=m.get_booster()),
    "update": lambda m: m.get_booster().update(coded(), 2),
    "estimator": lambda m: m.predict(CODES),
    "apply": lambda m: m.apply(CODES),
}


@pytest.fixture
def fitted():
    return gh.XGBRegressor(n_estimators=2, **EXACT).fit(LEVELS, TARGETS)


@pytest.mark.parametrize("way", BARE_CODES)
def test_bare_codes_warn_once_and_show_the_models_order(fitted, way):
    (message,) = warnings_of(lambda: BARE_CODES[way](fitted))
    assert "column 'level' has 0='high', 1='low', 2='mid'" in message


def test_bare_codes_are_those_of_the_sorted_names(fitted):
    with pytest.warns(gh.GPUHistWarning, match="cat.codes"):
        np.testing.assert_allclose(fitted.predict(CODES[:3]), [20, 0, 10], atol=1e-5)


def test_sparse_codes_follow_their_ref_into_a_model_with_other_codes(fitted):
    ref = gh.DMatrix(pd.DataFrame({"level": ["low", "mid", "other"]}))
    rows = scipy.sparse.csr_matrix(([0.0, 1, 2], [0, 0, 0], [0, 1, 2, 3]))
    with pytest.warns(gh.GPUHistWarning, match="0='low', 1='mid', 2='other'|not seen"):
        found = fitted.get_booster().predict(gh.QuantileDMatrix(rows, ref=ref))
    expected = fitted.predict(pd.DataFrame({"level": ["low", "mid", None]}))
    np.testing.assert_array_equal(found, expected)


def test_many_columns_of_bare_codes_share_one_short_warning():
    frame = pd.DataFrame({f"c{number}": list("abcdef") for number in range(12)})
    booster = gh.train(EXACT, gh.DMatrix(frame, range(6)), 1)
    (message,) = warnings_of(lambda: booster.inplace_predict(np.zeros((1, 12))))
    assert "column 'c9' has 0='a', 1='b', 2='c', 3='d', ...; and 2 more columns" in message


def test_codes_for_a_model_of_codes_give_no_warning():
    booster = gh.train(EXACT, coded(feature_types=["c"]), 2)
    np.testing.assert_allclose(booster.inplace_predict(CODES), TARGETS, atol=1e-5)


def test_a_model_without_names_warns_of_a_frame():
    frame = pd.DataFrame({"c": pd.Categorical([10, 20, 30, 40])})
    trained = gh.train(EXACT, gh.DMatrix(frame, [0, 0, 9, 9]), 1)
    booster = gh.Booster(model_file=trained.save_raw(category_names=False))
    alone = pd.DataFrame({"c": pd.Categorical([30])})
    for call in (
        lambda: booster.inplace_predict(alone),
        lambda: booster.predict(gh.DMatrix(alone)),
        lambda: booster.predict(gh.DMatrix(frame).slice([2])),
        lambda: gh.train(EXACT, gh.DMatrix(alone, [9]), 1, xgb_model=booster),
    ):
        (message,) = warnings_of(call)
        assert "no names for the categories of column 'c'" in message
    assert booster.inplace_predict(np.array([[2]])) == pytest.approx(9)


@pytest.mark.parametrize("convert", [np.asarray, scipy.sparse.csr_matrix])
def test_codes_that_were_binned_as_numbers_are_refused(convert):
    booster = gh.train(EXACT, coded(feature_types=["c"]), 2)
    with pytest.raises(gh.DataError, match=r"column 0 is categorical in the model, but .* binned"):
        booster.predict(gh.QuantileDMatrix(convert(CODES)))
    marked = gh.QuantileDMatrix(CODES, feature_types=["c"])
    np.testing.assert_allclose(booster.predict(marked), TARGETS, atol=1e-5)


def by_update(first, X, y, folder):
    booster, matrix = first.copy(), gh.DMatrix(X, y)
    for number in (2, 3):
        booster.update(matrix, number)
    return booster


def by_checkpoint(first, X, y, folder):
    for rounds in (1, 2):
        params = EXACT | {"checkpoint_dir": folder}
        booster = gh.train(params, gh.DMatrix(X, y), rounds, xgb_model=first)
    return booster


def by_quantiles(first, X, y, folder):
    train, scores = gh.QuantileDMatrix(X, y), {}
    evals = [(gh.QuantileDMatrix(X, y, ref=train), "ref"), (gh.DMatrix(X, y), "plain")]
    booster = gh.train(EXACT, train, 2, evals, xgb_model=first, evals_result=scores)
    assert scores["ref"] == scores["plain"] and scores["ref"]["rmse"][-1] < 1e-4
    return booster


def by_iterator(first, X, y, folder):
    return gh.train(EXACT, gh.ExtMemQuantileDMatrix(OneBatch(X, y)), 2, xgb_model=first)


def by_estimator(first, X, y, folder):
    return gh.XGBRegressor(n_estimators=2, **EXACT).fit(X, y, xgb_model=first).get_booster()


@pytest.mark.parametrize("way", [by_update, by_checkpoint, by_quantiles, by_iterator, by_estimator])
def test_continued_training_learns_new_categories(way, tmp_path):
    first = gh.train(EXACT, gh.DMatrix(*stores("B", "D", None)), 2)
    before = first.save_raw()
    X, y = stores("A", "B", "C")
    booster = way(first, X, y, tmp_path)
    np.testing.assert_allclose(booster.inplace_predict(X), y, atol=1e-4)
    assert booster.get_categories() == {"store": ("B", "D", "A", "C")}
    assert booster.save_raw() == gh.train(EXACT, gh.DMatrix(X, y), 2, xgb_model=first).save_raw()
    assert first.save_raw() == before


@settings(max_examples=25)
@given(st.integers(0, 2**32), st.booleans(), st.booleans())
def test_old_trees_treat_new_categories_as_they_did(seed, integers, from_xgboost):
    xgboost = pytest.importorskip("xgboost")
    rng = np.random.default_rng(seed)
    names = rng.permutation(np.arange(9) * 7 if integers else list("abcdefghé")).tolist()

    def table(names):
        codes = np.resize(np.arange(-1, len(names)), (2, 60))
        frame = pd.DataFrame({"x": rng.normal(size=60)})
        for column, each in zip("cd", rng.permuted(codes, axis=1), strict=True):
            frame[column] = pd.Categorical.from_codes(each, names)
        return frame, rng.normal(size=60)

    params = {"max_depth": 3, "nthread": 1}
    library = xgboost if from_xgboost else gh
    old = library.DMatrix(*table(names[: rng.integers(2, 6)]), enable_categorical=True)
    first = gh.Booster(model_file=library.train(params, old, 3).save_raw())
    later = gh.train(params, gh.DMatrix(*table(names[1:])), 2, xgb_model=first)
    X, _ = table(names)
    with pytest.warns(gh.GPUHistWarning, match="not seen in training"):
        expected = first.inplace_predict(X)
    np.testing.assert_array_equal(later[:3].inplace_predict(X), expected)
    theirs = xgboost.Booster(model_file=later.save_raw())
    for rounds in (0, 3), (0, 5):
        ours = later.inplace_predict(X, rounds)
        found = theirs.inplace_predict(X, iteration_range=rounds)
        np.testing.assert_allclose(found, ours, atol=1e-6)


@pytest.mark.parametrize(
    ("new", "names"),
    [
        (pd.Categorical(np.array([2, 300], np.int16)), (1, 2, 300)),
        (["2", "other"], ("1", "2", "other")),
    ],
)
def test_new_names_may_need_a_wider_type(new, names):
    old = pd.DataFrame({"c": pd.Categorical(np.array([1, 2], np.int8))})
    first = gh.train(EXACT, gh.DMatrix(old, [1, 2]), 1)
    later = gh.train(EXACT, gh.DMatrix(pd.DataFrame({"c": new}), [2, 9]), 1, xgb_model=first)
    loaded = gh.Booster(model_file=later.save_raw())
    assert loaded.get_categories() == {"c": names}
    assert loaded.inplace_predict(pd.DataFrame({"c": new})) == pytest.approx([2, 9])


def test_unsorted_names_survive_every_copy(tmp_path):
    xgboost = pytest.importorskip("xgboost")
    theirs = xgboost.train(EXACT, xgboost.DMatrix(LEVELS, TARGETS, enable_categorical=True), 2)
    booster = gh.Booster(model_file=theirs.save_raw())
    named().save_binary(tmp_path / "rows")
    matrices = {
        (0, 10, 20) * 4: gh.DMatrix(tmp_path / "rows"),
        (20, 10): named().slice([2, 1]),
        (10,): gh.QuantileDMatrix(LEVELS[1:2]),
    }
    for model in (
        booster[:2],
        copy.deepcopy(booster),
        pickle.loads(pickle.dumps(booster)),
        gh.Booster(model_file=booster.save_raw("json")),
    ):
        assert model.get_categories() == {"level": ("low", "mid", "high")}
        assert model.get_dump(dump_format="json") == booster.get_dump(dump_format="json")
        for expected, matrix in matrices.items():
            np.testing.assert_allclose(model.predict(matrix), expected, atol=1e-5)
    roots = (json.loads(each.get_dump(dump_format="json")[0]) for each in (booster, theirs))
    assert next(roots)["split_condition"] == next(roots)["split_condition"]


@pytest.mark.parametrize("columns", [[1, "1"], [("a", "b"), "a b"]])
def test_two_columns_that_could_be_one_feature_are_refused(columns):
    frame = pd.DataFrame([[0, 1], [1, 0]], columns=pd.Index(columns, tupleize_cols=False))
    booster = gh.train(EXACT, gh.DMatrix(frame.iloc[:, 1:], [0, 1]), 1)
    with pytest.raises(gh.DataError, match=f"2 columns of the data are named '{columns[1]}'"):
        booster.inplace_predict(frame)


def test_names_in_another_order_than_those_of_ref_are_refused():
    rows = np.array([[0.0, 1], [1, 0]])
    ref = gh.QuantileDMatrix(rows, feature_names=["a", "b"])
    for data in rows, OneBatch(rows, [0, 1]):
        assert gh.QuantileDMatrix(data, feature_names=["a", "b"], ref=ref).num_row() == 2
        with pytest.raises(gh.DataError, match=r"has 'b' at position 0, but .* at 1"):
            gh.QuantileDMatrix(data, feature_names=["b", "a"], ref=ref)
