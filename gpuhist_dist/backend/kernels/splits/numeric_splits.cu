// The best threshold of each numeric column for each frontier node: subtraction, caching, prefix
// sums and the arg-max in one pass. A warp has one column, and a lane two adjacent bins at a time.
#include "splits/node_histogram.cuh"

constexpr int EACH = 2;  // one 32-byte sector

// Siblings are in one block, since they read the same build and so share it in the L1 cache.
KERNEL(128) evaluate_numeric(TreeState tree, Histograms hist, const float* edges, Split* candidates) {
  int item_index = 2 * blockIdx.y + threadIdx.x / 32 % 2, column_index = 2 * blockIdx.x + threadIdx.x / 64;
  if (item_index >= tree.counters->n_frontier || column_index >= hist.n_columns) return;
  const Column column = hist.columns[column_index];
  const NodeToEvaluate item = tree.frontier[item_index];
  Split* out = candidates + item_index * hist.n_columns + column_index;
  if (!column.bins || column.part != hist.own_part || column.categorical) {
    if (!lane()) *out = {};
    return;
  }
  const NodeHistogram bins(hist, item, column);
  const ScaledParams scaled = *tree.scaled;
  const Parent parent(tree.nodes[item.node]);
  const int direction = tree.monotone[column.feature];
  const bool allowed = may_use(tree, item_index, column.feature);

  Sums missing = {0, 0};
  if (column.has_missing && allowed) {
    Sums present = {0, 0};
#pragma unroll 4
    for (int bin = lane(); bin < column.bins; bin += 32) present = present + bins[bin];
    missing = parent.total - Sums{warp_sum(present.g), warp_sum(present.h)};
  }

  u64 best = 0;
  Sums best_left = {0, 0}, earlier = {0, 0};
  auto keep_if_better = [&](Sums left, int missing_left, int first_right) {
    float gain = split_gain(scaled, parent, left, direction);
    u64 key = candidate_key(gain, missing_left, first_right);
    if (gain > 0.f && key > best) best = key, best_left = left;
  };
  for (int first = 0; first < column.bins; first += 32 * EACH) {
    int mine = first + lane() * EACH;
    Sums cell[EACH], own = {0, 0};
#pragma unroll
    for (int k = 0; k < EACH; k++) cell[k] = mine + k < column.bins ? bins[mine + k] : Sums{0, 0};
#pragma unroll
    for (int k = 0; k < EACH; k++) {
      if (mine + k < column.bins) bins.keep(mine + k, cell[k]);
      own = own + cell[k];
    }
    if (!allowed) continue;
    Sums through_lane = earlier + Sums{warp_prefix(own.g), warp_prefix(own.h)}, below = through_lane - own;
    earlier = from_lane(through_lane, 31);
#pragma unroll
    for (int k = 0; k < EACH; k++) {
      if (is_empty(cell[k])) continue;
      // If only missing values go left, the threshold is the lowest edge, so unseen values go right.
      if (!is_empty(missing)) keep_if_better(below + missing, 1, is_empty(below) ? 0 : mine + k);
      below = below + cell[k];
      if (mine + k + 1 < column.bins) keep_if_better(below, 0, mine + k + 1);
    }
  }

  u64 top = warp_max(best);
  if (lane() != __ffs(__ballot_sync(ALL_LANES, best == top)) - 1) return;
  int missing_left = (int)top >= 0, bin = missing_left ? (int)top : ~(int)top;
  *out = {best_left.g, best_left.h, __uint_as_float(top >> 32), column.feature,
          bin,         missing_left, edges[column.first_edge + bin], 0};
}
