// The choices that the absolute and the pseudo-Huber loss make in each round: see objectives/robust.py.
#include "common/lookup.cuh"
#include "refits.cuh"

constexpr int LIMBS = 32, SUM_WORDS = LIMBS + 3, BYTES = LIMBS + 8;
// In slopes. A Newton step on a residual of r slopes is 1 + r^2 times too long, which the default
// eta of 0.3 can absorb up to about here.
constexpr double MAX_NEWTON_RESIDUAL = 2.5;
// A loss this many times its lowest so far shows that Newton steps have overshot all the same.
constexpr double MAX_LOSS_GROWTH = 1.1;

// A sum of exact_sum.cu, of terms that are not negative, rounded once. With the carries passed on,
// each limb is a byte. The top eight are converted, with their last bit set if any below them is.
DEVICE double rounded_sum(const i64* limbs) {
  if (limbs[LIMBS] || limbs[LIMBS + 2]) return limbs[LIMBS + 2] ? not_a_number() : infinity();
  u8 bytes[BYTES];
  u64 carry = 0, top_bytes = 0;
  int lowest = 0;
#pragma unroll
  for (int k = 0; k < BYTES; k++, carry >>= 8) {
    if (k < LIMBS) carry += limbs[k];
    if ((bytes[k] = carry & 255)) lowest = max(k - 7, 0);
  }
#pragma unroll
  for (int k = 0; k < BYTES; k++) {
    if (k < lowest) top_bytes |= bytes[k] != 0;
    else if (k < lowest + 8) top_bytes |= (u64)bytes[k] << 8 * (k - lowest);
  }
  return (double)top_bytes * __longlong_as_double((i64)(8 * lowest - 149 + 1023) << 52);
}

KERNEL(32) choose_width(const i64* sums, double total_weight, double slope, i64 tests_tail,
                        i64 outputs, RobustState* states) {
  FOR_EACH(output, outputs) {
    RobustState& state = states[output];
    double root = rounded_sum(sums + 2 * output * SUM_WORDS) / total_weight, typical = root * root;
    double loss = rounded_sum(sums + (2 * output + 1) * SUM_WORDS) / total_weight;
    // A loss far below slope^2 is quadratic, where Newton steps are exact.
    bool grew = loss > MAX_LOSS_GROWTH * state.lowest_loss && loss > slope * slope / 100;
    // The typical residual overlooks a heavy tail, on which Newton steps are slow.
    bool far = typical > MAX_NEWTON_RESIDUAL * slope || (tests_tail && loss > 2 * slope * slope);
    if (state.width != 0. || grew || far) state.width = slope > typical ? slope : typical;
    if (loss < state.lowest_loss) state.lowest_loss = loss;
  }
}

KERNEL(128) follow_gradient(TreeState tree, const RobustState* state, double slope, i64 leaves, LeafSearch* searches) {
  if (state->width > slope) return;
  FOR_EACH(leaf, leaves) {
    LeafSearch& search = searches[leaf];
    if (search.total && fabs(search.step) <= slope) search.step = tree.nodes[leaf].value * slope / tree.params->eta;
  }
}
