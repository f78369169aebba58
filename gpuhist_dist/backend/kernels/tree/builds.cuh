// What the histogram kernels share. records.py defines the words.
//
// Their grids have a fixed size, so that a CUDA graph can replay them: the blocks read the nodes' row
// counts from device memory and divide the rows among themselves. They sum in 32-bit cells of
// shared memory, whose 64-bit atomics are slow, and correct the 64-bit global sums for the rare
// overflow.
#include "splits/gain.cuh"
#include "tree/row_ranges.cuh"

constexpr int THREADS = 1024;

DEVICE i64* first_cell(const Histograms& hist, const Column& column, int build) {
  return hist.built + 2 * ((column.part * hist.stage_builds + build) * hist.part_bins + column.offset);
}

// The builds laid end to end, so that blocks can take equal ranges. A build is as long as its rows
// plus the overhead of a flush: with 2,048, builds of 5,000, 0 and 1,000 rows take 7,048, 0 and
// 3,048. Every warp computes this for itself, since the histogram may take all shared memory.
struct WorkList {
  const TreeState& tree;
  const RowLists& lists;
  const int* builds;
  int overhead, n_builds, n_with_rows, n_rows;

  DEVICE WorkList(const TreeState& tree, const RowLists& lists, const Histograms& hist, int overhead)
      : tree(tree), lists(lists), builds(tree.builds + hist.first_build), overhead(overhead),
        n_builds(min(tree.counters->n_builds - hist.first_build, hist.stage_builds)) {
    i64 both = 0;
    for (int build = lane(); build < n_builds; build += 32) both += (i64)(rows(build) > 0) << 32 | rows(build);
    both = warp_sum(both), n_with_rows = both >> 32, n_rows = (int)both;
  }

  DEVICE int rows(int build) const { return build < n_builds ? lists.ranges[builds[build]].count : 0; }
  DEVICE int cost(int build) const { return rows(build) ? rows(build) + overhead : 0; }
  DEVICE int length() const { return n_rows + n_with_rows * overhead; }

  // The build that has `position`, which becomes the offset within it.
  DEVICE int locate(int& position) const {
    int build = 0;
    for (int passed = 32; passed == 32 && build < n_builds; build += passed) {
      const int through_lane = warp_prefix(cost(build + lane()));
      passed = __popc(__ballot_sync(ALL_LANES, through_lane <= position));
      if (passed) position -= __shfl_sync(ALL_LANES, through_lane, passed - 1);
    }
    return build;
  }

  // Calls work(build, span, first row, end row) for each build in this block's equal share.
  template <class Work>
  DEVICE void visit_share(Work work) const {
    int left = (length() + gridDim.x - 1) / gridDim.x, offset = blockIdx.x * left;
    for (int build = locate(offset); left > 0 && build < n_builds; build++, offset = 0) {
      const NodeRows span = rows_of(tree, lists, builds[build]);
      if (!span.count) continue;
      const int taken = min(span.count + overhead - offset, left);
      if (offset + taken > overhead) work(build, span, max(offset - overhead, 0), offset + taken - overhead);
      left -= taken;
    }
  }
};

// atomicAdd returns a cell's old content, which shows whether adding `value` overflowed: it did if
// that was one of the `size` integers from `first` on. For 5 those are 2^31 - 5 to 2^31 - 1, and
// for -5 they are -2^31 to -2^31 + 4. Adding 5 to 2^31 - 2 (a distance of 3) leaves -2^31 + 3,
// which is 2^32 too low. The cell stays so, and the thread adds the `carry` of 2^32 to the global
// sum.
struct OverflowCheck {
  u32 first, size;
  DEVICE OverflowCheck(int value) : first(0x80000000u - max(value, 0)), size(value < 0 ? -value : value) {}
  DEVICE u32 distance(int cell) const { return (u32)cell - first; }
};

DEVICE i64 carry(int value) { return value < 0 ? -(1ll << 32) : 1ll << 32; }
