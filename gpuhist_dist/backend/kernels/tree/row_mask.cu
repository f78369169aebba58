// A mask chooses some of a shard's rows, such as a fold's. Their gradients and margins are stored
// without gaps, while the bins are those of all rows. These kernels move values between the two.
#include "common/common.cuh"
#include "records.cuh"

// A row's position among the chosen ones, or -1. A word covers 32 rows: its lower half has a bit for
// each, and its upper half counts the chosen rows before them. If word 2 is 50 << 32 | 0b1101, rows
// 64, 66 and 67 are at 50, 51 and 52.
DEVICE i64 position_of(const u64* mask, i64 row) {
  const u64 word = mask[row / 32];
  const u32 bit = 1u << row % 32;
  return word & bit ? (i64)(word >> 32) + __popc((u32)word & (bit - 1)) : -1;
}

KERNEL(256) spread_gradients(const u64* mask, const float2* gpairs, i64 n_rows, float2* spread) {
  FOR_EACH(row, n_rows) {
    const i64 position = position_of(mask, row);
    spread[row] = position < 0 ? make_float2(0.f, 0.f) : gpairs[position];
  }
}

KERNEL(256) pick_leaves(TreeState tree, const u64* mask, const int* all_leaves, i64 n_rows, float* margins, int* leaves) {
  FOR_EACH(row, n_rows) {
    const i64 position = position_of(mask, row);
    if (position < 0) continue;
    if (margins) margins[position] += tree.nodes[all_leaves[row]].value;
    else leaves[position] = all_leaves[row];
  }
}
