// Gradients of the losses that look at one margin and one label. LOSS names the one to compile.
#include "common/elementary.cuh"
#include "refits.cuh"

#ifndef LOSS
#define LOSS squared
#endif

constexpr float MIN_HESSIAN = 1e-16f;

DEVICE float2 scaled_if_positive(float gradient, float hessian, float label, float scale) {
  float factor = label == 1.f ? scale : 1.f;
  return make_float2(gradient * factor, hessian * factor);
}

DEVICE float2 squared(float margin, float label, float positive_scale) {
  return scaled_if_positive(margin - label, 1.f, label, positive_scale);
}

DEVICE float2 logistic(float margin, float label, float positive_scale) {
  float p = sigmoid32(margin);
  return scaled_if_positive(p - label, at_least(p * (1.f - p), MIN_HESSIAN), label, positive_scale);
}

DEVICE float2 gamma_deviance(float margin, float label, float positive_scale) {
  float ratio = label / exp32(margin);
  return scaled_if_positive(1.f - ratio, ratio, label, positive_scale);
}

DEVICE float2 squared_log(float margin, float label, float positive_scale) {
  margin = at_least(margin, -.999999f);
  float gap = log1p32(margin) - log1p32(label), shifted = margin + 1.f;
  float hessian = at_least((1.f - gap) / (shifted * shifted), 1e-6f);
  return scaled_if_positive(gap / shifted, hessian, label, positive_scale);
}

// The gradient of squared_log, with a hessian whose step never passes the label: above the label it is the
// secant's slope. A prediction near or below -1, where the log is undefined, gets a squared error instead.
DEVICE float2 squared_log_secant(float margin, float label, float positive_scale) {
  float residual = margin - label, shifted = margin + 1.f, target = label + 1.f;
  float gap = log1p32(residual / target), gradient = gap / shifted;
  float hessian = gap > 0.f ? gradient / residual : (1.f - gap) / (shifted * shifted);
  if (shifted < target * 0x1p-12f) hessian = 16.f / (target * target), gradient = hessian * residual;
  return scaled_if_positive(gradient, hessian, label, positive_scale);
}

DEVICE float2 pseudo_huber(float margin, float label, float slope) {
  float residual = margin - label, ratio = residual / slope;
  float square = 1.f + ratio * ratio, root = sqrtf(square);
  return make_float2(residual / root, 1.f / (square * root));
}

// The residual's sign, softened where the residual is within about `width` of zero.
DEVICE float2 absolute(float margin, float label, float width) {
  float ratio = at_most(at_least((margin - label) / width, -1e9f), 1e9f);
  return make_float2(ratio / sqrtf(1.f + ratio * ratio), 1.f);
}

DEVICE float2 pinball(float margin, float label, float alpha) {
  return make_float2(margin >= label ? 1.f - alpha : -alpha, 1.f);
}

DEVICE float2 asymmetric_squared(float margin, float label, float alpha) {
  float side = margin >= label ? 1.f - alpha : alpha;
  return make_float2(side * (margin - label), side);
}

DEVICE float2 poisson(float margin, float label, float max_step) {
  return make_float2(exp32(margin) - label, exp32(margin + max_step));
}

DEVICE float2 tweedie(float margin, float label, float power) {
  float observed = label * exp32((1.f - power) * margin), expected = exp32((2.f - power) * margin);
  return make_float2(expected - observed, (2.f - power) * expected - (1.f - power) * observed);
}

DEVICE float2 hinge(float margin, float label, float) {
  float sign = label * 2.f - 1.f;
  return margin * sign < 1.f ? make_float2(-sign, 1.f) : make_float2(0.f, MIN_HESSIAN);
}

KERNEL(256) pointwise_gradients(const float* margins, const float* labels, const float* weights,
                                float parameter, i64 rows, float2* gradients) {
  FOR_EACH(row, rows) {
    float weight = weights ? weights[row] : 1.f;
    float2 pair = LOSS(margins[row], labels[row], parameter);
    gradients[row] = make_float2(pair.x * weight, pair.y * weight);
  }
}

KERNEL(256) robust_gradients(const float* margins, const float* labels, const float* weights, float slope,
                             const RobustState* state, i64 rows, float2* gradients) {
  const bool newton = state->width == 0.;
  const float width = (float)state->width;
  FOR_EACH(row, rows) {
    float weight = weights ? weights[row] : 1.f;
    float2 pair = newton ? pseudo_huber(margins[row], labels[row], slope) : absolute(margins[row], labels[row], width);
    gradients[row] = make_float2(pair.x * weight, pair.y * weight);
  }
}
