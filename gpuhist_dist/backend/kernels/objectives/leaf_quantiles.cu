// Radix selection of a quantile of the residuals in every leaf at once, a few bits at a time.
// A leaf looks for two neighbouring order statistics, between which the quantile is interpolated.
//
// Each pass counts the next digit of the residuals that match the digits found so far. In decimal: to find
// the 3rd smallest of 12, 31, 35, 47, the first digits count {1: 1, 3: 2, 4: 1}, so the prefix is 3 and
// the 2nd of its values is wanted. The second digits of 31 and 35 then give 35.
#include "common/common.cuh"

struct Search { i64 prefix[2], wanted[2], total; };

// While a leaf's two searches have the same prefix, they share the first one's counts.
KERNEL(256) count_digits(const float* labels, const float* margins, const float* weights, double weight_scale,
                         const int* leaves, i64 rows, const Search* searches, i64 shift, i64 bits,
                         i64* counts) {
  FOR_EACH(row, rows) {
    i64 key = float_to_key(labels[row] - margins[row]) >> shift, leaf = leaves[row];
    int side = key >> bits != searches[leaf].prefix[0];
    if (key >> bits != searches[leaf].prefix[side]) continue;
    atomic_add(counts + ((2 * leaf + side) << bits) + (key & ((1 << bits) - 1)),
               weights ? __double2ll_rn(weights[row] * weight_scale) : 1);
  }
}

KERNEL(32) choose_digits(const i64* counts, double alpha, i64 weighted, i64 shift, i64 bits,
                         i64 leaves, Search* searches) {
  FOR_EACH(leaf, leaves) {
    Search search = searches[leaf];
    const i64* own = counts + (2 * leaf << bits);
    int digits = 1 << bits, apart = search.prefix[0] != search.prefix[1];
    if (shift + bits == 32) {
      for (int digit = 0; digit < digits; digit++) search.total += own[digit];
      for (int side = 0; side < 2; side++) {
        double order_statistic = weighted ? ceil(alpha * search.total) : floor(alpha * (search.total + 1)) + side;
        search.wanted[side] = max(min((i64)order_statistic, search.total), 1ll);
      }
    }
    for (int side = 0; side < 2; side++) {
      const i64* row = own + side * apart * digits;
      int digit = 0;
      while (digit < digits - 1 && row[digit] < search.wanted[side]) search.wanted[side] -= row[digit++];
      search.prefix[side] = search.prefix[side] << bits | digit;
    }
    searches[leaf] = search;
  }
}
