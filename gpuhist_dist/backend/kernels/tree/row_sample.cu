// Row sampling. A row that is left out gets a gradient and hessian of zero, and is never listed.
#include "common/random.cuh"
#include "records.cuh"

// In double, where the squares cannot overflow.
DEVICE float magnitude(float2 pair) { return (float)sqrt((double)pair.x * pair.x + 0.1 * pair.y * pair.y); }

KERNEL(256) sample_uniformly(const TreeParams* params, const float2* gpairs, i64 n_rows, i64 first_row,
                             float2* sampled) {
  i64 key = params->row_key;
  float share = params->subsample;
  FOR_EACH(row, n_rows) {
    // A product, so that a gradient that is not finite shows even in a row left out.
    float kept = uniform(key, first_row + row) < share ? 1.f : 0.f;
    float2 pair = gpairs[row];
    sampled[row] = make_float2(pair.x * kept, pair.y * kept);
  }
}

KERNEL(256) count_magnitudes(const float2* gpairs, i64 n_rows, i64* counts) {
  __shared__ u32 local[MAGNITUDE_BUCKETS];
  FOR_BLOCK(bucket, MAGNITUDE_BUCKETS) local[bucket] = 0;
  __syncthreads();
  FOR_EACH(row, n_rows) atomicAdd(local + (__float_as_uint(magnitude(gpairs[row])) >> 19) % MAGNITUDE_BUCKETS, 1u);
  __syncthreads();
  FOR_BLOCK(bucket, MAGNITUDE_BUCKETS) if (local[bucket]) atomic_add(counts + bucket, local[bucket]);
}

// A row is kept with probability min(1, magnitude / threshold). This finds the threshold at which
// those add up to the sample size: 4 for magnitudes 1, 1, 2 and 8 and a sample of 2, since 1/4 +
// 1/4 + 1/2 + 1 = 2. Each row counts as the middle of its bucket.
KERNEL(32) find_keep_threshold(const TreeParams* params, const i64* counts, float* threshold) {
  i64 above = 0;
  for (int bucket = lane(); bucket < MAGNITUDE_BUCKETS; bucket += 32) above += counts[bucket];
  above = warp_sum(above);
  double below = 0, solution = 0;
  for (int first = 0; first < MAGNITUDE_BUCKETS; first += 32) {
    i64 mine = counts[first + lane()];
    for (u32 filled = __ballot_sync(ALL_LANES, mine); filled; filled &= filled - 1) {
      int bucket = first + __ffs(filled) - 1;
      i64 count = __shfl_sync(ALL_LANES, mine, bucket - first);
      double middle = bucket ? __uint_as_float(bucket << 19 | 1 << 18) : 0.f;
      above -= count, below += middle * count;
      double wanted = params->sample_size - above;
      if (wanted > 0 && middle <= below / wanted) solution = below / wanted;
    }
  }
  if (lane() == 0) *threshold = solution;
}

// A kept row is scaled up by the inverse of its chance, so sums stay unbiased.
KERNEL(256) sample_by_gradient(const TreeParams* params, const float* threshold, const float2* gpairs,
                               i64 n_rows, i64 first_row, float2* sampled) {
  i64 key = params->row_key;
  float keep_all_above = *threshold;
  FOR_EACH(row, n_rows) {
    float2 pair = gpairs[row];
    float size = magnitude(pair), chance = size < keep_all_above ? size / keep_all_above : 1.f;
    sampled[row] = uniform(key, first_row + row) < chance ? make_float2(pair.x / chance, pair.y / chance)
                                                          : make_float2(0.f, 0.f);
  }
}
