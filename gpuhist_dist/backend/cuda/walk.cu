// Takes rows, in their own order, through the tree that was just grown.
#include "cells.cuh"

constexpr int STAGED = 2048, MISSING_LEFT = 1 << 8, GENERAL = 1 << 9, PLACE_SHIFT = 10;

// A node in eight bytes: its left child, then a leaf's value or a one-byte column's test.
DEVICE int2 compact(const Page& page, const Node& node) {
  if (!node.left) return make_int2(0, __float_as_int(node.value));
  int place = page.sparse || node.bin < 0 ? page.n_lanes : page.place[node.feature];
  if (place >= page.n_lanes || place >> (31 - PLACE_SHIFT)) return make_int2(node.left, GENERAL);
  return make_int2(node.left, place << PLACE_SHIFT | node.missing_left * MISSING_LEFT | node.bin);
}

// Each of these adds the leaf's value to `margins`, or, without them, writes its number.
KERNEL(512) walk_page(Growth tree, Page page, float* margins, int* leaves) {
  __shared__ int2 staged[STAGED];
  FOR_BLOCK(node, min(tree.progress->n_nodes, STAGED)) staged[node] = compact(page, tree.nodes[node]);
  __syncthreads();
  FOR_EACH(row, page.n_rows) {
    float margin = margins ? margins[row] : 0.f;
    int node = 0;
    int2 test = staged[0];
    while (test.x) {
      bool left;
      if (test.y & GENERAL) {
        left = goes_left(page, tree, node, row, tree.nodes[node].feature);
      } else {
        int bin = page.narrow[narrow_index(page.n_rows, page.n_lanes, row, test.y >> PLACE_SHIFT)];
        left = bin == NARROW_MISSING ? test.y & MISSING_LEFT : bin < (test.y & 255);
      }
      node = test.x + !left;
      test = node < STAGED ? staged[node] : compact(page, tree.nodes[node]);
    }
    if (margins) margins[row] = margin + __int_as_float(test.y);
    else leaves[row] = node;
  }
}

KERNEL(256) walk_rows(Growth tree, Rows rows, float* margins, int* leaves) {
  FOR_EACH(row, rows.n_rows) {
    int node = 0;
    while (int left = tree.nodes[node].left) node = left + !goes_left(rows, tree, node, row, tree.nodes[node].feature);
    if (margins) margins[row] += tree.nodes[node].value;
    else leaves[row] = node;
  }
}

// A row's position may lie below its leaf, in a part of the tree that was pruned.
KERNEL(256) settle_positions(Growth tree, const int* positions, i64 n_rows, float* margins, int* leaves) {
  FOR_EACH(row, n_rows) {
    int node = positions[row];
    while (node && tree.nodes[tree.nodes[node].parent].state != KEPT) node = tree.nodes[node].parent;
    if (margins) margins[row] += tree.nodes[node].value;
    else leaves[row] = node;
  }
}

// Sets a bit for each row that goes left at its position, if these columns decide that.
template <class Source>
DEVICE void mark(const Growth& tree, const Source& source, i64 first_row, i64 first_feature,
                 i64 n_features, const int* positions, u32* bits) {
  i64 first_word = first_row / 32;
  FOR_EACH_WARP(word, (first_row + source.n_rows + 31) / 32 - first_word) {
    i64 row = (first_word + word) * 32 + lane() - first_row;
    bool left = false;
    if (row >= 0 && row < source.n_rows) {
      int node = positions[first_row + row], feature = tree.nodes[node].feature - first_feature;
      left = tree.nodes[node].left && feature >= 0 && feature < n_features && goes_left(source, tree, node, row, feature);
    }
    u32 lefts = __ballot_sync(ALL_LANES, left);
    if (lefts && !lane()) bits[first_word + word] |= lefts;
  }
}

KERNEL(256) mark_page(Growth tree, Page page, i64 first_row, i64 first_feature, i64 n_features,
                      const int* positions, u32* bits) {
  mark(tree, page, first_row, first_feature, n_features, positions, bits);
}

KERNEL(256) mark_rows(Growth tree, Rows rows, i64 first_row, i64 first_feature, i64 n_features,
                      const int* positions, u32* bits) {
  mark(tree, rows, first_row, first_feature, n_features, positions, bits);
}

KERNEL(256) advance_positions(Growth tree, const u32* bits, int* positions, i64 n_rows) {
  FOR_EACH(row, n_rows)
  if (int left = tree.nodes[positions[row]].left) positions[row] = left + !(bits[row / 32] >> row % 32 & 1);
}
