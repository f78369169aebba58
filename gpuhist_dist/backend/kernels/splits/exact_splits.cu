// The exact method: every boundary between two values of a sorted column is a candidate.
//
// A warp sweeps a chunk of a column with each task's running sums in shared memory. One sweep sums
// the chunks, `join_chunks` turns those into starting points, and a second sweep weighs the splits.
#include "splits/gain.cuh"

constexpr int WARPS = 8, MAX_TASKS = 128;
constexpr i64 NO_VALUE = -1;

// One 16-byte fetch then gives a row's gradient, hessian and task, or -1 for a row with no part.
KERNEL(256) label_rows(TreeState tree, const float2* pairs, const int* positions, i64 n_rows, int4* labels) {
  const float g_scale = tree.rules->g_scale, h_scale = tree.rules->h_scale;
  const int n_tasks = tree.progress->n_tasks;
  FOR_EACH(row, n_rows) {
    int2 pair = fixed_point(pairs[row], g_scale, h_scale);
    int node = positions[row], task = tree.nodes[node].task;
    bool takes_part = (pair.x || pair.y) && task < n_tasks && tree.tasks[task].node == node;
    labels[row] = make_int4(pair.x, pair.y, takes_part ? task : -1, 0);
  }
}

// The sums of the lanes below this one that have its task, by pointer jumping.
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

// running, totals: [chunk][task]. Without `totals` this is the first sweep.
KERNEL(32 * WARPS) sweep_chunks(TreeState tree, const Chunk* chunks, i64 n_chunks, const u32* ranks,
                                const int* rows, const int4* labels, const u8* in_tree, i64 tasks,
                                Running* running, const Running* totals, Split* found) {
  __shared__ Running all_sums[WARPS][MAX_TASKS];
  __shared__ u64 all_best[WARPS][MAX_TASKS];
  Running* sums = all_sums[threadIdx.x / 32];
  u64* best = all_best[threadIdx.x / 32];
  const i64 number = (i64)blockIdx.x * WARPS + threadIdx.x / 32;
  const int n_tasks = tree.progress->n_tasks;
  if (number >= n_chunks || !n_tasks) return;
  const Chunk chunk = chunks[number];
  const ScaledParams rules = *tree.rules;
  const int direction = tree.monotone[chunk.feature], count = in_tree[chunk.feature] ? chunk.count : 0;
  for (int task = lane(); task < n_tasks; task += 32) {
    sums[task] = totals ? running[number * tasks + task] : Running{0, 0, NO_VALUE};
    best[task] = 0;
    if (totals) found[task * n_chunks + number] = {};
  }
  __syncwarp();

  auto label_at = [&](int i) { return i < count ? labels[rows[chunk.begin + i]] : make_int4(0, 0, -1, 0); };
  int4 next = label_at(lane());
  for (int first = 0; first < count; first += 32) {
    const int i = first + lane(), task = next.z;
    const Sums own = {next.x, next.y};
    const u32 rank = i < count ? ranks[chunk.begin + i] : 0;
    next = label_at(i + 32);
    u32 peers = __match_any_sync(ALL_LANES, task);
    int previous = task < 0 ? -1 : 31 - __clz(peers & lanes_below());
    Running start = sums[max(task, 0)];
    Sums below = Sums{start.g, start.h} + sum_of_earlier_peers(own, previous);
    u32 peer_rank = __shfl_sync(ALL_LANES, rank, max(previous, 0));
    i64 last_rank = previous < 0 ? start.last_rank : peer_rank;
    u64 to_beat = best[max(task, 0)], mine = 0;
    __syncwarp();
    if (task >= 0 && peers >> lane() == 1) sums[task] = {below.g + own.g, below.h + own.h, rank};

    Split split;
    if (totals && task >= 0 && last_rank != rank && may_use(tree, task, chunk.feature)) {
      const Parent parent(tree.nodes[tree.tasks[task].node]);
      const Running present = totals[chunk.first_chunk * tasks + task];
      const Sums missing = parent.total - Sums{present.g, present.h};
      const int position = chunk.begin - chunks[chunk.first_chunk].begin + i;
      for (int missing_left = 0; missing_left <= !is_empty(missing); missing_left++) {
        Sums left = missing_left ? below + missing : below;
        float gain = split_gain(rules, parent, left, direction);
        u64 candidate = candidate_rank(gain, missing_left, position);
        if (!(gain > 0.f && candidate > to_beat)) continue;
        to_beat = mine = candidate;
        float threshold = last_rank == NO_VALUE ? -FLOAT_MAX : between(rank_float(last_rank), rank_float(rank));
        split = {left.g, left.h, gain, chunk.feature, position, missing_left, threshold, 0};
      }
      if (mine) atomicMax(best + task, mine);
    }
    __syncwarp();
    if (mine && mine == best[task]) found[task * n_chunks + number] = split;
  }
  if (!totals)
    for (int task = lane(); task < n_tasks; task += 32) running[number * tasks + task] = sums[task];
}

KERNEL(128) join_chunks(TreeState tree, const Chunk* chunks, i64 n_chunks, i64 tasks, Running* running, Running* totals) {
  FOR_EACH(i, n_chunks * tasks) {
    int first = i / tasks, task = i % tasks, last = chunks[first].last_chunk;
    if (chunks[first].first_chunk != first || task >= tree.progress->n_tasks) continue;
    Running total = {0, 0, NO_VALUE};
    for (; first <= last; first += 8) {
      Running own[8];
#pragma unroll
      for (int k = 0; k < 8; k++) own[k] = running[min(first + k, last) * tasks + task];
#pragma unroll
      for (int k = 0; k < 8; k++) {
        if (first + k > last) break;
        running[(first + k) * tasks + task] = total;
        total = {total.g + own[k].g, total.h + own[k].h, max(total.last_rank, own[k].last_rank)};
      }
    }
    totals[i] = total;
  }
}
