"""Trains through the public interface, and reads the trees back from the saved file."""

import json
import re
from typing import NamedTuple

import gpuhist_dist as gh


def fit(params, matrix, rounds=2, **options):
    return gh.train(params, matrix, rounds, verbose_eval=False, **options)


def raw(booster):
    return bytes(booster.save_raw("json"))


def trees_of(booster):
    return json.loads(raw(booster))["learner"]["gradient_booster"]["model"]["trees"]


class Node(NamedTuple):
    number: int
    feature: int | None  # None for a leaf
    above: tuple  # the features on the way to it


def nodes_of(tree):
    waiting = [(0, ())]
    for number, above in waiting:
        if tree["left_children"][number] < 0:
            yield Node(number, None, above)
            continue
        feature = tree["split_indices"][number]
        yield Node(number, feature, above)
        waiting += [
            (tree[f"{side}_children"][number], (*above, feature)) for side in ("left", "right")
        ]


def figures_of(params, matrix, capsys):
    """What verbosity=2 prints, by name."""
    capsys.readouterr()
    fit(params | {"verbosity": 2}, matrix)
    return dict(re.findall(r"(?m)^  (\S.*?)  +(\S.*)$", "".join(capsys.readouterr())))
