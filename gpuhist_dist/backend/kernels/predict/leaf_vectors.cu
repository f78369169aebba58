// Adds the leaves that rows have reached to their margins, where some trees have vector leaves.
#include "common/common.cuh"

// Neighbouring threads take a row's outputs, and so read one leaf's values side by side.
// `spans` is [tree][first value | first output | outputs], and a tree's values are [node][output].
KERNEL(256) add_leaf_vectors(const float* leaves, i64 n_rows, i64 n_trees, const i64* spans, const float* values,
                             i64 n_outputs, float* margins, i64 stride) {
  FOR_EACH(cell, n_rows * n_outputs) {
    const i64 row = cell / n_outputs, output = cell % n_outputs;
    float sum = margins[output * stride + row];
#pragma unroll 4
    for (int tree = 0; tree < n_trees; tree++) {
      const i64* span = spans + 3 * tree;
      const u32 own = output - span[1], width = span[2];
      if (own < width) sum += values[span[0] + (u64)(u32)leaves[row * n_trees + tree] * width + own];
    }
    margins[output * stride + row] = sum;
  }
}
