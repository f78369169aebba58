// The arithmetic of one output of a vector leaf. Its twin does the same operations in the same order.
//
// `min_child_weight` is tested on all outputs together, so one of them may have no hessian in a child.
#include "splits/gain.cuh"
#include "vectors.cuh"

DEVICE Sums sums_of(const OutputSums& output) { return {output.g, output.h}; }

// The children's weights. If they are in the wrong order for a monotone feature, both get the one
// weight that is best for the two together, since other outputs may still gain from the split.
DEVICE float2 child_weights(const ScaledParams& scaled, const OutputSums& parent, Sums left, int direction) {
  const float low = leaf_weight(scaled, left, parent.lower, parent.upper);
  const float high = leaf_weight(scaled, sums_of(parent) - left, parent.lower, parent.upper);
  if (!(direction > 0 ? low > high : direction < 0 && low < high)) return make_float2(low, high);
  ScaledParams two_leaves = scaled;
  two_leaves.reg_lambda *= 2.f, two_leaves.reg_alpha *= 2.f;
  const float pooled = leaf_weight(two_leaves, sums_of(parent), parent.lower, parent.upper);
  return make_float2(pooled, pooled);
}

DEVICE void split_sums(const ScaledParams& scaled, const OutputSums parent, Sums left, int direction,
                       OutputSums& left_child, OutputSums& right_child) {
  const float2 weights = child_weights(scaled, parent, left, direction);
  const float middle = 0.5f * (weights.x + weights.y);
  left_child = {left.g, left.h, direction < 0 ? middle : parent.lower, direction > 0 ? middle : parent.upper};
  right_child = {parent.g - left.g, parent.h - left.h, direction > 0 ? middle : parent.lower, direction < 0 ? middle : parent.upper};
}

DEVICE float unbounded_score(const ScaledParams& scaled, Sums sums) { return sums.h > 0 ? best_score(scaled, sums) : 0.f; }

DEVICE float own_score(const ScaledParams& scaled, const OutputSums& node) {
  if (!scaled.bounded) return unbounded_score(scaled, sums_of(node));
  return score_at(scaled, sums_of(node), leaf_weight(scaled, sums_of(node), node.lower, node.upper));
}

DEVICE float children_score(const ScaledParams& scaled, const OutputSums& parent, Sums left, int direction) {
  const Sums right = sums_of(parent) - left;
  if (!scaled.bounded) return unbounded_score(scaled, left) + unbounded_score(scaled, right);
  const float2 weights = child_weights(scaled, parent, left, direction);
  return score_at(scaled, left, weights.x) + score_at(scaled, right, weights.y);
}
