// Takes raw rows down the trees of a packed forest.
//
// A block copies a tile of rows to shared memory. With few columns it holds a row for each thread.
// With many it holds fewer, so the threads form teams that take different trees.
#include "predict/forest.cuh"

#ifndef TILED
#define TILED 1
#endif

constexpr int THREADS = 1024, IN_FLIGHT = 4, LOADS_IN_FLIGHT = 8;

// A slot is one of the columns that the forest tests. The tile is [slot][row], so a warp's rows are
// in different banks whichever columns they test. A warp loads a patch 2^patch_bits columns wide: 8
// columns of 4 rows from a row-major matrix, which uses every byte of the 32 that a load fetches.
// With 32 rows and 3 patch bits, cells 0-7 are slots 0-7 of row 0, cells 8-15 those of row 1, and cell
// 256 is slot 8 of row 0. A column-major matrix has no patch bits: cells 0-31 are slot 0 of every row.
DEVICE void load_tile(const RawRows& rows, const PackedForest& forest, i64 first, int count, int tile_bits,
                      int patch_bits, float* tile) {
  int patch = (1 << patch_bits) - 1, slots = forest.n_slots;
  int cells = ((slots + patch) & ~patch) << tile_bits;
  for (int begin = threadIdx.x; begin < cells; begin += THREADS * LOADS_IN_FLIGHT) {
    float values[LOADS_IN_FLIGHT];
    int targets[LOADS_IN_FLIGHT];
#pragma unroll
    for (int k = 0; k < LOADS_IN_FLIGHT; k++) {
      int cell = begin + k * THREADS, row = cell >> patch_bits & ((1 << tile_bits) - 1);
      int slot = (cell >> tile_bits & ~patch) | (cell & patch);
      targets[k] = slot < slots ? slot << tile_bits | row : -1;
      // Clamped rather than skipped, so that no branch comes between the loads.
      i64 column = __ldg(forest.columns + min(slot, slots - 1));
      values[k] = __ldg(rows.values + (first + min(row, count - 1)) * rows.row_stride + column * rows.column_stride);
    }
#pragma unroll
    for (int k = 0; k < LOADS_IN_FLIGHT; k++)
      if (targets[k] >= 0) tile[targets[k]] = values[k];
  }
}

// The value that a node tests, of the row whose cells in the tile start at `cells`.
//
// Bit operations limit the speed. A test is slot << 2 above two flags, so masking those off gives
// 4 * slot, and one multiply-add then gives the byte address.
DEVICE float tested_value(const RawRows& rows, const PackedForest& forest, i64 row, const float* cells, int tile_rows,
                          PackedNode node) {
  if (TILED) return *(const float*)((const char*)cells + (test_of(node) & ~3) * tile_rows);
  return value_at(rows, row, forest.columns[slot_of(node)]);
}

// Several trees at once, since each step waits for a node and then for a value.
template <class Read>
DEVICE void descend(const PackedForest& forest, Read read, u32 (&at)[IN_FLIGHT], float (&values)[IN_FLIGHT]) {
  const PackedNode* nodes = (const PackedNode*)forest.nodes;
  for (;;) {
    PackedNode node[IN_FLIGHT];
    u32 moving = 0;
#pragma unroll
    for (int k = 0; k < IN_FLIGHT; k++) node[k] = nodes[at[k]];
#pragma unroll
    for (int k = 0; k < IN_FLIGHT; k++) {
      moving |= WIDE ? jump_of(node[k]) : node[k].test;
      values[k] = __uint_as_float(node[k].operand);
    }
    if (!moving) return;
#pragma unroll
    for (int k = 0; k < IN_FLIGHT; k++) {
      u32 jump = jump_of(node[k]);
      bool right = goes_right(node[k], forest.sets, read(node[k]));
      at[k] += jump + min(jump, (u32)right);
    }
  }
}
