// Which features each frontier node may split on: the tree's, sampled again by level and by node,
// less those that interaction constraints forbid on the node's path. A block has one node.
#include "common/random.cuh"
#include "records.cuh"

constexpr i64 NEVER = 0x7f800000ll << 24;  // the key of a feature of weight zero

// The lowest keys win; see backend/random_keys.py. The feature's number breaks ties.
DEVICE i64 draw_key(i64 key, int feature, const float* weights) {
  u32 steps = 0x3f800001u - __float_as_uint(1.f - uniform(key, feature));
  float part = (float)(steps & 0x7fffff) * 0x1p-23f;
  float exponential = (float)(steps >> 23) + part * (0.7f + 0.3f * part);
  return (i64)__float_as_uint(exponential / weights[feature]) << 24 | feature;
}

// Bisects for the value below which lie the `wanted` lowest keys of the features still allowed.
DEVICE void sample_features(u8* allowed, int n_features, i64 key, const float* weights, int wanted) {
  i64 limit = 0;
  for (int bit = 54; bit >= 0; bit--) {
    i64 trial = limit | 1ll << bit;
    int mine = 0, count;
    FOR_BLOCK(feature, n_features) mine += allowed[feature] && draw_key(key, feature, weights) < trial;
    block_prefix(mine, count);
    if (count <= wanted) limit = trial;
    if (count == wanted) break;
  }
  FOR_BLOCK(feature, n_features) allowed[feature] &= draw_key(key, feature, weights) < min(limit, NEVER);
}

// A count of 0 means no sampling. members: [set][feature]. Bit 1 of `allowed` is scratch.
KERNEL(256) select_features(TreeState tree, const u8* in_tree, const float* weights, i64 per_level,
                           i64 per_node, const u8* members, i64 n_sets) {
  if (blockIdx.x >= tree.counters->n_frontier) return;
  const Node& node = tree.nodes[tree.frontier[blockIdx.x].node];
  const int n_features = tree.n_features;
  u8* allowed = tree.allowed + blockIdx.x * tree.n_features;
  FOR_BLOCK(feature, n_features) allowed[feature] = in_tree[feature];
  if (per_level) sample_features(allowed, n_features, derive(tree.params->level_key, node.depth), weights, per_level);
  if (per_node) sample_features(allowed, n_features, derive(node.key, 2), weights, per_node);
  if (!n_sets || !node.depth) return;

  for (int set = 0; set < n_sets; set++) {
    const u8* member = members + set * tree.n_features;
    bool holds_path = true;
    for (int above = node.parent; above >= 0 && holds_path; above = tree.nodes[above].parent)
      holds_path = member[tree.nodes[above].feature];
    if (holds_path) FOR_BLOCK(feature, n_features) allowed[feature] |= member[feature] << 1;
  }
  for (int above = node.parent; above >= 0; above = tree.nodes[above].parent)
    if (tree.nodes[above].feature % blockDim.x == threadIdx.x) allowed[tree.nodes[above].feature] |= 2;
  FOR_BLOCK(feature, n_features) allowed[feature] = allowed[feature] == 3;
}
