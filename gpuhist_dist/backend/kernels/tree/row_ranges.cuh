// Finding a node's rows in a page's lists.
#include "records.cuh"

struct NodeRows {
  const int* rows;  // null for all rows of the page, in order
  int begin, count;
  bool descending;  // a right child is filled from its end
  DEVICE int row(int i) const { return rows ? rows[descending ? begin + count - 1 - i : begin + i] : i; }
};

DEVICE NodeRows rows_of(const TreeState& tree, const RowLists& lists, int node) {
  RowRange range = lists.ranges[node];
  const int* rows = lists.odd != lists.even && tree.nodes[node].depth & 1 ? lists.odd : lists.even;
  return {node || lists.root_is_listed ? rows : nullptr,
          node & 1 ? range.anchor : range.anchor - range.count, range.count,
          !(node & 1) && (node || lists.root_is_listed)};
}
