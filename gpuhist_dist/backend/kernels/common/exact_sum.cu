// Sums of float32 terms with no rounding, so that their order cannot matter. The total is a long
// integer whose limb i counts units of 2^(8i - 149). A term's mantissa goes to one limb: 1.0 is
// 2^23 * 2^(126 - 149), so limb 126 / 8 = 15 gets 2^23 << 6. Three more count +inf, -inf and NaN.
#include "common/common.cuh"

constexpr int LIMBS = 32, THREADS = 128;

// Each thread has its own column of limbs, because 64-bit shared atomics are slow.
KERNEL(THREADS) exact_sum(const float* terms, const float* weights, i64 count, i64* sum) {
  __shared__ i64 limbs[LIMBS + 3][THREADS];
  for (int limb = 0; limb < LIMBS + 3; limb++) limbs[limb][threadIdx.x] = 0;
  FOR_EACH(i, count) {
    u32 bits = __float_as_uint(weights ? terms[i] * weights[i] : terms[i]);
    int exponent = bits >> 23 & 255, fraction = bits & 0x7fffff, negative = bits >> 31;
    if (exponent == 255) {
      limbs[LIMBS + (fraction ? 2 : negative)][threadIdx.x]++;
      continue;
    }
    int shift = max(exponent, 1) - 1;
    i64 digits = (i64)(exponent ? fraction | 0x800000 : fraction) << (shift & 7);
    limbs[shift >> 3][threadIdx.x] += negative ? -digits : digits;
  }
  __syncthreads();
  for (int limb = threadIdx.x / 32; limb < LIMBS + 3; limb += THREADS / 32) {
    i64 total = 0;
    for (int thread = lane(); thread < THREADS; thread += 32) total += limbs[limb][thread];
    total = warp_sum(total);
    if (lane() == 0 && total) atomic_add(sum + limb, total);
  }
}
