// Takes rows, in their own order, through the tree that was just grown.
#include "cells.cuh"

constexpr int STAGED = 8192, STOP = 0;

// Takes a row from `node` to its leaf, whatever the splits.
template <class Source>
DEVICE int descend(const Growth& tree, const Source& source, i64 row, int node) {
  while (int left = tree.nodes[node].left) node = left + !goes_left(source, tree, node, row, tree.nodes[node].feature);
  return node;
}

// A split on a one-byte column, in one word and its lane. A row goes right if its bin plus the
// turn, as a byte, reaches the limit: a turn of one wraps the missing bin round to the left.
// A leaf is STOP with its value; any other node is STOP with NaN, and `descend` takes over.
DEVICE int2 stage(const Page& page, const Node& node) {
  if (!node.left) return make_int2(STOP, __float_as_int(node.value));
  int place = page.sparse || node.bin < 0 ? page.n_lanes : page.place[node.feature];
  if (place >= page.n_lanes || node.left + 1 >= STAGED) return make_int2(STOP, __float_as_int(not_a_number()));
  return make_int2(node.left << 16 | (node.bin + node.missing_left) << 8 | node.missing_left, place);
}

// The walkers add each row's leaf value to `margins`, or, without them, write the leaf's number.
template <bool ONE_GROUP, int ROWS_AT_ONCE>
DEVICE void walk_staged(const Growth& tree, const int2* staged, const Page& page, float* margins, int* leaves) {
  for (i64 first = (i64)blockIdx.x * blockDim.x * ROWS_AT_ONCE + threadIdx.x; first < page.n_rows;
       first += (i64)gridDim.x * blockDim.x * ROWS_AT_ONCE) {
    int row[ROWS_AT_ONCE], node[ROWS_AT_ONCE] = {};
    int2 test[ROWS_AT_ONCE];
    float margin[ROWS_AT_ONCE];
    const u8* bins[ROWS_AT_ONCE];
#pragma unroll
    for (int k = 0; k < ROWS_AT_ONCE; k++) {
      row[k] = min(first + k * blockDim.x, page.n_rows - 1);
      bins[k] = page.narrow + row[k] * page.n_lanes, test[k] = staged[0];
      margin[k] = margins ? margins[row[k]] : 0.f;
    }
    for (int going = test[0].x; going;) {
      u32 bin[ROWS_AT_ONCE];
#pragma unroll
      for (int k = 0; k < ROWS_AT_ONCE; k++)
        if (test[k].x)
          bin[k] = ONE_GROUP ? bins[k][(u32)test[k].y] : page.narrow[narrow_index(page.n_rows, page.n_lanes, row[k], test[k].y)];
      going = 0;
#pragma unroll
      for (int k = 0; k < ROWS_AT_ONCE; k++) {
        if (test[k].x) node[k] = (test[k].x >> 16) + ((u8)(bin[k] + test[k].x) >= (u8)(test[k].x >> 8));
        test[k] = staged[node[k]], going |= test[k].x;
      }
    }
#pragma unroll
    for (int k = 0; k < ROWS_AT_ONCE; k++) {
      if (first + k * blockDim.x >= page.n_rows) break;
      float value = __int_as_float(test[k].y);
      if (value != value) node[k] = descend(tree, page, row[k], node[k]), value = tree.nodes[node[k]].value;
      if (margins) margins[row[k]] = margin[k] + value;
      else leaves[row[k]] = node[k];
    }
  }
}

KERNEL(512) walk_page(Growth tree, Page page, float* margins, int* leaves) {
  extern __shared__ int2 staged[];
  FOR_BLOCK(node, min(tree.progress->n_nodes, STAGED)) staged[node] = stage(page, tree.nodes[node]);
  __syncthreads();
  // Two long rows a thread would not stay in the L1 cache.
  if (page.n_lanes <= 32) walk_staged<true, 2>(tree, staged, page, margins, leaves);
  else walk_staged<false, 1>(tree, staged, page, margins, leaves);
}

KERNEL(256) walk_rows(Growth tree, Rows rows, float* margins, int* leaves) {
  FOR_EACH(row, rows.n_rows) {
    int node = descend(tree, rows, row, 0);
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
