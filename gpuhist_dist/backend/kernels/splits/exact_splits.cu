// The exact method: every boundary between two values of a sorted column is a candidate.
//
// A warp sweeps a chunk of a column, with each frontier node's sums so far in shared memory. One
// sweep totals the chunks, `join_chunks` turns the totals into prefix sums, and a second sweep
// starts from those and evaluates the splits.
#include "splits/gain.cuh"

constexpr int WARPS = 8, MAX_FRONTIER = 128;
constexpr i64 NO_VALUE = -1;

// One 16-byte fetch then gives a row's gradient, hessian and item, which is -1 for a row to skip.
KERNEL(256) pack_row_states(TreeState tree, const float2* gpairs, const int* positions, i64 n_rows, int4* row_states) {
  const float g_scale = tree.scaled->g_scale, h_scale = tree.scaled->h_scale;
  const int n_frontier = tree.counters->n_frontier;
  FOR_EACH(row, n_rows) {
    int2 pair = fixed_point(gpairs[row], g_scale, h_scale);
    int node = positions[row], item = tree.nodes[node].frontier_index;
    bool takes_part = (pair.x || pair.y) && item < n_frontier && tree.frontier[item].node == node;
    row_states[row] = make_int4(pair.x, pair.y, takes_part ? item : -1, 0);
  }
}

// The sums of the lanes below this one that have its item. `previous` is the nearest such lane.
// Each pass adds that lane's total and takes over its pointer, so the reach doubles: 1, 2, 4 lanes.
DEVICE Sums sum_of_earlier_peers(Sums own, int previous) {
  Sums total = own;
  while (__any_sync(ALL_LANES, previous >= 0)) {
    Sums theirs = from_lane(total, max(previous, 0));
    int further = __shfl_sync(ALL_LANES, previous, max(previous, 0));
    if (previous >= 0) total = total + theirs, previous = further;
  }
  return total - own;
}

// Any threshold above `low` and up to `high` would do; the middle suits unseen values best.
DEVICE float between(float low, float high) {
  float middle = 0.5f * low + 0.5f * high;
  return middle > low && middle <= high ? middle : high;
}

// prefixes, totals: [chunk][item]. Without `totals` this is the first sweep.
KERNEL(32 * WARPS) sweep_chunks(TreeState tree, const ColumnChunk* chunks, i64 n_chunks, const u32* values,
                                const int* rows, const int4* row_states, const u8* in_tree, i64 max_frontier,
                                PrefixSums* prefixes, const PrefixSums* totals, Split* candidates) {
  __shared__ PrefixSums all_sums[WARPS][MAX_FRONTIER];
  __shared__ u64 all_best[WARPS][MAX_FRONTIER];
  PrefixSums* sums = all_sums[threadIdx.x / 32];
  u64* best = all_best[threadIdx.x / 32];
  const i64 number = (i64)blockIdx.x * WARPS + threadIdx.x / 32;
  const int n_frontier = tree.counters->n_frontier;
  if (number >= n_chunks || !n_frontier) return;
  const ColumnChunk chunk = chunks[number];
  const ScaledParams scaled = *tree.scaled;
  const int direction = tree.monotone[chunk.feature], count = in_tree[chunk.feature] ? chunk.count : 0;
  for (int item = lane(); item < n_frontier; item += 32) {
    sums[item] = totals ? prefixes[number * max_frontier + item] : PrefixSums{0, 0, NO_VALUE};
    best[item] = 0;
    if (totals) candidates[item * n_chunks + number] = {};
  }
  __syncwarp();

  auto state_at = [&](int i) { return i < count ? row_states[rows[chunk.begin + i]] : make_int4(0, 0, -1, 0); };
  int4 next = state_at(lane());
  for (int first = 0; first < count; first += 32) {
    const int i = first + lane(), item = next.z;
    const Sums own = {next.x, next.y};
    const u32 value = i < count ? values[chunk.begin + i] : 0;
    next = state_at(i + 32);
    u32 peers = __match_any_sync(ALL_LANES, item);
    int previous = item < 0 ? -1 : 31 - __clz(peers & lanes_below());
    PrefixSums start = sums[max(item, 0)];
    Sums below = Sums{start.g, start.h} + sum_of_earlier_peers(own, previous);
    u32 peer_value = __shfl_sync(ALL_LANES, value, max(previous, 0));
    i64 last_value = previous < 0 ? start.last_value : peer_value;
    u64 to_beat = best[max(item, 0)], mine = 0;
    __syncwarp();
    if (item >= 0 && peers >> lane() == 1) sums[item] = {below.g + own.g, below.h + own.h, value};

    Split split;
    if (totals && item >= 0 && last_value != value && may_use(tree, item, chunk.feature)) {
      const Parent parent(tree.nodes[tree.frontier[item].node]);
      const PrefixSums present = totals[chunk.first_chunk * max_frontier + item];
      const Sums missing = parent.total - Sums{present.g, present.h};
      const int position = chunk.begin - chunks[chunk.first_chunk].begin + i;
      for (int missing_left = 0; missing_left <= !is_empty(missing); missing_left++) {
        Sums left = missing_left ? below + missing : below;
        float gain = split_gain(scaled, parent, left, direction);
        u64 candidate = candidate_key(gain, missing_left, position);
        if (!(gain > 0.f && candidate > to_beat)) continue;
        to_beat = mine = candidate;
        float threshold = last_value == NO_VALUE ? -FLOAT_MAX : between(key_to_float(last_value), key_to_float(value));
        split = {left.g, left.h, gain, chunk.feature, position, missing_left, threshold, 0};
      }
      if (mine) atomicMax(best + item, mine);
    }
    __syncwarp();
    if (mine && mine == best[item]) candidates[item * n_chunks + number] = split;
  }
  if (!totals)
    for (int item = lane(); item < n_frontier; item += 32) prefixes[number * max_frontier + item] = sums[item];
}

KERNEL(128) join_chunks(TreeState tree, const ColumnChunk* chunks, i64 n_chunks, i64 max_frontier, PrefixSums* prefixes, PrefixSums* totals) {
  FOR_EACH(i, n_chunks * max_frontier) {
    int first = i / max_frontier, item = i % max_frontier, last = chunks[first].last_chunk;
    if (chunks[first].first_chunk != first || item >= tree.counters->n_frontier) continue;
    PrefixSums total = {0, 0, NO_VALUE};
    for (; first <= last; first += 8) {
      PrefixSums own[8];
#pragma unroll
      for (int k = 0; k < 8; k++) own[k] = prefixes[min(first + k, last) * max_frontier + item];
#pragma unroll
      for (int k = 0; k < 8; k++) {
        if (first + k > last) break;
        prefixes[(first + k) * max_frontier + item] = total;
        total = {total.g + own[k].g, total.h + own[k].h, max(total.last_value, own[k].last_value)};
      }
    }
    totals[i] = total;
  }
}
