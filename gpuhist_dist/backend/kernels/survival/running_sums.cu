// Running sums of doubles in one fixed order of additions, which the CPU twin repeats: sum each chunk,
// take running sums of the chunks' totals in the same way, and add those to the later chunks.
#include "common/common.cuh"

constexpr int CHUNK = 32;

KERNEL(256) sum_chunks(double* values, i64 count, double* totals) {
  FOR_EACH(chunk, (count + CHUNK - 1) / CHUNK) {
    double sum = 0.;
    for (i64 i = chunk * CHUNK; i < min((chunk + 1) * CHUNK, count); i++) values[i] = sum += values[i];
    totals[chunk] = sum;
  }
}

KERNEL(256) add_earlier_chunks(double* values, i64 count, const double* running_totals) {
  FOR_EACH(i, count - CHUNK) values[i + CHUNK] += running_totals[i / CHUNK];
}
