// The start of a tree: the fixed-point scale, the root's rows, and their sums.
#include "splits/gain.cuh"

// counts: [output][g | h][float exponent]
KERNEL(512) count_exponents(const float2* gpairs, i64 n_rows, i64* counts) {
  __shared__ u32 local[512];
  gpairs += blockIdx.y * n_rows, counts += blockIdx.y * 512;
  local[threadIdx.x] = 0;
  __syncthreads();
#pragma unroll 4
  FOR_EACH(row, n_rows) {
    float2 pair = gpairs[n_rows - 1 - row];  // the last to be written are still in the L2 cache
    atomicAdd(local + (__float_as_uint(pair.x) >> 23 & 255), 1u);
    atomicAdd(local + 256 + (__float_as_uint(pair.y) >> 23 & 255), 1u);
  }
  __syncthreads();
  if (local[threadIdx.x]) atomic_add(counts + threadIdx.x, local[threadIdx.x]);
}

DEVICE double power_of_two(int exponent) { return __longlong_as_double((i64)(exponent + 1023) << 52); }

// The largest power of two that keeps the greatest magnitude within 2^30 and the mean within 2^20,
// so that a value fits 32 bits and sums of them seldom overflow a shared cell. A maximum below 2^2
// allows a shift of 28 and a mean below 2^-1 one of 21, which gives 21. The mean is estimated in
// integers, from the top 24 exponents, with each value as 1.5 times its power of two.
DEVICE int choose_shift(const i64* counts) {
  int top = 0;
  i64 n_rows = 0, mass = 0;
  for (int exponent = lane(); exponent < 256; exponent += 32) {
    n_rows += counts[exponent];
    if (counts[exponent]) top = exponent;
  }
  top = warp_max(top), n_rows = warp_sum(n_rows);
  if (lane() < 24 && top - lane() > 0) mass = counts[top - lane()] << (23 - lane());
  mass = warp_sum(mass);
  if (!top) return 0;
  int mean_below = (__double_as_longlong(1.5 * mass / n_rows) >> 52) - 1022 + (top - 127 - 23);
  return min(min(30 - (top - 126), 20 - mean_below), 126);
}

DEVICE float capped(double value) { return (float)min(value, (double)FLOAT_MAX); }

// Needs a whole warp.
DEVICE ScaledParams scale_params(const TreeState& tree, const i64* counts) {
  int g_shift = choose_shift(counts), h_shift = choose_shift(counts + 256);
  const TreeParams params = *tree.params;
  double g_scale = power_of_two(g_shift), h_scale = power_of_two(h_shift);
  ScaledParams scaled;
  scaled.g_scale = g_scale, scaled.h_scale = h_scale;
  scaled.weight_unit = h_scale / g_scale, scaled.gain_unit = scaled.weight_unit / g_scale;
  scaled.cover_unit = 1 / h_scale;
  scaled.reg_lambda = capped(params.reg_lambda * h_scale);
  scaled.reg_alpha = capped(params.reg_alpha * g_scale);
  scaled.min_gain = capped(params.min_gain / scaled.gain_unit), scaled.gamma = capped(params.gamma / scaled.gain_unit);
  scaled.min_h = max((i64)ceil(min(params.min_child_weight * h_scale, 4e18)), 1ll);
  scaled.weight_bound = params.max_delta_step > 0 ? capped(params.max_delta_step / scaled.weight_unit) : FLOAT_MAX;
  scaled.bounded = params.max_delta_step > 0 || tree.constrained;
  // Gradients that are not finite give a tree of one leaf, whose cover tells the host.
  if (counts[255] || counts[511]) scaled.min_h = 4e18, scaled.cover_unit = infinity();
  return scaled;
}

KERNEL(32) choose_scales(TreeState tree, const i64* counts, ScaledParams* by_output) {
  const ScaledParams scaled = scale_params(tree, counts + blockIdx.x * 512);
  if (!lane()) by_output[blockIdx.x] = scaled;
}

KERNEL(32) begin_tree(TreeState tree, const i64* counts) {
  const ScaledParams scaled = scale_params(tree, counts);
  for (int slot = lane(); slot < tree.n_slots; slot += 32) tree.free_slots[slot] = slot;
  if (lane()) return;
  *tree.scaled = scaled;

  Node root = {};
  root.lower = -scaled.weight_bound, root.upper = scaled.weight_bound;
  root.parent = -1, root.key = tree.params->node_key, root.slot = tree.n_slots - 1;
  tree.nodes[0] = root;
  tree.builds[0] = 0;
  tree.frontier[0] = {0, 0, -1, root.slot};
  TreeCounters counters = {};
  counters.n_nodes = counters.n_leaves = counters.n_builds = counters.n_frontier = 1;
  counters.n_free = max(root.slot, 0);
  *tree.counters = counters;
}

// Sums a page's gradients, and gives its root every row or, if `root_is_listed`, those with
// a gradient or hessian. `totals` may be null if nothing is listed.
KERNEL(256) list_root_rows(TreeState tree, const float2* gpairs, i64 n_rows, RowLists lists, i64* totals) {
  __shared__ int claimed;
  constexpr int EACH = 8;
  float g_scale = tree.scaled->g_scale, h_scale = tree.scaled->h_scale;
  Sums sums = {0, 0};
  if (lists.ranges && !blockIdx.x && !threadIdx.x) {
    lists.ranges->anchor = n_rows;
    if (!lists.root_is_listed) lists.ranges->count = n_rows;
  }
  if (!totals) return;
  for (i64 tile = (i64)blockIdx.x * 256 * EACH; tile < n_rows; tile += (i64)gridDim.x * 256 * EACH) {
    i64 first = tile + threadIdx.x / 32 * 32 * EACH + lane();
    float2 loaded[EACH];
#pragma unroll
    for (int k = 0; k < EACH; k++) loaded[k] = first + 32 * k < n_rows ? gpairs[first + 32 * k] : make_float2(0.f, 0.f);
    u32 live = 0;
#pragma unroll
    for (int k = 0; k < EACH; k++) {
      int2 pair = fixed_point(loaded[k], g_scale, h_scale);
      sums.g += pair.x, sums.h += pair.y;
      live |= (pair.x || pair.y) << k;
    }
    if (!lists.root_is_listed) continue;
    int total, at = __shfl_sync(ALL_LANES, block_prefix(__popc(live), total), 0);
    if (!threadIdx.x) claimed = n_rows - total - atomicAdd(&lists.ranges->count, total);
    __syncthreads();
    at += claimed;
#pragma unroll
    for (int k = 0; k < EACH; k++) {
      u32 listed = __ballot_sync(ALL_LANES, live >> k & 1);
      if (live >> k & 1) lists.even[at + __popc(listed & lanes_below())] = first + 32 * k;
      at += __popc(listed);
    }
  }
  Sums whole;
  block_prefix(sums.g, whole.g), block_prefix(sums.h, whole.h);
  if (!threadIdx.x) atomic_add(totals, whole.g), atomic_add(totals + 1, whole.h);
}

KERNEL(32) set_root_sums(TreeState tree, const Sums* totals, i64 count) {
  Sums sums = {0, 0};
#pragma unroll 8
  for (int i = lane(); i < count; i += 32) sums = sums + totals[i];
  sums = {warp_sum(sums.g), warp_sum(sums.h)};
  if (lane()) return;
  Node root = tree.nodes[0];
  set_sums(*tree.scaled, root, sums);
  tree.nodes[0] = root;
}
