// Walks raw rows down a packed forest, for their margins or their leaves. Where teams of threads share
// a row, the first team adds the leaf values in the order of the trees, which keeps the float sum the same.
#include "predict/walk.cuh"

// With `leaves`, writes [row][tree] there. Otherwise adds to margins[output * stride + row].
KERNEL(THREADS) walk_forest(RawRows rows, PackedForest forest, i64 tile_size, i64 patch_bits, float* margins,
                            i64 stride, float* leaves) {
  extern __shared__ float shared[];
  const int tile_rows = tile_size, bits = __ffs(tile_rows) - 1, teams = THREADS >> bits;
  const int tile_row = threadIdx.x & (tile_rows - 1), team = threadIdx.x >> bits;
  float* leaf_values = shared;  // [tree of this pass][row]
  float* tile = shared + (teams > 1) * THREADS * IN_FLIGHT;

  for (i64 first = (i64)blockIdx.x << bits; first < rows.n_rows; first += (i64)gridDim.x << bits) {
    int count = min((i64)tile_rows, rows.n_rows - first);
    i64 row = first + min(tile_row, count - 1);
    if (TILED) {
      __syncthreads();
      load_tile(rows, forest, first, count, bits, patch_bits, tile);
      __syncthreads();
    }
    auto read = [&](PackedNode node) { return tested_value(rows, forest, row, tile + tile_row, tile_rows, node); };
    bool adds = !leaves && !team && tile_row < count;

    for (int output = 0; output < forest.n_outputs; output++) {
      int end = forest.output_starts[output + 1];
      float sum = adds ? margins[output * stride + row] : 0.f;
      for (int pass = forest.output_starts[output]; pass < end; pass += teams * IN_FLIGHT) {
        int first_tree = pass + team * IN_FLIGHT;
        u32 at[IN_FLIGHT];
        float values[IN_FLIGHT] = {};
#pragma unroll
        for (int k = 0; k < IN_FLIGHT; k++) at[k] = forest.roots[min(first_tree + k, end - 1)];
        if (first_tree < end && tile_row < count) descend(forest, read, at, values);

        if (leaves) {
#pragma unroll
          for (int k = 0; k < IN_FLIGHT; k++)
            if (first_tree + k < end && tile_row < count)
              leaves[row * forest.n_trees + forest.numbers[first_tree + k]] =
                  (float)(at[k] - forest.roots[first_tree + k]);
        } else if (teams == 1) {
#pragma unroll
          for (int k = 0; k < IN_FLIGHT; k++)
            if (first_tree + k < end) sum += values[k];
        } else {
          __syncthreads();
#pragma unroll
          for (int k = 0; k < IN_FLIGHT; k++) leaf_values[((team * IN_FLIGHT + k) << bits) + tile_row] = values[k];
          __syncthreads();
          int walked = adds ? min(teams * IN_FLIGHT, end - pass) : 0;
#pragma unroll 4
          for (int tree = 0; tree < walked; tree++) sum += leaf_values[(tree << bits) + tile_row];
        }
      }
      if (adds) margins[output * stride + row] = sum;
    }
  }
}
