// Cox's partial likelihood, with Breslow's rule for ties. A negative time is a censored one.
// `order` lists the rows by time. `n_not_earlier[row]` counts the other rows whose time is not earlier,
// and `n_not_later[row]` those whose time is not later. `at_risk` holds running sums of hazards from the
// latest time to the earliest, so at_risk[n_not_earlier[row]] is the hazard of the row's risk set.
#include "common/elementary.cuh"

KERNEL(256) hazards_by_falling_time(const float* scores, i64 are_margins, const i64* order, i64 count, double* hazards) {
  FOR_EACH(i, count) {
    double score = scores[order[i]];
    hazards[count - 1 - i] = are_margins ? exp64(score) : score;
  }
}

KERNEL(256) inverse_risks(const float* times, const i64* order, const i64* n_not_earlier,
                          const double* at_risk, i64 count, double* inverses) {
  FOR_EACH(i, count) {
    i64 row = order[i];
    double inverse = times[row] > 0.f ? 1. / at_risk[n_not_earlier[row]] : 0.;
    inverses[i] = inverse, inverses[count + i] = inverse * inverse;
  }
}

KERNEL(256) cox_gradients(const float* margins, const float* times, const float* weights,
                          const i64* n_not_later, const double* inverses, i64 count, i64 rows,
                          float2* gradients) {
  FOR_EACH(row, rows) {
    double hazard = exp64(margins[row]), weight = weights ? weights[row] : 1.f;
    double expected = hazard * inverses[n_not_later[row]];
    double hessian = at_least(expected - hazard * hazard * inverses[count + n_not_later[row]], 0.);
    gradients[row] = make_float2((float)((expected - (times[row] > 0.f ? 1. : 0.)) * weight),
                                 (float)(hessian * weight));
  }
}

KERNEL(256) cox_terms(const float* hazards, const float* times, const i64* n_not_earlier,
                      const double* at_risk, i64 rows, float* terms) {
  FOR_EACH(row, rows)
    terms[row] = times[row] > 0.f ? (float)log64(at_risk[n_not_earlier[row]] / hazards[row]) : 0.f;
}
