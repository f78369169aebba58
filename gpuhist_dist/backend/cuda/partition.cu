// Moves the rows of the nodes just split into their children's segments.
//
// Integer sums ignore order, so the partition need not be stable: tiles claim space from both ends
// of the parent's segment. All nodes sweep through the page together, a phase at a time, so that
// the bins that one node's tiles fetch are still in the L2 cache for the others.
#include "cells.cuh"
#include "segments.cuh"

constexpr int THREADS = 256, EACH = 16, TILE = THREADS * EACH, MOST_ROUTED = 1024;

// With `positions`, each row's child is already known.
KERNEL(THREADS, 4) partition(Growth tree, Page page, RowLists lists, const int* positions, i64 phases) {
  __shared__ int tiles_before[MOST_ROUTED + 1], warp_lefts[THREADS / 32], warp_rights[THREADS / 32];
  const int n_routed = tree.progress->n_routed, warp = threadIdx.x / 32;
  int phase_tiles = 0;
  for (int first = 0; first < n_routed; first += THREADS) {
    int i = first + threadIdx.x, tiles = 0, total;
    if (i < n_routed) tiles = (lists.segments[tree.routed[i]].count + phases * TILE - 1) / (phases * TILE);
    int before = block_prefix(tiles, total);
    if (i < n_routed) tiles_before[i] = phase_tiles + before;
    phase_tiles += total;
  }
  if (!threadIdx.x) tiles_before[n_routed] = phase_tiles;
  __syncthreads();

  for (int work = blockIdx.x; work < phase_tiles * (int)phases; work += gridDim.x) {
    const int in_phase = work % phase_tiles, i = last_at_most(tiles_before, n_routed, in_phase), node = tree.routed[i];
    const Node& split = tree.nodes[node];
    const Span span = rows_of(tree, lists, node);
    const int per_phase = tiles_before[i + 1] - tiles_before[i], tiles = per_phase * (int)phases;
    const int tile = work / phase_tiles * per_phase + in_phase - tiles_before[i];
    const int tile_rows = ((span.count + tiles - 1) / tiles + 31) & -32;
    const int first = min((i64)tile * tile_rows, (i64)span.count), end = min(first + tile_rows, span.count);
    const int left = split.left, feature = split.feature, mine = first + warp * 32 * EACH + lane();

    int row[EACH];
#pragma unroll
    for (int k = 0; k < EACH; k++) row[k] = mine + 32 * k < end ? span.row(mine + 32 * k) : -1;
    u32 lefts = 0;
    const int place = positions || page.sparse || split.bin < 0 ? page.n_lanes : page.place[feature];
    if (place < page.n_lanes) {
      const bool copied = place < page.n_copied;
      const u8* column = copied ? page.by_column + place * page.n_rows
                                : page.narrow + narrow_index(page.n_rows, page.n_lanes, 0, place);
      const u32 stride = copied ? 1 : group_width(page.n_lanes, place);
      const int turn = split.missing_left, limit = split.bin + turn;  // a turn wraps the missing bin to 0
      u8 bin[EACH];
#pragma unroll
      for (int k = 0; k < EACH; k++) bin[k] = row[k] < 0 ? 255 - turn : column[(u64)(u32)row[k] * stride];
#pragma unroll
      for (int k = 0; k < EACH; k++) lefts |= ((u8)(bin[k] + turn) < limit) << k;
    } else {
#pragma unroll 1
      for (int k = 0; k < EACH && mine + 32 * k < end; k++) {
        int again = span.row(mine + 32 * k);
        lefts |= (positions ? positions[again] == left : goes_left(page, tree, node, again, feature)) << k;
      }
    }

    const int in_warp = warp_sum(__popc(lefts));
    if (!lane()) warp_lefts[warp] = in_warp;
    __syncthreads();
    if (!warp && first < end) {
      int own = lane() < THREADS / 32 ? warp_lefts[lane()] : 0, through = warp_prefix(own);
      int in_tile = __shfl_sync(ALL_LANES, through, 31);
      // One atomic claims both sides. The tile that completes the node publishes its children.
      i64 *cursor = lists.cursors + i * CURSOR_WORDS, claim = (i64)(end - first - in_tile) << 32 | in_tile;
      i64 before = __shfl_sync(ALL_LANES, lane() ? 0 : atomic_add(cursor, claim), 0), after = before + claim;
      if (lane() < THREADS / 32) {
        warp_lefts[lane()] = (int)before + through - own;
        warp_rights[lane()] = (before >> 32) + lane() * 32 * EACH - (through - own);
      }
      if (!lane() && (int)after + (after >> 32) == span.count) {
        lists.segments[left] = {span.begin, (int)after};
        lists.segments[left + 1] = {span.begin + span.count, (int)(after >> 32)};
        *cursor = 0;
      }
    }
    __syncthreads();
    int* out = (split.depth & 1 ? lists.even : lists.odd) + span.begin;
    // Nothing reads the rows of a child whose histogram is derived and whose own children are final.
    const Task *tasks = tree.tasks + 2 * i;
    const bool wants_left = tasks[0].subtract_from < 0 || tasks[0].keep_in >= 0;
    const bool wants_right = tasks[1].subtract_from < 0 || tasks[1].keep_in >= 0;
    const u32 wanted = (wants_left ? lefts : 0) | (wants_right ? ~lefts : 0);
    int left_at = warp_lefts[warp], right_at = span.count - 1 - warp_rights[warp] - lane();
#pragma unroll
    for (int k = 0; k < EACH; k++) {
      u32 to_left = __ballot_sync(ALL_LANES, lefts >> k & 1);
      int rank = __popc(to_left & lanes_below());
      if (row[k] >= 0 && wanted >> k & 1) out[(lefts >> k & 1 ? left_at : right_at) + rank] = row[k];
      left_at += __popc(to_left), right_at -= 32 - __popc(to_left);
    }
    __syncwarp();
  }
}
