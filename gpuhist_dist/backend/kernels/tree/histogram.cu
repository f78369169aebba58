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
#ifndef SHORT_SUMS
#define SHORT_SUMS 1
#endif
#ifndef BUNDLES
#define BUNDLES 1
#endif
constexpr int THREADS = 1024, TABLE_CELLS = 256 * 2 * 32, PHASE_ROWS = 1 << 17;
constexpr int FLUSH_ROWS = 2048;  // flushing the shared histogram takes as long as adding this many rows
constexpr int MAX_UNCLEARED_ROWS = 4096;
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

// The nth of the columns that share `first`'s lane.
DEVICE const Column& in_bundle(const Histograms& hist, const Column& first, int nth) {
  return nth ? hist.columns[first.first_other + nth - 1] : first;
}

// A bundle's shared histogram is by the value of its whole byte, and a bin of one of its columns is
// the sum over the bytes that have this bin in the column's bits. `own` is the cells of the thread's
// lane, and four warps take each of the lane's columns: g or h, of the lower or upper bins.
//
// A counter has the bin in its top bits, so a bin's bytes come one after another, and rotating it
// gives the byte. For a column in bits 1 and 2, bin 3 is the counters 11abcdef: the bytes bcdef11a.
DEVICE void flush_bundle(const int* own, const Histograms& hist, const Column& first, int build) {
  const int warp = threadIdx.x / 32, nth = warp / 4, side = warp % 2, begin = warp / 2 % 2 * 128;
  if (!first.n_others || nth > first.n_others) return;
  const Column column = in_bundle(hist, first, nth);
  const int other_bits = 8 - __popc(column.mask), end = min(begin + 128, column.bins << other_bits);
  const u32 rotator = 0x101 << (8 - other_bits + column.shift);  // a product's second byte is the rotation
  i64 *out = first_cell(hist, column, build) + side, sum = 0;
  auto cell = [&](u32 counter) { return own[(counter * rotator & 0xff00) / 4 + 32 * side]; };
#pragma unroll 4
  for (int counter = begin; counter < end; counter += 2) {
    sum += (i64)cell(counter) + cell(counter + 1);
    if ((counter + 2) & ((1 << other_bits) - 1) || !sum) continue;
    atomic_add(out + 2 * (counter >> other_bits), sum), sum = 0;
  }
}

// Sums that one block writes alone, and as short ones (see Histograms), need not start from zero. But
// a carry does, so this is only relied on for nodes too small to make one likely.
DEVICE bool skips_clearing(int shift, const NodeRows& span, int first, int last) {
  return SHORT_SUMS && shift && last - first == span.count && span.count <= MAX_UNCLEARED_ROWS;
}

DEVICE void clear_columns(const Histograms& hist, int first_lane, int n_lanes, int build) {
  for (int index = first_lane + threadIdx.x / 32; index < first_lane + n_lanes; index += THREADS / 32) {
    const Column column = hist.columns[index];
    longlong2* out = (longlong2*)first_cell(hist, column, build);
    for (int bin = lane(); bin < column.bins; bin += 32) out[bin] = make_longlong2(0, 0);
    if (!lane()) hist.short_in_built[build * hist.n_columns + index] = false;
  }
}

DEVICE void clear_tables(int* cells, int tables) {
  FOR_BLOCK(i, tables * TABLE_CELLS / 4) ((int4*)cells)[i] = make_int4(0, 0, 0, 0);
  __syncthreads();
}

// Two threads write four bins of one column: 32 bytes, global memory's unit of transfer.
template <int LANES>
DEVICE void flush_short(const int* cells, const Histograms& hist, int first_lane, int build) {
  const int own_lane = threadIdx.x / 2 % LANES;
  const Column column = hist.columns[first_lane + own_lane];
  int4* out = (int4*)first_cell(hist, column, build);
  const int* own = cells + own_lane / 32 * TABLE_CELLS + own_lane % 32;
#pragma unroll 4
  for (int pair = threadIdx.x / (2 * LANES) * 2 + threadIdx.x % 2; 2 * pair < column.bins; pair += THREADS / LANES)
    out[pair] = make_int4(own[128 * pair], own[128 * pair + 32], own[128 * pair + 64], own[128 * pair + 96]);
  if (threadIdx.x < LANES) hist.short_in_built[build * hist.n_columns + first_lane + threadIdx.x] = true;
}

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
//
// Unless the global sums are `cleared`, a carry makes this clear them and return false, to be called
// again.
template <int SHIFT>
DEVICE bool add_rows(int* cells, const TreeState& tree, const Page& page, const float2* gpairs,
                     const Histograms& hist, int first_lane, int build, NodeRows span, int first, int last, bool cleared) {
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
      int side = (__ffs(overflows) - 1) % 2, c = (__ffs(overflows) - 1) / 2;
      int byte = (c < 8 ? c < 4 ? words[0] : words[1] : c < 12 ? words[2] : words[3]) >> c % 4 * 8;
      const Column& first_column = hist.columns[first_lane + (32 * table + (bank ^ c)) % LANES];
#pragma unroll 1
      for (int nth = 0; nth <= BUNDLES * first_column.n_others; nth++) {
        const Column& column = in_bundle(hist, first_column, nth);
        const int bin = byte >> column.shift & column.mask;
        has_carried |= bin < column.bins;
        if (bin < column.bins && cleared) atomic_add(first_cell(hist, column, build) + 2 * bin + side, carry(side ? pair.y : pair.x));
      }
    }
  }

  // If no other block and no carry adds to these sums, plain stores spare the atomics' reads.
  const bool only_writer = !__syncthreads_or(has_carried) && SHIFT && hist.all_zero && last - first == span.count;
  if (SHORT_SUMS && SHIFT && (only_writer || !cleared)) {
    if (only_writer) flush_short<LANES>(cells, hist, first_lane, build);
    else clear_columns(hist, first_lane, LANES, build);
    __syncthreads();
    clear_tables(cells, SHIFT);
    return only_writer;
  }
  if (BUNDLES) {
#pragma unroll 1
    for (int at = lane(); at < max(LANES, 32); at += 32)
      flush_bundle(cells + at / 32 * TABLE_CELLS + lane(), hist, hist.columns[first_lane + at % LANES], build);
    __syncthreads();
  }

  // Flush. Four threads write two bins of one column: 32 bytes, global memory's unit of transfer.
  // A bundle's cells are only cleared.
  constexpr int OWNERS = 4 * (LANES < 32 ? 32 : LANES);
  const int own_lane = threadIdx.x % OWNERS / 4;
  const Column column = hist.columns[first_lane + own_lane % LANES];
  i64* out = first_cell(hist, column, build);
  int* own = cells + own_lane / 32 * TABLE_CELLS + own_lane % 32;
  const bool is_bundle = BUNDLES && column.n_others;
  const int n_sums = is_bundle ? 0 : 2 * column.bins, n_cells = is_bundle ? 512 : (n_sums + 3) & -4;
  const bool stores = only_writer && !is_bundle;
#pragma unroll 4
  for (int cell = threadIdx.x / OWNERS * 4 + threadIdx.x % 4; cell < n_cells; cell += THREADS / OWNERS * 4) {
    int sum = cell < n_sums ? own[cell * 32] : 0;
    own[cell * 32] = 0;
    if (stores) out[cell] = sum;
    else if (sum) atomic_add(out + cell, sum);
  }
  __syncthreads();
  return true;
}

// Calls work(first lane, shift, build, span, first row, end row) for the block's share of the
// one-byte columns, of which it takes 16 << shift at a time, and begin_lanes() before each such group.
template <class Begin, class Work>
DEVICE void visit_narrow_share(const TreeState& tree, const Page& page, const RowLists& lists, const Histograms& hist,
                               Begin begin_lanes, Work work) {
  const WorkList work_list(tree, lists, hist, FLUSH_ROWS);
  // The unit of work is 16 lanes of one row.
  i64 units = work_list.length * (page.n_lanes / 16);
  i64 share = max((units + gridDim.x - 1) / gridDim.x + 3, 1024ll) & -4;
  for (i64 at = blockIdx.x * share, end = min(units, at + share); at < end;) {
    const int first_lane = at / (2 * TABLES * work_list.length) * 32 * TABLES;
    const int shift = min(group_width(page.n_lanes, first_lane) / 32, TABLES);
    const i64 origin = first_lane / 16 * work_list.length, stop = min(end, origin + (work_list.length << shift));
    begin_lanes();
    work_list.visit((at - origin) >> shift, (stop - origin) >> shift,
                    [&](int build, NodeRows span, int first, int last) { work(first_lane, shift, build, span, first, last); });
    at = stop;
  }
}

// With short sums, this takes the place of clearing all of `built`. It has `build_narrow`'s grid.
KERNEL(THREADS) clear_narrow(TreeState tree, Page page, RowLists lists, Histograms hist) {
  visit_narrow_share(tree, page, lists, hist, [] {}, [&](int first_lane, int shift, int build, NodeRows span, int first, int last) {
    if (!first && !skips_clearing(shift, span, first, last)) clear_columns(hist, first_lane, 16 << shift, build);
  });
}

KERNEL(THREADS, 1) build_narrow(TreeState tree, Page page, RowLists lists, const float2* gpairs, Histograms hist) {
  extern __shared__ __align__(16) int cells[];
  auto begin_lanes = [&] { clear_tables(cells, TABLES); };
  visit_narrow_share(tree, page, lists, hist, begin_lanes, [&](int first_lane, int shift, int build, NodeRows span, int first, int last) {
    for (bool cleared = !skips_clearing(shift, span, first, last), done = false; !done; cleared = true) {
      if (shift == 0) done = add_rows<0>(cells, tree, page, gpairs, hist, first_lane, build, span, first, last, cleared);
      else if (shift == 1 || TABLES == 1) done = add_rows<1>(cells, tree, page, gpairs, hist, first_lane, build, span, first, last, cleared);
      else done = add_rows<2>(cells, tree, page, gpairs, hist, first_lane, build, span, first, last, cleared);
    }
  });
}

DEVICE void add_globally(i64* cell, int2 pair) { atomic_add(cell, pair.x), atomic_add(cell + 1, pair.y); }

// Sums by bin in shared memory, for columns that do not have a bank each.
struct SharedSums {
  int* cells;  // [g | h][bin], so that either sum spreads over all banks
  int n_bins;

  DEVICE SharedSums(int* cells, int n_bins) : cells(cells), n_bins(n_bins) { FOR_BLOCK(i, 2 * n_bins) cells[i] = 0; }

  // `global_cell()` is needed only for a carry.
  template <class Locate>
  DEVICE void add(int bin, int2 pair, Locate global_cell) const {
    const OverflowCheck g(pair.x), h(pair.y);
    const bool g_over = g.distance(atomicAdd(cells + bin, pair.x)) < g.size;
    const bool h_over = h.distance(atomicAdd(cells + n_bins + bin, pair.y)) < h.size;
    if (__builtin_expect(!(g_over | h_over), 1)) return;
    if (g_over) atomic_add(global_cell(), carry(pair.x));
    if (h_over) atomic_add(global_cell() + 1, carry(pair.y));
  }

  // Moves `count` bins to `out`, by `threads` threads of which this is number `thread`.
  DEVICE void flush(int first, int count, i64* out, int thread, int threads) const {
#pragma unroll 4
    for (int cell = thread; cell < 2 * count; cell += threads) {
      int& sum = cells[cell % 2 * n_bins + first + cell / 2];
      if (sum) atomic_add(out + cell, sum), sum = 0;
    }
  }
};

// Two-byte columns [first_column, first_column + n_columns), whose bins start at `starts` in shared
// memory. With no `shared_bins`, or too few rows to repay a flush, sums go straight to global memory.
// A thread keeps to one column, and loads several rows before it adds any.
KERNEL(THREADS) build_wide(TreeState tree, Page page, RowLists lists, const float2* gpairs, Histograms hist,
                           i64 first_column, i64 n_columns, const int* starts, i64 shared_bins) {
  extern __shared__ __align__(16) int cells[];
  constexpr int EACH = 8;
  const float g_scale = tree.scaled->g_scale, h_scale = tree.scaled->h_scale;
  const Column* columns = hist.columns + page.n_lanes + first_column;
  const int per_row = min(n_columns, 32ll), rows_at_once = THREADS / per_row;
  const SharedSums sums(cells, shared_bins);
  __syncthreads();
  WorkList(tree, lists, hist, FLUSH_ROWS / 2).visit_share([&](int build, NodeRows span, int first, int last) {
    const bool in_shared = shared_bins && (last - first) * n_columns > shared_bins / 4;
    for (int c = threadIdx.x % per_row; c < n_columns && threadIdx.x < rows_at_once * per_row; c += per_row) {
      if (!columns[c].bins) continue;
      i64* out = first_cell(hist, columns[c], build);
      const u16* column = page.wide + first_column + c;
      const int start = starts[first_column + c];
      for (int i = first + threadIdx.x / per_row; i < last; i += EACH * rows_at_once) {
        int rows[EACH], bins[EACH];
        float2 pairs[EACH];
#pragma unroll
        for (int k = 0; k < EACH; k++) rows[k] = span.row(min(i + k * rows_at_once, last - 1));
#pragma unroll
        for (int k = 0; k < EACH; k++) bins[k] = column[(u64)(u32)rows[k] * (u32)page.n_wide], pairs[k] = gpairs[rows[k]];
#pragma unroll
        for (int k = 0; k < EACH; k++) {
          if (bins[k] == WIDE_MISSING || i + k * rows_at_once >= last) continue;
          const int2 pair = fixed_point(pairs[k], g_scale, h_scale);
          if (in_shared) sums.add(start + bins[k], pair, [&] { return out + 2 * bins[k]; });
          else add_globally(out + 2 * bins[k], pair);
        }
      }
    }
    if (!in_shared) return;
    __syncthreads();
    const int team = THREADS / per_row & -32;  // whole warps flush a column
    for (int c = threadIdx.x / team; c < n_columns && threadIdx.x < team * per_row; c += per_row)
      sums.flush(starts[first_column + c], columns[c].bins, first_cell(hist, columns[c], build), threadIdx.x % team, team);
    __syncthreads();
  });
}

// The first `shared_bins` of a histogram are summed in shared memory, where a table says at which of
// them each of the first `n_tabled` features starts. All others go straight to global memory.
KERNEL(THREADS) build_sparse(TreeState tree, Page page, RowLists lists, const float2* gpairs, Histograms hist,
                             i64 shared_bins, i64 n_tabled) {
  extern __shared__ __align__(16) int cells[];
  constexpr int PER_ROW = 8, ROWS_AT_ONCE = THREADS / PER_ROW, EACH = 4, NOT_SHARED = -1;
  const float g_scale = tree.scaled->g_scale, h_scale = tree.scaled->h_scale;
  const SharedSums sums(cells, shared_bins);
  int* starts = cells + 2 * shared_bins;
  FOR_BLOCK(feature, n_tabled) {
    const Column& column = hist.columns[feature];
    const i64 start = column.part * hist.part_bins + column.offset;
    starts[feature] = column.bins && start + column.bins <= shared_bins ? start : NOT_SHARED;
  }
  __syncthreads();
  WorkList(tree, lists, hist, shared_bins / 16).visit_share([&](int build, NodeRows span, int first, int last) {
    // A row's entries take three dependent loads, so its number and its bounds are fetched ahead.
    int i = first + threadIdx.x / PER_ROW, row = span.row(min(i, last - 1));
    i64 next_begin, next_end;
    float2 next_pair;
    auto fetch = [&] {
      next_begin = page.row_start[row], next_end = page.row_start[row + 1], next_pair = gpairs[row];
      row = span.row(min(i + ROWS_AT_ONCE, last - 1));
    };
    for (fetch(); i < last;) {
      const i64 begin = next_begin, end = next_end;
      const int2 pair = fixed_point(next_pair, g_scale, h_scale);
      i += ROWS_AT_ONCE;
      fetch();
      for (i64 at = begin + threadIdx.x % PER_ROW; at < end; at += EACH * PER_ROW) {
        int features[EACH], bins[EACH];
#pragma unroll
        for (int k = 0; k < EACH; k++) {
          const i64 entry = min(at + k * PER_ROW, end - 1);
          features[k] = page.features[entry], bins[k] = page.wide[entry];
        }
#pragma unroll
        for (int k = 0; k < EACH; k++) {
          if (at + k * PER_ROW >= end) break;
          const Column& column = hist.columns[features[k]];
          auto global_cell = [&] { return first_cell(hist, column, build) + 2 * bins[k]; };
          const int start = features[k] < n_tabled ? starts[features[k]] : NOT_SHARED;
          if (start != NOT_SHARED) sums.add(start + bins[k], pair, global_cell);
          else if (column.bins) add_globally(global_cell(), pair);
        }
      }
    }
    if (!shared_bins) return;
    __syncthreads();
    for (i64 part = 0, start = 0; start < shared_bins; part++, start += hist.part_bins) {
      i64* out = hist.built + 2 * (part * hist.stage_builds + build) * hist.part_bins;
      sums.flush(start, min(hist.part_bins, shared_bins - start), out, threadIdx.x, THREADS);
    }
    __syncthreads();
  });
}
