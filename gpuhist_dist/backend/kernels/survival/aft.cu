// Accelerated failure time: log(time) = margin + scale * noise, and each time is known to lie
// between two bounds. In float64, because a narrow interval's probability is a small difference.
#include "common/elementary.cuh"

#ifndef DISTRIBUTION
#define DISTRIBUTION normal
#endif

// The noise's distribution at z: its CDF, survival function and density, and the first and the negated
// second derivative of the log density.
struct Point { double below, above, density, slope, curvature; };

DEVICE Point normal(double z) {
  double a = fabs(z), density = exp64(-.5 * z * z) * .3989422804014327, tail;
  if (a < 2.5) {
    double series = 1.;
#pragma unroll
    for (int odd = 53; odd > 1; odd -= 2) series = 1. + a * a * (1. / odd) * series;
    tail = .5 - density * a * series;
  } else {  // Laplace's continued fraction
    double upper = a, lower = 1.;
    for (int k = 40; k > 0; k--) {
      double next = a * upper + k * lower;
      lower = upper, upper = next;
    }
    tail = density * (lower / upper);
  }
  return {z < 0. ? tail : 1. - tail, z < 0. ? 1. - tail : tail, density, -z, 1.};
}

DEVICE Point logistic(double z) {
  double odds = exp64(z), above = 1. / (1. + odds), below = odds * above;
  return {below, above, below * above, above - below, 2. * below * above};
}

DEVICE Point extreme(double z) {
  double w = exp64(z), above = exp64(-w);
  return {w < 1e-5 ? w * (1. - .5 * w) : 1. - above, above, w * above, 1. - w, w};
}

// The z of a time. It is clamped to +-700, beyond which no probability is left, so that a bound of 0 or
// infinity needs no case of its own.
DEVICE double standardised(float time, float margin, double scale) {
  return at_most(at_least((log64(at_least(time, 0.f)) - margin) / scale, -700.), 700.);
}

struct Likelihood { double value, gradient, hessian; };

DEVICE Likelihood likelihood_of(float margin, float lower, float upper, double scale) {
  double z = standardised(lower, margin, scale);
  Point low = DISTRIBUTION(z);
  if (lower == upper) return {low.density / (scale * lower), low.slope, low.curvature};
  Point high = DISTRIBUTION(standardised(upper, margin, scale));
  double probability = z > 0. ? low.above - high.above : high.below - low.below;
  // Deep in a tail, an interval acts like its nearer end.
  if (probability < 1e-280) return {probability, z > 0. ? low.slope : high.slope, z > 0. ? low.curvature : high.curvature};
  double gradient = (high.density - low.density) / probability;
  return {probability, gradient, gradient * gradient - (high.density * high.slope - low.density * low.slope) / probability};
}

KERNEL(128) aft_gradients(const float* margins, const float* lower, const float* upper,
                          const float* weights, double scale, i64 rows, float2* gradients) {
  FOR_EACH(row, rows) {
    Likelihood own = likelihood_of(margins[row], lower[row], upper[row], scale);
    float weight = weights ? weights[row] : 1.f;
    gradients[row] = make_float2((float)at_most(at_least(own.gradient / scale, -15.), 15.) * weight,
                                 (float)at_most(at_least(own.hessian / (scale * scale), 1e-16), 15.) * weight);
  }
}

KERNEL(128) aft_terms(const float* margins, const float* lower, const float* upper, double scale,
                      i64 rows, float* terms) {
  FOR_EACH(row, rows)
    terms[row] = (float)-log64(at_least(likelihood_of(margins[row], lower[row], upper[row], scale).value, 1e-12));
}

KERNEL(128) within_bounds(const float* margins, const float* lower, const float* upper, i64 rows, float* terms) {
  FOR_EACH(row, rows) {
    double time = exp64(margins[row]);
    terms[row] = time >= lower[row] && time <= upper[row] ? 1.f : 0.f;
  }
}
