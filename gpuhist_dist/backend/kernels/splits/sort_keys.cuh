// Sorts integers with all threads of a block.
#include "common/common.cuh"

// A bitonic network whose every step is ascending, so it needs no padding to a power of two.
DEVICE void sort_keys(i64* keys, int count) {
  for (int size = 2; size < 2 * count; size *= 2)
    for (int stride = size / 2; stride; stride /= 2) {
      FOR_BLOCK(pair, (count + 2 * stride - 1) / (2 * stride) * stride) {
        int low = 2 * pair - (pair & (stride - 1)), high = low ^ (stride == size / 2 ? size - 1 : stride);
        if (high >= count) continue;
        i64 a = keys[low], b = keys[high];
        if (b < a) keys[low] = b, keys[high] = a;
      }
      __syncthreads();
    }
}
