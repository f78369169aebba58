// Moves the shared histograms of 16 << SHIFT lanes to global memory. histogram.cu has their layout.
#include "tree/builds.cuh"

#ifndef SHORT_SUMS
#define SHORT_SUMS 1
#endif
#ifndef BUNDLES
#define BUNDLES 1
#endif
constexpr int TABLE_CELLS = 256 * 2 * 32, CELLS_EACH = TABLE_CELLS / THREADS;

// The nth of the columns that share `first`'s lane.
DEVICE const Column& in_bundle(const Histograms& hist, const Column& first, int nth) {
  return nth ? hist.columns[first.first_other + nth - 1] : first;
}

DEVICE void clear_columns(const Histograms& hist, int first_lane, int n_lanes, int build) {
  for (int index = first_lane + threadIdx.x / 32; index < first_lane + n_lanes; index += THREADS / 32) {
    const Column column = hist.columns[index];
    longlong2* out = (longlong2*)first_cell(hist, column, build);
    for (int bin = lane(); bin < column.bins; bin += 32) out[bin] = make_longlong2(0, 0);
    if (!lane()) hist.short_in_built[build * hist.n_columns + index] = false;
  }
}

template <int SHIFT>
DEVICE void clear_tables(int* cells) {
#pragma unroll
  for (int k = 0; k < (SHIFT / 2 + 1) * CELLS_EACH / 4; k++) ((int4*)cells)[k * THREADS + threadIdx.x] = make_int4(0, 0, 0, 0);
  __syncthreads();
}

// A column lies in one bank, but a warp must read 32 of its sums at once to write them as one run. So
// sum number n of column c first moves to bank c ^ n % 32.
DEVICE void spread_over_banks(int* table) {
  int sums[CELLS_EACH];
#pragma unroll
  for (int k = 0; k < CELLS_EACH; k++) sums[k] = table[k * THREADS + threadIdx.x];
  __syncwarp();
#pragma unroll
  for (int k = 0; k < CELLS_EACH; k++) table[k * THREADS + (threadIdx.x ^ threadIdx.x / 32)] = sums[k];
}

// A thread's view of a lane after that: [k] is the g (in an even thread) or h of byte 16 k + thread / 2.
template <int SHIFT>
struct LaneSums {
  const int* cells;
  int first;
  DEVICE LaneSums(const int* cells, int index) : cells(cells), first(index / 32 * TABLE_CELLS + 32 * lane() + (index % 32 ^ lane())) {}
  DEVICE i64 operator[](int k) const { return (i64)cells[first + k * THREADS] + (SHIFT ? 0 : cells[(first ^ 16) + k * THREADS]); }
};

// A bundle's shared histogram is by the value of its whole byte, and a bin of one of its columns is
// the sum over the bytes that have this bin in the column's bits. For a column in bits 3 and 4, each
// thread adds over the byte's bits 5 to 7, and the warp then over bits 0 to 2.
template <int SHIFT>
DEVICE void flush_bundled(const LaneSums<SHIFT>& sums, const Column& column, i64* out) {
  const int bits = column.mask << column.shift, own_high = bits >> 4, other_high = own_high ^ 15, low = lane() / 2;
  // (x - mask) & mask is the next number that has only bits of the mask, and finally 0.
  int own = 0, other = 0;
  do {
    i64 sum = 0;
    do sum += sums[own | other];
    while ((other = (other - other_high) & other_high));
#pragma unroll
    for (int bit = 1; bit < 16; bit *= 2)
      if (!(bits & bit)) sum += __shfl_xor_sync(ALL_LANES, sum, 2 * bit);
    const int bin = (own << 4 | low) >> column.shift;
    if (!(low & ~bits) && bin < column.bins && sum) atomic_add(out + 2 * bin + lane() % 2, sum);
  } while ((own = (own - own_high) & own_high));
}

// A warp takes a column at a time. The `only_writer` stores its sums, as short ones if it may.
template <int SHIFT>
DEVICE void flush_tables(int* cells, const Histograms& hist, int first_lane, int build, bool only_writer) {
  constexpr int LANES = 16 << SHIFT, MAX_IN_BUNDLE = BUNDLES ? 8 : 1;
  for (int table = 0; table <= SHIFT / 2; table++) spread_over_banks(cells + table * TABLE_CELLS);
  __syncthreads();
#pragma unroll 1
  for (int task = threadIdx.x / 32; task < LANES * MAX_IN_BUNDLE; task += THREADS / 32) {
    // Bundles are in adjacent lanes, so the stagger gives their columns to different warps.
    const int nth = task / LANES, index = (task + 5 * nth) % LANES;
    const Column& first = hist.columns[first_lane + index];
    if (nth > first.n_others) continue;
    const Column column = in_bundle(hist, first, nth);
    const LaneSums<SHIFT> sums(cells, index);
    i64* out = first_cell(hist, column, build);
    const int n_own = (2 * column.bins - lane() + 31) / 32;
    if (BUNDLES && first.n_others) {
      flush_bundled(sums, column, out);
    } else if (SHORT_SUMS && only_writer) {
#pragma unroll
      for (int k = 0; k < CELLS_EACH; k++)
        if (k < n_own) ((int*)out)[32 * k + lane()] = sums[k];
      if (!lane()) hist.short_in_built[build * hist.n_columns + first_lane + index] = true;
    } else {
#pragma unroll
      for (int k = 0; k < CELLS_EACH; k++) {
        const i64 sum = sums[k];
        if (k < n_own && only_writer) out[32 * k + lane()] = sum;
        else if (k < n_own && sum) atomic_add(out + 32 * k + lane(), sum);
      }
    }
  }
}
