// Histograms of this step's builds from two-byte bins: a page's wide columns, or a sparse page.
#include "tree/builds.cuh"

DEVICE void add_globally(i64* cell, int2 pair) { atomic_add(cell, pair.x), atomic_add(cell + 1, pair.y); }

constexpr int FLUSH_ROWS = 1024;  // flushing wide columns takes as long as adding this many rows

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
// A thread keeps to OWN_COLUMNS columns, which share the work on a row's gradient, and loads several
// rows before it adds any.
KERNEL(THREADS) build_wide(TreeState tree, Page page, RowLists lists, const float2* gpairs, Histograms hist,
                           i64 first_column, i64 n_columns, const int* starts, i64 shared_bins) {
  extern __shared__ __align__(16) int cells[];
  constexpr int OWN_COLUMNS = 2, EACH = 4, UNUSED = -1;
  const float g_scale = tree.scaled->g_scale, h_scale = tree.scaled->h_scale;
  const Column* columns = hist.columns + page.n_lanes + first_column;
  const int per_row = min((n_columns + OWN_COLUMNS - 1) / OWN_COLUMNS, 32ll), rows_at_once = THREADS / per_row;
  const SharedSums sums(cells, shared_bins);
  __syncthreads();
  WorkList(tree, lists, hist, FLUSH_ROWS).visit_share([&](int build, NodeRows span, int first, int last) {
    const bool in_shared = shared_bins && (last - first) * n_columns > shared_bins / 4;
    for (int c = threadIdx.x % per_row; c < n_columns && threadIdx.x < rows_at_once * per_row; c += OWN_COLUMNS * per_row) {
      int start[OWN_COLUMNS];
#pragma unroll
      for (int j = 0, own = c; j < OWN_COLUMNS; j++, own += per_row) start[j] = own < n_columns && columns[own].bins ? starts[first_column + own] : UNUSED;
      for (int i = first + threadIdx.x / per_row; i < last; i += EACH * rows_at_once) {
        int rows[EACH], bins[EACH][OWN_COLUMNS];
        float2 pairs[EACH];
#pragma unroll
        for (int k = 0; k < EACH; k++) rows[k] = span.row(min(i + k * rows_at_once, last - 1));
#pragma unroll
        for (int k = 0; k < EACH; k++) {
          const u16* row = page.wide + (u64)(u32)rows[k] * (u32)page.n_wide + first_column + c;
          pairs[k] = gpairs[rows[k]];
#pragma unroll
          for (int j = 0; j < OWN_COLUMNS; j++) bins[k][j] = start[j] == UNUSED ? WIDE_MISSING : row[j * per_row];
        }
#pragma unroll
        for (int k = 0; k < EACH; k++) {
          if (i + k * rows_at_once >= last) break;
          const int2 pair = fixed_point(pairs[k], g_scale, h_scale);
#pragma unroll
          for (int j = 0; j < OWN_COLUMNS; j++) {
            if (bins[k][j] == WIDE_MISSING) continue;
            auto global_cell = [&] { return first_cell(hist, columns[c + j * per_row], build) + 2 * bins[k][j]; };
            if (in_shared) sums.add(start[j] + bins[k][j], pair, global_cell);
            else add_globally(global_cell(), pair);
          }
        }
      }
    }
    if (!in_shared) return;
    __syncthreads();
    const int teams = min(n_columns, 32ll), team = THREADS / teams & -32;  // whole warps flush a column
    for (int c = threadIdx.x / team; c < n_columns && threadIdx.x < team * teams; c += teams)
      sums.flush(starts[first_column + c], columns[c].bins, first_cell(hist, columns[c], build), threadIdx.x % team, team);
    __syncthreads();
  });
}

// The first `shared_bins` of a histogram are summed in shared memory, where a table says at which of
// them each of the first `n_tabled` features starts. All others go straight to global memory.
KERNEL(THREADS) build_sparse(TreeState tree, Page page, RowLists lists, const float2* gpairs, Histograms hist,
                             i64 shared_bins, i64 n_tabled) {
  extern __shared__ __align__(16) int cells[];
  constexpr int PER_ROW = 8, ROWS_AT_ONCE = THREADS / PER_ROW, EACH = 4, NOT_SHARED = -1, LONG_ROW = 256;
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
    // This thread's part of the entries [begin, end), which `threads` threads share.
    auto add_entries = [&](i64 begin, i64 end, int2 pair, int threads) {
      for (i64 at = begin + threadIdx.x % threads; at < end; at += EACH * threads) {
        int features[EACH], bins[EACH];
#pragma unroll
        for (int k = 0; k < EACH; k++) {
          const i64 entry = min(at + k * threads, end - 1);
          features[k] = page.features[entry], bins[k] = page.wide[entry];
        }
#pragma unroll
        for (int k = 0; k < EACH; k++) {
          if (at + k * threads >= end) break;
          const Column& column = hist.columns[features[k]];
          auto global_cell = [&] { return first_cell(hist, column, build) + 2 * bins[k]; };
          const int start = features[k] < n_tabled ? starts[features[k]] : NOT_SHARED;
          if (start != NOT_SHARED) sums.add(start + bins[k], pair, global_cell);
          else if (column.bins) add_globally(global_cell(), pair);
        }
      }
    };
    // A row's entries take three dependent loads, so its number and its bounds are fetched ahead.
    int i = first + threadIdx.x / PER_ROW, row = span.row(min(i, last - 1));
    i64 next_begin, next_end;
    float2 next_pair;
    auto fetch = [&] {
      next_begin = page.row_start[row], next_end = page.row_start[row + 1], next_pair = gpairs[row];
      row = span.row(min(i + ROWS_AT_ONCE, last - 1));
    };
    for (fetch(); i - lane() / PER_ROW < last;) {
      const i64 begin = next_begin, end = i < last ? next_end : begin;
      const int2 pair = fixed_point(next_pair, g_scale, h_scale);
      i += ROWS_AT_ONCE;
      fetch();
      // A long row would keep the rest of its warp waiting, so all of them share it.
      const bool is_long = end - begin > LONG_ROW;
      if (!is_long) add_entries(begin, end, pair, PER_ROW);
      for (u32 owners = __ballot_sync(ALL_LANES, is_long && lane() % PER_ROW == 0); owners; owners &= owners - 1) {
        const int owner = __ffs(owners) - 1;
        const int2 shared_pair = make_int2(__shfl_sync(ALL_LANES, pair.x, owner), __shfl_sync(ALL_LANES, pair.y, owner));
        add_entries(__shfl_sync(ALL_LANES, begin, owner), __shfl_sync(ALL_LANES, end, owner), shared_pair, 32);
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
