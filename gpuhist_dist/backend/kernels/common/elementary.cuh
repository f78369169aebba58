// exp and log from + - * / alone, so that every device gives the same bits. Each is within two
// units in the last place. The twins in elementary_cpu.py must do the same steps in the same order.
#include "common/common.cuh"

// Adding one of these rounds to a whole number n, and leaves the exponent field of 2**n in the
// lowest bits of the sum.
constexpr float ROUNDER32 = 12582912.f + 127.f;
constexpr double ROUNDER64 = 6755399441055744. + 1023.;
// ln 2 in two parts, of which the first is short enough to be multiplied without rounding.
constexpr float LN2_HIGH32 = 0x1.62e4p-1f, LN2_LOW32 = 0x1.7f7d1cp-20f;
constexpr double LN2_HIGH64 = 0x1.62e42feep-1, LN2_LOW64 = 0x1.a39ef35793c76p-33;

// Unlike fmaxf and fminf, these let a NaN in `value` through.
template <class T>
DEVICE T at_least(T value, T low) { return value < low ? low : value; }
template <class T>
DEVICE T at_most(T value, T high) { return value > high ? high : value; }

DEVICE float exp32(float x) {
  x = at_most(at_least(x, -104.f), 89.f);
  float n = x * 1.442695041f + ROUNDER32 - ROUNDER32;
  float r = x - n * LN2_HIGH32 - n * LN2_LOW32;
  float series = 1.f / 720.f + r * (1.f / 5040.f);
  series = 1.f / 24.f + r * (1.f / 120.f + r * series);
  series = 1.f + (r + r * r * (.5f + r * (1.f / 6.f + r * series)));
  // 2**n goes in as two factors, because it may itself be too large or too small for a float.
  float half = n * .5f + ROUNDER32, rest = n - (half - ROUNDER32) + ROUNDER32;
  return series * __uint_as_float(__float_as_uint(half) << 23) *
         __uint_as_float(__float_as_uint(rest) << 23);
}

DEVICE float log32(float x) {
  bool denormal = x < 0x1p-126f;
  // With this offset the mantissa comes out between the square roots of 1/2 and 2.
  u32 bits = __float_as_uint(denormal ? x * 0x1p24f : x) + 0x4afb0du;
  float n = (float)(int)(bits >> 23) - (denormal ? 151.f : 127.f);
  float f = __uint_as_float((bits & 0x7fffffu) + 0x3f3504f3u) - 1.f;
  float s = f / (2.f + f), z = s * s;
  float series = z * (2.f / 3.f + z * (2.f / 5.f + z * (2.f / 7.f + z * (2.f / 9.f))));
  float result = n * LN2_HIGH32 + (f - (s * (f - series) - n * LN2_LOW32));
  float special = x == 0.f ? -infinity() : x > 0.f ? x : __uint_as_float(0x7fc00000u);
  return x > 0.f && x <= FLOAT_MAX ? result : special;
}

DEVICE float log1p32(float x) {
  float sum = 1.f + x;
  return sum == 1.f ? x : log32(sum) * (x / (sum - 1.f));
}

DEVICE float sigmoid32(float x) { return 1.f / (1.f + exp32(-x)); }
DEVICE float softplus32(float x) { return at_least(x, 0.f) + log1p32(exp32(-fabsf(x))); }

DEVICE double exp64(double x) {
  x = at_most(at_least(x, -746.), 710.);
  double n = x * 1.4426950408889634 + ROUNDER64 - ROUNDER64;
  double r = x - n * LN2_HIGH64 - n * LN2_LOW64, series = 1.;
#pragma unroll
  for (int term = 13; term > 0; term--) series = 1. + r * (1. / term) * series;
  double half = n * .5 + ROUNDER64, rest = n - (half - ROUNDER64) + ROUNDER64;
  return series * __longlong_as_double((i64)((u64)__double_as_longlong(half) << 52)) *
         __longlong_as_double((i64)((u64)__double_as_longlong(rest) << 52));
}

DEVICE double log64(double x) {
  if (!(x > 0. && x < (double)infinity())) return x == 0. ? -(double)infinity() : sqrt(x);
  bool denormal = x < 0x1p-1022;
  i64 bits = __double_as_longlong(denormal ? x * 0x1p54 : x) + 0x95f619980c433ll;
  double n = (double)(bits >> 52) - (denormal ? 1077. : 1023.);
  double f = __longlong_as_double((bits & 0xfffffffffffffll) + 0x3fe6a09e667f3bcdll) - 1.;
  double s = f / (2. + f), z = s * s, series = 0.;
#pragma unroll
  for (int odd = 21; odd > 1; odd -= 2) series = z * (2. / odd + series);
  return n * LN2_HIGH64 + (f - (s * (f - series) - n * LN2_LOW64));
}

DEVICE double log1p64(double x) {
  double sum = 1. + x;
  return sum == 1. ? x : log64(sum) * (x / (sum - 1.));
}
