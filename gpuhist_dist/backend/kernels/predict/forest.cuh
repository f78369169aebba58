// Nodes as predict/forest.py packs them.
#include "common/lookup.cuh"
#include "packed.cuh"

#ifndef WIDE
#define WIDE 0
#endif
#ifndef CATEGORICAL
#define CATEGORICAL 1
#endif

// `operand` is a threshold, a leaf's value, or where a split's categories start. A leaf has no
// other bits set, so a walk that has reached one stays on it.
#if WIDE
struct __align__(16) PackedNode { u32 operand, test, jump, spare; };
DEVICE u32 jump_of(PackedNode node) { return node.jump; }
DEVICE u32 test_of(PackedNode node) { return node.test; }
#else
struct __align__(8) PackedNode { u32 operand, test; };
DEVICE u32 jump_of(PackedNode node) { return node.test >> 16; }
DEVICE u32 test_of(PackedNode node) { return node.test & 0xffff; }
#endif
DEVICE u32 slot_of(PackedNode node) { return test_of(node) >> 2; }

// A set opens with its length: in words for a bit set, and negated for a sorted list.
DEVICE bool has_category(const int* set, float value) {
  if (!(value >= 0.f && value < 0x1p24f)) return false;
  int code = (int)value, length = set[0];
  if (length < 0) return set[1 + last_at_most(set + 1, -length, code)] == code;
  return code >> 5 < length && set[1 + (code >> 5)] >> (code & 31) & 1;
}

DEVICE bool goes_right(PackedNode node, const int* sets, float value) {
  bool missing_right = node.test & 1;
  if (CATEGORICAL && node.test & 2)
    return value != value ? missing_right : has_category(sets + node.operand, value);
  float threshold = __uint_as_float(node.operand);
  // No short circuits: they would compile to branches, on which a warp's rows disagree.
  return (value >= threshold) | (missing_right & (value != value));
}
