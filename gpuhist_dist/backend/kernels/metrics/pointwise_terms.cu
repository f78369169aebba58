// Each row's term of a metric that is a weighted mean. TERM names the one to compile.
#include "common/elementary.cuh"

#ifndef TERM
#define TERM squared
#endif

constexpr float MIN_PROBABILITY = 1e-16f;

DEVICE float squared(float score, float label, float) { return (label - score) * (label - score); }
DEVICE float absolute(float score, float label, float) { return fabsf(label - score); }
DEVICE float root_absolute(float score, float label, float) { return sqrtf(fabsf(label - score)); }
DEVICE float relative(float score, float label, float) { return fabsf((label - score) / label); }
DEVICE float misclassified(float score, float label, float threshold) { return score > threshold ? 1.f - label : label; }
DEVICE float different(float score, float label, float) { return score == label ? 0.f : 1.f; }
DEVICE float negative_log(float score, float, float) { return -log32(at_least(score, MIN_PROBABILITY)); }

// Here and below, a score outside the loss's domain counts as one at its edge, not as NaN.
DEVICE float squared_log(float score, float label, float) {
  return squared(log1p32(at_least(score, -.999999f)), log1p32(label), 0.f);
}

DEVICE float cross_entropy(float score, float label, float) {
  return label * negative_log(score, 0.f, 0.f) + (1.f - label) * negative_log(1.f - score, 0.f, 0.f);
}

DEVICE float logit_cross_entropy(float margin, float label, float) {
  return label * softplus32(-margin) + (1.f - label) * softplus32(margin);
}

DEVICE float pseudo_huber(float score, float label, float slope) {
  float residual = label - score, ratio = residual / slope;
  return residual * residual / (sqrtf(1.f + ratio * ratio) + 1.f);
}

DEVICE float pinball(float score, float label, float alpha) {
  return (label >= score ? alpha : alpha - 1.f) * (label - score);
}

DEVICE float asymmetric_squared(float score, float label, float alpha) {
  return (score >= label ? 1.f - alpha : alpha) * squared(score, label, 0.f);
}

DEVICE float gamma_deviance(float score, float label, float) {
  float ratio = (label + 1e-6f) / (at_least(score, 0.f) + 1e-6f);
  return 2.f * (ratio - 1.f - log32(ratio));
}

DEVICE float gamma_likelihood(float score, float label, float) {
  score = at_least(score, 1e-6f);
  return label / score + log32(score);
}

DEVICE float tweedie(float score, float label, float power) {
  float log_score = log32(score <= 0.f ? MIN_PROBABILITY : score);
  return exp32((2.f - power) * log_score) / (2.f - power) -
         label * exp32((1.f - power) * log_score) / (1.f - power);
}

// Stirling's series, after a shift of 8 that makes four terms enough.
DEVICE double log_factorial(double count) {
  double x = count + 9., shift = 1.;
  for (int step = 1; step < 9; step++) shift *= count + step;
  double inverse = 1. / x, z = inverse * inverse;
  double series = inverse * (1. / 12. - z * (1. / 360. - z * (1. / 1260. - z * (1. / 1680.))));
  return (x - .5) * log64(x) - x + .9189385332046728 + series - log64(shift);
}

// In float64, because with large counts the three parts nearly cancel.
DEVICE float poisson(float score, float label, float) {
  double mean = at_least(score, MIN_PROBABILITY), count = label;
  return (float)(log_factorial(count) + mean - count * log64(mean));
}

KERNEL(256) pointwise_terms(const float* scores, const float* labels, float parameter, i64 rows, float* terms) {
  FOR_EACH(row, rows) terms[row] = TERM(scores[row], labels[row], parameter);
}
