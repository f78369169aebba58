// Applies the splits of one level to rows in the page's order, when a byte holds each row's node.
//
// A block has a tile of rows, and a thread has 16 of them that lie 32 apart, so that a warp reads
// adjacent bytes of a column. Those 16 rows' nodes are stored together, as one uint4.
#include "common/lookup.cuh"

#ifndef ALL_COPIED
#define ALL_COPIED 0  // whether the page's copy by column has every lane
#endif
constexpr int TILE_THREADS = 256, EACH = 16, TILE = TILE_THREADS * EACH;
constexpr int LEVEL_NODES = 2 << MAX_STORED_DEPTH, NO_ROW = LEVEL_NODES - 1;  // as a node: past the page's end
static_assert(TILE == PARTITION_TILE, "the host sizes buffers and grids by it");
static_assert(LEVEL_NODES == TILE_THREADS, "a thread sets up each node");

// The code in a coarse copy that does not tell a row's side, or none (16). For bins below 40 to go
// left, 4-bit codes 0 and 1 (bins 0 to 33) do, 2 (34 to 50) is undecided, and the others go right.
DEVICE int undecided_code(const Node& split) { return split.bin % COARSE_STEP ? split.bin / COARSE_STEP : 16; }

struct RowNodes {
  u32 words[4] = {};

  DEVICE RowNodes() {}
  DEVICE RowNodes(uint4 stored) : words{stored.x, stored.y, stored.z, stored.w} {}
  DEVICE uint4 stored() const { return make_uint4(words[0], words[1], words[2], words[3]); }
  DEVICE u32 operator[](int k) const { return (u8)(words[k / 4] >> k % 4 * 8); }
  DEVICE void set(int k, u32 node) { words[k / 4] |= node << k % 4 * 8; }  // if it is still 0

  DEVICE void mark_end(int first_row, int n_rows) {
    if (first_row + 32 * (EACH - 1) < n_rows) return;
#pragma unroll
    for (int k = 0; k < EACH; k++) set(k, first_row + 32 * k < n_rows ? 0 : NO_ROW);
  }
};

// By node, in shared memory: where the byte is that its split tests.
struct SplitLanes {
  struct __align__(16) Lookup {
    const u8* bins;
    u32 stride, undecided;
  };
  int lanes[LEVEL_NODES];
  Lookup lookups[ALL_COPIED && !COARSE ? 1 : LEVEL_NODES];

  DEVICE void set_leaf(int node) {
    lanes[node] = -1;
    if (COARSE || !ALL_COPIED) lookups[node] = {nullptr, 0, 16};
  }

  DEVICE void set_split(int node, const Node& split, const Page& page, int lane) {
    lanes[node] = lane;
    if (!ALL_COPIED && lane < page.n_copied) lookups[node] = {page.by_column + lane * page.n_rows, 1, 16};
    else if (COARSE || !ALL_COPIED)
      lookups[node] = {page.narrow + narrow_index(page.n_rows, page.n_lanes, 0, lane), (u32)group_width(page.n_lanes, lane),
                       (u32)undecided_code(split)};
  }

  // A coarse code that decides the side becomes its lowest bin. A row in a leaf gets 0.
  DEVICE void read(const Page& page, int first_row, const RowNodes& nodes, u32 (&bytes)[EACH]) const {
    const u32 column_bytes = copied_bytes(page);
#pragma unroll
    for (int k = 0; k < EACH * ALL_COPIED; k++) {
      const int lane = lanes[nodes[k]];
      bytes[k] = lane < 0 ? 0 : (page.by_column + (first_row >> COARSE) + (u64)(u32)lane * column_bytes)[32 * k >> COARSE];
    }
#pragma unroll
    for (int k = 0; k < EACH * (COARSE || !ALL_COPIED); k++) {
      const Lookup lookup = lookups[nodes[k]];
      const u32 code = COARSE ? code_in_byte(bytes[k], first_row) : 0;
      const bool looks_up = COARSE ? code == lookup.undecided : lookup.stride;
      bytes[k] = looks_up ? lookup.bins[(u64)(u32)(first_row + 32 * k) * lookup.stride] : code * COARSE_STEP;
    }
  }
};
