// Radix selection of a quantile of the residuals in every leaf at once, a few bits at a time.
// A leaf looks for two neighbouring order statistics, between which the quantile is interpolated.
//
// Each pass counts the next digit of the residuals that match the digits found so far. In decimal: to find
// the 3rd smallest of 12, 31, 35, 47, the first digits count {1: 1, 3: 2, 4: 1}, so the prefix is 3 and
// the 2nd of its values is wanted. The second digits of 31 and 35 then give 35.
#include "records.cuh"
#include "refits.cuh"

constexpr int SLOT_BITS = 12;

// While a leaf's two searches have the same prefix, they share the first one's counts.
//
// Most residuals have the same few leading digits, and global atomics on one cell take turns. So a
// block counts in a hash table first, where a slot serves the first cell to claim it. Weights would
// need 64-bit shared atomics, which are slow.
KERNEL(1024) count_digits(const float* labels, const float* margins, const float* weights, double weight_scale,
                          const int* leaves, i64 rows, const LeafSearch* searches, i64 shift, i64 bits,
                          i64* counts) {
  __shared__ int cells[1 << SLOT_BITS], block_counts[1 << SLOT_BITS];
  FOR_BLOCK(slot, 1 << SLOT_BITS) cells[slot] = -1, block_counts[slot] = 0;
  __syncthreads();
  FOR_EACH(row, rows) {
    i64 key = float_to_key(labels[row] - margins[row]) >> shift, leaf = leaves[row];
    int side = key >> bits != searches[leaf].low;
    if (side && key >> bits != searches[leaf].high) continue;
    const i64 cell = ((2 * leaf + side) << bits) + (key & ((1 << bits) - 1));
    const int slot = (u32)cell * 0x9e3779b1u >> (32 - SLOT_BITS);
    const int owner = weights || cell >> 31 ? -2 : atomicCAS(cells + slot, -1, (int)cell);
    if (owner == -1 || owner == cell) atomicAdd(block_counts + slot, 1);
    else atomic_add(counts + cell, weights ? __double2ll_rn(weights[row] * weight_scale) : 1);
  }
  __syncthreads();
  FOR_BLOCK(slot, 1 << SLOT_BITS) if (block_counts[slot]) atomic_add(counts + cells[slot], block_counts[slot]);
}

// Appends the digit whose count holds `rank`. The warp's lanes take consecutive runs of digits.
DEVICE void append_digit(const i64* counts, int bits, i64& prefix, i64& rank) {
  const int digits = 1 << bits, each = max(digits / 32, 1), first = lane() * each;
  const int end = min(first + each, digits - 1);
  i64 own = 0, skipped = 0;
  for (int digit = first; digit < end; digit++) own += counts[digit];
  i64 before = warp_prefix(own) - own;
  int passed = 0;
  while (first + passed < end && before + skipped + counts[first + passed] < rank) skipped += counts[first + passed++];
  prefix = prefix << bits | warp_sum(passed), rank -= warp_sum(skipped);
}

KERNEL(128) choose_digits(i64* counts, double alpha, i64 weighted, i64 shift, i64 bits, i64 leaves,
                          LeafSearch* searches) {
  FOR_EACH_WARP(leaf, leaves) {
    LeafSearch search = searches[leaf];
    i64* own = counts + (2 * leaf << bits);
    const int digits = 1 << bits;
    if (shift + bits == 32) {
      for (int digit = lane(); digit < digits; digit += 32) search.total += own[digit];
      search.total = warp_sum(search.total);
      i64 rank = weighted ? ceil(alpha * search.total) : floor(alpha * (search.total + 1));
      search.low_rank = max(min(rank, search.total), 1ll);
      search.high_rank = max(min(rank + !weighted, search.total), 1ll);
    }
    if (!search.total) continue;
    append_digit(own + (search.low != search.high) * digits, bits, search.high, search.high_rank);
    append_digit(own, bits, search.low, search.low_rank);
    for (int cell = lane(); cell < 2 * digits; cell += 32) own[cell] = 0;
    if (!shift) {
      double low = key_to_float(search.low), high = key_to_float(search.high), rank = alpha * (search.total + 1);
      search.step = low + (rank - floor(rank)) * (high - low);
    }
    if (!lane()) searches[leaf] = search;
  }
}

KERNEL(128) set_leaves(TreeState tree, const LeafSearch* searches, i64 leaves, const RobustState* state) {
  const double bound = tree.params->max_delta_step, eta = tree.params->eta;
  if (state && (state->width == 0. || eta == 0.)) return;
  FOR_EACH(leaf, leaves) {
    double step = searches[leaf].step;
    if (bound > 0.) step = step > bound ? bound : step < -bound ? -bound : step;
    tree.nodes[leaf].value = (float)(step * eta);
  }
}
