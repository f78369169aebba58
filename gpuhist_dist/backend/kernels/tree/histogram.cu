// Histograms of this step's builds, from a page's lanes.
#include "common/lookup.cuh"
#include "tree/in_step.cuh"
#include "tree/shared_tables.cuh"

// A block takes a group of lanes at a time: 32 for each of its TABLES, or the TAIL_LANES left over.
#ifndef TABLES
#define TABLES 2
#endif
#ifndef TAIL_LANES
#define TAIL_LANES 16
#endif
#ifndef IN_STEP
#define IN_STEP 0  // see in_step.cuh; the page then has one group
#endif
constexpr int TAIL_SHIFT = TAIL_LANES / 32, PHASE_ROWS = 1 << 17;
// Starting and flushing a group takes as long as adding this many rows. The tail's rows are quicker.
constexpr int FLUSH_ROWS = 2048, TAIL_FLUSH_ROWS = FLUSH_ROWS << (TABLES - TAIL_SHIFT);
constexpr int BINS_PER_CHECK = 4;  // additions between two checks for overflow
constexpr int INT_LOWEST = -0x7fffffff - 1, INT_HIGHEST = 0x7fffffff;

// Rows [first, last) of a build, in the 16 << shift lanes from `first_lane`.
struct Share {
  int first_lane, shift, build;
  NodeRows span;
  int first, last;
  int longest;  // with blocks in step, the most rows that any has; otherwise 0
  DEVICE bool is_whole() const { return last - first == span.count; }
};

// A thread's rows within its block's share. With IN_STEP the node's list is cut into phases, and the
// block takes the same part of each: with 4,000 rows in 4 phases, the share [400, 800) becomes
// [100, 200), [1100, 1200) and so on. All blocks then go through the page from its start to its end.
template <int STEP>
struct RowIterator {
  const int* rows;
  int count, stride, length, skip, offset_step, at, offset, iterations, direction;

  DEVICE RowIterator(const Share& share, int page_rows, int thread) : count(IN_STEP ? share.span.count : share.last) {
    const NodeRows& span = share.span;
    const int phases = IN_STEP && span.rows ? max(min(page_rows / PHASE_ROWS, count / 256), 1) : 1;
    const int begin = (share.first + phases - 1) / phases;
    stride = (count + phases - 1) / phases, length = (share.last + phases - 1) / phases - begin;
    iterations = (length * phases + STEP - 1) / STEP;
    length = max(length, 1);
    offset = thread % length, at = begin + (IN_STEP ? min(thread / length, phases) * stride + offset : thread);
    offset_step = STEP % length, skip = min(STEP / length, phases) * stride + offset_step;
    direction = span.descending ? -1 : 1;
    rows = span.rows ? span.rows + span.begin + (span.descending ? span.count - 1 : 0) : nullptr;
  }

  // -1 past the end.
  DEVICE int next_row() {
    const int row = (u32)at >= count ? -1 : rows ? rows[at * direction] : at;
    at = IN_STEP ? min((u32)at + skip, 1u << 30) : at + STEP, offset += offset_step;
    if (IN_STEP && offset >= length) offset -= length, at += stride - length;
    return row;
  }
};

// Sums that one block writes alone, and as short ones (see Histograms), need not start from zero. But
// a carry does, so this is only relied on for nodes too small to make one likely. It takes over 2,048
// rows in one bin, and a column with 250 of 255 bins has at most about 6/255 of its rows in any.
DEVICE bool skips_clearing(const Histograms& hist, const Share& share) {
  if (!SHORT_SUMS || !share.shift || !share.is_whole()) return false;
  if (share.span.count <= 4096) return true;
  int lacking = 1;
  for (int at = lane(); at < 16 << share.shift; at += 32)
    if (const int bins = hist.columns[share.first_lane + at].bins) lacking = max(lacking, 256 - bins);
  return (i64)share.span.count * warp_max(lacking) <= 1 << 18;
}

// Short of registers, the compiler would work the value out again in every iteration.
template <class T>
DEVICE T kept(T value) { return __shfl_sync(ALL_LANES, value, lane()); }

// Assembles the address of a cell (see `add_rows`) with one byte permutation. Each word holds
// 4 * (bank ^ c) for three steps c, and the table.
struct CellAddresses {
  u32 words[6];

  DEVICE CellAddresses(int bank, int table) {
#pragma unroll
    for (int i = 0; i < 6; i++) {
      words[i] = 4 * (bank * 0x10101 ^ (3 * i * 0x10101 + 0x20100)) | table << 24;
#ifdef __CUDA_ARCH__
      asm volatile("" : "+r"(words[i]));
#endif
    }
  }

  // The bin is byte c % 4 of `bins`. The top byte is to be zero, which only PTX can select: as a sign.
  DEVICE u32 of(u32 bins, int c) const {
    const u32 selector = 0xf704 + c % 3 | c % 4 << 4;
#ifdef __CUDA_ARCH__
    u32 address;
    asm("prmt.b32 %0, %1, %2, %3;" : "=r"(address) : "r"(bins), "r"(words[c / 3]), "r"(selector));
    return address;
#else
    return __byte_perm(bins, words[c / 3], selector & 0x7777) & 0xffffff;
#endif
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
//
// Unless the global sums are `cleared`, a carry makes this clear them and return false, to be called
// again.
template <int SHIFT>
DEVICE bool add_rows(int* cells, const TreeState& tree, const Page& page, const RowLists& lists, const float2* gpairs,
                     const Histograms& hist, const Share& share, bool cleared) {
  constexpr int STEP = THREADS >> SHIFT, LANES = 16 << SHIFT;
  const float g_scale = tree.scaled->g_scale, h_scale = tree.scaled->h_scale;
  const int quarter = lane() % (1 << SHIFT), table = quarter / 2, rotation = (lane() >> SHIFT) % 16 + 8 * table;
  const int bank = SHIFT ? rotation + 16 * (quarter % 2) : lane();
  const u32 byte_order = kept(0x3210 ^ (rotation & 3) * 0x1111), stride = group_width(page.n_lanes, share.first_lane) / 16;
  const uint4* row_bins = (const uint4*)(page.narrow + kept(narrow_index(page.n_rows, page.n_lanes, 0, share.first_lane) + 16 * quarter));

  // Loads are slow, so row numbers are fetched two iterations ahead, and bins and gradients one.
  RowIterator<STEP> iterator(share, page.n_rows, threadIdx.x >> SHIFT);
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
  Pace pace(lists, share.last - share.first, IN_STEP && share.span.rows ? share.longest : 0, iterations);
  clear_tables<SHIFT>(cells);
  const CellAddresses addresses(bank, table);
#pragma unroll 1
  for (; iterations > 0; iterations--) {
    pace.wait_for_others(SHIFT);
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
    const int h_unsafe = pair.y < 0 ? INT_LOWEST : INT_HIGHEST - pair.y;  // a cheaper test, for the usual sign
    u32 overflows = 0;  // a bit for each of the row's 32 additions
#pragma unroll
    for (int batch = 0; batch < 16; batch += BINS_PER_CHECK) {
      u32 g_distance[BINS_PER_CHECK], g_nearest = ~0u;
      int h_before[BINS_PER_CHECK], h_highest = INT_LOWEST;
#pragma unroll
      for (int k = 0, c = batch; k < BINS_PER_CHECK; k++, c++) {
        int* cell = (int*)((char*)cells + addresses.of(words[c / 4], c));
        g_distance[k] = g.distance(atomicAdd(cell, pair.x));
        h_before[k] = atomicAdd(cell + 32, pair.y);
        g_nearest = min(g_nearest, g_distance[k]), h_highest = max(h_highest, h_before[k]);
      }
      if (__builtin_expect(g_nearest < g.size || h_highest >= h_unsafe, 0)) {
#pragma unroll
        for (int k = 0; k < BINS_PER_CHECK; k++)
          overflows |= ((g_distance[k] < g.size) | (h.distance(h_before[k]) < h.size) << 1) << 2 * (batch + k);
      }
    }
    for (; overflows; overflows &= overflows - 1) {
      int side = (__ffs(overflows) - 1) % 2, c = (__ffs(overflows) - 1) / 2;
      int byte = (c < 8 ? c < 4 ? words[0] : words[1] : c < 12 ? words[2] : words[3]) >> c % 4 * 8;
      const Column& first_column = hist.columns[share.first_lane + (32 * table + (bank ^ c)) % LANES];
#pragma unroll 1
      for (int nth = 0; nth <= BUNDLES * first_column.n_others; nth++) {
        const Column& column = in_bundle(hist, first_column, nth);
        const int bin = byte >> column.shift & column.mask;
        has_carried |= bin < column.bins;
        if (bin < column.bins && cleared) atomic_add(first_cell(hist, column, share.build) + 2 * bin + side, carry(side ? pair.y : pair.x));
      }
    }
  }
  pace.leave();

  // If no other block and no carry adds to these sums, plain stores spare the atomics' reads.
  const bool only_writer = !__syncthreads_or(has_carried) && SHIFT && hist.all_zero && share.is_whole();
  if (cleared || only_writer) flush_tables<SHIFT>(cells, hist, share.first_lane, share.build, only_writer);
  else clear_columns(hist, share.first_lane, LANES, share.build);
  __syncthreads();
  return cleared || only_writer;
}

// Calls work(share, false) for each part of the block's work, and work(share, true) if that returns
// false. The groups of lanes are laid end to end, in units of 16 lanes of a row. Little is kept between
// two calls, since `add_rows` needs nearly all registers.
template <class Work>
DEVICE void visit_shares(const TreeState& tree, const Page& page, const RowLists& lists, const Histograms& hist, Work work) {
  const int n_full = IN_STEP ? !TAIL_LANES : (int)page.n_lanes / (32 * TABLES);
  auto is_tail = [&](int group) { return TAIL_LANES && group == n_full; };
  WorkList work_list(tree, lists, hist, TAIL_FLUSH_ROWS);
  if (!work_list.n_rows) return;
  int group = 0, build, offset, longest = 0;
  i64 left;
  if (IN_STEP && OneBuild::is_possible(work_list)) {
    const OneBuild one(work_list);
    build = one.build, longest = one.longest;
    offset = one.first + (TAIL_LANES ? TAIL_FLUSH_ROWS : FLUSH_ROWS), left = (i64)one.count << (TAIL_LANES ? TAIL_SHIFT : TABLES);
  } else {
    const i64 tail_units = TAIL_LANES ? (i64)work_list.length() << TAIL_SHIFT : 0;
    work_list.overhead = FLUSH_ROWS;
    const i64 group_units = (i64)work_list.length() << TABLES, units = n_full * group_units + tail_units;
    const i64 each = max((units + gridDim.x - 1) / gridDim.x + 3, 1024ll) & -4, at = blockIdx.x * each;
    left = min(each, units - at);
    if (left <= 0) return;
    if (!IN_STEP) group = min(at / group_units, (i64)n_full);
    if (is_tail(group)) work_list.overhead = TAIL_FLUSH_ROWS;
    offset = (at - group * group_units) >> (is_tail(group) ? TAIL_SHIFT : TABLES), build = work_list.locate(offset);
  }
  for (bool again = false; left > 0;) {
    const int shift = is_tail(group) ? TAIL_SHIFT : TABLES, overhead = is_tail(group) ? TAIL_FLUSH_ROWS : FLUSH_ROWS;
    const NodeRows span = rows_of(tree, lists, work_list.builds[build]);
    const int taken = span.count ? min((i64)span.count + overhead - offset, left >> shift) : 0, last = offset + taken - overhead;
    again = last > 0 && !work(Share{group * 32 * TABLES, shift, build, span, max(offset - overhead, 0), last, longest}, again);
    if (again) continue;
    left -= (i64)taken << shift, offset = 0;
    if (++build == work_list.n_builds) build = 0, group += !IN_STEP;
  }
}

// With short sums, this takes the place of clearing all of `built`. It has `build_narrow`'s grid.
KERNEL(THREADS) clear_narrow(TreeState tree, Page page, RowLists lists, Histograms hist) {
  visit_shares(tree, page, lists, hist, [&](const Share& share, bool) {
    if (!share.first && !skips_clearing(hist, share)) clear_columns(hist, share.first_lane, 16 << share.shift, share.build);
    return true;
  });
}

KERNEL(THREADS, 1) build_narrow(TreeState tree, Page page, RowLists lists, const float2* gpairs, Histograms hist) {
  extern __shared__ __align__(16) int cells[];
  visit_shares(tree, page, lists, hist, [&](const Share& share, bool again) {
    const bool cleared = !SHORT_SUMS || again || !skips_clearing(hist, share);
    return share.shift == TABLES ? add_rows<TABLES>(cells, tree, page, lists, gpairs, hist, share, cleared)
                                 : add_rows<TAIL_SHIFT>(cells, tree, page, lists, gpairs, hist, share, cleared);
  });
}
