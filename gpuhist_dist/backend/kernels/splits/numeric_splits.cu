// The best threshold of each numeric column for each frontier node: subtraction, caching, prefix
// sums and the arg-max in one pass. A warp has one column. It loads a chunk of bins side by side,
// and regroups them in shared memory so that each lane scans a run of adjacent ones.
#include "splits/node_histogram.cuh"

#ifndef MIN_BLOCKS
#define MIN_BLOCKS 5
#endif
#ifndef SHORT_SUMS
#define SHORT_SUMS 1
#endif
constexpr int MAX_RUN = 8, CHUNK = 32 * MAX_RUN;

// A gap after each full run keeps the lanes in different banks: bins 0, 8 and 16 are at 0, 9 and 18.
DEVICE int padded(int bin) { return bin + bin / MAX_RUN; }

// Adds `sign` times the lane's bins of a chunk, which are 32 apart, with all loads under way together.
template <class Cell>
DEVICE void add_chunk(Sums (&sums)[MAX_RUN], int sign, const Cell* chunk, int count) {
#pragma unroll
  for (int k = 0; k < MAX_RUN; k++) {
    const Cell cell = 32 * k + lane() < count ? chunk[32 * k + lane()] : Cell{};
    sums[k] = sums[k] + Sums{sign * (i64)cell.x, sign * (i64)cell.y};
  }
}

DEVICE bool fits_32_bits(const Sums (&sums)[MAX_RUN]) {
  bool fits = true;
#pragma unroll
  for (int k = 0; k < MAX_RUN; k++) fits &= sums[k].g == (int)sums[k].g && sums[k].h == (int)sums[k].h;
  return !__any_sync(ALL_LANES, !fits);
}

// Siblings are in one block, since they read the same build and so share it in the L1 cache.
KERNEL(128, MIN_BLOCKS) evaluate_numeric(TreeState tree, Histograms hist, const float* edges, Split* candidates) {
  __shared__ longlong2 chunks[4][CHUNK + 32];
  longlong2* chunk = chunks[threadIdx.x / 32];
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
  // Only columns of a single chunk are ever short.
  const bool built_is_short = SHORT_SUMS && hist.short_in_built && hist.short_in_built[item.build * hist.n_columns + column_index];
  const bool parent_is_short = SHORT_SUMS && bins.parent && hist.short_in_cache[item.subtract_from * hist.n_columns + column_index];
  const ScaledParams scaled = *tree.scaled;
  const Parent parent(tree.nodes[item.node]);
  const int direction = tree.monotone[column.feature];
  const bool allowed = may_use(tree, item_index, column.feature);

  Sums missing = {0, 0};
  if (column.has_missing && allowed && column.bins > CHUNK) {
    Sums present = {0, 0};
#pragma unroll 8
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
  for (int first = 0; first < column.bins; first += CHUNK) {
    const int count = min(column.bins - first, CHUNK), run = (count + 31) / 32;
    Sums loaded[MAX_RUN] = {};
    auto add = [&](int sign, const longlong2* cells, bool is_short) {
      if (is_short) add_chunk(loaded, sign, (const int2*)cells, count);
      else add_chunk(loaded, sign, cells + first, count);
    };
    if (!bins.parent) add(1, bins.built, built_is_short);
    else if (built_is_short && parent_is_short) add(1, bins.parent, true), add(-1, bins.built, true);
    else add(1, bins.parent, parent_is_short), add(-1, bins.built, built_is_short);
    __syncwarp();
    const bool keeps_short = SHORT_SUMS && bins.kept && fits_32_bits(loaded);
    if (SHORT_SUMS && bins.kept && !lane()) hist.short_in_cache[item.cache_slot * hist.n_columns + column_index] = keeps_short;
#pragma unroll
    for (int k = 0; k < MAX_RUN; k++) {
      const int bin = 32 * k + lane();
      if (bin >= count) break;
      if (keeps_short) ((int2*)bins.kept)[bin] = make_int2(loaded[k].g, loaded[k].h);
      else bins.keep(first + bin, loaded[k]);
      chunk[padded(bin)] = make_longlong2(loaded[k].g, loaded[k].h);
    }
    __syncwarp();
    if (!allowed) continue;

    const int begin = lane() * run, end = min(begin + run, count);
    auto cell_at = [&](int bin) {
      const longlong2 cell = chunk[padded(bin)];
      return Sums{cell.x, cell.y};
    };
    Sums own = {0, 0};
#pragma unroll
    for (int k = 0; k < MAX_RUN; k++)
      if (begin + k < end) own = own + cell_at(begin + k);
    Sums through_lane = earlier + Sums{warp_prefix(own.g), warp_prefix(own.h)}, below = through_lane - own;
    earlier = from_lane(through_lane, 31);
    if (column.has_missing && column.bins <= CHUNK) missing = parent.total - earlier;
#pragma unroll 2
    for (int bin = begin; bin < end; bin++) {
      const Sums cell = cell_at(bin);
      if (is_empty(cell)) continue;
      // If only missing values go left, the threshold is the lowest edge, so unseen values go right.
      if (!is_empty(missing)) keep_if_better(below + missing, 1, is_empty(below) ? 0 : first + bin);
      below = below + cell;
      if (first + bin + 1 < column.bins) keep_if_better(below, 0, first + bin + 1);
    }
  }

  u64 top = warp_max(best);
  if (lane() != __ffs(__ballot_sync(ALL_LANES, best == top)) - 1) return;
  int missing_left = (int)top >= 0, bin = missing_left ? (int)top : ~(int)top;
  *out = {best_left.g, best_left.h, __uint_as_float(top >> 32), column.feature,
          bin,         missing_left, edges[column.first_edge + bin], 0};
}
