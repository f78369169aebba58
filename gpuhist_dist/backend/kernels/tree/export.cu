// Converts finished trees to the columns of a stored tree, so that the host has only to slice them.
#include "records.cuh"

DEVICE bool is_finite(float value) { return fabsf(value) <= FLOAT_MAX; }

// A block takes a tree, and numbers its nodes level by level, whatever the order in which they were
// created. The row OUT_SOURCE is the queue of that search: the pool's node for each new number.
// `out` is int32 [row][tree][capacity], and starts as zeros.
KERNEL(1024) export_trees(const i64* pools, i64 pool_stride, const i64* all_categories, i64 category_stride,
                          i64 capacity, i64 category_words, int* out) {
  const Node* pool = (const Node*)(pools + blockIdx.x * pool_stride);
  const int* categories = (const int*)(all_categories + blockIdx.x * category_stride);
  auto cell = [&](i64 row, int node) -> int& { return out[(row * gridDim.x + blockIdx.x) * capacity + node]; };
  for (int first = 0, queued = 1; first < queued;) {
    const int number = first + threadIdx.x, end = min(queued, first + (int)blockDim.x);
    const int source = number < end ? cell(OUT_SOURCE, number) : 0;
    const Node& node = pool[source];
    const bool splits = number < end && node.left;
    int n_splits, left = queued + 2 * block_prefix((int)splits, n_splits);
    if (number < end) {
      const bool finite = is_finite(node.value) && (number || is_finite(node.cover));
      cell(OUT_LEFT, number) = splits ? left : -1;
      cell(OUT_FEATURE, number) = node.feature * splits;
      cell(OUT_VALUE, number) = __float_as_int(splits ? node.threshold : node.value);
      cell(OUT_WEIGHT, number) = __float_as_int(node.weight);
      cell(OUT_GAIN, number) = __float_as_int(node.gain * splits);
      cell(OUT_COVER, number) = __float_as_int(node.cover);
      cell(OUT_FLAGS, number) = MISSING_LEFT * (splits && node.missing_left) | BY_CATEGORY * (splits && node.bin < 0) | NOT_FINITE * !finite;
    }
    if (splits) cell(OUT_SOURCE, left) = node.left, cell(OUT_SOURCE, left + 1) = node.left + 1;
    if (splits && node.bin < 0)
      for (int word = 0; word < category_words; word++) cell(OUT_WORDS + word, number) = categories[source * category_words + word];
    first = end, queued += 2 * n_splits;
    __syncthreads();
  }
}
