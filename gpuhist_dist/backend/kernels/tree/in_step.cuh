// Keeps the blocks of a histogram kernel at the same place in a large page.
//
// Memory is fetched 64 bytes at a time, which is the bins of several short rows, or eight gradients.
// They mostly belong to other nodes, whose blocks find them in the L2 cache if they come within
// microseconds. For that each block has a part of one build only, and waits when it is ahead.
#include "tree/builds.cuh"

constexpr u32 MIN_BLOCKS = 32, MIN_ROWS_OF_A_BLOCK = 1024;

// This block's rows, when each build is shared out among blocks of its own.
struct OneBuild {
  int build, first, count;
  int longest;  // the most rows that any block has

  static DEVICE bool is_possible(const WorkList& work_list) { return gridDim.x >= MIN_BLOCKS && work_list.n_builds <= min(64u, gridDim.x / 2); }

  DEVICE OneBuild(const WorkList& work_list) {
    const int block = blockIdx.x, n_blocks = gridDim.x;
    const int even_rows = work_list.rows(2 * lane()), odd_rows = work_list.rows(2 * lane() + 1);
    int even_blocks, odd_blocks;
    // Rounding up costs a build half a block on average, and never a whole one, so this ends
    // by the time that there is a spare block for each build.
    for (int spare = work_list.n_builds * 3 / 8;; spare += 1 + work_list.n_builds / 16) {
      longest = max((u32)work_list.n_rows / (n_blocks - spare) + 1, MIN_ROWS_OF_A_BLOCK);
      even_blocks = (u32)(even_rows + longest - 1) / longest, odd_blocks = (u32)(odd_rows + longest - 1) / longest;
      if (warp_sum(even_blocks + odd_blocks) <= n_blocks) break;
    }
    const int nth = block - (warp_prefix(even_blocks + odd_blocks) - even_blocks - odd_blocks);
    const bool is_odd = nth >= even_blocks;
    const int rows = is_odd ? odd_rows : even_rows, each = (u32)rows / max(is_odd ? odd_blocks : even_blocks, 1) + 1;
    const int owner = 31 - __clz(__ballot_sync(ALL_LANES, nth >= 0));
    first = min((i64)(nth - is_odd * even_blocks) * each, (i64)rows);
    count = __shfl_sync(ALL_LANES, min(each, rows - first), owner);
    first = __shfl_sync(ALL_LANES, first, owner), build = __shfl_sync(ALL_LANES, 2 * lane() + is_odd, owner);
  }
};

constexpr int PROGRESS = 3;  // a spare word of the first cursor

// That word counts the running blocks of many rows, in its high half, and sums how far they are
// through their rows, in its low half. A block waits while it is ahead of their mean. Only speed
// depends on this, so after MAX_LOOKS at the word it stops waiting for good. It therefore cannot hang
// when the others are held up, as on a shared GPU, and blocks that have not started are not counted.
struct Pace {
  static constexpr int WHOLE = 1 << 21, MAX_LOOKS = 64;
  i64 *progress, seen = 0;
  int tick, done = 0;
  bool leads, waits;

  DEVICE Pace(const RowLists& lists, int rows, int longest, int iterations) : progress(lists.cursors + PROGRESS) {
    tick = longest && rows > longest / 8 ? WHOLE / max(iterations, 1) : 0;
    waits = tick && !threadIdx.x, leads = waits && rows > longest / 4 * 3;
    if (leads) atomic_add(progress, 1ll << 32);
  }

  // A tick is one iteration. Blocks that are limited by their additions do better with some leeway.
  DEVICE void wait_for_others(int half_ticks_ahead) {
    if (!tick) return;
    if (!threadIdx.x) {
      const int own = done - half_ticks_ahead * tick / 2;
      for (int looks = 0; waits && own * (int)(seen >> 32) > (int)seen; waits = ++looks < MAX_LOOKS) seen = *(volatile i64*)progress;
      seen = leads ? atomic_add(progress, tick) : *(volatile i64*)progress, done += tick;
    }
    __syncthreads();
  }

  DEVICE void leave() const {
    if (leads) atomic_add(progress, -(1ll << 32) - done);
  }
};
