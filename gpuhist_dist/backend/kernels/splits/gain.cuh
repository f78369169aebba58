// The arithmetic of leaves and splits, in fixed-point units. Its twin does the same operations in
// the same order.
#include "records.cuh"

struct Sums {
  i64 g, h;
};
DEVICE Sums operator+(Sums a, Sums b) { return {a.g + b.g, a.h + b.h}; }
DEVICE Sums operator-(Sums a, Sums b) { return {a.g - b.g, a.h - b.h}; }
DEVICE bool is_empty(Sums sums) { return !(sums.g | sums.h); }
DEVICE Sums from_lane(Sums sums, int source) {
  return {__shfl_sync(ALL_LANES, sums.g, source), __shfl_sync(ALL_LANES, sums.h, source)};
}

// A positive hessian never rounds to zero.
DEVICE int2 fixed_point(float2 pair, float g_scale, float h_scale) {
  int h = __float2int_rn(pair.y * h_scale);
  return make_int2(__float2int_rn(pair.x * g_scale), pair.y > 0.f ? max(h, 1) : h);
}

DEVICE float soft_threshold(float g, float alpha) { return fmaxf(g - alpha, 0.f) + fminf(g + alpha, 0.f); }

DEVICE float leaf_weight(const ScaledParams& scaled, Sums sums, float lower, float upper) {
  float weight = sums.h > 0 ? -soft_threshold(sums.g, scaled.reg_alpha) / ((float)sums.h + scaled.reg_lambda) : 0.f;
  return weight < lower ? lower : weight > upper ? upper : weight;
}

// Twice the reduction in loss that a leaf gives, at the best weight or at a given one.
DEVICE float best_score(const ScaledParams& scaled, Sums sums) {
  float g = soft_threshold(sums.g, scaled.reg_alpha);
  return g * g / ((float)sums.h + scaled.reg_lambda);
}
DEVICE float score_at(const ScaledParams& scaled, Sums sums, float weight) {
  float linear = (float)sums.g * weight + scaled.reg_alpha * fabsf(weight);
  return -(2.f * linear + ((float)sums.h + scaled.reg_lambda) * weight * weight);
}

// What a candidate needs to know of the node that it would split.
struct Parent {
  Sums total;
  float score, lower, upper;
  DEVICE Parent(const Node& node) : total{node.g, node.h}, score(node.score), lower(node.lower), upper(node.upper) {}
};

// 0 for an illegal split.
DEVICE float split_gain(const ScaledParams& scaled, const Parent& parent, Sums left, int direction) {
  Sums right = parent.total - left;
  if (left.h < scaled.min_h || right.h < scaled.min_h) return 0.f;
  if (!scaled.bounded) return best_score(scaled, left) + best_score(scaled, right) - parent.score;
  float low = leaf_weight(scaled, left, parent.lower, parent.upper);
  float high = leaf_weight(scaled, right, parent.lower, parent.upper);
  if (direction > 0 ? low > high : direction < 0 && low < high) return 0.f;
  return score_at(scaled, left, low) + score_at(scaled, right, high) - parent.score;
}

// Orders one feature's candidates of positive gain as integers: by gain, then missing values right
// before left, then the lowest threshold if they go right and the highest if left. The low word of
// position 3 is 0xfffffffc with missing values right, and 3 with them left.
DEVICE u64 candidate_key(float gain, int missing_left, int position) {
  return (u64)__float_as_uint(gain) << 32 | (u32)(missing_left ? position : ~position);
}

// The one total order of splits: gain, the lower feature, then as above.
DEVICE bool beats(const Split& a, const Split& b) {
  if (a.gain != b.gain) return a.gain > b.gain;
  if (a.feature != b.feature) return a.feature < b.feature;
  return candidate_key(0.f, a.missing_left, a.bin) > candidate_key(0.f, b.missing_left, b.bin);
}

DEVICE bool may_use(const TreeState& tree, int item, int feature) {
  return !tree.allowed || tree.allowed[item * tree.n_features + feature];
}

// Sets the weight and score too, for which `lower` and `upper` must be set.
DEVICE void set_sums(const ScaledParams& scaled, Node& node, Sums sums) {
  node.g = sums.g, node.h = sums.h;
  node.weight = leaf_weight(scaled, sums, node.lower, node.upper);
  node.score = scaled.bounded ? score_at(scaled, sums, node.weight) : sums.h > 0 ? best_score(scaled, sums) : 0.f;
}
