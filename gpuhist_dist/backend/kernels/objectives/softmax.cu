// Everything that reads a row across its classes. Scores are [classes, rows], so a warp's loads
// are contiguous, and a row's later passes find its scores in the cache.
#include "common/elementary.cuh"

struct Normaliser {
  float largest, total;
  DEVICE Normaliser(const float* row_margins, i64 rows, int classes) : largest(row_margins[0]), total(0.f) {
    for (int k = 1; k < classes; k++) largest = at_least(largest, row_margins[k * rows]);
    for (int k = 0; k < classes; k++) total += exp32(row_margins[k * rows] - largest);
  }
  DEVICE float probability(float margin) const { return exp32(margin - largest) / total; }
};

KERNEL(256) probabilities(const float* margins, i64 rows, i64 classes, float* out) {
  FOR_EACH(row, rows) {
    Normaliser normaliser(margins + row, rows, classes);
    for (int k = 0; k < classes; k++) out[k * rows + row] = normaliser.probability(margins[k * rows + row]);
  }
}

KERNEL(256) softmax_gradients(const float* margins, const float* labels, const float* weights,
                              i64 rows, i64 classes, float2* gradients) {
  FOR_EACH(row, rows) {
    Normaliser normaliser(margins + row, rows, classes);
    float label = labels[row], weight = weights ? weights[row] : 1.f;
    for (int k = 0; k < classes; k++) {
      float p = normaliser.probability(margins[k * rows + row]);
      gradients[k * rows + row] = make_float2((label == (float)k ? p - 1.f : p) * weight,
                                              at_least(2.f * p * (1.f - p), 1e-16f) * weight);
    }
  }
}

KERNEL(256) best_class(const float* scores, i64 rows, i64 classes, float* out) {
  FOR_EACH(row, rows) {
    int best = 0;
    float largest = scores[row];
    for (int k = 1; k < classes; k++)
      if (scores[k * rows + row] > largest) largest = scores[k * rows + row], best = k;
    out[row] = (float)best;
  }
}

KERNEL(256) true_class_score(const float* scores, const float* labels, i64 rows, float* out) {
  FOR_EACH(row, rows) out[row] = scores[(i64)labels[row] * rows + row];
}

// Each lane has its own totals, so that a common class is not one contended address.
KERNEL(256) class_totals(const float* labels, const float* weights, double weight_scale, i64 rows, i64* totals) {
  FOR_EACH(row, rows)
    atomic_add(totals + (i64)labels[row] * 32 + row % 32, __double2ll_rn((weights ? weights[row] : 1.f) * weight_scale));
}
