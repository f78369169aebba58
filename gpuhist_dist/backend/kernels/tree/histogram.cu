// Histograms of this step's builds, from a page's lanes.
#include "common/lookup.cuh"
#include "tree/builds.cuh"

#ifndef TABLES
#define TABLES 2
#endif
#ifndef SHORT_SUMS
#define SHORT_SUMS 1
#endif
#ifndef BUNDLES
#define BUNDLES 1
#endif
constexpr int TABLE_CELLS = 256 * 2 * 32, PHASE_ROWS = 1 << 17;
constexpr int FLUSH_ROWS = 2048;  // flushing the shared histogram takes as long as adding this many rows
constexpr int MAX_UNCLEARED_ROWS = 4096;
constexpr int BINS_PER_CHECK = 4;  // additions between two checks for overflow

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
