// The values of a finished tree's vector leaves, from the gradients of its rows. Each output has its
// own fixed-point scale here, so that a small target beside a large one loses no precision.
#include "tree/builds.cuh"
#include "vector/output_gain.cuh"

// A block has one output, and adds to 32-bit cells [g | h][node][copy] for the first `n_shared` nodes.
// With 32 copies, each lane has its own bank. `sums` is [node][output].
KERNEL(512) sum_outputs(const float2* gpairs, i64 n_rows, const int* leaves, const ScaledParams* scaled, i64 scaled_stride,
                        i64 n_shared, i64 copies, Sums* sums) {
  extern __shared__ int cells[];
  constexpr int AT_ONCE = 4;
  const int output = blockIdx.y, n_cells = n_shared * copies;
  const float g_scale = scaled[output * scaled_stride].g_scale, h_scale = scaled[output * scaled_stride].h_scale;
  auto total = [&](int node, int side) { return &sums[(i64)node * gridDim.y + output].g + side; };
  auto add = [&](int node, int side, int value) {
    if (node >= n_shared) return (void)atomic_add(total(node, side), value);
    const OverflowCheck check(value);
    const int before = atomicAdd(cells + side * n_cells + node * (int)copies + (lane() & ((int)copies - 1)), value);
    if (check.distance(before) < check.size) atomic_add(total(node, side), carry(value));
  };
  FOR_BLOCK(cell, 2 * n_cells) cells[cell] = 0;
  __syncthreads();
  gpairs += output * n_rows;
  for (i64 first = (i64)blockIdx.x * blockDim.x * AT_ONCE + threadIdx.x; first < n_rows; first += (i64)gridDim.x * blockDim.x * AT_ONCE) {
    float2 pairs[AT_ONCE];
    int nodes[AT_ONCE];
#pragma unroll
    for (int k = 0; k < AT_ONCE; k++) {
      const i64 row = min(first + k * blockDim.x, n_rows - 1);
      pairs[k] = gpairs[row], nodes[k] = leaves ? leaves[row] : 0;
    }
#pragma unroll
    for (int k = 0; k < AT_ONCE; k++) {
      if (first + k * blockDim.x >= n_rows) break;
      const int2 pair = fixed_point(pairs[k], g_scale, h_scale);
      add(nodes[k], 0, pair.x), add(nodes[k], 1, pair.y);
    }
  }
  __syncthreads();
  FOR_BLOCK(i, 2 * n_shared) {
    i64 sum = 0;
    for (int copy = 0; copy < copies; copy++) sum += cells[i * copies + ((copy + i) & (copies - 1))];
    if (sum) atomic_add(total(i % n_shared, i / n_shared), sum);
  }
}

// The whole block calls work(node, its left child) for the splits of one level.
template <class Work>
DEVICE void for_splits_at(const TreeState& tree, int depth, Work work) {
  FOR_BLOCK(node, tree.counters->n_nodes)
  if (tree.nodes[node].depth == depth && tree.nodes[node].left) work(node, tree.nodes[node].left);
  __syncthreads();
}

// A block has one output. It sums the nodes level by level upwards, and bounds their weights downwards.
// `nodes` is scratch [output][node], and `vectors` is [weight | value][output][node].
KERNEL(256) fit_vectors(TreeState tree, const ScaledParams* by_output, const Sums* leaf_sums, const u8* limited,
                        OutputSums* nodes, float* vectors) {
  __shared__ int max_depth;
  const int output = blockIdx.x, n_nodes = tree.counters->n_nodes;
  const ScaledParams scaled = by_output[output];
  nodes += output * tree.capacity;
  if (!threadIdx.x) max_depth = 0;
  __syncthreads();
  FOR_BLOCK(node, n_nodes) {
    const Sums sums = leaf_sums[(i64)node * gridDim.x + output];
    nodes[node] = {sums.g, sums.h, -scaled.weight_bound, scaled.weight_bound};
    atomicMax(&max_depth, tree.nodes[node].depth);
  }
  __syncthreads();
  for (int depth = max_depth - 1; depth >= 0; depth--)
    for_splits_at(tree, depth, [&](int node, int left) {
      nodes[node].g = nodes[left].g + nodes[left + 1].g, nodes[node].h = nodes[left].h + nodes[left + 1].h;
    });
  for (int depth = 0; depth < max_depth && tree.constrained; depth++)
    for_splits_at(tree, depth, [&](int node, int left) {
      split_sums(scaled, nodes[node], sums_of(nodes[left]), tree.monotone[tree.nodes[node].feature], nodes[left], nodes[left + 1]);
    });

  float *weights = vectors + output * tree.capacity, *values = weights + gridDim.x * tree.capacity;
  const float limit = limited[output] ? tree.params->leaf_limit : infinity();
  FOR_BLOCK(node, n_nodes) {
    const OutputSums own = nodes[node];
    weights[node] = leaf_weight(scaled, sums_of(own), own.lower, own.upper) * scaled.weight_unit + 0.;
    const float value = weights[node] * (float)tree.params->eta;
    values[node] = value > limit ? limit : value < -limit ? -limit : value;
    if (!output) tree.nodes[node].value = 0.f;
  }
}

KERNEL(256) swap_values(TreeState tree, float* values) {
  FOR_EACH(node, tree.counters->n_nodes) {
    const float value = values[node];
    values[node] = tree.nodes[node].value, tree.nodes[node].value = value;
  }
}

// A thread takes a row through OUTPUTS_AT_ONCE outputs, whose loads are under way together.
KERNEL(256) add_vectors(const float* __restrict__ values, i64 capacity, const int* leaves, i64 n_outputs, i64 n_rows, float* margins) {
  constexpr int OUTPUTS_AT_ONCE = 8;
  const int first = blockIdx.y * OUTPUTS_AT_ONCE;
  FOR_EACH(row, n_rows) {
    const int leaf = leaves[row];
    float sums[OUTPUTS_AT_ONCE];
#pragma unroll
    for (int k = 0; k < OUTPUTS_AT_ONCE; k++)
      if (first + k < n_outputs) sums[k] = margins[(first + k) * n_rows + row] + values[(first + k) * capacity + leaf];
#pragma unroll
    for (int k = 0; k < OUTPUTS_AT_ONCE; k++)
      if (first + k < n_outputs) margins[(first + k) * n_rows + row] = sums[k];
  }
}
