// Moves the rows of the nodes just split into their children's ranges.
//
// Integer sums ignore order, so the partition need not be stable, and needs no counting pass: tiles
// of rows claim space from both ends of the parent's range. In [0, 10), a tile with 3 left rows and
// 1 right row takes [0, 3) and [9, 10), and the next one continues inwards.
#include "tree/level_splits.cuh"
#include "tree/row_ranges.cuh"

constexpr int THREADS = TILE_THREADS, WARPS = THREADS / 32, MAX_TO_PARTITION = 1024;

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
        const u8* codes = page.by_column + (i64)place.column * copied_bytes(page);
#pragma unroll
        for (int k = 0; k < EACH; k++) stored[k] = row[k] < 0 ? 255 : codes[row[k] >> COARSE];
#pragma unroll
        for (int k = 0; k < EACH; k++) {
          const int code = code_in_byte(stored[k], row[k]);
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

constexpr int NEXT_TILE = 1, BLOCKS_DONE = 2;  // spare words of the first cursor

// Partitions a whole level, visiting the rows in the page's order. A byte holds each row's node, so
// columns are read sequentially, and only the children whose histograms are built get a list.
// Children below MAX_STORED_DEPTH are never stored, and go by the low byte of their number here.
KERNEL(THREADS, 4) partition_level(TreeState tree, Page page, RowLists lists) {
  __shared__ SplitLanes split_lanes;
  // By node: a `threshold_test`. Its free bits hold the left child from bit 8, and in bits 5 and 6
  // whether each child is built.
  __shared__ u32 tests[LEVEL_NODES];
  // A warp's rows to list: child << 24 | ordinal among those of that child << 12 | offset of the row.
  __shared__ u32 queues[WARPS][32 * EACH];
  __shared__ int starts[WARPS][LEVEL_NODES], next_tile;
  const int n_to_partition = tree.counters->n_to_partition, warp = threadIdx.x / 32, n_rows = page.n_rows;
  if (!n_to_partition) return;
  // The rows of a leaf go to the right of the node before it, and so stay where they are.
  split_lanes.set_leaf(threadIdx.x), tests[threadIdx.x] = (u8)(threadIdx.x - 1) << 8;
  __syncthreads();

  // The first threads each handle one split. Their children are numbered consecutively.
  const bool owns_split = threadIdx.x < n_to_partition;
  const int own = owns_split ? threadIdx.x : 0, node = tree.to_partition[own];
  const Node& split = tree.nodes[node];
  const NodeRows span = rows_of(tree, lists, node);
  const int depth = split.depth, first_child = split.left - 2 * own;
  const u8 left_child = split.left, right_child = split.left + 1;
  i64* cursor = lists.cursors + threadIdx.x * CURSOR_WORDS;
  u32 built = 0;
  if (owns_split) {
    built = (tree.frontier[2 * own].subtract_from < 0) | (tree.frontier[2 * own + 1].subtract_from < 0) << 1;
    const Place place = page.places[split.feature];
    split_lanes.set_split(node, split, page, place.column);
    tests[node] = threshold_test(place, split) | left_child << 8 | built << 5;
  }
  __syncthreads();

  int* out = depth & 1 ? lists.even : lists.odd;
  u32* queue = queues[warp];
  uint4* row_nodes = (uint4*)lists.row_nodes + threadIdx.x;
  RowNodes before = depth ? row_nodes[blockIdx.x * THREADS] : RowNodes();
  const int n_tiles = (n_rows + TILE - 1) / TILE;
  // Tiles are handed out in order, which keeps the lists nearly sorted for the histograms.
  for (int tile = blockIdx.x; tile < n_tiles;) {
    const int next_claim = threadIdx.x ? 0 : atomic_add(lists.cursors + NEXT_TILE, 1);
    const int first = tile * TILE + warp * 32 * EACH;
    if (!depth) before.mark_end(first + lane(), n_rows);
    u32 bytes[EACH];
    split_lanes.read(page, first + lane(), before, bytes);
    for (int i = lane(); i < 2 * n_to_partition; i += 32) starts[warp][(u8)(first_child + i)] = 0;
    RowNodes after;
    int queued = 0;
#pragma unroll
    for (int k = 0; k < EACH; k++) {
      const u32 test = tests[before[k]], side = goes_right(test, bytes[k]);
      const u32 child = (u8)(test >> 8) + side, listed = test >> (5 + side) & 1, lanes = __ballot_sync(ALL_LANES, listed);
      after.set(k, child);
      if (listed) queue[queued + __popc(lanes & lanes_below())] = child << 24 | (32 * k + lane());
      queued += __popc(lanes);
    }
    if (depth < MAX_STORED_DEPTH) row_nodes[tile * THREADS] = after.stored();
    __syncwarp();
    for (int i = lane(); i - lane() < queued; i += 32) {
      const u32 entry = i < queued ? queue[i] : 0, child = entry >> 24;
      const u32 same_child = __match_any_sync(ALL_LANES, i < queued ? child : ~0u);
      const int ordinal = starts[warp][child] + __popc(same_child & lanes_below());
      __syncwarp();
      if (i < queued) queue[i] = entry | ordinal << 12;
      if (i < queued && same_child >> lane() == 1) starts[warp][child] = ordinal + 1;
      __syncwarp();
    }
    if (!threadIdx.x) next_tile = gridDim.x + next_claim;
    __syncthreads();

    tile = next_tile;
    if (depth && tile < n_tiles) before = row_nodes[tile * THREADS];
    if (owns_split) {
      i64 claim = 0;
#pragma unroll
      for (int w = 0; w < WARPS; w++) claim += (i64)starts[w][right_child] << 32 | starts[w][left_child];
      const i64 earlier = claim ? atomic_add(cursor, claim) : 0;
      // A right child is filled from its end: position -1 - i, which rises, stands for index i.
      int left_at = span.begin + (int)earlier, right_at = (earlier >> 32) - span.begin - span.count;
#pragma unroll
      for (int w = 0; w < WARPS; w++) {
        const int lefts = starts[w][left_child], rights = starts[w][right_child];
        starts[w][left_child] = left_at, starts[w][right_child] = right_at;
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
