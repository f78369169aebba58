"""`debug_synchronize`: every rank must have grown the very trees that rank 0 did."""

import hashlib
import itertools
from dataclasses import MISSING, fields

from gpuhist_dist.collective.group import Group
from gpuhist_dist.errors import SynchronizationError
from gpuhist_dist.model.tree import Tree

# The fields that have no default are the arrays that every tree has, with an entry for each node.
COLUMNS = [each.name for each in fields(Tree) if each.default is each.default_factory is MISSING]


def compare_trees(group: Group, trees: list[Tree], first_number: int) -> None:
    """Raise the same error on every rank if any differs."""
    for number, tree in enumerate(trees, first_number):
        if len(set(group.allgather(_digest(tree)))) == 1:
            continue
        reference, *others = group.gather_json(_nodes(tree))
        for rank, nodes in enumerate(others, 1):
            pairs = itertools.zip_longest(nodes, reference, fillvalue="no such node")
            for node, (theirs, ours) in enumerate(pairs):
                if theirs != ours:
                    raise SynchronizationError(
                        f"rank {rank} differs from rank 0 in tree {number} at node {node}: "
                        f"it has {theirs}, where rank 0 has {ours}"
                    )


def _digest(tree: Tree) -> bytes:
    arrays = [
        *(getattr(tree, name) for name in COLUMNS),
        tree.leaf_values,
        *tree.categories.values(),
    ]
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).digest()


def _nodes(tree: Tree) -> list[str]:
    return [
        " ".join(f"{name}={getattr(tree, name)[node]!s}" for name in COLUMNS)
        + (f" categories={tree.categories[node].tolist()}" if node in tree.categories else "")
        + ("" if tree.vectors is None else f" vector={tree.vectors[node].tolist()}")
        for node in range(len(tree))
    ]
