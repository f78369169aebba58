// The gradients of all outputs, [output][row], on their way to one tree: sampling and projection.
#include "common/common.cuh"

// In double, where the squares cannot overflow.
KERNEL(256) find_norms(const float2* gpairs, i64 n_outputs, i64 n_rows, float2* norms) {
  FOR_EACH(row, n_rows) {
    double g = 0, h = 0;
#pragma unroll 4
    for (int output = 0; output < n_outputs; output++) {
      const float2 pair = gpairs[output * n_rows + row];
      g += (double)pair.x * pair.x, h += (double)pair.y * pair.y;
    }
    norms[row] = make_float2((float)sqrt(g), (float)sqrt(h));
  }
}

KERNEL(256) follow_sample(const float2* gpairs, i64 n_outputs, i64 n_rows, const float2* norms,
                          const float2* sampled_norms, float2* sampled) {
  FOR_EACH(row, n_rows) {
    const float2 before = norms[row], after = sampled_norms[row];
    const float factor = before.x > before.y ? after.x / before.x : before.y > 0.f ? after.y / before.y : 0.f;
#pragma unroll 4
    for (int output = 0; output < n_outputs; output++) {
      const float2 pair = gpairs[output * n_rows + row];
      sampled[output * n_rows + row] = make_float2(pair.x * factor, pair.y * factor);
    }
  }
}

// Projected output blockIdx.y takes every gridDim.y-th entry of `order`.
KERNEL(256) project_gradients(const float2* gpairs, i64 n_outputs, i64 n_rows, const i64* order, float h_factor,
                              float2* projected) {
  FOR_EACH(row, n_rows) {
    float g = 0.f, h = 0.f;
#pragma unroll 4
    for (int place = blockIdx.y; place < n_outputs; place += gridDim.y) {
      const i64 entry = order[place];
      const float2 pair = gpairs[(entry >> 1) * n_rows + row];
      g += entry & 1 ? -pair.x : pair.x, h += pair.y;
    }
    projected[blockIdx.y * n_rows + row] = make_float2(g, h * h_factor);
  }
}
