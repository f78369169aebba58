import copy
import dataclasses
import gzip
import json
import os
import pickle
import resource

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuhist_dist import Booster, DMatrix, ModelError, StorageError
from gpuhist_dist.model import files, json_text, ubjson
from gpuhist_dist.model.schema import Schema
from tests.forests import chain_tree, naive_margins, random_ensemble, random_rows

FORMATS = ["json", "ubj"]


def small_model():
    ensemble = random_ensemble(features=3, outputs=2, rounds=1, depth=2, seed=3)
    ensemble.schema = Schema(3, ("x", "é", "n"), ("float", "c", "c"), {1: ("a", "ü"), 2: (-4, 7)})
    ensemble.attributes["note"] = "text"
    assert ensemble.trees[0].categories and len(ensemble.trees[0]) == 7
    return ensemble


@pytest.mark.parametrize("raw_format", FORMATS)
@settings(max_examples=25)
@given(
    seed=st.integers(0, 99),
    words=st.lists(st.text(max_size=5), unique=True, max_size=4),
    numbers=st.lists(st.integers(-(2**63), 2**63 - 1), unique=True, min_size=1, max_size=3),
    text=st.text(max_size=9),
)
def test_a_model_comes_back_whole(raw_format, seed, words, numbers, text):
    model = random_ensemble(seed, features=4, categorical=3, outputs=seed % 3 + 1, rounds=seed % 4)
    categories = {1: tuple(words), 2: tuple(numbers), 3: (1, 2**64 - 1)}
    names, times = tuple(text + c for c in "abcd"), {0: "duration"} if seed % 2 else {}
    model.schema = Schema(4, names, model.schema.types, categories, times=times)
    model.attributes = {text: text}
    raw = files.to_bytes(model, raw_format)
    back = files.from_bytes(raw)
    assert vars(back) | {"trees": 0, "objective_params": {}} == vars(model) | {"trees": 0}
    for tree, other in zip(model.trees, back.trees, strict=True):
        weight = np.where(tree.left < 0, tree.value, tree.weight)
        np.testing.assert_equal(vars(other), vars(tree) | {"weight": weight})
    assert files.to_bytes(back, raw_format) == raw


def test_every_float_survives_json():
    values = np.random.default_rng(0).integers(2**32, size=20_000, dtype=np.uint32).view(np.float32)
    values = np.float32([*values[np.isfinite(values)], 7.038531e-26, -0.0, 2**24, 1e-45])
    back = json_text.decode(json_text.encode(values))
    assert all(isinstance(value, float) for value in back)
    assert np.float32(back).tobytes() == values.tobytes()


def test_bytes_do_not_depend_on_the_order_of_attributes_or_on_spelt_out_defaults():
    one, other = random_ensemble(), random_ensemble()
    one.attributes, other.attributes = {"a": "1", "b": "2"}, {"b": "2", "a": "1"}
    other.objective_params = {"scale_pos_weight": 1}
    assert files.to_bytes(one) == files.to_bytes(other)


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16"], ids=["plain", "byte-order mark", "utf-16"]
)
def test_json_as_editors_save_it(encoding):
    raw = files.to_bytes(small_model())
    text = json.dumps(json.loads(raw), indent=2).replace("\n", "\r\n")
    assert files.to_bytes(files.from_bytes(f"\r\n{text}\r\n".encode(encoding))) == raw


MODEL = "learner.gradient_booster.model"
TREE = f"{MODEL}.trees.0"
DAMAGE = [
    (f"{TREE}.left_children.1", 0, "cyclic"),
    (f"{TREE}.right_children.0", 1, "reached twice"),
    (f"{TREE}.left_children.0", 7, "left_children holds 7, which is out of the range"),
    (f"{TREE}.right_children.0", -1, "right_children holds -1"),
    (f"{TREE}.left_children.0", 2**32 + 1, "out of the range"),
    (f"{TREE}.left_children.0", 2**70, "whole numbers"),
    (f"{TREE}.left_children.0", "1", "whole numbers"),
    (f"{TREE}.split_indices.0", 3, "split_indices holds 3"),
    (f"{TREE}.split_indices.0", -1, "split_indices holds -1"),
    (f"{TREE}.split_conditions.6", 1e39, "infinite leaf"),
    (f"{TREE}.split_conditions", [0.5], "has 1 entries, but should have 7"),
    (f"{TREE}.tree_param.num_nodes", "2000000000", "should have 2000000000"),
    (f"{TREE}.tree_param.num_nodes", "0", "should be from 1"),
    (f"{TREE}.categories.0", -1, "categories holds -1"),
    (f"{TREE}.categories.0", 2**24, "out of the range"),
    (f"{TREE}.categories_sizes.0", 0, "categories_sizes holds 0"),
    (f"{TREE}.categories_segments.0", 2**63 - 1, "categories_segments"),
    (f"{TREE}.categories_nodes.0", 6, "lacks the categorical node"),
    (f"{TREE}.id", 1, "uses an id twice"),
    (f"{MODEL}.tree_info.0", 2, "tree_info holds 2"),
    (f"{MODEL}.iteration_indptr", [0, 3, 2], "does not divide the 2 trees"),
    (f"{MODEL}.gbtree_model_param.num_trees", "999999999", "num_trees is 999999999"),
    (f"{MODEL}.cats.enc.1.offsets.2", 99, "offsets holds 99"),
    (f"{MODEL}.cats.enc.2.values", [4, 4], "names a category twice"),
    (f"{MODEL}.cats.enc", [{}], "1 entries for 3 features"),
    ("learner.feature_names", ["a", "a", "b"], "names a feature twice"),
    ("learner.feature_names.0", "\ud800", "should hold text"),
    ("learner.feature_types.1", "float", "categories for the numeric column 'é'"),
    ("learner.learner_model_param.num_class", "99999999", "should be from 0 to 10000"),
    ("learner.learner_model_param.num_class", "0", "the objective is multi:softprob"),
    ("learner.learner_model_param.base_score", "NaN", "finite numbers"),
    ("learner.learner_model_param.base_score", "[1,2,3]", "3 values for 2 outputs"),
    ("learner.objective.name", "reg:magic", "'reg:magic' is not supported"),
    ("learner.attributes.gpuhist_times", '{"0": "age"}', "gpuhist_times is damaged"),
    ("learner.attributes.gpuhist_times", '{"3": "date"}', "gpuhist_times is not for 3 features"),
    ("learner.attributes.gpuhist_format", "2", "format version 2.*upgrade"),
]


def put(document, path, value):
    for key in path[:-1]:
        document = document[key]
    document[path[-1]] = value


@pytest.mark.parametrize(("where", "value", "message"), DAMAGE)
def test_damage_is_named(where, value, message):
    document = json.loads(files.to_bytes(small_model()))
    put(document, [int(key) if key.isdigit() else key for key in where.split(".")], value)
    with pytest.raises(ModelError, match=message):
        files.from_bytes(json.dumps(document).encode())


def test_a_cycle_that_the_root_never_reaches():
    document = json.loads(files.to_bytes(small_model()))
    tree = document["learner"]["gradient_booster"]["model"]["trees"][0]
    tree["left_children"] = [1, -1, -1, 4, 3, -1, -1]
    tree["right_children"] = [2, -1, -1, 5, 6, -1, -1]
    with pytest.raises(ModelError, match=r"cyclic.*reaches 3 of its 7 nodes"):
        files.from_bytes(json.dumps(document).encode())


def test_children_that_are_not_adjacent_are_renumbered():
    model = random_ensemble(categorical=3, rounds=1)
    document = json.loads(files.to_bytes(model))
    tree = document["learner"]["gradient_booster"]["model"]["trees"][0]
    order = np.r_[0, np.random.default_rng(0).permutation(range(1, len(model.trees[0])))]
    renamed = np.r_[np.argsort(order), -1]
    for key in "left_children", "right_children", "categories_nodes":
        tree[key] = renamed[tree[key]].tolist()
    for key in tree.keys() - {"id", "tree_param"}:
        if not key.startswith("categories"):
            tree[key] = np.array(tree[key])[order].tolist()
    assert files.to_bytes(files.from_bytes(json.dumps(document).encode())) == files.to_bytes(model)


KEY = b"{L" + (1).to_bytes(8, "big") + b"a"
NOT_MODELS = {
    "empty": b"",
    "too deeply nested": b"[" * 200_000,
    "is too deeply nested": KEY + b"[" * 200_000,
    "truncated: 9223372036854775808 more bytes": KEY + b"[$d#L" + (2**61).to_bytes(8, "big"),
    "truncated: 1 more": KEY + b"[#L" + (2**62).to_bytes(8, "big") + b"ZZZ",
    "not valid UBJSON": KEY + b"[$Z#L" + (2**62).to_bytes(8, "big"),
    "goes on after its end": KEY + b"Z}Z",
    "not valid JSON": b"a,b\n1,2\n",
    "should be an object": b'[{"nodeid": 0}]',
    "not written by save_model": b'{"name": "x"}',
    "compressed": gzip.compress(b"{}"),
    "pickle": pickle.dumps({}),
}


@pytest.mark.parametrize("message", NOT_MODELS)
def test_what_is_no_model(message):
    with pytest.raises(ModelError, match=message):
        files.from_bytes(NOT_MODELS[message])


@pytest.mark.parametrize("raw_format", FORMATS)
def test_truncation_anywhere(raw_format):
    raw = files.to_bytes(small_model(), raw_format)
    for length in range(1, len(raw), 7):
        with pytest.raises(ModelError, match="truncated"):
            files.from_bytes(raw[:length])


def test_an_oversized_file_is_not_read(tmp_path):
    path = tmp_path / "huge.json"
    path.touch()
    os.truncate(path, files.MAX_MODEL_BYTES + 1)
    with pytest.raises(ModelError, match=r"huge\.json: its 4,294,967,297 bytes are over the limit"):
        files.load(path)
    with pytest.raises(ModelError, match=r"absent\.json: No such file"):
        files.load(tmp_path / "absent.json")


def is_refused_or_sound(raw):
    """Whatever gets through must mean to the kernels what it means to a bounds-checked walk."""
    try:
        booster = Booster({"device": "cpu"}, model_file=raw)
    except ModelError:
        return False
    model = booster._ensemble
    x = random_rows(model.schema, 4)
    with np.errstate(over="ignore"):
        expected = naive_margins(model, x)
    found = booster.inplace_predict(x, predict_type="margin", strict_shape=True)
    np.testing.assert_array_equal(found, expected)
    assert booster.describe() and booster.get_dump(dump_format="json")
    assert Booster(model_file=booster.save_raw()).save_raw() == booster.save_raw()
    return True


@pytest.mark.parametrize("raw_format", FORMATS)
def test_fuzzed_bytes(raw_format):
    rng, raw = np.random.default_rng(0), files.to_bytes(small_model(), raw_format)
    loaded = 0
    for _ in range(700):
        mutant = bytearray(raw)
        for place in rng.integers(len(raw) - 2, size=rng.integers(1, 3)):
            news = [rng.bytes(1), b"%d" % rng.integers(10), bytes([rng.integers(8)]), b"", b"-1"]
            mutant[place : place + 1] = news[rng.integers(len(news))]
        loaded += is_refused_or_sound(mutant)
    assert 20 < loaded < 400


def places(value, path=()):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(min(len(value), 3)):
            yield (*path, key)
            yield from places(value[key], (*path, key))


def test_fuzzed_structure():
    document = json.loads(files.to_bytes(small_model()))
    strays = [None, True, -1, 0, 2, 2**31, 10**400, 0.5, float("nan"), "", "1", "²", [], [[1]], {}]
    rng, loaded = np.random.default_rng(0), 0
    for path in places(document):
        for choice in rng.choice(len(strays), 6, replace=False):
            mutant = copy.deepcopy(document)
            put(mutant, path, strays[choice])
            loaded += is_refused_or_sound(json.dumps(mutant).encode())
    assert loaded > 50


def test_a_tree_of_any_depth_needs_no_recursion():
    model = random_ensemble(rounds=0, categorical=0)
    model.add_round([chain_tree(2000, 6)], [0])
    booster, x = Booster(model_file=files.to_bytes(model)), np.ones((2, 6), np.float32)
    np.testing.assert_array_equal(booster.predict(DMatrix(x)), naive_margins(model, x)[:, 0])
    assert booster.get_dump()[0].count("\n") == 4001


def test_the_name_chooses_the_format_but_the_content_is_what_is_read(tmp_path):
    model = small_model()
    for name, raw_format in ("a.JSON", "json"), ("a.ubj", "ubj"), ("a.model", "ubj"):
        files.save(model, tmp_path / name)
        assert (tmp_path / name).read_bytes() == files.to_bytes(model, raw_format)
    assert files.load((tmp_path / "a.ubj").rename(tmp_path / "b.json")).schema == model.schema
    learner = ubjson.decode(files.to_bytes(model, "ubj", category_names=False))["learner"]
    assert "cats" not in learner["gradient_booster"]["model"]


def test_a_failed_save_keeps_the_old_file(tmp_path):
    path = tmp_path / "model.json"
    path.write_text("old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        with pytest.raises(StorageError, match=r"cannot write .*model\.json: File too large"):
            files.save(small_model(), path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("model.json", "old")]
    with pytest.raises(StorageError, match="No such file"):
        files.save(small_model(), tmp_path / "absent" / "model.json")
    with pytest.raises(StorageError, match="not a regular file"):
        files.save(small_model(), tmp_path)


def test_saving_keeps_a_link_and_the_permissions(tmp_path):
    target, link = tmp_path / "v1.json", tmp_path / "latest.json"
    target.touch(0o600)
    link.symlink_to(target)
    files.save(dataclasses.replace(small_model(), attributes={"v": "2"}), link)
    assert link.is_symlink() and target.stat().st_mode & 0o777 == 0o600
    assert files.load(target).attributes == {"v": "2"}
