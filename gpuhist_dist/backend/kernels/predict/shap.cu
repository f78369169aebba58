// SHAP values and interactions. predict/covers.py explains the method.
//
// A thread takes one row through whole trees. The lanes of a warp are at the same node all the
// time, so they never diverge, and every array with a value for each row is read side by side.
#include "predict/forest.cuh"

#ifndef POINTS
#define POINTS 4
#endif
#ifndef DEPTH
#define DEPTH 16
#endif
#ifndef PAIRS
#define PAIRS 1
#endif

#define FOR_POINTS(q) _Pragma("unroll") for (int q = 0; q < POINTS; q++)

// FOLLOWS: the row obeys every split on this feature, down to the child being visited.
// FOLLOWED: it obeys those above this split. HIDDEN: a split further down replaces this factor.
constexpr u32 FOLLOWS = 1, FOLLOWED = 2, GOES_RIGHT = 4, VISITING_RIGHT = 8, HIDDEN = 16;

// One split on the path from the root to the node being visited.
struct StackFrame {
  float above[POINTS];  // the weights times the factors of the other features on the path
  float left[POINTS];   // the left subtree's sum
  float ratio[PAIRS ? POINTS : 1];
  u32 at, flags, slot;
};

DEVICE i64 pair_cell(i64 a, i64 b) { return max(a, b) * (max(a, b) + 1) / 2 + min(a, b); }

DEVICE int output_of(const PackedForest& forest, int tree) {
  return last_at_most(forest.output_starts, forest.n_outputs, tree);
}

KERNEL(256) gather_columns(RawRows rows, PackedForest forest, float* values) {
  FOR_EACH(i, rows.n_rows * forest.n_slots)
    values[i] = value_at(rows, i % rows.n_rows, forest.columns[i / rows.n_rows]);
}

// `values` is [slot][row] and `sums` is [output][slot, or pair of slots][row].
KERNEL(128) add_shap(PackedForest forest, PackedCovers covers, const float* values, i64 n_rows, i64* sums) {
  i64 row = (i64)blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= n_rows) return;
  const PackedNode* nodes = (const PackedNode*)forest.nodes;
  i64 cells = PAIRS ? pair_cell(forest.n_slots, 0) : forest.n_slots;
  float t[POINTS], u[POINTS], carried[POINTS];  // down the tree a product, and up it a sum
  FOR_POINTS(q) t[q] = covers.quadrature[q], u[q] = covers.quadrature[POINTS + q];
  auto factor = [&](int q, float share, float follows) { return share * u[q] + follows * t[q]; };
  StackFrame stack[DEPTH];

  for (int tree = blockIdx.y; tree < forest.n_trees; tree += gridDim.y) {
    i64* own = sums + output_of(forest, tree) * cells * n_rows + row;
    u32 at = forest.roots[tree];
    int depth = 0;
    FOR_POINTS(q) carried[q] = covers.quadrature[2 * POINTS + q];

    auto enter = [&](StackFrame& frame, float share, float follows) {
      FOR_POINTS(q) {
        carried[q] *= factor(q, share, follows);
        if (PAIRS) frame.ratio[q] = (follows - share) / factor(q, share, follows);
      }
    };
    for (;;) {
      for (PackedNode node = nodes[at]; jump_of(node); node = nodes[at]) {
        float4 shares = covers.shares[at];
        int previous = (int)shares.w;
        bool right = goes_right(node, forest.sets, values[slot_of(node) * n_rows + row]), followed = true;
        if (previous >= 0) {
          followed = stack[previous].flags & FOLLOWS;
          if (PAIRS) stack[previous].flags |= HIDDEN;
          FOR_POINTS(q) carried[q] /= factor(q, shares.z, followed);
        }
        StackFrame& frame = stack[depth++];
        frame.at = at;
        frame.flags = (followed && !right) * FOLLOWS | followed * FOLLOWED | right * GOES_RIGHT;
        if (PAIRS) frame.slot = slot_of(node);
        FOR_POINTS(q) frame.above[q] = carried[q];
        enter(frame, shares.x, followed && !right);
        at += jump_of(node);
      }
      FOR_POINTS(q) carried[q] = covers.means[at];

      while (depth && stack[depth - 1].flags & VISITING_RIGHT) {
        const StackFrame& frame = stack[--depth];
        float4 shares = covers.shares[frame.at];
        int previous = (int)shares.w;
        u32 slot = slot_of(nodes[frame.at]);
        float followed = (frame.flags & FOLLOWED) != 0, to_right = (frame.flags & FOLLOWS) != 0;
        float to_left = followed - to_right, terms[POINTS], total = 0.f;
        FOR_POINTS(q) {
          float left = frame.left[q], right = carried[q];
          carried[q] = factor(q, shares.x, to_left) * left + factor(q, shares.y, to_right) * right;
          terms[q] = (to_left - shares.x) * left + (to_right - shares.y) * right;
        }
        if (previous >= 0) {
          FOR_POINTS(q) {
            carried[q] /= factor(q, shares.z, followed);
            terms[q] -= (followed - shares.z) * carried[q];
          }
        }
        FOR_POINTS(q) terms[q] *= frame.above[q], total += terms[q];
        // The split contributes nothing for a row that failed an earlier split on this feature.
        if (followed) atomic_add(own + (PAIRS ? pair_cell(slot, slot) : slot) * n_rows, (i64)total);
        if (PAIRS) {
          for (int level = 0; level < depth; level++) {
            if (stack[level].flags & HIDDEN) continue;
            total = 0.f;
            FOR_POINTS(q) total += terms[q] * stack[level].ratio[q];
            if (followed) atomic_add(own + pair_cell(slot, stack[level].slot) * n_rows, (i64)(total * 0.5f));
          }
          if (previous >= 0) stack[previous].flags &= ~HIDDEN;
        }
      }
      if (!depth) break;

      StackFrame& frame = stack[depth - 1];
      bool follows = (frame.flags & (FOLLOWED | GOES_RIGHT)) == (FOLLOWED | GOES_RIGHT);
      frame.flags = (frame.flags & FOLLOWED) | follows * FOLLOWS | VISITING_RIGHT;
      FOR_POINTS(q) frame.left[q] = carried[q], carried[q] = frame.above[q];
      enter(frame, covers.shares[frame.at].y, follows);
      at = frame.at + jump_of(nodes[frame.at]) + 1;
    }
  }
}

// Saabas's approximation: each split on the row's own path gets the change in the mean.
KERNEL(128) add_path_changes(PackedForest forest, PackedCovers covers, const float* values, i64 n_rows, i64* sums) {
  i64 row = (i64)blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= n_rows) return;
  const PackedNode* nodes = (const PackedNode*)forest.nodes;
  for (int tree = blockIdx.y; tree < forest.n_trees; tree += gridDim.y) {
    i64* own = sums + output_of(forest, tree) * forest.n_slots * n_rows + row;
    for (u32 at = forest.roots[tree]; jump_of(nodes[at]);) {
      PackedNode node = nodes[at];
      u32 child = at + jump_of(node) + goes_right(node, forest.sets, values[slot_of(node) * n_rows + row]);
      atomic_add(own + slot_of(node) * n_rows, (i64)covers.means[child] - (i64)covers.means[at]);
      at = child;
    }
  }
}

// `results` is [row][output][term], or [row][output][term][term] with `pairs`, and starts as zeros.
KERNEL(256) write_shap(PackedForest forest, PackedCovers covers, const i64* sums, const float* starts,
                       i64 n_rows, i64 n_terms, i64 pairs, float* results) {
  i64 width = pairs ? n_terms * n_terms : n_terms, cells = pairs ? pair_cell(forest.n_slots, 0) : forest.n_slots;
  double unit = *covers.unit;
  FOR_EACH(i, forest.n_outputs * forest.n_slots * n_rows) {
    i64 row = i % n_rows, slot = i / n_rows % forest.n_slots, output = i / n_rows / forest.n_slots;
    const i64* own = sums + output * cells * n_rows + row;
    float* result = results + (row * forest.n_outputs + output) * width;
    if (!slot) result[width - 1] = (float)(starts[output * n_rows + row] + covers.expected[output]);
    i64 column = forest.columns[slot], alone = own[(pairs ? pair_cell(slot, slot) : slot) * n_rows];
    if (pairs) {
      result += column * n_terms;
      for (i64 other = 0; other < forest.n_slots; other++) {
        if (other == slot) continue;
        i64 together = own[pair_cell(slot, other) * n_rows];
        result[forest.columns[other]] = (float)(together * unit);
        alone -= together;
      }
    }
    result[column] = (float)(alone * unit);
  }
}
