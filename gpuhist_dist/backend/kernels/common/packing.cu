// Packs integers into fields that are just wide enough for their sum over the ranks, so that the
// packed words can be summed in their place. collective/packing.py chooses the widths.
//
// A field holds (value - this rank's least value) >> shift, which is never negative. Fields follow
// each other through the low `payload` bits of the words, and one that is cut there may carry into
// the bits above. With payload 8 and width 6, the second field has 2 bits in word 0 and 4 in word 1:
//
//   rank 0 has 7 = 3 + (1 << 2), and rank 1 has 14 = 2 + (3 << 2)
//   the sums are 5 from bit 6 of word 0 upwards, and 4 in word 1: 5 + (4 << 2) = 21
#include "common/common.cuh"

// Every second word from `first` on: the gradients, or the hessians, of some adjacent bins.
struct Run {
  i64 first, count, shift, width, first_packed;
};

// A run with a value beyond half of this gets it as its bounds, whose sums then cannot overflow.
constexpr i64 TOO_WIDE = 1ll << 50;

KERNEL(256) bound_runs(const i64* words, const Run* runs, i64 n_runs, i64* bounds, u64* set_bits) {
  FOR_EACH_WARP(r, n_runs) {
    const i64* values = words + runs[r].first;
    i64 low = TOO_WIDE, high = -TOO_WIDE, bits = 0;
    for (i64 i = lane(); i < runs[r].count; i += 32) {
      i64 value = values[2 * i];
      low = min(low, value), high = max(high, value), bits |= value;
    }
    for (int step = 16; step; step /= 2) {
      low = min(low, __shfl_xor_sync(ALL_LANES, low, step));
      high = max(high, __shfl_xor_sync(ALL_LANES, high, step));
      bits |= __shfl_xor_sync(ALL_LANES, bits, step);
    }
    if (lane()) continue;
    bool too_wide = low < -TOO_WIDE / 2 || high > TOO_WIDE / 2;
    bounds[2 * r] = too_wide ? -TOO_WIDE : low;
    bounds[2 * r + 1] = too_wide ? TOO_WIDE : high;
    atomicOr(set_bits + r % 2, (u64)bits);
  }
}

KERNEL(256) pack_runs(const i64* words, const Run* runs, const i64* bounds, i64 payload,
                      u64* packed) {
  Run run = runs[blockIdx.x];
  int width = run.width, bits = payload;
  FOR_BLOCK(word, (run.count * width + bits - 1) / bits) {
    u64 fields = 0;
    for (int i = word * bits / width; i < run.count && i * width < (word + 1) * bits; i++) {
      u64 field = (words[run.first + 2 * i] - bounds[2 * blockIdx.x]) >> run.shift;
      int at = i * width - word * bits;
      fields |= at < 0 ? field >> -at : field << at;
    }
    packed[run.first_packed + word] = fields & ((1ull << bits) - 1);
  }
}

KERNEL(256) unpack_runs(const u64* packed, const Run* runs, const i64* bounds, i64 payload,
                        i64* words) {
  Run run = runs[blockIdx.x];
  int width = run.width, bits = payload;
  FOR_BLOCK(i, run.count) {
    const u64* word = packed + run.first_packed + i * width / bits;
    int at = i * width % bits, beyond = at + width - bits;
    u64 field = width ? word[0] >> at : 0;
    if (beyond > 0) field += (word[1] & ((1ull << beyond) - 1)) << (bits - at);
    else field &= (1ull << width) - 1;
    words[run.first + 2 * i] = (i64)(field << run.shift) + bounds[2 * blockIdx.x];
  }
}
