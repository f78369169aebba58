// The end of a step: each task's best split goes into its node, and the growth policy chooses the
// nodes to split next, which makes the next step's work. All but `select_best_splits` run as one block.
#include "common/random.cuh"
#include "splits/gain.cuh"

// found: [task][n_found]. Writes this rank's best, and zeros in the other ranks' places.
KERNEL(256) select_best_splits(TreeState tree, const Split* found, i64 n_found, const i64* sorted_keys,
                    i64 keys_per_task, Proposals proposals) {
  __shared__ int warp_best[8];
  int task = blockIdx.x, best = -1;
  if (task >= tree.progress->n_tasks) return;
  found += task * n_found;
  auto consider = [&](int other) {
    if (other >= 0 && found[other].gain > 0.f && (best < 0 || beats(found[other], found[best]))) best = other;
  };
  FOR_BLOCK(i, n_found) consider(i);
  // Gains rarely tie, so only the lanes that hold the highest need the full order.
  auto reduce_warp = [&] {
    float gain = best < 0 ? 0.f : found[best].gain;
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

  Split split = best < 0 ? Split{} : found[best];
  FOR_BLOCK(rank, proposals.ranks) proposals.splits[task * proposals.ranks + rank] = rank == proposals.rank ? split : Split{};
  u32* bits = proposals.categories + task * proposals.ranks * tree.category_words;
  FOR_BLOCK(word, proposals.ranks * tree.category_words) bits[word] = 0;
  __syncthreads();
  FOR_BLOCK(i, split.n_categories) {
    int category = sorted_keys[task * keys_per_task + split.bin + i] & 0xffff;
    atomicOr(bits + proposals.rank * tree.category_words + category / 32, 1u << category % 32);
  }
}

DEVICE bool children_are_final(const TreeState& tree, int depth) { return depth + 1 >= tree.max_depth; }

// Stores the best proposals, and frees the histograms that no subtraction will need.
DEVICE void accept_proposals(const TreeState& tree, const Proposals& proposals, TreeCounters& progress) {
  for (int first = 0; first < progress.n_tasks; first += blockDim.x) {
    int task = first + threadIdx.x, freed = -1;
    if (task < progress.n_tasks) {
      const Split* offers = proposals.splits + task * proposals.ranks;
      int winner = 0, number = tree.tasks[task].node;
      for (int rank = 1; rank < proposals.ranks; rank++)
        if (beats(offers[rank], offers[winner])) winner = rank;
      const Split split = offers[winner];
      Node& node = tree.nodes[number];
      bool worthwhile = split.gain > tree.rules->min_gain && (tree.prunes_late || split.gain >= tree.rules->gamma);
      if (!worthwhile || children_are_final(tree, node.depth)) freed = node.slot, node.slot = -1;
      if (worthwhile) {
        node.gain = split.gain, node.feature = split.feature, node.missing_left = split.missing_left;
        node.bin = split.n_categories ? -1 : split.bin, node.threshold = split.threshold;
        node.left_g = split.left_g, node.left_h = split.left_h;
        node.priority = winner;  // until the categories are copied
      }
    }
    int n_freed, before = block_prefix(int(freed >= 0), n_freed);
    if (freed >= 0) tree.free_slots[progress.n_free + before] = freed;
    progress.n_free += n_freed;
  }
  __syncthreads();
  for (int task = threadIdx.x / 32; task < progress.n_tasks && tree.category_words; task += blockDim.x / 32) {
    int node = tree.tasks[task].node;
    const u32* bits = proposals.categories + (task * proposals.ranks + tree.nodes[node].priority) * tree.category_words;
    for (int word = lane(); word < tree.category_words; word += 32) tree.categories[node * tree.category_words + word] = bits[word];
  }
  progress.n_tasks = progress.n_routed = progress.n_builds = 0;
  __syncthreads();
}

// What splitting nodes takes, as four 16-bit counts in one word, so that one prefix sum serves.
struct Demand {
  i64 packed;
  DEVICE int splits() const { return packed & 0xffff; }
  DEVICE int routed() const { return packed >> 16 & 0xffff; }
  DEVICE int builds() const { return packed >> 32 & 0xffff; }
  DEVICE int slots() const { return packed >> 48; }
};
constexpr i64 SPLIT_ONLY = 1;

DEVICE i64 demand_of(const TreeState& tree, const Node& node) {
  if (children_are_final(tree, node.depth)) return SPLIT_ONLY;
  i64 builds = node.slot < 0 ? 2 : 1, slots = children_are_final(tree, node.depth + 1) ? 0 : builds;
  return 1 | 1 << 16 | builds << 32 | slots << 48;
}

DEVICE void grant(TreeCounters& progress, Demand total) {
  progress.n_nodes += 2 * total.splits(), progress.n_routed += total.routed();
  progress.n_tasks += 2 * total.routed(), progress.n_builds += total.builds();
  progress.n_free = max(progress.n_free - total.slots(), 0);
}

// Gives a node its children and, if it asks, their work. Other threads' demands come `before`.
DEVICE void expand(const TreeState& tree, TreeCounters at, Demand before, Demand own, int number) {
  grant(at, before);
  const ScaledParams rules = *tree.rules;
  const Node parent = tree.nodes[number];
  const Sums sums[2] = {{parent.left_g, parent.left_h}, {parent.g - parent.left_g, parent.h - parent.left_h}};
  const int direction = tree.monotone[parent.feature], lighter = sums[1].h < sums[0].h;
  float middle = 0.f;
  if (direction)
    middle = 0.5f * (leaf_weight(rules, sums[0], parent.lower, parent.upper) + leaf_weight(rules, sums[1], parent.lower, parent.upper));
#pragma unroll
  for (int side = 0; side < 2; side++) {
    Node child = {};
    child.parent = number, child.depth = parent.depth + 1, child.key = derive(parent.key, side);
    child.lower = direction == (side ? 1 : -1) ? middle : parent.lower;
    child.upper = direction == (side ? -1 : 1) ? middle : parent.upper;
    child.slot = -1;
    set_sums(rules, child, sums[side]);
    if (own.routed()) {
      // The heavier child takes over its parent's slot, if there is one, and is never built.
      bool derived = parent.slot >= 0 && side != lighter;
      int turn = parent.slot < 0 ? side : 0;
      if (derived) child.slot = parent.slot;
      else if (own.slots() && at.n_free > turn) child.slot = tree.free_slots[at.n_free - 1 - turn];
      if (!derived) tree.builds[at.n_builds + turn] = at.n_nodes + side;
      child.task = at.n_tasks + side;
      tree.tasks[child.task] = {at.n_nodes + side, at.n_builds + turn, derived ? parent.slot : -1, own.slots() ? child.slot : -1};
    }
    tree.nodes[at.n_nodes + side] = child;
  }
  tree.nodes[number].left = at.n_nodes;
  if (own.routed()) tree.routed[at.n_routed] = number;
}

// Expands as many of the threads' nodes, in order, as the limits allow. Returns how many threads passed.
DEVICE int expand_in_order(const TreeState& tree, TreeCounters& progress, int node, bool wanted, int max_splits, int width) {
  Demand own = {wanted ? demand_of(tree, tree.nodes[node]) : 0}, total;
  Demand before = {block_prefix(own.packed, total.packed)}, through = {before.packed + own.packed};
  max_splits = min((i64)max_splits, (tree.capacity - progress.n_nodes) / 2);
  bool fits = through.splits() <= max_splits && progress.n_builds + through.builds() <= width;
  if (fits && wanted) expand(tree, progress, before, own, node);
  int passed = __syncthreads_count(fits);
  if (passed < blockDim.x) block_prefix(fits ? own.packed : 0, total.packed);
  grant(progress, total);
  return passed;
}

DEVICE void publish(const TreeState& tree, TreeCounters progress, bool nothing_waits) {
  if (progress.n_leaves == tree.max_leaves) progress.n_tasks = progress.n_routed = progress.n_builds = 0, nothing_waits = true;
  progress.done = nothing_waits && !progress.n_tasks;
  if (!threadIdx.x) *tree.progress = progress;
}

// Nodes are split in the order of their making, at most `width` builds at a time.
KERNEL(512) commit_depthwise(TreeState tree, Proposals proposals, i64 width) {
  TreeCounters progress = *tree.progress;
  accept_proposals(tree, proposals, progress);
  const int end = progress.n_nodes;
  for (int passed = blockDim.x; passed == blockDim.x && progress.cursor < end;) {
    int node = progress.cursor + threadIdx.x, n_before = progress.n_nodes;
    bool wanted = node < end && tree.nodes[node].gain > 0.f;
    passed = expand_in_order(tree, progress, node, wanted, tree.max_leaves - progress.n_leaves, width);
    if (wanted && threadIdx.x < passed) tree.nodes[node].state = ACCEPTED;
    progress.n_leaves += (progress.n_nodes - n_before) / 2;
    progress.cursor = min(progress.cursor + passed, end);
  }
  publish(tree, progress, progress.cursor == end);
}

// The leaves that could be split, best first. An entry is a gain's bits above a node's number.
struct Heap {
  const TreeState& tree;
  i64* entries;
  int size;

  // Equal gains go by the path's hash, since node numbers depend on what was speculated.
  DEVICE bool first(i64 a, i64 b) const {
    return a >> 32 != b >> 32 ? a > b : tree.nodes[(int)a].key < tree.nodes[(int)b].key;
  }
  DEVICE void push(int node) {
    float gain = tree.nodes[node].gain;
    if (!(gain > 0.f)) return;
    i64 entry = (i64)__float_as_uint(gain) << 32 | node;
    int at = size++;
    for (; at && first(entry, entries[(at - 1) / 2]); at = (at - 1) / 2) entries[at] = entries[(at - 1) / 2];
    entries[at] = entry;
  }
  DEVICE void pop() {
    i64 entry = entries[--size];
    int at = 0;
    for (int child; (child = 2 * at + 1) < size; at = child) {
      child += child + 1 < size && first(entries[child + 1], entries[child]);
      if (!first(entries[child], entry)) break;
      entries[at] = entries[child];
    }
    entries[at] = entry;
  }
};

// Splits leaves one at a time, best first, until it meets one whose children are not yet known.
DEVICE void accept_known(const TreeState& tree, TreeCounters& progress, i64* entries) {
  Heap heap = {tree, entries, progress.cursor};
  if (progress.n_nodes == 1 && !heap.size) heap.push(0);
  while (heap.size && progress.n_leaves < tree.max_leaves) {
    int best = (int)entries[0];
    Node& node = tree.nodes[best];
    if (!node.left) {
      if (progress.n_nodes + 2 > tree.capacity) {
        heap.size = 0;
        break;
      }
      bool last = children_are_final(tree, node.depth) || progress.n_leaves + 1 == tree.max_leaves;
      Demand own = {last ? SPLIT_ONLY : demand_of(tree, node)};
      expand(tree, progress, {0}, own, best);
      grant(progress, own);
      if (!last) break;
    }
    node.state = ACCEPTED, progress.n_leaves++;
    int left = node.left;
    heap.pop(), heap.push(left), heap.push(left + 1);
  }
  progress.cursor = heap.size;
}

constexpr int SHARED_HEAP = 2048;

// Leaf-wise growth gives exactly the tree of one split at a time, in far fewer steps: beside the
// leaf whose turn it is, it expands the nodes most likely to follow. A node cannot come before the
// weakest of its waiting ancestors, so that gain is its priority.
KERNEL(512) commit_leafwise(TreeState tree, Proposals proposals, i64 width) {
  __shared__ TreeCounters after_accepting;
  __shared__ i64 shared_heap[SHARED_HEAP];
  TreeCounters progress = *tree.progress;
  if (progress.done) return;
  accept_proposals(tree, proposals, progress);
  const int end = progress.n_nodes;
  i64* entries = tree.max_leaves <= SHARED_HEAP ? shared_heap : tree.heap;
  if (entries != tree.heap) FOR_BLOCK(i, progress.cursor) entries[i] = tree.heap[i];
  __syncthreads();
  if (!threadIdx.x) accept_known(tree, progress, entries), after_accepting = progress;
  __syncthreads();
  progress = after_accepting;
  if (entries != tree.heap) FOR_BLOCK(i, progress.cursor) tree.heap[i] = entries[i];

  const int remaining = tree.max_leaves - progress.n_leaves;
  int spare = (tree.capacity - progress.n_nodes) / 2 - remaining;
  if (progress.n_tasks && spare > 0) {
    // The two lowest bits hold the builds that expanding the node would take.
    FOR_BLOCK(number, end) {
      const Node& node = tree.nodes[number];
      float weakest = node.state == OPEN ? node.gain : 0.f;
      for (int above = node.parent; weakest > 0.f && above >= 0 && tree.nodes[above].state == OPEN; above = tree.nodes[above].parent)
        weakest = fminf(weakest, tree.nodes[above].gain);
      int builds = node.left || !(weakest > 0.f) ? 0 : Demand{demand_of(tree, node)}.builds();
      tree.nodes[number].priority = __float_as_int(weakest) >> 18 << 2 | builds;
    }
    // The lowest priority at which the tree and the step would not yet be over-full.
    int too_low = 0;
    for (int bit = 1 << 12; bit; bit /= 2) {
      i64 mine = 0, total;
      FOR_BLOCK(number, end) {
        int priority = tree.nodes[number].priority;
        if (priority >> 2 >= (too_low | bit)) mine += 1 + ((i64)(priority & 3) << 32);
      }
      block_prefix(mine, total);
      if ((int)total > remaining || progress.n_builds + (total >> 32) > width) too_low |= bit;
    }
    for (int first = 0; first < end; first += blockDim.x) {
      int node = first + threadIdx.x, priority = node < end ? tree.nodes[node].priority : 0, n_before = progress.n_nodes;
      expand_in_order(tree, progress, node, priority & 3 && priority >> 2 >= max(too_low, 1), spare, width);
      spare -= (progress.n_nodes - n_before) / 2;
    }
  }
  publish(tree, progress, true);
}

// Drops the splits that were never accepted or that gamma prunes, and leaves real units behind.
KERNEL(1024) finish_tree(TreeState tree) {
  const ScaledParams rules = *tree.rules;
  const int n_nodes = tree.progress->n_nodes;
  FOR_BLOCK(number, n_nodes) {
    if (tree.nodes[number].state == OPEN || tree.nodes[number].gain < rules.gamma) continue;
    tree.nodes[number].state = KEPT;
    if (tree.prunes_late)
      for (int above = tree.nodes[number].parent; above >= 0; above = tree.nodes[above].parent) tree.nodes[above].state = KEPT;
  }
  __syncthreads();
  FOR_BLOCK(number, n_nodes) {
    Node& node = tree.nodes[number];
    if (node.state != KEPT) node.left = 0;
    node.gain = min(node.gain * rules.gain_unit, (double)FLOAT_MAX);
    node.cover = node.h * rules.cover_unit;
    node.weight = node.weight * rules.weight_unit + 0.;
    node.value = node.weight * tree.settings->eta;
  }
}
