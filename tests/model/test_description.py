import json
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest

import gpuhist_dist as gh
from gpuhist_dist.model import files
from gpuhist_dist.model.schema import Schema
from tests.forests import random_ensemble

AWKWARD = '<script>alert("x")</script>\x1b[2J\n\\'


def lines(description):
    return [" ".join(line.split()) for line in description.splitlines()]


def test_a_description_has_columns_importances_and_history():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"flat": 0.0, "kind": rng.choice(["x", "y"], 50)})
    data, history = gh.DMatrix(frame, frame["kind"] == "x"), {}
    options = {"evals_result": history, "verbose_eval": False, "early_stopping_rounds": 5}
    model = gh.train({}, data, 3, evals=[(data, "valid")], **options)
    shown = lines(model.describe())
    assert {"Rounds 3", "Columns 2 (1 categorical)", "flat number 0 0.0%"} < set(shown)
    assert f"kind 2 categories: 'x', 'y' 3 100.0% {'#' * 20}" in shown
    assert shown[-1] == f"best: 2 {history['valid']['rmse'][2]:#.5g}"
    assert "history" not in gh.Booster(model_file=model.save_raw()).describe()


def test_rounds_keep_their_numbers_when_a_continued_model_is_cut_to_its_best():
    x = np.arange(40.0).reshape(-1, 1)
    data, opposite = gh.DMatrix(x, x), gh.DMatrix(x, -x)
    model = gh.train(
        {},
        data,
        9,
        [(opposite, "valid")],
        xgb_model=gh.train({}, data, 5),
        callbacks=[gh.callback.EarlyStopping(2, save_best=True)],
        verbose_eval=False,
    )
    rows = lines(model.describe())[-3:]
    assert rows[0] == f"best: 5 {model.best_score:#.5g}" and rows[2].startswith("7 ")


def test_a_wide_model_without_trees_is_described_briefly():
    model = random_ensemble(rounds=0)
    model.schema = Schema(2**31 - 1)
    shown = lines(gh.Booster(model_file=files.to_bytes(model)).describe())
    assert len(shown) < 45 and "2,147,483,647 are never split on" in shown[-1]


def test_users_text_stays_text():
    model = random_ensemble(features=1, categorical=1)
    model.schema = Schema(1, (AWKWARD,), ("c",), {0: (AWKWARD,)})
    model.attributes = {AWKWARD: AWKWARD, "best_iteration": AWKWARD}
    booster = gh.Booster(model_file=files.to_bytes(model))
    booster._history = {AWKWARD: {AWKWARD: [1.0]}}
    description, tags, texts = booster.describe(), set(), []
    parser = HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), texts.append
    parser.feed(description._repr_html_())
    assert tags == {"div", "h4", "table", "tr", "th", "td"}
    assert '<script>alert("x")</script>\\x1b[2J\\n\\' in texts
    assert "\x1b" not in description + booster.get_dump()[0]
    assert json.loads(booster.get_dump(dump_format="json")[0])["split"] == AWKWARD
    assert r'label="<script>alert(\"x\")' in booster.get_dump(dump_format="dot")[0]


def test_a_feature_map_cannot_give_two_features_one_name(tmp_path):
    booster = gh.Booster(model_file=files.to_bytes(random_ensemble()))
    (tmp_path / "map").write_text("0 age q\n1 age q\n")
    with pytest.raises(gh.DataError, match="2 features would be named 'age'"):
        booster.get_score(tmp_path / "map")
