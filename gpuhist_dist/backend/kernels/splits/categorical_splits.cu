// The best set of categories of each categorical column for each frontier node. A block sorts the
// node's categories by leaf weight. One of them goes right, or a run from either end.
#include "splits/node_histogram.cuh"
#include "splits/sort_keys.cuh"

// sorted: [item][bin], with keys of (the weight as an ordered integer) << 16 | category.
KERNEL(1024) evaluate_categorical(TreeState tree, Histograms hist, i64 onehot_below, i64 listed_below,
                             i64 shared_keys, i64* sorted, Split* candidates) {
  extern __shared__ i64 fast_keys[];
  __shared__ int n_held;
  int item_index = blockIdx.y, column_index = blockIdx.x;
  const Column column = hist.columns[column_index];
  if (item_index >= tree.counters->n_frontier || !column.categorical || !column.bins || column.part != hist.own_part) return;
  const NodeToEvaluate item = tree.frontier[item_index];
  const NodeHistogram bins(hist, item, column);

  if (may_use(tree, item_index, column.feature)) {
    const ScaledParams scaled = *tree.scaled;
    const Parent parent(tree.nodes[item.node]);
    i64* result = sorted + item_index * hist.part_bins + column.offset;
    i64* keys = column.bins <= shared_keys ? fast_keys : result;
    if (!threadIdx.x) n_held = 0;
    __syncthreads();
    FOR_BLOCK(category, column.bins) {
      Sums cell = bins[category];
      if (is_empty(cell)) continue;
      float weight = cell.h < scaled.min_h ? 0.f : leaf_weight(scaled, cell, -FLOAT_MAX, FLOAT_MAX);
      keys[atomicAdd(&n_held, 1)] = (i64)float_to_key(weight) << 16 | category;
    }
    __syncthreads();
    const int count = n_held;
    sort_keys(keys, count);
    if (keys != result) FOR_BLOCK(i, count) result[i] = keys[i];

    if (threadIdx.x < 32) {
      // The last bin only stands for categories that training never saw.
      const bool onehot = column.bins - 1 < onehot_below;
      const int n_candidates = onehot ? count : min((i64)count, listed_below - 1);
      Sums missing = {0, 0};
      if (onehot) {
        for (int i = lane(); i < count; i += 32) missing = missing + bins[keys[i] & 0xffff];
        missing = parent.total - Sums{warp_sum(missing.g), warp_sum(missing.h)};
      }
      u64 best = 0;
      Split split = {};
      // One-hot: missing values go left, then right. Runs: from the lowest weight, then the highest.
      for (int pass = 0; pass < 2; pass++) {
        Sums earlier = {0, 0};
        for (int first = 0; first < n_candidates; first += 32) {
          int i = first + lane(), at = pass && !onehot ? count - 1 - i : i;
          Sums right = i < n_candidates ? bins[keys[at] & 0xffff] : Sums{0, 0};
          if (!onehot) right = earlier + Sums{warp_prefix(right.g), warp_prefix(right.h)}, earlier = from_lane(right, 31);
          else if (pass) right = right + missing;
          Sums left = parent.total - right;
          float gain = i < n_candidates ? split_gain(scaled, parent, left, 0) : 0.f;
          u64 key = candidate_key(gain, 0, pass << 16 | i);
          if (!(gain > 0.f && key > best)) continue;
          best = key;
          split = {left.g, left.h, gain, column.feature, column.offset + (onehot || pass ? at : 0),
                   !(onehot && pass), 0.f, onehot ? 1 : i + 1};
        }
      }
      if (best == warp_max(best) && best) candidates[item_index * hist.n_columns + column_index] = split;
    }
    __syncthreads();
  }
  if (bins.kept) FOR_BLOCK(category, column.bins) bins.keep(category, bins[category]);
}
