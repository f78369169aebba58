// The end of a step: each frontier node gets its best split, and the growth policy chooses which
// nodes to split, whose children are the next frontier. All but `select_best_splits` are the work
// of one block.
#include "common/random.cuh"
#include "splits/gain.cuh"

// A block reduces one item's candidates to this rank's best.
KERNEL(1024) select_best_splits(TreeState tree, const Split* candidates, i64 n_candidates, const i64* sorted_keys,
                    i64 keys_per_item, BestSplits best_splits) {
  __shared__ int warp_best[32];
  int item = blockIdx.x, best = -1;
  if (item >= tree.counters->n_frontier) return;
  candidates += item * n_candidates;
  auto consider = [&](int other) {
    if (other >= 0 && candidates[other].gain > 0.f && (best < 0 || beats(candidates[other], candidates[best]))) best = other;
  };
  const float known = tree.nodes[tree.frontier[item].node].gain;  // a gain that some candidate has, or 0
#pragma unroll 4
  FOR_BLOCK(i, n_candidates) if (candidates[i].gain >= known) consider(i);
  // Gains rarely tie, so only the lanes that hold the highest need the full order.
  auto reduce_warp = [&] {
    float gain = best < 0 ? 0.f : candidates[best].gain;
    int mine = best;
    best = -1;
    for (u32 tied = __ballot_sync(ALL_LANES, gain == warp_max(gain) && mine >= 0); tied; tied &= tied - 1)
      consider(__shfl_sync(ALL_LANES, mine, __ffs(tied) - 1));
  };
  reduce_warp();
  if (blockDim.x > 32) {
    if (!lane()) warp_best[threadIdx.x / 32] = best;
    __syncthreads();
    best = lane() < blockDim.x / 32 ? warp_best[lane()] : -1;
    reduce_warp();
  }

  Split split = best < 0 ? Split{} : candidates[best];
  FOR_BLOCK(rank, best_splits.ranks) best_splits.splits[item * best_splits.ranks + rank] = rank == best_splits.rank ? split : Split{};
  u32* bits = best_splits.categories + item * best_splits.ranks * tree.category_words;
  FOR_BLOCK(word, best_splits.ranks * tree.category_words) bits[word] = 0;
  __syncthreads();
  FOR_BLOCK(i, split.n_categories) {
    int category = sorted_keys[item * keys_per_item + split.bin + i] & 0xffff;
    atomicOr(bits + best_splits.rank * tree.category_words + category / 32, 1u << category % 32);
  }
}

DEVICE bool at_last_level(const TreeState& tree, int depth) { return depth + 1 >= tree.max_depth; }

// Stores each node's best split over all ranks, and frees the cache slots that no subtraction will need.
DEVICE void apply_best_splits(const TreeState& tree, const BestSplits& best_splits, TreeCounters& counters) {
  for (int first = 0; first < counters.n_frontier; first += blockDim.x) {
    int item = first + threadIdx.x, freed = -1;
    if (item < counters.n_frontier) {
      const Split* of_ranks = best_splits.splits + item * best_splits.ranks;
      int winner = 0, number = tree.frontier[item].node;
      for (int rank = 1; rank < best_splits.ranks; rank++)
        if (beats(of_ranks[rank], of_ranks[winner])) winner = rank;
      const Split split = of_ranks[winner];
      Node& node = tree.nodes[number];
      bool worthwhile = split.gain > tree.scaled->min_gain && (tree.post_prunes || split.gain >= tree.scaled->gamma);
      if (!worthwhile || at_last_level(tree, node.depth)) freed = node.slot, node.slot = -1;
      node.gain = worthwhile ? split.gain : 0.f;
      if (worthwhile) {
        node.feature = split.feature, node.missing_left = split.missing_left;
        node.bin = split.n_categories ? -1 : split.bin, node.threshold = split.threshold;
        node.left_g = split.left_g, node.left_h = split.left_h;
        node.priority = winner;  // until the categories are copied
      }
    }
    int n_freed, before = block_prefix(int(freed >= 0), n_freed);
    if (freed >= 0) tree.free_slots[counters.n_free + before] = freed;
    counters.n_free += n_freed;
  }
  __syncthreads();
  for (int item = threadIdx.x / 32; item < counters.n_frontier && tree.category_words; item += blockDim.x / 32) {
    int node = tree.frontier[item].node;
    const u32* bits = best_splits.categories + (item * best_splits.ranks + tree.nodes[node].priority) * tree.category_words;
    for (int word = lane(); word < tree.category_words; word += 32) tree.categories[node * tree.category_words + word] = bits[word];
  }
  counters.n_frontier = counters.n_to_partition = counters.n_builds = 0;
  __syncthreads();
}

// The resources that splitting nodes takes, as four 16-bit counts in one word, so that one prefix
// sum serves for all. A node with a cached histogram costs 0x0001000100010001, and one without
// costs 0x0002000200010001: both children are built, and each wants a slot.
struct Cost {
  i64 packed;
  DEVICE int splits() const { return packed & 0xffff; }
  DEVICE int to_partition() const { return packed >> 16 & 0xffff; }
  DEVICE int builds() const { return packed >> 32 & 0xffff; }
  DEVICE int slots() const { return packed >> 48; }
};
constexpr i64 SPLIT_ONLY = 1;

DEVICE i64 cost_of(const TreeState& tree, const Node& node) {
  if (at_last_level(tree, node.depth)) return SPLIT_ONLY;
  i64 builds = node.slot < 0 ? 2 : 1, slots = at_last_level(tree, node.depth + 1) ? 0 : builds;
  return 1 | 1 << 16 | builds << 32 | slots << 48;
}

DEVICE void add_cost(TreeCounters& counters, Cost total) {
  counters.n_nodes += 2 * total.splits(), counters.n_to_partition += total.to_partition();
  counters.n_frontier += 2 * total.to_partition(), counters.n_builds += total.builds();
  counters.n_free = max(counters.n_free - total.slots(), 0);
}

// Creates a node's children and, if `own` includes that, their work for the next step. `before` is
// the cost of the nodes that earlier threads expand, which gives this one its indices in the lists.
DEVICE void expand(const TreeState& tree, TreeCounters at, Cost before, Cost own, int number) {
  add_cost(at, before);
  const ScaledParams scaled = *tree.scaled;
  const Node parent = tree.nodes[number];
  const Sums sums[2] = {{parent.left_g, parent.left_h}, {parent.g - parent.left_g, parent.h - parent.left_h}};
  const int direction = tree.monotone[parent.feature], lighter = sums[1].h < sums[0].h;
  float middle = 0.f;
  if (direction)
    middle = 0.5f * (leaf_weight(scaled, sums[0], parent.lower, parent.upper) + leaf_weight(scaled, sums[1], parent.lower, parent.upper));
#pragma unroll
  for (int side = 0; side < 2; side++) {
    Node child = {};
    child.parent = number, child.depth = parent.depth + 1, child.key = derive(parent.key, side);
    child.lower = direction == (side ? 1 : -1) ? middle : parent.lower;
    child.upper = direction == (side ? -1 : 1) ? middle : parent.upper;
    child.slot = -1;
    set_sums(scaled, child, sums[side]);
    if (own.to_partition()) {
      // The child of greater hessian takes over its parent's slot, if any, and comes by subtraction.
      bool derived = parent.slot >= 0 && side != lighter;
      int nth = parent.slot < 0 ? side : 0;
      if (derived) child.slot = parent.slot;
      else if (own.slots() && at.n_free > nth) child.slot = tree.free_slots[at.n_free - 1 - nth];
      if (!derived) tree.builds[at.n_builds + nth] = at.n_nodes + side;
      child.frontier_index = at.n_frontier + side;
      tree.frontier[child.frontier_index] = {at.n_nodes + side, at.n_builds + nth, derived ? parent.slot : -1, own.slots() ? child.slot : -1};
    }
    tree.nodes[at.n_nodes + side] = child;
  }
  tree.nodes[number].left = at.n_nodes;
  if (own.to_partition()) tree.to_partition[at.n_to_partition] = number;
}

// Expands as many of the threads' nodes, in order, as the limits allow. Returns how many threads passed.
DEVICE int expand_in_order(const TreeState& tree, TreeCounters& counters, int node, bool wanted, int max_splits, int max_builds) {
  Cost own = {wanted ? cost_of(tree, tree.nodes[node]) : 0}, total;
  Cost before = {block_prefix(own.packed, total.packed)}, through = {before.packed + own.packed};
  max_splits = min((i64)max_splits, (tree.capacity - counters.n_nodes) / 2);
  bool fits = through.splits() <= max_splits && counters.n_builds + through.builds() <= max_builds;
  if (fits && wanted) expand(tree, counters, before, own, node);
  int passed = __syncthreads_count(fits);
  if (passed < blockDim.x) block_prefix(fits ? own.packed : 0, total.packed);
  add_cost(counters, total);
  return passed;
}

DEVICE void store_counters(const TreeState& tree, TreeCounters counters, bool queue_is_empty) {
  if (counters.n_leaves == tree.max_leaves) counters.n_frontier = counters.n_to_partition = counters.n_builds = 0, queue_is_empty = true;
  counters.done = queue_is_empty && !counters.n_frontier;
  if (!threadIdx.x) *tree.counters = counters;
}

// The blocks after the first use the GPU, which is otherwise idle, to clear the next step's sums.
DEVICE void clear_bins(longlong2* bins, i64 n_bins) {
  for (i64 i = (blockIdx.x - 1) * blockDim.x + threadIdx.x; i < n_bins; i += (gridDim.x - 1) * blockDim.x) bins[i] = make_longlong2(0, 0);
}

// Nodes are split in the order of their numbers, until the next step has `max_builds` builds.
KERNEL(512) expand_depthwise(TreeState tree, BestSplits best_splits, i64 max_builds, longlong2* next_bins, i64 n_bins) {
  if (blockIdx.x) return clear_bins(next_bins, n_bins);
  TreeCounters counters = *tree.counters;
  apply_best_splits(tree, best_splits, counters);
  const int end = counters.n_nodes;
  for (int passed = blockDim.x; passed == blockDim.x && counters.cursor < end;) {
    int node = counters.cursor + threadIdx.x, n_before = counters.n_nodes;
    bool wanted = node < end && tree.nodes[node].gain > 0.f;
    passed = expand_in_order(tree, counters, node, wanted, tree.max_leaves - counters.n_leaves, max_builds);
    if (wanted && threadIdx.x < passed) tree.nodes[node].state = ACCEPTED;
    counters.n_leaves += (counters.n_nodes - n_before) / 2;
    counters.cursor = min(counters.cursor + passed, end);
  }
  store_counters(tree, counters, counters.cursor == end);
}

constexpr int SHARED_NODES = 2048, SHARED_LEAVES = 2048;

// What accepting a split reads of the nodes. It does so serially, so the first are in shared memory.
struct KnownNodes {
  const TreeState& tree;
  int2* gains_and_lefts;
  DEVICE int left(int node) const { return node < SHARED_NODES ? gains_and_lefts[node].y : tree.nodes[node].left; }
  // The gain's bits above the node's number.
  DEVICE i64 entry(int node) const {
    return (i64)(node < SHARED_NODES ? gains_and_lefts[node].x : __float_as_int(tree.nodes[node].gain)) << 32 | node;
  }
};

// The index of the leaf to split next, or -1, found by a whole warp. Equal gains go by the path's
// hash, since node numbers depend on what was speculated.
DEVICE int best_leaf(const TreeState& tree, const i64* leaves, int n_leaves) {
  int best = -1, best_gain = 0;
  auto consider = [&](int index) {
    const int gain = leaves[index] >> 32;
    if (gain > best_gain || (gain == best_gain && gain && tree.nodes[(int)leaves[index]].key < tree.nodes[(int)leaves[best]].key))
      best = index, best_gain = gain;
  };
#pragma unroll 4
  for (int index = lane(); index < n_leaves; index += 32) consider(index);
  const int mine = best;
  u32 tied = __ballot_sync(ALL_LANES, best_gain == warp_max(best_gain) && best_gain);
  for (best = -1, best_gain = 0; tied; tied &= tied - 1) consider(__shfl_sync(ALL_LANES, mine, __ffs(tied) - 1));
  return best;
}

// A warp splits leaves one at a time, best first, until it meets one whose children are not yet
// known. A left child takes its parent's place among the `leaves`, and a right child a new one.
DEVICE void accept_known(const TreeState& tree, TreeCounters& counters, const KnownNodes& known, i64* leaves) {
  if (counters.n_nodes == 1 && !lane()) leaves[0] = known.entry(0);
  while (counters.n_leaves < tree.max_leaves) {
    __syncwarp();
    const int index = best_leaf(tree, leaves, counters.n_leaves);
    if (index < 0) break;
    const int best = (int)leaves[index], left = known.left(best);
    Node& node = tree.nodes[best];
    __syncwarp();
    if (!left) {
      if (counters.n_nodes + 2 > tree.capacity) break;
      bool last = at_last_level(tree, node.depth) || counters.n_leaves + 1 == tree.max_leaves;
      Cost own = {last ? SPLIT_ONLY : cost_of(tree, node)};
      if (!lane()) expand(tree, counters, {0}, own, best);
      add_cost(counters, own);
      if (!last) break;
    }
    if (!lane()) {
      node.state = ACCEPTED;
      leaves[index] = left ? known.entry(left) : 0, leaves[counters.n_leaves] = left ? known.entry(left + 1) : 0;
    }
    counters.n_leaves++;
  }
}

constexpr int DIGIT_BITS = 7, DIGITS = 1 << DIGIT_BITS;

// The highest priority such that expanding every node of at least that would take more than
// `max_splits` or `max_builds`, or 0. It is found as two digits, from counts by digit.
DEVICE int highest_overflowing(const TreeState& tree, int n_nodes, int max_splits, int max_builds) {
  __shared__ int splits[DIGITS], builds[DIGITS];
  int found = 0;
  for (int shift = DIGIT_BITS; shift >= 0; shift -= DIGIT_BITS) {
    FOR_BLOCK(digit, DIGITS) splits[digit] = builds[digit] = 0;
    __syncthreads();
    FOR_BLOCK(number, n_nodes) {
      const int priority = tree.nodes[number].priority, above = (priority >> 2) - found, digit = min(above >> shift, DIGITS - 1);
      if (above > 0) atomicAdd(splits + digit, 1), atomicAdd(builds + digit, priority & 3);
    }
    __syncthreads();
    const int digit = DIGITS - 1 - (int)threadIdx.x;
    i64 own = digit > 0 ? (i64)builds[digit] << 32 | splits[digit] : 0, total;
    const i64 from_digit = block_prefix(own, total) + own;
    found += __syncthreads_count(digit > 0 && ((int)from_digit > max_splits || from_digit >> 32 > max_builds)) << shift;
  }
  return found;
}

// Leaf-wise growth gives exactly the tree of one split at a time, in far fewer steps: beside the
// best leaf, it speculatively expands the nodes most likely to follow. A node cannot be accepted
// before its open ancestors, so its priority is the least gain among it and them: a node of gain 9
// below an open one of gain 2 has priority 2.
KERNEL(512) expand_leafwise(TreeState tree, BestSplits best_splits, i64 max_builds, longlong2* next_bins, i64 n_bins) {
  if (blockIdx.x) return clear_bins(next_bins, n_bins);
  __shared__ TreeCounters after_accepting;
  __shared__ i64 shared_leaves[SHARED_LEAVES];
  __shared__ int2 gains_and_lefts[SHARED_NODES];
  TreeCounters counters = *tree.counters;
  if (counters.done) return;
  apply_best_splits(tree, best_splits, counters);
  const int end = counters.n_nodes;
  i64* leaves = tree.max_leaves <= SHARED_LEAVES ? shared_leaves : tree.heap;
  if (leaves != tree.heap) FOR_BLOCK(i, counters.n_leaves) leaves[i] = tree.heap[i];
  FOR_BLOCK(node, min(end, SHARED_NODES)) gains_and_lefts[node] = make_int2(__float_as_int(tree.nodes[node].gain), tree.nodes[node].left);
  __syncthreads();
  if (threadIdx.x < 32) accept_known(tree, counters, {tree, gains_and_lefts}, leaves);
  if (!threadIdx.x) after_accepting = counters;
  __syncthreads();
  counters = after_accepting;
  if (leaves != tree.heap) FOR_BLOCK(i, counters.n_leaves) tree.heap[i] = leaves[i];

  const int remaining = tree.max_leaves - counters.n_leaves;
  int spare = (tree.capacity - counters.n_nodes) / 2 - remaining;
  if (counters.n_frontier && spare > 0) {
    // A priority is the gain's top 13 bits, above two bits for the builds that expanding would
    // take.
    FOR_BLOCK(number, end) {
      const Node& node = tree.nodes[number];
      float weakest = node.state == OPEN ? node.gain : 0.f;
      for (int above = node.parent; weakest > 0.f && above >= 0 && tree.nodes[above].state == OPEN; above = tree.nodes[above].parent)
        weakest = fminf(weakest, tree.nodes[above].gain);
      int builds = node.left || !(weakest > 0.f) ? 0 : Cost{cost_of(tree, node)}.builds();
      tree.nodes[number].priority = __float_as_int(weakest) >> 18 << 2 | builds;
    }
    const int too_low = highest_overflowing(tree, end, remaining, max_builds - counters.n_builds);
    for (int first = 0; first < end; first += blockDim.x) {
      int node = first + threadIdx.x, priority = node < end ? tree.nodes[node].priority : 0, n_before = counters.n_nodes;
      expand_in_order(tree, counters, node, priority & 3 && priority >> 2 >= max(too_low, 1), spare, max_builds);
      spare -= (counters.n_nodes - n_before) / 2;
    }
  }
  store_counters(tree, counters, true);
}

// Drops the splits that were never accepted or that gamma prunes, and converts to real units.
KERNEL(1024) finish_tree(TreeState tree) {
  const ScaledParams scaled = *tree.scaled;
  const int n_nodes = tree.counters->n_nodes;
  FOR_BLOCK(number, n_nodes) {
    if (tree.nodes[number].state == OPEN || tree.nodes[number].gain < scaled.gamma) continue;
    tree.nodes[number].state = KEPT;
    if (tree.post_prunes)
      for (int above = tree.nodes[number].parent; above >= 0; above = tree.nodes[above].parent) tree.nodes[above].state = KEPT;
  }
  __syncthreads();
  FOR_BLOCK(number, n_nodes) {
    Node& node = tree.nodes[number];
    if (node.state != KEPT) node.left = 0;
    node.gain = min(node.gain * scaled.gain_unit, (double)FLOAT_MAX);
    node.cover = node.h * scaled.cover_unit;
    node.weight = node.weight * scaled.weight_unit + 0.;
    float value = node.weight * (float)tree.params->eta, limit = tree.params->leaf_limit;
    node.value = value > limit ? limit : value < -limit ? -limit : value;
  }
}
