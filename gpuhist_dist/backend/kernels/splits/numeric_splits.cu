// The best threshold of each numeric column for each frontier node: subtraction, caching, prefix
// sums and the arg-max in one pass. A warp has one column. It loads a chunk of bins side by side,
// and regroups them in shared memory so that each lane scans a run of adjacent ones.
#include "splits/node_histogram.cuh"

#ifndef ONE_CHUNK
#define ONE_CHUNK 1  // whether no numeric column has more bins than a chunk
#endif
#ifndef SHORT_SUMS
#define SHORT_SUMS 1
#endif
constexpr int MAX_RUN = 8, CHUNK = 32 * MAX_RUN;

struct Chunk {
  longlong2* cells;
  int count;

  // A gap after each full run keeps the lanes in different banks: bins 0, 8 and 16 are at 0, 9 and 18.
  DEVICE longlong2& cell(int bin) const { return cells[(u32)bin + (u32)bin / MAX_RUN]; }
  DEVICE Sums operator[](int bin) const { return {cell(bin).x, cell(bin).y}; }

  // Sets the chunk to `built`, or to `parent` minus `built`. Returns whether all sums fit 32 bits.
  template <class Built, class Cached>
  DEVICE bool load(const Built* built, const Cached* parent) const {
    constexpr int AT_ONCE = sizeof(Built) + sizeof(Cached) > 16 ? 4 : 8;  // loads under way together
    u32 high_bits = 0;
#pragma unroll
    for (int first = 0; first < MAX_RUN; first += AT_ONCE) {
      if (32 * first >= count) break;
      Built own[AT_ONCE] = {};
      Cached whole[AT_ONCE] = {};
#pragma unroll
      for (int k = 0, bin = 32 * first + lane(); k < AT_ONCE; k++, bin += 32) {
        if (bin < count) own[k] = built[bin];
        if (bin < count && parent) whole[k] = parent[bin];
      }
#pragma unroll
      for (int k = 0; k < AT_ONCE; k++) {
        const i64 g = parent ? (i64)whole[k].x - own[k].x : own[k].x, h = parent ? (i64)whole[k].y - own[k].y : own[k].y;
        (&cell(lane()))[(32 + 32 / MAX_RUN) * (first + k)] = make_longlong2(g, h);
        high_bits |= (g + (1ll << 31)) >> 32 | (h + (1ll << 31)) >> 32;
      }
    }
    return !__any_sync(ALL_LANES, high_bits);
  }

  template <class Built>
  DEVICE bool load(const Built* built, const longlong2* parent, bool parent_is_short) const {
    if (!parent) return load(built, (const Built*)nullptr);
    return parent_is_short ? load(built, (const int2*)parent) : load(built, parent);
  }
};

// False only if no threshold of this whole column can have a gain of `target`. That spares most
// columns of a wide table the exact scan, which takes 64-bit sums and two divisions for each bin.
//
// It bounds the score gl^2 / hl + gr^2 / hr from above in float32: every g is made larger and every h
// smaller by a SLACK of the column's total magnitude, far more than rounding can have lost. Limits on
// the weights only lower a score, so they are ignored. Overflow gives true.
DEVICE bool may_reach(float target, const Chunk& chunk, const ScaledParams& scaled, const Parent& parent, bool has_missing) {
  constexpr float SLACK = 1.f / (1 << 17);
  float g[MAX_RUN], h[MAX_RUN], g_run = 0.f, h_run = 0.f, g_size = 0.f, h_size = 0.f;
#pragma unroll
  for (int k = 0; k < MAX_RUN; k++) {
    const longlong2 cell = MAX_RUN * lane() < chunk.count ? (&chunk.cell(MAX_RUN * lane()))[k] : longlong2{};
    const float cell_g = cell.x, cell_h = cell.y;
    g[k] = g_run += cell_g, h[k] = h_run += cell_h;
    g_size += fabsf(cell_g), h_size += fabsf(cell_h);
  }
  const float g_total = parent.total.g, h_total = parent.total.h;
  const float g_through = warp_prefix(g_run), h_through = warp_prefix(h_run);
  const float g_extra = SLACK * (warp_sum(g_size) + fabsf(g_total)) - scaled.reg_alpha;
  const float h_extra = scaled.reg_lambda - SLACK * (warp_sum(h_size) + fabsf(h_total));
  const float min_h = (float)scaled.min_h + scaled.reg_lambda;
  const float score = target + parent.score - 2.f * SLACK * (target + fabsf(parent.score));

  auto any_reaches = [&](float g_before, float h_before) {
    bool reaches = false;
#pragma unroll
    for (int k = 0; k < MAX_RUN; k++) {
      const float g_left = g_before + g[k], h_left = h_before + h[k];
      const float gl = fmaxf(fabsf(g_left) + g_extra, 0.f), gr = fmaxf(fabsf(g_total - g_left) + g_extra, 0.f);
      const float hl = fmaxf(h_left + h_extra, min_h), hr = fmaxf(h_total - h_left + h_extra, min_h);
      reaches |= !(gl * gl * hr + gr * gr * hl < score * hl * hr);
    }
    return reaches;
  };
  bool reaches = any_reaches(g_through - g_run, h_through - h_run);
  if (has_missing) {
    const float g_missing = g_total - __shfl_sync(ALL_LANES, g_through, 31), h_missing = h_total - __shfl_sync(ALL_LANES, h_through, 31);
    reaches |= any_reaches(g_through - g_run + g_missing, h_through - h_run + h_missing);
  }
  return __any_sync(ALL_LANES, reaches);
}

// A block has two columns of two siblings, which read the same build and so share it in the L1 cache.
// Blocks take all nodes before further columns, so that later ones find a high gain in `Node::gain`,
// which holds the best so far. A column that cannot reach it gives no candidate.
KERNEL(128, ONE_CHUNK ? 6 : 5) evaluate_numeric(TreeState tree, Histograms hist, const float* edges, Split* candidates, i64 max_frontier) {
  __shared__ longlong2 chunks[4][CHUNK + 32];
  const u32 pairs = (max_frontier + 1) / 2;
  const int item_index = blockIdx.x % pairs * 2 + threadIdx.x / 32 % 2, column_index = blockIdx.x / pairs * 2 + threadIdx.x / 64;
  if (item_index >= max_frontier || column_index >= hist.n_columns) return;
  const Column column = hist.columns[column_index];
  const NodeToEvaluate item = tree.frontier[item_index];
  if (item_index >= tree.counters->n_frontier) return;
  Split* out = candidates + item_index * hist.n_columns + column_index;
  if (!lane()) out->gain = 0.f;
  if (!column.bins || column.part != hist.own_part || column.categorical) return;

  const NodeHistogram bins(hist, item, column);
  // Only columns of a single chunk are ever short.
  const bool built_is_short = SHORT_SUMS && hist.short_in_built && hist.short_in_built[item.build * hist.n_columns + column_index];
  const bool parent_is_short = SHORT_SUMS && bins.parent && hist.short_in_cache[item.subtract_from * hist.n_columns + column_index];
  const bool allowed = may_use(tree, item_index, column.feature);
  Node& node = tree.nodes[item.node];
  const Parent parent(node);
  const float best_so_far = lane() ? 0.f : *(volatile float*)&node.gain;

  auto load_chunk = [&](int first) {
    const Chunk chunk = {chunks[threadIdx.x / 32], min(column.bins - first, CHUNK)};
    const longlong2* cached = bins.parent ? bins.parent + first : nullptr;
    __syncwarp();
    const bool fits = built_is_short ? chunk.load((const int2*)bins.built, cached, parent_is_short)
                                     : chunk.load(bins.built + first, cached, parent_is_short);
    __syncwarp();
    if (!bins.kept) return chunk;
    if (SHORT_SUMS && !lane()) hist.short_in_cache[item.cache_slot * hist.n_columns + column_index] = fits;
#pragma unroll 4
    for (int bin = lane(); bin < chunk.count; bin += 32) {
      if (SHORT_SUMS && fits) ((int2*)bins.kept)[bin] = make_int2(chunk[bin].g, chunk[bin].h);
      else bins.keep(first + bin, chunk[bin]);
    }
    return chunk;
  };

  const bool is_whole = ONE_CHUNK || column.bins <= CHUNK;
  Sums missing = {0, 0};
  if (!is_whole && column.has_missing && allowed) {
    Sums present = {0, 0};
#pragma unroll 4
    for (int bin = lane(); bin < column.bins; bin += 32) present = present + bins[bin];
    missing = parent.total - Sums{warp_sum(present.g), warp_sum(present.h)};
  }
  u64 best = 0;
  Sums best_left = {0, 0}, earlier = {0, 0};
  for (int first = 0; first < (ONE_CHUNK ? 1 : column.bins); first += CHUNK) {
    const Chunk chunk = load_chunk(first);
    if (!allowed && is_whole) return;
    if (!allowed) continue;
    const ScaledParams scaled = *tree.scaled;
    const float target = __shfl_sync(ALL_LANES, best_so_far, 0);
    if (is_whole && target > 0.f && !may_reach(target, chunk, scaled, parent, column.has_missing)) return;

    const int direction = tree.monotone[column.feature];
    auto keep_if_better = [&](Sums left, int missing_left, int first_right) {
      float gain = split_gain(scaled, parent, left, direction);
      u64 key = candidate_key(gain, missing_left, first_right);
      if (gain > 0.f && key > best) best = key, best_left = left;
    };
    const int run = (chunk.count + 31) / 32, begin = lane() * run, end = min(begin + run, chunk.count);
    Sums own = {0, 0};
#pragma unroll 4
    for (int bin = begin; bin < end; bin++) own = own + chunk[bin];
    Sums through_lane = earlier + Sums{warp_prefix(own.g), warp_prefix(own.h)}, below = through_lane - own;
    earlier = from_lane(through_lane, 31);
    if (column.has_missing && is_whole) missing = parent.total - earlier;
#pragma unroll 1
    for (int bin = begin; bin < end; bin++) {
      const Sums cell = chunk[bin];
      if (is_empty(cell)) continue;
      // If only missing values go left, the threshold is the lowest edge, so unseen values go right.
      if (!is_empty(missing)) keep_if_better(below + missing, 1, is_empty(below) ? 0 : first + bin);
      below = below + cell;
      if (first + bin + 1 < column.bins) keep_if_better(below, 0, first + bin + 1);
    }
  }

  u64 top = warp_max(best);
  if (lane() != __ffs(__ballot_sync(ALL_LANES, best == top)) - 1 || !top) return;
  int missing_left = (int)top >= 0, bin = missing_left ? (int)top : ~(int)top;
  atomicMax((int*)&node.gain, (int)(top >> 32));  // positive floats are in the order of their bits
  *out = {best_left.g, best_left.h, __uint_as_float(top >> 32), column.feature,
          bin,         missing_left, edges[column.first_edge + bin], 0};
}
