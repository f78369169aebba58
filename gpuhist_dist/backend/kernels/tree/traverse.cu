// Finds the leaf of each row in the tree that was just grown.
#include "tree/level_splits.cuh"

constexpr int MAX_SHARED_NODES = 8192, STOP = 0;

// Takes a row from `node` to its leaf, whatever the splits.
template <class Source>
DEVICE int descend(const TreeState& tree, const Source& source, i64 row, int node) {
  while (int left = tree.nodes[node].left) node = left + !goes_left(source, tree, node, row, tree.nodes[node].feature);
  return node;
}

// Packs a split on a lane into (its `threshold_test`, lane << 16 | left child). A leaf is (STOP, its
// value). Any other node is (STOP, NaN), and `descend` takes over.
DEVICE int2 encode_node(const Page& page, const Node& node) {
  if (!node.left) return make_int2(STOP, __float_as_int(node.value));
  const Place place = page.places[node.feature];
  if (node.bin < 0 || place.column >= min(page.n_lanes, 1ll << 16) || node.left + 1 >= MAX_SHARED_NODES)
    return make_int2(STOP, __float_as_int(not_a_number()));
  return make_int2(threshold_test(place, node), place.column << 16 | node.left);
}

// Where a thread reads its row's bins: from a page of one short group; from a copy in its own bank
// of shared memory (long rows would evict each other from the L1 cache); or from anywhere in the
// page.
enum RowAccess { SHORT_ROW, COPIED_ROW, ANY_ROW };

// Adds each row's leaf value to `margins`, or, without them, writes the leaf's number.
template <RowAccess ACCESS>
DEVICE void traverse_encoded(const TreeState& tree, const int2* encoded, u32* copy, const Page& page, float* margins, int* leaves) {
  constexpr int ROWS_AT_ONCE = ACCESS == SHORT_ROW ? 2 : 1;
  for (i64 first = (i64)blockIdx.x * blockDim.x * ROWS_AT_ONCE + threadIdx.x; first < page.n_rows;
       first += (i64)gridDim.x * blockDim.x * ROWS_AT_ONCE) {
    int row[ROWS_AT_ONCE], node[ROWS_AT_ONCE] = {};
    int2 test[ROWS_AT_ONCE];
    float margin[ROWS_AT_ONCE];
#pragma unroll
    for (int k = 0; k < ROWS_AT_ONCE; k++) {
      // Backwards, to begin and end with the rows that the kernels around this one have in the L2 cache.
      row[k] = max(page.n_rows - 1 - first - k * blockDim.x, 0ll), test[k] = encoded[0];
      margin[k] = margins ? margins[row[k]] : 0.f;
    }
    for (int group = 0; ACCESS == COPIED_ROW && group < page.n_lanes; group += GROUP_LANES) {
      const uint4* source = (const uint4*)(page.narrow + narrow_index(page.n_rows, page.n_lanes, row[0], group));
      uint4 quarters[4];
#pragma unroll
      for (int q = 0; q < 4; q++) quarters[q] = source[group + 16 * q < page.n_lanes ? q : 0];
#pragma unroll
      for (int q = 0; q < 4; q++) {
        if (group + 16 * q >= page.n_lanes) break;
        u32* out = copy + (group / 4 + 4 * q) * blockDim.x;
        out[0] = quarters[q].x, out[blockDim.x] = quarters[q].y;
        out[2 * blockDim.x] = quarters[q].z, out[3 * blockDim.x] = quarters[q].w;
      }
    }
    for (int going = test[0].x; going;) {
      u32 bin[ROWS_AT_ONCE];
#pragma unroll
      for (int k = 0; k < ROWS_AT_ONCE; k++) {
        const u32 column_index = (u32)test[k].y >> 16;
        if (!test[k].x) continue;
        if (ACCESS == SHORT_ROW) bin[k] = (page.narrow + row[k] * page.n_lanes)[column_index];
        if (ACCESS == COPIED_ROW) bin[k] = copy[column_index / 4 * blockDim.x] >> column_index % 4 * 8;
        if (ACCESS == ANY_ROW) bin[k] = page.narrow[narrow_index(page.n_rows, page.n_lanes, row[k], column_index)];
      }
      going = 0;
#pragma unroll
      for (int k = 0; k < ROWS_AT_ONCE; k++) {
        if (test[k].x) node[k] = (u16)test[k].y + goes_right(test[k].x, bin[k]);
        test[k] = encoded[node[k]], going |= test[k].x;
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

KERNEL(512, 3) traverse_page(TreeState tree, Page page, float* margins, int* leaves, i64 copies_rows) {
  extern __shared__ int2 encoded[];
  FOR_BLOCK(node, min(tree.counters->n_nodes, MAX_SHARED_NODES)) encoded[node] = encode_node(page, tree.nodes[node]);
  __syncthreads();
  u32* copy = (u32*)(encoded + min(tree.capacity, (i64)MAX_SHARED_NODES)) + threadIdx.x;
  if (copies_rows) traverse_encoded<COPIED_ROW>(tree, encoded, copy, page, margins, leaves);
  else if (page.n_lanes <= 32) traverse_encoded<SHORT_ROW>(tree, encoded, copy, page, margins, leaves);
  else traverse_encoded<ANY_ROW>(tree, encoded, copy, page, margins, leaves);
}

// `partition_level` has left each row in a leaf or in a leaf's parent, so one split remains at most.
KERNEL(TILE_THREADS, 4) traverse_last_level(TreeState tree, Page page, const uint4* row_nodes, float* margins, int* leaves) {
  __shared__ SplitLanes split_lanes;
  __shared__ u32 tests[LEVEL_NODES];
  __shared__ int results[LEVEL_NODES][2];  // by node and side: the leaf, or the bits of its value
  const int node = threadIdx.x, n_rows = page.n_rows;
  split_lanes.set_leaf(node), tests[node] = 0;
  if (node < min(tree.counters->n_nodes, NO_ROW)) {
    const Node& split = tree.nodes[node];
    for (int side = 0; side < 2; side++) {
      const int leaf = split.left ? split.left + side : node;
      results[node][side] = margins ? __float_as_int(tree.nodes[leaf].value) : leaf;
    }
    if (split.left) {
      const Place place = page.places[split.feature];
      split_lanes.set_split(node, split, page, place.column), tests[node] = threshold_test(place, split);
    }
  }
  const bool was_partitioned = tree.max_leaves > 2 && tree.nodes[0].left;
  __syncthreads();
  // Backwards, to begin and end with the rows that the kernels around this one have in the L2 cache.
  for (int tile = (n_rows - 1) / TILE - blockIdx.x; tile >= 0; tile -= gridDim.x) {
    const int first_row = tile * TILE + threadIdx.x / 32 * 32 * EACH + lane();
    RowNodes nodes = was_partitioned ? row_nodes[tile * TILE_THREADS + threadIdx.x] : RowNodes();
    if (!was_partitioned) nodes.mark_end(first_row, n_rows);
    float margin[EACH];
#pragma unroll
    for (int k = 0; k < EACH; k++) margin[k] = margins && first_row + 32 * k < n_rows ? margins[first_row + 32 * k] : 0.f;
    u32 bytes[EACH];
    split_lanes.read(page, first_row, nodes, bytes);
#pragma unroll
    for (int k = 0; k < EACH; k++) {
      if (nodes[k] == NO_ROW) continue;
      const int result = results[nodes[k]][goes_right(tests[nodes[k]], bytes[k])];
      if (margins) margins[first_row + 32 * k] = margin[k] + __int_as_float(result);
      else leaves[first_row + 32 * k] = result;
    }
  }
}

KERNEL(256) traverse_raw(TreeState tree, RawRows rows, float* margins, int* leaves) {
  FOR_EACH(row, rows.n_rows) {
    int node = descend(tree, rows, row, 0);
    if (margins) margins[row] += tree.nodes[node].value;
    else leaves[row] = node;
  }
}

// A row's position may lie below its leaf, in a part of the tree that was pruned.
KERNEL(256) resolve_leaves(TreeState tree, const int* positions, i64 n_rows, float* margins, int* leaves) {
  FOR_EACH(row, n_rows) {
    int node = positions[row];
    while (node && tree.nodes[tree.nodes[node].parent].state != KEPT) node = tree.nodes[node].parent;
    if (margins) margins[row] += tree.nodes[node].value;
    else leaves[row] = node;
  }
}

// Sets a bit for each row that goes left at its position, if these columns decide that.
template <class Source>
DEVICE void mark(const TreeState& tree, const Source& source, i64 first_row, i64 first_feature,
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

KERNEL(256) mark_page(TreeState tree, Page page, i64 first_row, i64 first_feature, i64 n_features,
                      const int* positions, u32* bits) {
  mark(tree, page, first_row, first_feature, n_features, positions, bits);
}

KERNEL(256) mark_rows(TreeState tree, RawRows rows, i64 first_row, i64 first_feature, i64 n_features,
                      const int* positions, u32* bits) {
  mark(tree, rows, first_row, first_feature, n_features, positions, bits);
}

KERNEL(256) advance_positions(TreeState tree, const u32* bits, int* positions, i64 n_rows) {
  FOR_EACH(row, n_rows)
  if (int left = tree.nodes[positions[row]].left) positions[row] = left + !(bits[row / 32] >> row % 32 & 1);
}
