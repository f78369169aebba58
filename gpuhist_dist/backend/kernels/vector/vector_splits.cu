// The best split of each column for each frontier node, by the sum of the outputs' gains.
//
// A column's bins are visited in order: thresholds in their own, and categories sorted. Each position
// gives two candidates, each known by the sums of one of its sides:
//
//               first candidate                     second candidate
//   threshold   left: through this bin              left: below this bin, and missing
//   categories  right: through this category        left: below this category, and missing
//   one-hot     right: this category                right: this category, and missing
#include "splits/node_histogram.cuh"
#include "splits/sort_keys.cuh"
#include "vector/output_gain.cuh"

constexpr int RUN = SCAN_BINS / 32;
constexpr i64 EMPTY_CATEGORY = 1ll << 48;  // sorts after all others

// One frontier node's sums and histograms, by output.
struct Outputs {
  const TreeState& tree;
  const Histograms& hist;
  const VectorState& vector;
  const NodeToEvaluate item;
  const int count, parent;

  DEVICE Outputs(const TreeState& tree, const Histograms& hist, const VectorState& vector, int item_index)
      : tree(tree), hist(hist), vector(vector), item(tree.frontier[item_index]), count(vector.n_outputs),
        parent(tree.nodes[item.node].parent) {}

  DEVICE OutputSums sums(int output) const {
    if (item.node) return vector.children[(2ll * parent + !(item.node & 1)) * count + output];
    return {vector.root[2 * output], vector.root[2 * output + 1], -tree.scaled->weight_bound, tree.scaled->weight_bound};
  }

  DEVICE NodeHistogram bins(int output, const Column& column) const {
    auto own_slot = [&](int slot) { return slot < 0 ? slot : slot * count + output; };
    const int build = output * ((int)hist.stage_builds / count) + item.build;
    return NodeHistogram(hist, {item.node, build, own_slot(item.subtract_from), own_slot(item.cache_slot)}, column);
  }
};

DEVICE Sums warp_sum(Sums sums) { return {warp_sum(sums.g), warp_sum(sums.h)}; }

// Sorts by the dot product of a category's weights with the node's own, as XGBoost does. Returns how
// many categories have rows.
DEVICE int sort_categories(const Outputs& outputs, const ScaledParams& scaled, const Column& column, i64* keys) {
  const float bound = scaled.weight_bound;
  int held = 0, total;
  FOR_BLOCK(category, column.bins) {
    double product = 0;
    bool empty = true;
    for (int output = 0; output < outputs.count; output++) {
      const Sums cell = outputs.bins(output, column)[category], whole = sums_of(outputs.sums(output));
      product += (double)leaf_weight(scaled, cell, -bound, bound) * leaf_weight(scaled, whole, -bound, bound);
      empty &= is_empty(cell);
    }
    keys[category] = (empty ? EMPTY_CATEGORY : (i64)float_to_key((float)product) << 16) | category;
    held += !empty;
  }
  block_prefix(held, total);
  sort_keys(keys, column.bins);
  return total;
}

// A block has one column of one node, and its warps share out the outputs. A lane has every 32nd
// position, for which it adds up the gains and hessians of its warp's outputs in registers.
KERNEL(32 * SCAN_WARPS, 2) evaluate_vector(TreeState tree, Histograms hist, VectorState vector, const float* edges, i64 onehot_below,
                                           i64 listed_below, i64* sorted, Split* candidates, i64 max_frontier) {
  __shared__ float all_gains[2][SCAN_BINS];
  __shared__ i64 all_h[2][SCAN_BINS];
  __shared__ u64 top;
  // Siblings are neighbours, so that the build which both read is fetched once.
  const int item_index = blockIdx.x % max_frontier, column_index = blockIdx.x / max_frontier, warp = threadIdx.x / 32;
  if (item_index >= tree.counters->n_frontier) return;
  const Column column = hist.columns[column_index];
  Split* out = candidates + item_index * hist.n_columns + column_index;
  if (!threadIdx.x) out->gain = 0.f, top = 0;
  if (!column.bins || column.part != hist.own_part) return;

  const Outputs outputs(tree, hist, vector, item_index);
  const ScaledParams scaled = *tree.scaled;
  const bool allowed = may_use(tree, item_index, column.feature);
  if (!allowed && outputs.item.cache_slot < 0) return;
  i64* keys = column.categorical && allowed ? sorted + item_index * hist.part_bins + column.offset : nullptr;
  const int count = keys ? sort_categories(outputs, scaled, column, keys) : column.bins;
  // The last bin only stands for categories that training never saw.
  const bool onehot = keys && column.bins - 1 < onehot_below, has_second = column.has_missing || keys;
  const int direction = tree.monotone[column.feature];
  const i64 node_h = tree.nodes[outputs.item.node].h, min_h = min(scaled.min_h, (1ll << 62) / outputs.count) * outputs.count;
  Sums* carries = (Sums*)vector.carries + (item_index * (hist.part_bins / SCAN_BINS) + column.offset / SCAN_BINS) * 2 * outputs.count;
  u64 best = 0;
  Split split = {};

  for (int first = 0; first < column.bins; first += SCAN_BINS) {
    float gains[2][RUN] = {};
    i64 side_h[2][RUN] = {};
    auto bin_at = [&](int k) { return keys ? (int)keys[first + 32 * k + lane()] & 0xffff : first + 32 * k + lane(); };
    for (int output = warp; output < outputs.count; output += SCAN_WARPS) {
      const NodeHistogram bins = outputs.bins(output, column);
      const OutputSums parent = outputs.sums(output);
      Sums cells[RUN], earlier = {0, 0}, present = {0, 0}, missing = {0, 0};
#pragma unroll
      for (int k = 0; k < RUN; k++) cells[k] = first + 32 * k + lane() < column.bins ? bins[bin_at(k)] : Sums{0, 0};
      if (first) {
        earlier = carries[2 * output], missing = carries[2 * output + 1];
      } else if (has_second) {
#pragma unroll
        for (int k = 0; k < RUN; k++) present = present + cells[k];
        for (int at = RUN; 32 * at + lane() < column.bins; at++) present = present + bins[bin_at(at)];
        missing = sums_of(parent) - warp_sum(present);
      }
      const float score = own_score(scaled, parent);
#pragma unroll
      for (int k = 0; k < RUN; k++) {
        if (first + 32 * k >= column.bins) break;
        if (first + 32 * k + lane() < column.bins) bins.keep(bin_at(k), cells[k]);
        if (!allowed) continue;
        Sums side = cells[k];
        if (!onehot) side = earlier + Sums{warp_prefix(side.g), warp_prefix(side.h)}, earlier = from_lane(side, 31);
        gains[0][k] += children_score(scaled, parent, side, direction) - score, side_h[0][k] += side.h;
        if (!has_second) continue;
        side = (onehot ? side : side - cells[k]) + missing;
        gains[1][k] += children_score(scaled, parent, side, direction) - score, side_h[1][k] += side.h;
      }
      __syncwarp();
      if (first + SCAN_BINS < column.bins && !lane()) carries[2 * output] = earlier, carries[2 * output + 1] = missing;
    }

    // Warp after warp, since a sum of floats depends on its order.
    for (int turn = 0; turn < blockDim.x / 32; turn++) {
      __syncthreads();
      if (turn != warp) continue;
#pragma unroll
      for (int k = 0; k < 2 * RUN; k++) {
        const int second = k / RUN, at = k % RUN * 32 + lane();
        all_gains[second][at] = (turn ? all_gains[second][at] : 0.f) + gains[second][k % RUN];
        all_h[second][at] = (turn ? all_h[second][at] : 0) + side_h[second][k % RUN];
      }
    }
    __syncthreads();
    FOR_BLOCK(i, allowed * (1 + has_second) * SCAN_BINS) {
      const int second = i / SCAN_BINS, position = first + i % SCAN_BINS;
      const float gain = all_gains[second][i % SCAN_BINS];
      const i64 h = all_h[second][i % SCAN_BINS];
      const int listed = !keys ? 0 : onehot ? 1 : second ? count - position : position + 1;
      if (position >= count || !(gain > 0.f) || h < min_h || node_h - h < min_h) continue;
      if (keys ? !onehot && listed >= listed_below : !second && position + 1 == count) continue;
      // If only missing values go left, the threshold is the lowest edge, so unseen values go right.
      const u64 key = candidate_key(gain, second, second && !position ? 1 << 16 : position);
      if (key < best) continue;
      best = key;
      if (!keys) split = {0, h, gain, column.feature, position + !second, second, edges[column.first_edge + position + !second], 0};
      else split = {0, second && !onehot ? h : node_h - h, gain, column.feature, column.offset + (onehot || second ? position : 0),
                    !(onehot && second), 0.f, listed};
    }
  }
  const u64 of_warp = warp_max(best);
  if (!lane()) atomicMax(&top, of_warp);
  __syncthreads();
  if (best && best == top) *out = split;
}

DEVICE int winning_rank(const BestSplits& best_splits, int item) {
  const Split* of_ranks = best_splits.splits + item * best_splits.ranks;
  int winner = 0;
  for (int rank = 1; rank < best_splits.ranks; rank++)
    if (beats(of_ranks[rank], of_ranks[winner])) winner = rank;
  return winner;
}

// A block has one node, and a warp one output at a time.
KERNEL(1024) sum_left_sides(TreeState tree, Histograms hist, VectorState vector, BestSplits best_splits) {
  __shared__ int column_index;
  const int item = blockIdx.x, own = item * best_splits.ranks + best_splits.rank;
  Sums* left = (Sums*)vector.left + item * vector.n_outputs;
  if (item >= tree.counters->n_frontier || winning_rank(best_splits, item) != best_splits.rank || !(best_splits.splits[own].gain > 0.f)) {
    FOR_BLOCK(output, vector.n_outputs) left[output] = {0, 0};
    return;
  }
  const Split split = best_splits.splits[own];
  FOR_BLOCK(i, hist.n_columns) if (hist.columns[i].bins && hist.columns[i].feature == split.feature) column_index = i;
  __syncthreads();
  const Column column = hist.columns[column_index];
  const Outputs outputs(tree, hist, vector, item);
  const u32* listed = best_splits.categories + own * tree.category_words;
  for (int output = threadIdx.x / 32; output < outputs.count; output += blockDim.x / 32) {
    const NodeHistogram bins = outputs.bins(output, column);
    Sums without_missing = {0, 0};  // the side that missing values do not go to
#pragma unroll 4
    for (int bin = lane(); bin < column.bins; bin += 32) {
      const bool right = split.n_categories ? listed[bin / 32] >> bin % 32 & 1 : bin >= split.bin;
      const Sums cell = bins.kept ? Sums{bins.kept[bin].x, bins.kept[bin].y} : bins[bin];
      if (right == (bool)split.missing_left) without_missing = without_missing + cell;
    }
    without_missing = warp_sum(without_missing);
    if (!lane()) left[output] = split.missing_left ? sums_of(outputs.sums(output)) - without_missing : without_missing;
  }
}

KERNEL(256) store_children(TreeState tree, Histograms hist, VectorState vector, BestSplits best_splits) {
  const int item = blockIdx.x;
  if (item >= tree.counters->n_frontier) return;
  const Outputs outputs(tree, hist, vector, item);
  const int direction = tree.monotone[best_splits.splits[item * best_splits.ranks + winning_rank(best_splits, item)].feature];
  OutputSums* children = vector.children + 2ll * outputs.item.node * outputs.count;
  FOR_BLOCK(output, outputs.count) {
    const Sums left = ((const Sums*)vector.left)[item * outputs.count + output];
    split_sums(*tree.scaled, outputs.sums(output), left, direction, children[output], children[outputs.count + output]);
  }
}
