import itertools

import numpy as np
import pandas as pd
import pytest

import gpuhist_dist as gh

matplotlib = pytest.importorskip("matplotlib")
matplotlib.use("Agg")
PRICE = "$ per \\unit $"  # which Matplotlib would refuse as a formula


@pytest.fixture(autouse=True)
def closed_figures():
    yield
    pytest.importorskip("matplotlib.pyplot").close("all")


@pytest.fixture(scope="module")
def model():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({PRICE: rng.normal(size=300), "town": rng.choice(["Aa", "Bo", "Cy"], 300)})
    data = gh.DMatrix(frame, frame[PRICE] + 9 * (frame["town"] == "Bo"))
    options = {"evals": [(data, "train"), (data, PRICE)], "verbose_eval": False}
    params = {"max_depth": 4, "eval_metric": ["mae", "rmse"]}
    return gh.train(params, data, 4, early_stopping_rounds=2, **options)


def drawn(ax):
    ax.figure.canvas.draw()
    return ax


def test_the_longest_bar_is_on_top(model):
    ax = drawn(gh.plot_importance(model, importance_type="gain"))
    scores = model.get_score(importance_type="gain")
    assert [label.get_text() for label in ax.get_yticklabels()] == [PRICE, "town"]
    assert [bar.get_width() for bar in ax.patches] == [scores[PRICE], scores["town"]]
    ax = gh.plot_importance({"a": 1, "b": 3}, max_num_features=1, values_format="{v:.1f}")
    assert [text.get_text() for text in ax.texts] == ["3.0"]


def test_a_learning_curve_for_each_set(model):
    ax = drawn(gh.plot_learning_curve(model))
    assert [text.get_text() for text in ax.get_legend().texts] == ["train", PRICE, "best round: 3"]
    assert list(ax.lines[0].get_ydata()) == model._history["train"]["rmse"]
    ax = gh.plot_learning_curve(model._history, metric="mae")
    assert list(ax.lines[0].get_ydata()) == model._history["train"]["mae"]


@pytest.mark.parametrize("rankdir", ["TB", "LR"])
def test_a_tree_has_a_box_for_each_node_and_none_overlap(model, rankdir):
    ax = drawn(gh.plot_tree(model, tree_idx=1, rankdir=rankdir, with_stats=True))
    boxes = [text for text in ax.texts if "cover" in text.get_text()]
    assert len(boxes) == len(model._ensemble.trees[1])
    assert boxes[0].get_text().startswith("town in Bo")
    extents = [text.get_window_extent() for text in boxes]
    assert not any(a.overlaps(b) for a, b in itertools.combinations(extents, 2))


def test_a_tree_that_is_cut_short_says_so(model):
    texts = [text.get_text() for text in gh.plot_tree(model, max_depth=1).texts]
    assert sum("splits go on" in text for text in texts) == 2


def test_graphviz(model):
    pytest.importorskip("graphviz")
    source = gh.to_graphviz(model, rankdir="LR", leaf_node_params={"shape": "box"}).source
    assert 'rankdir="LR"' in source
    assert source.count('shape="box"') == (len(model._ensemble.trees[0]) + 1) // 2


def test_what_cannot_be_plotted(model):
    with pytest.raises(gh.ParameterError, match="no tree 4 among 4"):
        gh.plot_tree(model, tree_idx=4)
    with pytest.raises(gh.ParameterError, match="'auc' is not in the history"):
        gh.plot_learning_curve(model, metric="auc")
    with pytest.raises(gh.ModelError, match="train with evals"):
        gh.plot_learning_curve(gh.Booster(model_file=model.save_raw()))
    with pytest.raises(gh.ModelError, match="no tree has a split"):
        gh.plot_importance({})
