// Gradient histograms of this step's builds, from one page. records.py defines the words.
//
// The grid has a fixed size, so that a CUDA graph can replay it: the blocks read the nodes' row
// counts from device memory and divide the rows among themselves. They sum in 32-bit cells of
// shared memory, whose 64-bit atomics are slow, and correct the 64-bit global sums for the rare
// overflow.
#include "common/lookup.cuh"
#include "splits/gain.cuh"
#include "tree/row_ranges.cuh"

#ifndef TABLES
#define TABLES 2
#endif
constexpr int THREADS = 1024, TABLE_CELLS = 256 * 2 * 32, PHASE_ROWS = 1 << 17;
constexpr int FLUSH_ROWS = 2048;  // flushing the shared histogram takes as long as adding this many rows
constexpr int BINS_PER_CHECK = 4;  // additions between two checks for overflow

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
  int overhead, n_builds;
  i64 length = 0;

  DEVICE WorkList(const TreeState& tree, const RowLists& lists, const Histograms& hist, int overhead)
      : tree(tree), lists(lists), builds(tree.builds + hist.first_build), overhead(overhead),
        n_builds(min(tree.counters->n_builds - hist.first_build, hist.stage_builds)) {
    for (int build = lane(); build < n_builds; build += 32) length += cost(build);
    length = warp_sum(length);
  }

  DEVICE i64 cost(int build) const {
    i64 rows = build < n_builds ? lists.ranges[builds[build]].count : 0;
    return rows ? rows + overhead : 0;
  }

  // Calls work(build, span, first row, end row) for each build that [begin, end) overlaps.
  template <class Work>
  DEVICE void visit(i64 begin, i64 end, Work work) const {
    int build = 0;
    i64 start = 0;
    for (int passed = 32; passed == 32 && build < n_builds; build += passed) {
      i64 through_lane = start + warp_prefix(cost(build + lane()));
      passed = __popc(__ballot_sync(ALL_LANES, through_lane <= begin));
      if (passed) start = __shfl_sync(ALL_LANES, through_lane, passed - 1);
    }
    for (; start < end && build < n_builds; build++) {
      NodeRows span = rows_of(tree, lists, builds[build]);
      if (!span.count) continue;
      i64 first = max(begin - start - overhead, 0ll), last = min(end - start - overhead, (i64)span.count);
      if (first < last) work(build, span, (int)first, (int)last);
      start += span.count + overhead;
    }
  }

  // This block's equal share.
  template <class Work>
  DEVICE void visit_share(Work work) const {
    i64 share = (length + gridDim.x - 1) / gridDim.x;
    visit(blockIdx.x * share, (blockIdx.x + 1) * share, work);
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

// A thread's rows within its block's share [first, last) of a node. The node's list is cut into
// phases, and the block takes the same part of each: with 4,000 rows in 4 phases, the share [400,
// 800) becomes [100, 200), [1100, 1200) and so on. All blocks then move through the page together,
// so what one fetches for a row is still in the L2 cache when others want its neighbours.
template <int STEP>
struct RowIterator {
  const int* rows;
  int count, stride, length, skip, offset_step, at, offset, iterations, direction;

  DEVICE RowIterator(const NodeRows& span, int phases, int first, int last, int thread) : count(span.count) {
    stride = (count + phases - 1) / phases;
    int begin = (first + phases - 1) / phases;
    length = (last + phases - 1) / phases - begin;
    iterations = (length * phases + STEP - 1) / STEP;
    length = max(length, 1);
    offset = thread % length, at = min(thread / length, phases) * stride + begin + offset;
    offset_step = STEP % length, skip = min(STEP / length, phases) * stride + offset_step;
    direction = span.descending ? -1 : 1;
    rows = span.rows ? span.rows + span.begin + (span.descending ? count - 1 : 0) : nullptr;
  }

  // -1 past the end.
  DEVICE int next_row() {
    int row = (u32)at >= count ? -1 : rows ? rows[at * direction] : at;
    at = min((u32)at + skip, 1u << 30), offset += offset_step;
    if (offset >= length) offset -= length, at += stride - length;
    return row;
  }
};

// Adds rows to the histograms of 16 << SHIFT columns. A row takes 1 << SHIFT threads, each of which
// holds its bins of 16 columns.
//
// Shared memory has 32 banks, by word address modulo 32, and a warp's accesses to one bank are
// served one after another. So a table is int[256 bins][g | h][32 columns], which makes the column
// the bank, and at step c of 16 a thread adds to column `bank ^ c`. `bank` differs among a warp's
// threads, so they never collide, whatever the data. A cell's byte address is
//   table << 16 | bin << 8 | (128 for h) | 4 * column
// With 32 columns, thread 11 of a warp holds columns 16 to 31 of a row, and has rotation 5 and bank
// 21. At c = 3 it adds to column 21 ^ 3 = 22, the one at index 3 ^ 5 = 6 of its own. If that has
// bin 200 (0xc8), g goes to 0xc858 and h to 0xc8d8.
//
// 16 columns fill a table by keeping two copies of their histograms, and 64 take two tables.
template <int SHIFT>
DEVICE void add_rows(int* cells, const TreeState& tree, const Page& page, const float2* gpairs,
                     const Histograms& hist, int first_lane, int build, NodeRows span, int first, int last) {
  constexpr int STEP = THREADS >> SHIFT, LANES = 16 << SHIFT;
  const float g_scale = tree.scaled->g_scale, h_scale = tree.scaled->h_scale;
  const int quarter = lane() % (1 << SHIFT), table = quarter / 2, rotation = (lane() >> SHIFT) % 16 + 8 * table;
  const int bank = SHIFT ? rotation + 16 * (quarter % 2) : lane();
  const u32 byte_order = 0x3210 ^ (rotation & 3) * 0x1111, stride = group_width(page.n_lanes, first_lane) / 16;
  const uint4* row_bins = (const uint4*)(page.narrow + narrow_index(page.n_rows, page.n_lanes, 0, first_lane)) + quarter;

  // Loads are slow, so row numbers are fetched two iterations ahead, and bins and gradients one.
  const int phases = span.rows ? max(min((int)page.n_rows / PHASE_ROWS, span.count / 256), 1) : 1;
  RowIterator<STEP> iterator(span, phases, first, last, threadIdx.x >> SHIFT);
  uint4 next_bins = {};
  float2 next_pair;
  auto fetch = [&](int row) {
    next_pair = make_float2(0.f, 0.f);
    if (row >= 0) next_bins = row_bins[(u64)(u32)row * stride], next_pair = gpairs[row];
  };
  int iterations = iterator.iterations;
  bool has_carried = false;
  fetch(iterator.next_row());
  int row = iterator.next_row();
#pragma unroll 1
  for (; iterations > 0; iterations--) {
    // Move the bin at index c ^ rotation to byte c, since registers cannot be indexed by a
    // variable.
    uint4 bins = next_bins;
    if (rotation & 4) bins = make_uint4(bins.y, bins.x, bins.w, bins.z);
    if (rotation & 8) bins = make_uint4(bins.z, bins.w, bins.x, bins.y);
    const u32 words[4] = {__byte_perm(bins.x, 0, byte_order), __byte_perm(bins.y, 0, byte_order),
                          __byte_perm(bins.z, 0, byte_order), __byte_perm(bins.w, 0, byte_order)};
    const int2 pair = fixed_point(next_pair, g_scale, h_scale);
    fetch(row);
    row = iterator.next_row();
    if (!__any_sync(ALL_LANES, pair.x | pair.y)) continue;  // also reconverges the warp after a carry

    const OverflowCheck g(pair.x), h(pair.y);
    u32 overflows = 0;  // a bit for each of the row's 32 additions
#pragma unroll
    for (int batch = 0; batch < 16; batch += BINS_PER_CHECK) {
      u32 g_distance[BINS_PER_CHECK], h_distance[BINS_PER_CHECK], g_nearest = ~0u, h_nearest = ~0u;
#pragma unroll
      for (int k = 0, c = batch; k < BINS_PER_CHECK; k++, c++) {
        // One byte permutation assembles the address: 4 * bank, then the bin, then the table.
        int* cell = (int*)((char*)cells + (__byte_perm(words[c / 4], 4 * bank | table << 16, 0x7604 | c % 4 << 4) ^ 4 * c));
        g_distance[k] = g.distance(atomicAdd(cell, pair.x));
        h_distance[k] = h.distance(atomicAdd(cell + 32, pair.y));
        g_nearest = min(g_nearest, g_distance[k]), h_nearest = min(h_nearest, h_distance[k]);
      }
      if (__builtin_expect(g_nearest < g.size || h_nearest < h.size, 0)) {
#pragma unroll
        for (int k = 0; k < BINS_PER_CHECK; k++)
          overflows |= ((g_distance[k] < g.size) | (h_distance[k] < h.size) << 1) << 2 * (batch + k);
      }
    }
    for (; overflows; overflows &= overflows - 1) {
      has_carried = true;
      int side = (__ffs(overflows) - 1) % 2, c = (__ffs(overflows) - 1) / 2;
      int bin = (c < 8 ? c < 4 ? words[0] : words[1] : c < 12 ? words[2] : words[3]) >> c % 4 * 8 & 255;
      const Column& column = hist.columns[first_lane + (32 * table + (bank ^ c)) % LANES];
      if (bin < column.bins) atomic_add(first_cell(hist, column, build) + 2 * bin + side, carry(side ? pair.y : pair.x));
    }
  }

  // Flush. Four threads write two bins of one column: 32 bytes, global memory's unit of transfer.
  constexpr int OWNERS = 4 * (LANES < 32 ? 32 : LANES);
  const int own_lane = threadIdx.x % OWNERS / 4;
  const Column column = hist.columns[first_lane + own_lane % LANES];
  i64* out = first_cell(hist, column, build);
  int* own = cells + own_lane / 32 * TABLE_CELLS + own_lane % 32;
  // If no other block and no carry adds to these sums, plain stores spare the atomics' reads.
  const bool only_writer = !__syncthreads_or(has_carried) && SHIFT && hist.all_zero && last - first == span.count;
#pragma unroll 4
  for (int cell = threadIdx.x / OWNERS * 4 + threadIdx.x % 4; cell < 2 * (column.bins + column.bins % 2); cell += THREADS / OWNERS * 4) {
    int sum = cell < 2 * column.bins ? own[cell * 32] : 0;
    own[cell * 32] = 0;
    if (only_writer) out[cell] = sum;
    else if (sum) atomic_add(out + cell, sum);
  }
  __syncthreads();
}

// One-byte columns. A block takes 32 * TABLES of them at a time.
KERNEL(THREADS, 1) build_narrow(TreeState tree, Page page, RowLists lists, const float2* gpairs, Histograms hist) {
  extern __shared__ __align__(16) int cells[];
  const WorkList work_list(tree, lists, hist, FLUSH_ROWS);
  // The unit of work is 16 lanes of one row.
  i64 units = work_list.length * (page.n_lanes / 16);
  i64 share = max((units + gridDim.x - 1) / gridDim.x + 3, 1024ll) & -4;
  for (i64 at = blockIdx.x * share, end = min(units, at + share); at < end;) {
    const int first_lane = at / (2 * TABLES * work_list.length) * 32 * TABLES;
    const int shift = min(group_width(page.n_lanes, first_lane) / 32, TABLES);
    const i64 origin = first_lane / 16 * work_list.length, stop = min(end, origin + (work_list.length << shift));
    FOR_BLOCK(i, TABLES * TABLE_CELLS / 4) ((int4*)cells)[i] = make_int4(0, 0, 0, 0);
    __syncthreads();
    work_list.visit((at - origin) >> shift, (stop - origin) >> shift, [&](int build, NodeRows span, int first, int last) {
      if (shift == 0) add_rows<0>(cells, tree, page, gpairs, hist, first_lane, build, span, first, last);
      else if (shift == 1) add_rows<1>(cells, tree, page, gpairs, hist, first_lane, build, span, first, last);
      else if (TABLES == 2) add_rows<2>(cells, tree, page, gpairs, hist, first_lane, build, span, first, last);
    });
    at = stop;
  }
}

DEVICE void add_globally(i64* cell, int2 pair) { atomic_add(cell, pair.x), atomic_add(cell + 1, pair.y); }

// Two-byte columns [first_column, first_column + n_columns), whose bins start at `starts` in shared
// memory. With no `shared_bins`, or too few rows to repay a flush, sums go straight to global memory.
KERNEL(1024) build_wide(TreeState tree, Page page, RowLists lists, const float2* gpairs, Histograms hist,
                        i64 first_column, i64 n_columns, const int* starts, i64 shared_bins) {
  extern __shared__ __align__(16) int cells[];
  const float g_scale = tree.scaled->g_scale, h_scale = tree.scaled->h_scale;
  const Column* columns = hist.columns + hist.n_columns - page.n_wide + first_column;
  const int per_row = min(n_columns, 32ll), rows_at_once = 1024 / per_row;
  FOR_BLOCK(i, 2 * shared_bins) cells[i] = 0;
  __syncthreads();
  WorkList(tree, lists, hist, 256).visit_share([&](int build, NodeRows span, int first, int last) {
    bool in_shared = shared_bins && (last - first) * n_columns > shared_bins / 2;
    for (int c = threadIdx.x % per_row; c < n_columns && threadIdx.x < rows_at_once * per_row; c += per_row) {
      if (!columns[c].bins) continue;
      i64* out = first_cell(hist, columns[c], build);
      int* local = cells + 2 * starts[first_column + c];
#pragma unroll 2
      for (int i = first + threadIdx.x / per_row; i < last; i += rows_at_once) {
        int row = span.row(i), bin = page.wide[row * page.n_wide + first_column + c];
        int2 pair = fixed_point(gpairs[row], g_scale, h_scale);
        if (bin == WIDE_MISSING) continue;
        if (!in_shared) {
          add_globally(out + 2 * bin, pair);
          continue;
        }
        OverflowCheck g(pair.x), h(pair.y);
        if (g.distance(atomicAdd(local + 2 * bin, pair.x)) < g.size) atomic_add(out + 2 * bin, carry(pair.x));
        if (h.distance(atomicAdd(local + 2 * bin + 1, pair.y)) < h.size) atomic_add(out + 2 * bin + 1, carry(pair.y));
      }
    }
    if (!in_shared) return;
    __syncthreads();
    for (int c = 0; c < n_columns; c++) {
      i64* out = first_cell(hist, columns[c], build);
      int* local = cells + 2 * starts[first_column + c];
      FOR_BLOCK(cell, 2 * columns[c].bins) if (int sum = local[cell]) atomic_add(out + cell, sum), local[cell] = 0;
    }
    __syncthreads();
  });
}

KERNEL(256) build_sparse(TreeState tree, Page page, RowLists lists, const float2* gpairs, Histograms hist) {
  const float g_scale = tree.scaled->g_scale, h_scale = tree.scaled->h_scale;
  WorkList(tree, lists, hist, 0).visit_share([&](int build, NodeRows span, int first, int last) {
    for (int i = first + threadIdx.x / 32; i < last; i += 8) {
      int row = span.row(i);
      int2 pair = fixed_point(gpairs[row], g_scale, h_scale);
      for (i64 at = page.row_start[row] + lane(); at < page.row_start[row + 1]; at += 32) {
        const Column& column = hist.columns[page.features[at]];
        if (column.bins) add_globally(first_cell(hist, column, build) + 2 * page.wide[at], pair);
      }
    }
  });
}
