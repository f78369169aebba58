"""Many trees as a few arrays, which are far quicker to send or store than the trees one by one."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuhist_dist.model.tree import Tree

Arrays = dict[str, NDArray[Any]]
BY_NODE = ("left", "feature", "value", "missing_left", "weight", "gain", "cover", "vectors")


class TreeArrays:
    """At least one tree, in either form. The other is made only when it is asked for."""

    def __init__(self, trees: Sequence[Tree] = (), arrays: Arrays | None = None) -> None:
        self._trees, self._arrays = trees, arrays

    @classmethod
    def joined(cls, parts: Sequence["TreeArrays"]) -> "TreeArrays":
        all_arrays = [part.arrays() for part in parts]
        joined = {name: np.concatenate([own[name] for own in all_arrays]) for name in all_arrays[0]}
        return cls(arrays=joined)

    def __len__(self) -> int:
        return len(self._trees) if self._arrays is None else len(self._arrays["n_nodes"])

    def __reduce__(self) -> Any:
        return TreeArrays, ((), self.arrays())

    def arrays(self) -> Arrays:
        if self._arrays is None:
            self._arrays, self._trees = _as_arrays(self._trees), ()
        return self._arrays

    def trees(self) -> Sequence[Tree]:
        return self._trees if self._arrays is None else _as_trees(self._arrays)


def _as_arrays(trees: Sequence[Tree]) -> Arrays:
    sets = [codes for tree in trees for codes in tree.categories.values()]
    return {
        **{
            name: np.concatenate([getattr(tree, name) for tree in trees])
            for name in BY_NODE
            if getattr(trees[0], name) is not None
        },
        "n_nodes": np.array([len(tree) for tree in trees], np.int32),
        "n_sets": np.array([len(tree.categories) for tree in trees], np.int32),
        "set_nodes": np.array([node for tree in trees for node in tree.categories], np.int32),
        "n_codes": np.array([len(codes) for codes in sets], np.int32),
        "codes": np.concatenate([np.empty(0, np.int32), *sets]),
    }


def _as_trees(arrays: Arrays) -> list[Tree]:
    columns = {name: arrays[name] for name in BY_NODE if name in arrays}
    codes = [arrays["codes"][span] for span in _spans(arrays["n_codes"])]
    nodes = arrays["set_nodes"].tolist()
    return [
        Tree(
            **{name: column[own] for name, column in columns.items()},
            categories=dict(zip(nodes[sets], codes[sets], strict=True)),
            keeps_leaf_weights=False,
        )
        for own, sets in zip(_spans(arrays["n_nodes"]), _spans(arrays["n_sets"]), strict=True)
    ]


def _spans(counts: NDArray[np.int32]) -> list[slice]:
    ends = itertools.accumulate(counts.tolist(), initial=0)
    return list(itertools.starmap(slice, itertools.pairwise(ends)))
