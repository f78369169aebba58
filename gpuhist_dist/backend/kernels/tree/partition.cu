// Moves the rows of the nodes just split into their children's ranges.
//
// Integer sums ignore order, so the partition need not be stable, and needs no counting pass: tiles
// of rows claim space from both ends of the parent's range. In [0, 10), a tile with 3 left rows and
// 1 right row takes [0, 3) and [9, 10), and the next one continues inwards.
#include "common/lookup.cuh"
#include "tree/row_ranges.cuh"

#ifndef COARSE
#define COARSE 0
#endif
constexpr int THREADS = 256, WARPS = THREADS / 32, EACH = 16, TILE = THREADS * EACH, MAX_TO_PARTITION = 1024;
static_assert(TILE == PARTITION_TILE, "the host sizes buffers and grids by it");

// The code in a coarse copy that does not tell a row's side, or none (16). For bins below 40 to go
// left, codes 0 and 1 (bins 0 to 33) do, code 2 (34 to 50) is undecided, and the others go right.
DEVICE int undecided_code(const Node& split) { return split.bin % COARSE_STEP ? split.bin / COARSE_STEP : 16; }

// Partitions any set of nodes, by any kind of split, reading their lists of rows. Each list is cut
// into `phases`, and all nodes do one phase before the next, so that the bins that one node fetches
// are still in the L2 cache for the others. With `positions`, each row's child is already known.
KERNEL(THREADS, 4) partition_nodes(TreeState tree, Page page, RowLists lists, const int* positions, i64 phases) {
  __shared__ int tiles_before[MAX_TO_PARTITION + 1], warp_lefts[WARPS], warp_rights[WARPS];
  const int n_to_partition = tree.counters->n_to_partition, warp = threadIdx.x / 32;
  int phase_tiles = 0;
  for (int first = 0; first < n_to_partition; first += THREADS) {
    int i = first + threadIdx.x, tiles = 0, total;
    if (i < n_to_partition) tiles = (lists.ranges[tree.to_partition[i]].count + phases * TILE - 1) / (phases * TILE);
    int before = block_prefix(tiles, total);
    if (i < n_to_partition) tiles_before[i] = phase_tiles + before;
    phase_tiles += total;
  }
  if (!threadIdx.x) tiles_before[n_to_partition] = phase_tiles;
  __syncthreads();

  for (int work = blockIdx.x; work < phase_tiles * (int)phases; work += gridDim.x) {
    const int in_phase = work % phase_tiles, i = last_at_most(tiles_before, n_to_partition, in_phase), node = tree.to_partition[i];
    const Node& split = tree.nodes[node];
    const NodeRows span = rows_of(tree, lists, node);
    const int per_phase = tiles_before[i + 1] - tiles_before[i], tiles = per_phase * (int)phases;
    const int tile = work / phase_tiles * per_phase + in_phase - tiles_before[i];
    const int tile_rows = ((span.count + tiles - 1) / tiles + 31) & -32;
    const int first = min((i64)tile * tile_rows, (i64)span.count), end = min(first + tile_rows, span.count);
    const int left = split.left, feature = split.feature, mine = first + warp * 32 * EACH + lane();

    int row[EACH];
#pragma unroll
    for (int k = 0; k < EACH; k++) row[k] = mine + 32 * k < end ? span.row(mine + 32 * k) : -1;
    u32 lefts = 0;
    const Place place = positions ? Place{} : page.places[feature];
    u32 stored[EACH];
    if (!positions && place.column < page.n_lanes) {
      const bool copied = !COARSE && place.column < page.n_copied;
      const u8* column = copied ? page.by_column + place.column * page.n_rows
                                : page.narrow + narrow_index(page.n_rows, page.n_lanes, 0, place.column);
      const u32 stride = copied ? 1 : group_width(page.n_lanes, place.column);
      if (COARSE && split.bin >= 0) {
        const u8* codes = page.by_column + place.column * ((page.n_rows + 1) / 2);
#pragma unroll
        for (int k = 0; k < EACH; k++) stored[k] = row[k] < 0 ? 255 : codes[row[k] >> 1];
#pragma unroll
        for (int k = 0; k < EACH; k++) {
          const int code = stored[k] >> 4 * (row[k] & 1) & 15;
          stored[k] = code == undecided_code(split) ? column[(u64)(u32)row[k] * stride] : code * COARSE_STEP;
        }
      } else {
#pragma unroll
        for (int k = 0; k < EACH; k++) stored[k] = row[k] < 0 ? 0 : column[(u64)(u32)row[k] * stride];
      }
      if (split.bin >= 0) {
        const u32 test = threshold_test(place, split);
#pragma unroll
        for (int k = 0; k < EACH; k++) lefts |= (row[k] >= 0 && !goes_right(test, stored[k])) << k;
      } else {
#pragma unroll
        for (int k = 0; k < EACH; k++) lefts |= (row[k] >= 0 && bin_goes_left(tree, node, bin_in_byte(place, stored[k]))) << k;
      }
    } else if (!positions && !page.sparse) {
      const u16* column = page.wide + place.column - page.n_lanes;
#pragma unroll
      for (int k = 0; k < EACH; k++) stored[k] = row[k] < 0 ? 0 : column[(u64)(u32)row[k] * (u32)page.n_wide];
#pragma unroll
      for (int k = 0; k < EACH; k++) lefts |= (row[k] >= 0 && bin_goes_left(tree, node, stored[k])) << k;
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
      int own = lane() < WARPS ? warp_lefts[lane()] : 0, through = warp_prefix(own);
      int in_tile = __shfl_sync(ALL_LANES, through, 31);
      // One atomic claims both sides: a cursor counts right rows in its high half and left rows in
      // its low half. The tile that completes the node writes its children's ranges.
      i64 *cursor = lists.cursors + i * CURSOR_WORDS, claim = (i64)(end - first - in_tile) << 32 | in_tile;
      i64 before = __shfl_sync(ALL_LANES, lane() ? 0 : atomic_add(cursor, claim), 0), after = before + claim;
      if (lane() < WARPS) {
        warp_lefts[lane()] = (int)before + through - own;
        warp_rights[lane()] = (before >> 32) + lane() * 32 * EACH - (through - own);
      }
      if (!lane() && (int)after + (after >> 32) == span.count) {
        lists.ranges[left] = {span.begin, (int)after};
        lists.ranges[left + 1] = {span.begin + span.count, (int)(after >> 32)};
        *cursor = 0;
      }
    }
    __syncthreads();
    int* out = (split.depth & 1 ? lists.even : lists.odd) + span.begin;
    // A child's rows are not needed if its histogram comes by subtraction and it is at the last
    // level.
    const NodeToEvaluate *children = tree.frontier + 2 * i;
    const bool wants_left = children[0].subtract_from < 0 || children[0].cache_slot >= 0;
    const bool wants_right = children[1].subtract_from < 0 || children[1].cache_slot >= 0;
    const u32 wanted = (wants_left ? lefts : 0) | (wants_right ? ~lefts : 0);
    int left_at = warp_lefts[warp], right_at = span.count - 1 - warp_rights[warp] - lane();
#pragma unroll
    for (int k = 0; k < EACH; k++) {
      u32 to_left = __ballot_sync(ALL_LANES, lefts >> k & 1);
      int ordinal = __popc(to_left & lanes_below());
      if (row[k] >= 0 && wanted >> k & 1) out[(lefts >> k & 1 ? left_at : right_at) + ordinal] = row[k];
      left_at += __popc(to_left), right_at -= 32 - __popc(to_left);
    }
    __syncwarp();
  }
}

constexpr int IN_A_LEAF = MAX_LEVEL_SPLITS;   // as a row's item: it has reached a leaf
constexpr int NEXT_TILE = 1, BLOCKS_DONE = 2;  // spare words of the first cursor

// Partitions a whole level, visiting the rows in the page's order. A byte holds each row's item, so
// columns are read sequentially, and only the children whose histograms are built get a list.
KERNEL(THREADS, 4) partition_level(TreeState tree, Page page, RowLists lists) {
  // By a row's item in the previous step: the column to read, and a `threshold_test`. Its free bits
  // hold the left child's item from bit 8, and in bits 5 and 6 whether each child is built.
  __shared__ int column_indices[IN_A_LEAF + 1];
  __shared__ u32 tests[IN_A_LEAF + 1];
  // With a coarse copy, also the undecided code and where the lane's bins are.
  struct __align__(16) Lookup {
    const u8* bins;
    u32 stride, undecided;
  };
  __shared__ Lookup lookups[COARSE ? IN_A_LEAF + 1 : 1];
  // A warp's rows to list: item << 24 | ordinal among those of that item << 12 | offset of the row.
  __shared__ u32 queues[WARPS][32 * EACH];
  __shared__ int starts[WARPS][2 * MAX_LEVEL_SPLITS], next_tile;
  const int n_to_partition = tree.counters->n_to_partition, warp = threadIdx.x / 32, n_rows = page.n_rows;
  if (!n_to_partition) return;
  FOR_BLOCK(item, IN_A_LEAF + 1) column_indices[item] = -1, tests[item] = (IN_A_LEAF - 1) << 8;  // always right
  if (COARSE) FOR_BLOCK(item, IN_A_LEAF + 1) lookups[item].undecided = 16;
  __syncthreads();

  // The first threads each handle one split.
  const bool owns_split = threadIdx.x < n_to_partition;
  const int node = tree.to_partition[owns_split ? threadIdx.x : 0], left_item = 2 * threadIdx.x;
  const Node& split = tree.nodes[node];
  const NodeRows span = rows_of(tree, lists, node);
  const int depth = split.depth;
  i64* cursor = lists.cursors + threadIdx.x * CURSOR_WORDS;
  u32 built = 0;
  if (owns_split) {
    built = (tree.frontier[left_item].subtract_from < 0) | (tree.frontier[left_item + 1].subtract_from < 0) << 1;
    const Place place = page.places[split.feature];
    column_indices[split.frontier_index] = place.column;
    tests[split.frontier_index] = threshold_test(place, split) | left_item << 8 | built << 5;
    if (COARSE)
      lookups[split.frontier_index] = {page.narrow + narrow_index(page.n_rows, page.n_lanes, 0, place.column),
                                       (u32)group_width(page.n_lanes, place.column), (u32)undecided_code(split)};
  }
  __syncthreads();

  int* out = depth & 1 ? lists.even : lists.odd;
  u32* queue = queues[warp];
  uint4* row_items = (uint4*)lists.row_items + threadIdx.x;  // a thread's 16 rows lie 32 apart, and share a word
  uint4 loaded = depth ? row_items[blockIdx.x * THREADS] : make_uint4(0, 0, 0, 0);
  const u32 column_bytes = (n_rows + COARSE) >> COARSE;
  const int n_tiles = (n_rows + TILE - 1) / TILE;
  // Tiles are handed out in order, which keeps the lists nearly sorted for the histograms.
  for (int tile = blockIdx.x; tile < n_tiles;) {
    const int next_claim = threadIdx.x ? 0 : atomic_add(lists.cursors + NEXT_TILE, 1);
    const int first = tile * TILE + warp * 32 * EACH, mine = first + lane();
    u32 before[4] = {loaded.x, loaded.y, loaded.z, loaded.w}, after[4] = {}, bins[EACH];
    if (!depth && first + 32 * EACH > n_rows) {
#pragma unroll
      for (int k = 0; k < EACH; k++) before[k / 4] |= (u32)(mine + 32 * k < n_rows ? 0 : IN_A_LEAF) << k % 4 * 8;
    }
#pragma unroll
    for (int k = 0; k < EACH; k++) {
      const int column_index = column_indices[(u8)(before[k / 4] >> k % 4 * 8)];
      bins[k] = column_index < 0 ? 0 : (page.by_column + (mine >> COARSE) + (u64)(u32)column_index * column_bytes)[32 * k >> COARSE];
    }
#pragma unroll
    for (int k = 0; k < EACH * COARSE; k++) {
      const Lookup lookup = lookups[(u8)(before[k / 4] >> k % 4 * 8)];
      const u32 code = bins[k] >> lane() % 2 * 4 & 15;
      bins[k] = code == lookup.undecided ? lookup.bins[(u64)(u32)(mine + 32 * k) * lookup.stride] : code * COARSE_STEP;
    }
    for (int item = lane(); item < 2 * n_to_partition; item += 32) starts[warp][item] = 0;
    int queued = 0;
#pragma unroll
    for (int k = 0; k < EACH; k++) {
      const u32 test = tests[(u8)(before[k / 4] >> k % 4 * 8)], side = goes_right(test, bins[k]);
      const u32 item = (u8)(test >> 8) + side, listed = test >> (5 + side) & 1, lanes = __ballot_sync(ALL_LANES, listed);
      after[k / 4] |= item << k % 4 * 8;
      if (listed) queue[queued + __popc(lanes & lanes_below())] = item << 24 | (32 * k + lane());
      queued += __popc(lanes);
    }
    if (depth + 2 < tree.max_depth) row_items[tile * THREADS] = make_uint4(after[0], after[1], after[2], after[3]);
    __syncwarp();
    for (int i = lane(); i - lane() < queued; i += 32) {
      const u32 entry = i < queued ? queue[i] : 0, item = entry >> 24;
      const u32 same_item = __match_any_sync(ALL_LANES, i < queued ? item : ~0u);
      const int ordinal = starts[warp][item] + __popc(same_item & lanes_below());
      __syncwarp();
      if (i < queued) queue[i] = entry | ordinal << 12;
      if (i < queued && same_item >> lane() == 1) starts[warp][item] = ordinal + 1;
      __syncwarp();
    }
    if (!threadIdx.x) next_tile = gridDim.x + next_claim;
    __syncthreads();

    tile = next_tile;
    if (depth && tile < n_tiles) loaded = row_items[tile * THREADS];
    if (owns_split) {
      i64 claim = 0;
#pragma unroll
      for (int w = 0; w < WARPS; w++) claim += (i64)starts[w][left_item + 1] << 32 | starts[w][left_item];
      const i64 earlier = claim ? atomic_add(cursor, claim) : 0;
      // A right child is filled from its end: position -1 - i, which rises, stands for index i.
      int left_at = span.begin + (int)earlier, right_at = (earlier >> 32) - span.begin - span.count;
#pragma unroll
      for (int w = 0; w < WARPS; w++) {
        const int lefts = starts[w][left_item], rights = starts[w][left_item + 1];
        starts[w][left_item] = left_at, starts[w][left_item + 1] = right_at;
        left_at += lefts, right_at += rights;
      }
    }
    __syncthreads();
    for (int i = lane(); i < queued; i += 32) {
      const u32 entry = queue[i];
      const int at = starts[warp][entry >> 24] + (entry >> 12 & 4095);
      out[at < 0 ? ~at : at] = first + (entry & 4095);
    }
    __syncwarp();
  }

  // The last block to finish writes the children's ranges. An unlisted child has the remaining
  // rows.
  __threadfence();
  __syncthreads();
  if (!__syncthreads_or(!threadIdx.x && atomic_add(lists.cursors + BLOCKS_DONE, 1) == gridDim.x - 1) || !owns_split) return;
  __threadfence();
  const i64 counts = atomicExch((u64*)cursor, 0ull);
  const int lefts = built & 1 ? (int)counts : span.count - (counts >> 32);
  lists.ranges[split.left] = {span.begin, lefts};
  lists.ranges[split.left + 1] = {span.begin + span.count, span.count - lefts};
  if (!threadIdx.x) lists.cursors[NEXT_TILE] = lists.cursors[BLOCKS_DONE] = 0;
}
