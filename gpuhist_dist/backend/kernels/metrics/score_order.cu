// Sorts rows by falling score. Unlike a library's sort it never waits, so a CUDA graph can hold it.
//
// A key has the score above the row number. Four stable passes each sort by a byte of the score,
// lowest first. Every warp takes a run of consecutive keys, and a key goes after those with a lower
// byte and those with the same byte in earlier runs. With runs (2, 0, 2) and (0, 2), the first
// run writes its 0 to place 0 and its 2s to 2 and 3; the second writes to 1 and 4.
#include "common/common.cuh"

constexpr int ROW_BITS = 31, THREADS = 512, WARPS = THREADS / 32;

KERNEL(256) descending_keys(const float* scores, i64 rows, i64* keys) {
  FOR_EACH(row, rows) keys[row] = (i64)~float_to_key(scores[row]) << ROW_BITS | row;
}

struct WarpRun {
  i64 begin, end;
  DEVICE WarpRun(i64 rows) {
    i64 length = (rows + gridDim.x * THREADS - 1) / (gridDim.x * THREADS) * 32;
    begin = (blockIdx.x * WARPS + threadIdx.x / 32) * length, end = min(begin + length, rows);
  }
};

DEVICE int byte_of(i64 key, i64 pass) { return key >> (ROW_BITS + 8 * pass) & 255; }

DEVICE void count_by_warp(const i64* keys, i64 rows, i64 pass, u32 (*by_warp)[256]) {
  FOR_BLOCK(i, WARPS * 256) by_warp[i / 256][i % 256] = 0;
  __syncthreads();
  const WarpRun run(rows);
#pragma unroll 4
  for (i64 i = run.begin + lane(); i < run.end; i += 32) atomicAdd(&by_warp[threadIdx.x / 32][byte_of(keys[i], pass)], 1u);
  __syncthreads();
}

// counts: [block][byte]
KERNEL(THREADS) count_bytes(const i64* keys, i64 rows, i64 pass, u32* counts) {
  __shared__ u32 by_warp[WARPS][256];
  count_by_warp(keys, rows, pass, by_warp);
  FOR_BLOCK(byte, 256) {
    u32 sum = 0;
    for (int warp = 0; warp < WARPS; warp++) sum += by_warp[warp][byte];
    counts[blockIdx.x * 256 + byte] = sum;
  }
}

KERNEL(THREADS) move_keys(const i64* keys, i64 rows, i64 pass, const u32* counts, i64* sorted) {
  __shared__ u32 places[WARPS][256];
  count_by_warp(keys, rows, pass, places);
  u32 in_all = 0, in_earlier_blocks = 0, total;
  if (threadIdx.x < 256) {
#pragma unroll 16
    for (int block = 0; block < gridDim.x; block++) {
      u32 count = counts[block * 256 + threadIdx.x];
      in_all += count, in_earlier_blocks += block < blockIdx.x ? count : 0;
    }
  }
  u32 place = block_prefix(in_all, total) + in_earlier_blocks;
  for (int warp = 0; warp < WARPS && threadIdx.x < 256; warp++) {
    u32 count = places[warp][threadIdx.x];
    places[warp][threadIdx.x] = place, place += count;
  }
  __syncthreads();

  const WarpRun run(rows);
  u32* own = places[threadIdx.x / 32];
  i64 next = run.begin + lane() < run.end ? keys[run.begin + lane()] : 0;
  for (i64 first = run.begin; first < run.end; first += 32) {
    const i64 key = next, i = first + lane();
    if (i + 32 < run.end) next = keys[i + 32];
    const int byte = i < run.end ? byte_of(key, pass) : -1;
    const u32 alike = __match_any_sync(ALL_LANES, byte), earlier = __popc(alike & lanes_below());
    if (byte >= 0) sorted[own[byte] + earlier] = key;
    __syncwarp();
    if (byte >= 0 && !earlier) own[byte] += __popc(alike);
    __syncwarp();
  }
}
