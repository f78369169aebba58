// Finds the first value that breaks a rule, so that an error can name its row.
#include "common/common.cuh"

KERNEL(256) first_outside(const float* values, float low, float high, i64 whole,
                          const float* ceilings, i64 count, u64* first) {
  FOR_EACH(i, count) {
    float value = values[i];
    if (value >= low && value <= high && (!whole || floorf(value) == value) &&
        (!ceilings || value <= ceilings[i]))
      continue;
    atomicMin(first, (u64)i);
    return;
  }
}
