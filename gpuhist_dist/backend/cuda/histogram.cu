// Gradient histograms of this step's builds, from one page.
//
// The blocks are persistent. They divide the step's rows among themselves from counts in device
// memory, sum into 32-bit shared cells, and carry the rare overflow to the 64-bit global sums.
#include "cells.cuh"
#include "gain.cuh"
#include "segments.cuh"

#ifndef THREADS
#define THREADS 1024
#endif
#ifndef BATCH
#define BATCH 4
#endif
#ifndef FLUSH_ROWS
#define FLUSH_ROWS 1536  // emptying the shared histogram takes as long as this many rows
#endif

DEVICE i64* first_cell(const Histograms& sums, const Column& column, int build) {
  return sums.built + 2 * ((column.part * sums.width + build) * sums.part_bins + column.offset);
}

// The builds laid end to end, each as long as its rows plus a fixed cost. Every warp works this out
// for itself, because the histogram may take all the shared memory there is.
struct Queue {
  const Growth& tree;
  const RowLists& lists;
  int overhead, n_builds;
  i64 length = 0;

  DEVICE Queue(const Growth& tree, const RowLists& lists, int overhead)
      : tree(tree), lists(lists), overhead(overhead), n_builds(tree.progress->n_builds) {
    for (int build = lane(); build < n_builds; build += 32) length += cost(build);
    length = warp_sum(length);
  }

  DEVICE i64 cost(int build) const {
    i64 rows = build < n_builds ? lists.segments[tree.builds[build]].count : 0;
    return rows ? rows + overhead : 0;
  }

  // Calls work(build, span, first row, end row) for each piece of [begin, end).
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
      Span span = rows_of(tree, lists, tree.builds[build]);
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

// Adding `value` to a cell overflows exactly when (u32)(cell - first) < size.
struct Danger {
  u32 first, size;
  DEVICE Danger(int value) : first(0x80000000u - max(value, 0)), size(value < 0 ? -value : value) {}
  DEVICE u32 distance(int cell) const { return (u32)cell - first; }
};

DEVICE i64 carried(int value) { return value < 0 ? -(1ll << 32) : 1ll << 32; }

// The shared histogram is [bin][g | h][lane of the page], so a lane of the page is a bank. A thread
// holds 16 bins of a row and visits them in an order of its own, such that a warp's 32 atomics
// always fall in 32 different banks, whatever the data. A full group takes two threads a row; a
// half group takes one, and keeps two copies of its histogram.
template <int PAIRED>
DEVICE void add_rows(int* cells, const Growth& tree, const Page& page, const float2* pairs,
                     const Histograms& sums, int first_lane, int build, Span span, int first, int last) {
  constexpr int STEP = THREADS >> PAIRED, LANE_MASK = PAIRED ? 31 : 15;
  const float g_scale = tree.rules->g_scale, h_scale = tree.rules->h_scale;
  const int turn = lane() >> PAIRED & 15, bank = PAIRED ? turn + 16 * (lane() & 1) : lane();
  const u32 byte_order = 0x3210 ^ (turn & 3) * 0x1111;
  const uint4* row_bins = (const uint4*)(page.narrow + first_lane * page.n_rows) + (PAIRED & lane());

  // Row numbers are fetched two rounds ahead, and their bins and gradients one.
  int i = first + (threadIdx.x >> PAIRED), row = span.row(min(i, last - 1));
  uint4 next_bins = row_bins[(i64)row << PAIRED];
  float2 next_pair = pairs[row];
  row = span.row(min(i + STEP, last - 1));
#pragma unroll 1
  for (; i < last; i += STEP) {
    uint4 bins = next_bins;
    if (turn & 4) bins = make_uint4(bins.y, bins.x, bins.w, bins.z);
    if (turn & 8) bins = make_uint4(bins.z, bins.w, bins.x, bins.y);
    const u32 words[4] = {__byte_perm(bins.x, 0, byte_order), __byte_perm(bins.y, 0, byte_order),
                          __byte_perm(bins.z, 0, byte_order), __byte_perm(bins.w, 0, byte_order)};
    const int2 pair = fixed_point(next_pair, g_scale, h_scale);
    next_bins = row_bins[(i64)row << PAIRED], next_pair = pairs[row];
    row = span.row(min(i + 2 * STEP, last - 1));

    const Danger g(pair.x), h(pair.y);
    u32 overflows = 0;  // a bit for each of the row's 32 additions
#pragma unroll
    for (int batch = 0; batch < 16; batch += BATCH) {
      u32 g_distance[BATCH], h_distance[BATCH], g_nearest = ~0u, h_nearest = ~0u;
#pragma unroll
      for (int k = 0, c = batch; k < BATCH; k++, c++) {
        // One instruction puts the bin in byte 1 of the address and the bank in byte 0.
        int* cell = (int*)((char*)cells + (__byte_perm(words[c / 4], 4 * bank, 0x5504 | c % 4 << 4) ^ 4 * c));
        g_distance[k] = g.distance(atomicAdd(cell, pair.x));
        h_distance[k] = h.distance(atomicAdd(cell + 32, pair.y));
        g_nearest = min(g_nearest, g_distance[k]), h_nearest = min(h_nearest, h_distance[k]);
      }
      if (__builtin_expect(g_nearest < g.size || h_nearest < h.size, 0)) {
#pragma unroll
        for (int k = 0; k < BATCH; k++)
          overflows |= ((g_distance[k] < g.size) | (h_distance[k] < h.size) << 1) << 2 * (batch + k);
      }
    }
    for (; overflows; overflows &= overflows - 1) {
      int side = (__ffs(overflows) - 1) % 2, c = (__ffs(overflows) - 1) / 2;
      int bin = (c < 8 ? c < 4 ? words[0] : words[1] : c < 12 ? words[2] : words[3]) >> c % 4 * 8 & 255;
      const Column& column = sums.columns[first_lane + ((bank ^ c) & LANE_MASK)];
      if (bin < column.bins) atomic_add(first_cell(sums, column, build) + 2 * bin + side, carried(side ? pair.y : pair.x));
    }
  }

  // Four lanes empty two bins of one column, which is one 32-byte sector of the global sums.
  const int own_bank = threadIdx.x / 4 % 32;
  const Column column = sums.columns[first_lane + (own_bank & LANE_MASK)];
  i64* out = first_cell(sums, column, build);
  __syncthreads();
#pragma unroll 4
  for (int cell = threadIdx.x / 128 * 4 + threadIdx.x % 4; cell < 2 * column.bins; cell += THREADS / 32)
    if (int sum = cells[cell * 32 + own_bank]) atomic_add(out + cell, sum), cells[cell * 32 + own_bank] = 0;
  __syncthreads();
}

KERNEL(THREADS, 1024 / THREADS) build_narrow(Growth tree, Page page, RowLists lists, const float2* pairs, Histograms sums) {
  extern __shared__ __align__(16) int cells[];
  const Queue queue(tree, lists, FLUSH_ROWS);
  // The unit of work is one row of a half group.
  i64 units = queue.length * (page.n_lanes / 16);
  i64 share = max((units + gridDim.x - 1) / gridDim.x + 1, 1024ll) & -2;
  for (i64 at = blockIdx.x * share, end = min(units, at + share); at < end;) {
    const int first_lane = at / (2 * queue.length) * GROUP_LANES;
    const int paired = group_width(page.n_lanes, first_lane) == GROUP_LANES;
    const i64 origin = first_lane / 16 * queue.length, stop = min(end, origin + (queue.length << paired));
    FOR_BLOCK(i, 256 * 16) ((int4*)cells)[i] = make_int4(0, 0, 0, 0);
    __syncthreads();
    queue.visit((at - origin) >> paired, (stop - origin) >> paired, [&](int build, Span span, int first, int last) {
      if (paired) add_rows<1>(cells, tree, page, pairs, sums, first_lane, build, span, first, last);
      else add_rows<0>(cells, tree, page, pairs, sums, first_lane, build, span, first, last);
    });
    at = stop;
  }
}

DEVICE void add_globally(i64* cell, int2 pair) { atomic_add(cell, pair.x), atomic_add(cell + 1, pair.y); }

// Two-byte columns [first_column, first_column + n_columns), whose bins start at `starts` in shared
// memory. With no `shared_bins`, or too few rows to repay them, sums go straight to global memory.
KERNEL(1024) build_wide(Growth tree, Page page, RowLists lists, const float2* pairs, Histograms sums,
                        i64 first_column, i64 n_columns, const int* starts, i64 shared_bins) {
  extern __shared__ __align__(16) int cells[];
  const float g_scale = tree.rules->g_scale, h_scale = tree.rules->h_scale;
  const Column* columns = sums.columns + sums.n_columns - page.n_wide + first_column;
  const int per_row = min(n_columns, 32ll), rows_at_once = 1024 / per_row;
  FOR_BLOCK(i, 2 * shared_bins) cells[i] = 0;
  __syncthreads();
  Queue(tree, lists, 256).visit_share([&](int build, Span span, int first, int last) {
    bool in_shared = shared_bins && (last - first) * n_columns > shared_bins / 2;
    for (int c = threadIdx.x % per_row; c < n_columns && threadIdx.x < rows_at_once * per_row; c += per_row) {
      if (!columns[c].bins) continue;
      i64* out = first_cell(sums, columns[c], build);
      int* local = cells + 2 * starts[first_column + c];
#pragma unroll 2
      for (int i = first + threadIdx.x / per_row; i < last; i += rows_at_once) {
        int row = span.row(i), bin = page.wide[row * page.n_wide + first_column + c];
        int2 pair = fixed_point(pairs[row], g_scale, h_scale);
        if (bin == WIDE_MISSING) continue;
        if (!in_shared) {
          add_globally(out + 2 * bin, pair);
          continue;
        }
        Danger g(pair.x), h(pair.y);
        if (g.distance(atomicAdd(local + 2 * bin, pair.x)) < g.size) atomic_add(out + 2 * bin, carried(pair.x));
        if (h.distance(atomicAdd(local + 2 * bin + 1, pair.y)) < h.size) atomic_add(out + 2 * bin + 1, carried(pair.y));
      }
    }
    if (!in_shared) return;
    __syncthreads();
    for (int c = 0; c < n_columns; c++) {
      i64* out = first_cell(sums, columns[c], build);
      int* local = cells + 2 * starts[first_column + c];
      FOR_BLOCK(cell, 2 * columns[c].bins) if (int sum = local[cell]) atomic_add(out + cell, sum), local[cell] = 0;
    }
    __syncthreads();
  });
}

KERNEL(256) build_sparse(Growth tree, Page page, RowLists lists, const float2* pairs, Histograms sums) {
  const float g_scale = tree.rules->g_scale, h_scale = tree.rules->h_scale;
  Queue(tree, lists, 0).visit_share([&](int build, Span span, int first, int last) {
    for (int i = first + threadIdx.x / 32; i < last; i += 8) {
      int row = span.row(i);
      int2 pair = fixed_point(pairs[row], g_scale, h_scale);
      for (i64 at = page.row_start[row] + lane(); at < page.row_start[row + 1]; at += 32) {
        const Column& column = sums.columns[page.features[at]];
        if (column.bins) add_globally(first_cell(sums, column, build) + 2 * page.wide[at], pair);
      }
    }
  });
}
