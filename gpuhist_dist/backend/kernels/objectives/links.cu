// From margins to predictions, both [outputs, rows]. Softmax has a file of its own.
#include "common/elementary.cuh"

#ifndef LINK
#define LINK sigmoid32
#endif

DEVICE float step(float margin) { return margin > 0.f ? 1.f : 0.f; }

KERNEL(256) apply_link(const float* margins, i64 count, float* out) {
  FOR_EACH(i, count) out[i] = LINK(margins[i]);
}

KERNEL(256) sort_outputs(const float* margins, i64 rows, i64 outputs, float* out) {
  FOR_EACH(row, rows) {
    for (i64 k = 0; k < outputs; k++) {
      float value = margins[k * rows + row];
      i64 slot = k;
      for (; slot && out[(slot - 1) * rows + row] > value; slot--)
        out[slot * rows + row] = out[(slot - 1) * rows + row];
      out[slot * rows + row] = value;
    }
  }
}
