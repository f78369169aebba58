// Curves over all rows, from the highest score to the lowest, with weights as integers.
#include "metrics/precision_recall.cuh"

constexpr int ROW_BITS = 31;

// The next two kernels give each block the same run of consecutive positions, in whole tiles.
DEVICE i64 run_length(i64 rows) { return ((rows + gridDim.x - 1) / gridDim.x + 1023) / 1024 * 1024; }

// totals: [block][positives | negatives]
KERNEL(1024) split_weights(const i64* keys, const float* labels, i64 positive_class, const float* weights,
                           double weight_scale, i64 rows, i64* positives, i64* negatives, i64* totals) {
  const i64 length = run_length(rows), end = min((blockIdx.x + 1) * length, rows);
  i64 sums[2] = {}, total;
  for (i64 i = blockIdx.x * length + threadIdx.x; i < end; i += 1024) {
    i64 row = keys[i] & 0x7fffffff;
    double weight = (weights ? weights[row] : 1.f) * weight_scale;
    float share = positive_class < 0 ? labels[row] : labels[row] == (float)positive_class ? 1.f : 0.f;
    i64 positive = __double2ll_rn(weight * share);
    sums[0] += positives[i] = positive, sums[1] += negatives[i] = __double2ll_rn(weight) - positive;
  }
#pragma unroll
  for (int side = 0; side < 2; side++) {
    block_prefix(sums[side], total);
    if (!threadIdx.x) totals[2 * blockIdx.x + side] = total;
  }
}

KERNEL(1024) accumulate_weights(i64 rows, i64* positives, i64* negatives, const i64* totals) {
  const i64 length = run_length(rows), end = min((blockIdx.x + 1) * length, rows);
  for (int side = 0; side < 2; side++) {
    i64 *values = side ? negatives : positives, earlier = 0, before, in_tile;
    FOR_BLOCK(block, blockIdx.x) earlier += totals[2 * block + side];
    block_prefix(earlier, before);
    for (i64 tile = blockIdx.x * length; tile < end; tile += 1024, before += in_tile) {
      i64 i = tile + threadIdx.x, own = i < end ? values[i] : 0, sum = block_prefix(own, in_tile) + own;
      if (i < end) values[i] = before + sum;
    }
  }
}

DEVICE bool ends_tie(const i64* keys, i64 i, i64 rows) {
  return i + 1 == rows || keys[i + 1] >> ROW_BITS != keys[i] >> ROW_BITS;
}

// The last position with a higher score than position i, or -1.
DEVICE i64 before_tie(const i64* keys, i64 i) {
  if (!i || keys[i - 1] >> ROW_BITS != keys[i] >> ROW_BITS) return i - 1;
  i64 low = -1, high = i;
  while (high - low > 1) {
    i64 middle = (low + high) / 2;
    if (keys[middle] >> ROW_BITS == keys[i] >> ROW_BITS) high = middle;
    else low = middle;
  }
  return low;
}

KERNEL(256) curve_area(const i64* keys, const i64* positives, const i64* negatives, i64 rows,
                       i64 precision_recall, i64* result) {
  i64 all_positives = positives[rows - 1], all_negatives = negatives[rows - 1], sum = 0;
  if (!blockIdx.x && !threadIdx.x) result[1] = all_positives, result[2] = all_negatives;
  if (!all_positives || !all_negatives) return;
  FOR_EACH(i, rows) {
    if (!ends_tie(keys, i, rows)) continue;
    i64 before = before_tie(keys, i);
    i64 true_positives = before < 0 ? 0 : positives[before], false_positives = before < 0 ? 0 : negatives[before];
    double tied_positives = (double)(positives[i] - true_positives), tied_negatives = (double)(negatives[i] - false_positives);
    double area = precision_recall ? step_area((double)true_positives, (double)false_positives, tied_positives, tied_negatives)
                                   : (true_positives + .5 * tied_positives) * (tied_negatives / all_negatives);
    sum += __double2ll_rn(area / all_positives * 0x1p60);
  }
  sum = warp_sum(sum);
  if (!lane() && sum) atomic_add(result, sum);
}

// Doubles that are not negative order as their bits do, so an integer atomicMax finds the best.
KERNEL(256) best_ams(const i64* keys, const i64* positives, const i64* negatives, double weight_scale,
                              i64 begin, i64 end, i64 only_between_ties, u64* best) {
  double top = 0.;
  FOR_EACH(step, end - begin) {
    i64 i = begin + step;
    if (only_between_ties && !ends_tie(keys, i, end + 1)) continue;
    double signal = positives[i] / weight_scale, background = negatives[i] / weight_scale + 10.;
    top = at_least(top, 2. * ((signal + background) * log1p64(signal / background) - signal));
  }
  if (top > 0.) atomicMax(best, (u64)__double_as_longlong(sqrt(top)));
}
