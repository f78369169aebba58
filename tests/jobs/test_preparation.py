import numpy as np
import pandas as pd
import pytest

from gpuhist_dist.errors import DataError, GPUHistError, GPUHistWarning
from tests.jobs.reading import contents, prepared, read


def labelled(write, labels, name="data.csv"):
    return write("x,y\n" + "".join(f"{row},{label}\n" for row, label in enumerate(labels)), name)


@pytest.mark.parametrize(
    "labels, given, objective, classes, codes",
    [
        ([0.5, 2], None, "reg:squarederror", None, [0.5, 2]),
        ([3, 10, 40] * 3, None, "reg:squarederror", None, [3, 10, 40]),
        ([1, 0], None, "binary:logistic", None, [1, 0]),
        (["true", "False"], None, "binary:logistic", None, [1, 0]),
        ([1, -1], None, "binary:logistic", (-1, 1), [1, 0]),
        (["Some", "None"], None, "binary:logistic", ("None", "Some"), [1, 0]),
        ([2, 0, 1] * 3, None, "multi:softprob", None, [2, 0, 1]),
        ([3, 1, 2] * 3, None, "multi:softprob", (1, 2, 3), [2, 0, 1]),
        (["eel", "cat", "dog"], None, "multi:softprob", ("cat", "dog", "eel"), [2, 0, 1]),
        ([10, 9, 40], "multi:softmax", "multi:softmax", (9, 10, 40), [1, 0, 2]),
        ([0.25, 1], "binary:logistic", "binary:logistic", None, [0.25, 1]),
        ([1, 0], "count:poisson", "count:poisson", None, [1, 0]),
    ],
)
def test_the_objective_and_the_classes(write, pieces, labels, given, objective, classes, codes):
    found = prepared(labelled(write, labels), label="y", delimiter=",", params={"objective": given})
    assert (found.task.params.objective, found.task.classes) == (objective, classes)
    assert found.task.params.num_class == (3 if "multi" in objective else 0)
    assert bool(found.task.reason) == (given is None)
    assert found.matrices["train"].get_label()[: len(codes)].tolist() == codes


@pytest.mark.parametrize(
    "labels, given, message",
    [
        (["a", "b"], "reg:squarederror", "needs numbers, but the label, column 'y', has text"),
        (["a", "b", "c"], "binary:logistic", "needs 2 classes here, .* has 3: 'a', 'b', 'c'"),
        (["a", "a"], None, "needs 2 classes here, .* has 1"),
        ([1.5, 2, "lots"], None, "row 3: column 'y' has 'lots'"),
        ([f"c{number}" for number in range(10_001)], None, "column 'y', has over 10,000"),
    ],
    ids=range(5),
)
def test_labels_that_cannot_be_used(write, labels, given, message):
    with pytest.raises(DataError, match=message):
        prepared(labelled(write, labels), label="y", params={"objective": given})


def test_the_inferred_classes_are_shown(write):
    task = prepared(labelled(write, ["yes", "no", "Yes"]), label="y").task
    assert task.reason == "column 'y' has 3 classes: 'Yes', 'no', 'yes'"


def test_rows_without_a_label_are_left_out_only_when_asked(write):
    path = write("x,w,y\n1,2,5\n2,,NA\n3,4,7.5\n")
    with pytest.raises(DataError, match=r"row 2: the label.*1 of 3 rows; add --drop-unlabelled to"):
        prepared(path, label="y", weight="w")
    train = prepared(path, label="y", weight="w", drop_unlabelled=True).matrices["train"]
    assert (contents(train).rows, train.get_weight().tolist()) == ([[1], [3]], [2, 4])


@pytest.mark.parametrize(
    "roles, message",
    [
        ({"weight": "w"}, "row 2: column 'w' has '-1', where it needs a weight of 0 or more"),
        ({"weight": "q"}, "row 1: column 'q' has 'a', which is not a number"),
        ({"query": "q"}, "row 2: column 'q' has '', where it needs a query id"),
        ({"weight": "Y"}, "must be different columns"),
        ({"ignore": ["x", "w", "q"]}, "no columns to learn from"),
        ({"ignore": "nope"}, "no column 'nope' for ignore; it has 'x', 'w', 'q', 'y'"),
        ({"valid_fraction": 1e-9}, "leaves none for validation"),
    ],
)
def test_columns_that_cannot_play_their_role(write, roles, message):
    with pytest.raises(GPUHistError, match=message):
        prepared(write("x,w,q,y\n1,1,a,0\n2,-1,,1\n"), label="y", **roles)


def test_a_validation_file_is_read_with_the_types_of_training(write):
    train = write("code,x,y\n007,1,no\nA,2,yes\nB,3,no\n")
    valid = write("Y,x,code\nyes,5,007\n", "valid.csv")
    found = contents(prepared(train, label="y", valid=str(valid)).matrices["valid"])
    assert (found.schema.categories, found.label) == ({0: ("007",)}, [1])
    for row, message in [("maybe,5,A", "'maybe', which is not among"), ("no,big,A", "'big'")]:
        write(f"y,x,code\n{row}\n", "valid.csv")
        with pytest.raises(DataError, match=f"valid.csv, row 1: column .* has {message}"):
            prepared(train, label="y", valid=str(valid))


def test_a_validation_fraction_does_not_depend_on_the_pieces_and_keeps_queries_whole(tmp_path):
    frame = pd.DataFrame({"x": range(1000), "q": [f"q{row % 50}" for row in range(1000)], "y": 1})
    frame.to_csv(tmp_path / "one.csv", index=False)
    (tmp_path / "two").mkdir()
    frame[:333].to_parquet(tmp_path / "two/a.parquet")
    frame[333:].to_parquet(tmp_path / "two/b.parquet")

    def sides(name, **fields):
        matrices = prepared(tmp_path / name, label="y", valid_fraction=0.2, **fields).matrices
        return [[row[0] for row in contents(matrix).rows] for matrix in matrices.values()]

    train, valid = sides("one.csv")
    assert sides("two") == [train, valid] != sides("two", params={"seed": 1})
    assert sorted(train + valid) == list(range(1000)) and 160 < len(valid) < 240
    train, valid = sides("one.csv", query="q")
    assert sides("two", query="q") == [train, valid]
    assert not set(np.mod(train, 50)) & set(np.mod(valid, 50))


def test_query_ids_keep_all_their_64_bits(write, pieces):
    ids = [2**53, 2**53 + 1, 2**64 - 2, 2**64 - 1, 2**64 - 1]
    path = write("x,q,y\n" + "".join(f"1,{query},0\n" for query in ids))
    train = prepared(path, label="y", query="q").matrices["train"]
    assert train.get_group().tolist() == [1, 1, 1, 2]


def test_large_integers_in_a_file_are_warned_of(write):
    with pytest.warns(GPUHistWarning, match="column 'day' holds integers too large"):
        read(write("day,y\n20180131,0\n20180132,1\n"), label="y")
