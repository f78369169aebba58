// Moves the rows of the nodes just split into their children's segments.
//
// Integer sums ignore order, so the partition need not be stable: tiles claim space from both ends
// of the parent's segment. All nodes sweep through the page together, a phase at a time, so that
// the bins that one node's tiles fetch are still in the L2 cache for the others.
#include "cells.cuh"
#include "segments.cuh"

#ifndef THREADS
#define THREADS 512
#endif
constexpr int EACH = 8, TILE = THREADS * EACH, MOST_ROUTED = 1024;

// With `positions`, each row's child is already known.
KERNEL(THREADS) partition(Growth tree, Page page, RowLists lists, const int* positions, i64 phases) {
  __shared__ int tiles_before[MOST_ROUTED + 1], moved[2], claimed[2];
  int n_routed = tree.progress->n_routed, phase_tiles = 0;
  for (int first = 0; first < n_routed; first += THREADS) {
    int i = first + threadIdx.x, tiles = 0, total;
    if (i < n_routed) tiles = (lists.segments[tree.routed[i]].count + phases * TILE - 1) / (phases * TILE);
    int before = block_prefix(tiles, total);
    if (i < n_routed) tiles_before[i] = phase_tiles + before;
    phase_tiles += total;
  }
  if (!threadIdx.x) tiles_before[n_routed] = phase_tiles, moved[0] = moved[1] = 0;
  __syncthreads();

  for (int work = blockIdx.x; work < phase_tiles * phases; work += gridDim.x) {
    int in_phase = work % phase_tiles, i = last_at_most(tiles_before, n_routed, in_phase), node = tree.routed[i];
    const Node& split = tree.nodes[node];
    Span span = rows_of(tree, lists, node);
    int per_phase = tiles_before[i + 1] - tiles_before[i], tiles = per_phase * phases;
    int tile = work / phase_tiles * per_phase + in_phase - tiles_before[i];
    if (span.rows && !(node & 1)) tile = tiles - 1 - tile;  // filled from the end
    int tile_rows = ((span.count + tiles - 1) / tiles + 31) & -32;
    int first = min((i64)tile * tile_rows, (i64)span.count), length = min(tile_rows, span.count - first);
    int left = split.left, feature = split.feature, offset = threadIdx.x / 32 * 32 * EACH + lane();

    int row[EACH];
#pragma unroll
    for (int k = 0; k < EACH; k++) row[k] = offset + 32 * k < length ? span.row(first + offset + 32 * k) : -1;
    u32 lefts = 0;
    int place = positions || page.sparse || split.bin < 0 ? page.n_lanes : page.place[feature];
    if (place < page.n_lanes) {
      const u8* column = page.by_column ? page.by_column + place * page.n_rows
                                        : page.narrow + narrow_index(page.n_rows, page.n_lanes, 0, place);
      int stride = page.by_column ? 1 : group_width(page.n_lanes, place), bin[EACH];
      int first_right = split.bin, missing = split.missing_left ? NARROW_MISSING : -1;
#pragma unroll
      for (int k = 0; k < EACH; k++) bin[k] = row[k] < 0 ? 0 : column[(i64)row[k] * stride];
#pragma unroll
      for (int k = 0; k < EACH; k++) lefts |= (bin[k] < first_right || bin[k] == missing) << k;
    } else {
#pragma unroll 1
      for (int k = 0; k < EACH && offset + 32 * k < length; k++) {
        int again = span.row(first + offset + 32 * k);
        lefts |= (positions ? positions[again] == left : goes_left(page, tree, node, again, feature)) << k;
      }
    }

    int n_left = 0, n_right = 0, rank[EACH];
#pragma unroll
    for (int k = 0; k < EACH; k++) {
      u32 to_left = __ballot_sync(ALL_LANES, row[k] >= 0 && lefts >> k & 1);
      u32 to_right = __ballot_sync(ALL_LANES, row[k] >= 0) & ~to_left;
      rank[k] = lefts >> k & 1 ? n_left + __popc(to_left & lanes_below()) : n_right + __popc(to_right & lanes_below());
      n_left += __popc(to_left), n_right += __popc(to_right);
    }
    int before = lane() < 2 ? atomicAdd(moved + lane(), lane() ? n_right : n_left) : 0;
    __syncthreads();
    if (threadIdx.x < 2) {
      int side = threadIdx.x, count = moved[side], anchor = span.begin + side * span.count;
      int earlier = atomicAdd(&lists.segments[left + side].count, count);
      lists.segments[left + side].anchor = anchor;
      claimed[side] = side ? anchor - earlier - count : anchor + earlier;
      moved[side] = 0;
    }
    __syncthreads();
    int left_at = claimed[0] + __shfl_sync(ALL_LANES, before, 0);
    int right_at = claimed[1] + __shfl_sync(ALL_LANES, before, 1);
    int* out = split.depth & 1 ? lists.even : lists.odd;
#pragma unroll
    for (int k = 0; k < EACH; k++)
      if (row[k] >= 0) out[(lefts >> k & 1 ? left_at : right_at) + rank[k]] = row[k];
  }
}
