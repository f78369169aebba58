// Finding a node's rows in a page's lists.
#include "records.cuh"

struct Span {
  const int* rows;  // null for the identity
  int begin, count;
  bool descending;  // a right child is filled from its end
  DEVICE int row(int i) const { return rows ? rows[descending ? begin + count - 1 - i : begin + i] : i; }
};

DEVICE Span rows_of(const TreeState& tree, const RowLists& lists, int node) {
  Segment segment = lists.segments[node];
  const int* rows = tree.nodes[node].depth & 1 ? lists.odd : lists.even;
  return {node || lists.root_is_listed ? rows : nullptr,
          node & 1 ? segment.anchor : segment.anchor - segment.count, segment.count,
          !(node & 1) && (node || lists.root_is_listed)};
}
