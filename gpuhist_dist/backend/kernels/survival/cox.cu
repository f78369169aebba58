// Cox's partial likelihood, with Breslow's rule for ties. A negative time is a censored one.
// `at_risk` holds running sums of hazards, from the latest time to the earliest.
#include "common/elementary.cuh"

KERNEL(256) latest_first(const float* scores, i64 are_margins, const i64* order, i64 count, double* hazards) {
  FOR_EACH(i, count) {
    double score = scores[order[i]];
    hazards[count - 1 - i] = are_margins ? exp64(score) : score;
  }
}

KERNEL(256) event_shares(const float* times, const i64* order, const i64* outlasting,
                         const double* at_risk, i64 count, double* shares) {
  FOR_EACH(i, count) {
    i64 row = order[i];
    double share = times[row] > 0.f ? 1. / at_risk[outlasting[row]] : 0.;
    shares[i] = share, shares[count + i] = share * share;
  }
}

KERNEL(256) cox_gradients(const float* margins, const float* times, const float* weights,
                          const i64* outlasted, const double* shares, i64 count, i64 rows,
                          float2* gradients) {
  FOR_EACH(row, rows) {
    double hazard = exp64(margins[row]), weight = weights ? weights[row] : 1.f;
    double expected = hazard * shares[outlasted[row]];
    double hessian = at_least(expected - hazard * hazard * shares[count + outlasted[row]], 0.);
    gradients[row] = make_float2((float)((expected - (times[row] > 0.f ? 1. : 0.)) * weight),
                                 (float)(hessian * weight));
  }
}

KERNEL(256) cox_terms(const float* hazards, const float* times, const i64* outlasting,
                      const double* at_risk, i64 rows, float* terms) {
  FOR_EACH(row, rows)
    terms[row] = times[row] > 0.f ? (float)log64(at_risk[outlasting[row]] / hazards[row]) : 0.f;
}
