"""Finding a node's rows in a page's lists."""

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.records import RowLists, TreeState
from gpuhist_dist.backend.runtime.cpu.jit import helper, i64


@helper
def rows_of(tree: TreeState, lists: RowLists, node: int) -> tuple[Array, int, int, bool]:
    """The list, the node's begin and count in it, and False for a root that has no list."""
    anchor, count = i64(lists.ranges[node].anchor), i64(lists.ranges[node].count)
    rows = lists.odd if tree.nodes[node].depth & 1 else lists.even
    return rows, anchor if node & 1 else anchor - count, count, (node | lists.root_is_listed) != 0


@helper
def count_rows(lists: RowLists, nodes: Array, n_nodes: int) -> int:
    total = 0
    for i in range(n_nodes):
        total += lists.ranges[nodes[i]].count
    return total
