// Several expectiles that cannot cross: the first margin is the lowest, and each further margin
// is, through a softplus, the gap to the next.
#include "common/elementary.cuh"

constexpr float MIN_GAP = 1e-6f;

KERNEL(256) cumulative_softplus(const float* margins, i64 rows, i64 outputs, float* out) {
  FOR_EACH(row, rows) {
    float expectile = out[row] = margins[row];
    for (i64 k = 1; k < outputs; k++) out[k * rows + row] = expectile += MIN_GAP + softplus32(margins[k * rows + row]);
  }
}

KERNEL(256) expectile_chain_rule(const float* margins, i64 rows, i64 outputs, float gap_scale,
                                 float hessian_scale, float2* gradients) {
  FOR_EACH(row, rows) {
    float gradient = 0.f, hessian = 0.f;
    for (i64 k = outputs - 1; k >= 0; k--) {
      float2 own = gradients[k * rows + row];
      gradient += own.x, hessian += own.y;
      float slope = k ? sigmoid32(margins[k * rows + row]) : 1.f, scale = k ? gap_scale : 1.f;
      gradients[k * rows + row] = make_float2(slope * gradient * scale, slope * slope * hessian * scale * hessian_scale);
    }
  }
}
