// The area under one step of a precision-recall curve, times the weight of all positives.
// Within the step, which holds tied scores, positives and negatives arrive in proportion.
#include "common/elementary.cuh"

DEVICE double step_area(double positives_before, double negatives_before, double positives, double negatives) {
  if (positives == 0.) return 0.;
  double before = positives_before + negatives_before, precision = positives / (positives + negatives);
  if (before == 0.) return precision * positives;
  double surplus = positives_before - precision * before;
  return precision * (positives + surplus * log1p64((positives + negatives) / before));
}
