// Sums the gradients of the rows in each leaf of a finished tree, in fixed point.
#include "common/common.cuh"

// `sums` is [node][g | h]. The first `n_shared` of its words are summed in shared memory first.
KERNEL(256) sum_by_leaf(const float* leaves, const float2* gpairs, i64 n_rows, double g_scale, double h_scale,
                        i64 n_shared, i64* sums) {
  extern __shared__ i64 local[];
  FOR_BLOCK(word, n_shared) local[word] = 0;
  __syncthreads();
  FOR_EACH(row, n_rows) {
    const int word = 2 * (int)leaves[row];
    const float2 pair = gpairs[row];
    const i64 g = __double2ll_rn(pair.x * g_scale), h = __double2ll_rn(pair.y * h_scale);
    if (word < n_shared) atomic_add(local + word, g), atomic_add(local + word + 1, h);
    else atomic_add(sums + word, g), atomic_add(sums + word + 1, h);
  }
  __syncthreads();
  FOR_BLOCK(word, n_shared)
  if (local[word]) atomic_add(sums + word, local[word]);
}
