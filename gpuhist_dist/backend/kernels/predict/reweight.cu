// Changes the weights of some trees in margins that are kept in fixed point: see training/dropout.py.
#include "predict/walk.cuh"

// `weights` is [tree][before | shown | after].
KERNEL(THREADS) reweight_trees(RawRows rows, PackedForest forest, i64 tile_size, i64 patch_bits, const float* weights,
                               float scale, float unit, FixedPointMargins margins, i64 first_row) {
  extern __shared__ i64 team_sums[];  // [shown | after][thread]
  const int tile_rows = tile_size, bits = __ffs(tile_rows) - 1, teams = THREADS >> bits;
  const int tile_row = threadIdx.x & (tile_rows - 1), team = threadIdx.x >> bits;
  float* tile = (float*)(team_sums + (teams > 1) * 2 * THREADS);

  for (i64 first = (i64)blockIdx.x << bits; first < rows.n_rows; first += (i64)gridDim.x << bits) {
    int count = min((i64)tile_rows, rows.n_rows - first);
    i64 row = first + min(tile_row, count - 1);
    if (TILED) {
      __syncthreads();
      load_tile(rows, forest, first, count, bits, patch_bits, tile);
      __syncthreads();
    }
    auto read = [&](PackedNode node) { return tested_value(rows, forest, row, tile + tile_row, tile_rows, node); };

    for (int output = 0; output < forest.n_outputs; output++) {
      const int end = tile_row < count ? forest.output_starts[output + 1] : 0;
      i64 shown = 0, after = 0;  // changes to the sum
      for (int tree = forest.output_starts[output] + team * IN_FLIGHT; tree < end; tree += teams * IN_FLIGHT) {
        u32 at[IN_FLIGHT];
        float values[IN_FLIGHT];
#pragma unroll
        for (int k = 0; k < IN_FLIGHT; k++) at[k] = forest.roots[min(tree + k, end - 1)];
        descend(forest, read, at, values);
#pragma unroll
        for (int k = 0; k < IN_FLIGHT; k++) {
          if (tree + k >= end) break;
          auto term = [&](int which) { return __float2ll_rn(values[k] * weights[3 * (tree + k) + which] * scale); };
          shown += term(1) - term(0), after += term(2) - term(0);
        }
      }
      if (teams > 1) {
        __syncthreads();
        team_sums[threadIdx.x] = shown, team_sums[THREADS + threadIdx.x] = after;
        __syncthreads();
        for (int other = tile_row + tile_rows; !team && other < THREADS; other += tile_rows)
          shown += team_sums[other], after += team_sums[THREADS + other];
      }
      if (team || tile_row >= count) continue;
      const i64 cell = output * margins.n_rows + first_row + row, sum = margins.sums[cell];
      margins.sums[cell] = sum + after;
      margins.values[cell] = margins.starts[cell] + (float)(sum + shown) * unit;
    }
  }
}
