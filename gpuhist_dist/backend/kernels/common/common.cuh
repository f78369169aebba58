// Types, loops and warp-wide steps that every kernel may use. Warp-wide steps need all 32 lanes.
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef long long i64;

#define KERNEL(...) extern "C" __global__ __launch_bounds__(__VA_ARGS__) void
#define DEVICE __device__ __forceinline__
#define FOR_EACH(i, count)                                             \
  for (i64 i = (i64)blockIdx.x * blockDim.x + threadIdx.x; i < (count); \
       i += (i64)gridDim.x * blockDim.x)
#define FOR_EACH_WARP(i, count)                                               \
  for (i64 i = ((i64)blockIdx.x * blockDim.x + threadIdx.x) / 32; i < (count); \
       i += (i64)gridDim.x * blockDim.x / 32)
#define FOR_BLOCK(i, count) for (int i = threadIdx.x; i < (count); i += blockDim.x)

constexpr u32 ALL_LANES = 0xffffffffu;
constexpr float FLOAT_MAX = 3.402823466e+38f;

DEVICE float infinity() { return __uint_as_float(0x7f800000u); }
DEVICE int lane() { return threadIdx.x & 31; }
DEVICE u32 lanes_below() { return (1u << lane()) - 1; }

DEVICE i64 atomic_add(i64* target, i64 value) { return (i64)atomicAdd((u64*)target, (u64)value); }

// Unsigned integers in the order of the floats: -1 is 0x407fffff, either zero 0x80000000 and 1 is
// 0xbf800000.
DEVICE u32 float_to_key(float value) {
  u32 bits = __float_as_uint(value + 0.f);
  return bits >> 31 ? ~bits : bits | 0x80000000u;
}
DEVICE float key_to_float(u32 key) { return __uint_as_float(key >> 31 ? key & 0x7fffffffu : ~key); }

template <class T>
DEVICE T warp_sum(T value) {
#pragma unroll
  for (int step = 16; step; step /= 2) value += __shfl_xor_sync(ALL_LANES, value, step);
  return value;
}

template <class T>
DEVICE T warp_max(T value) {
#pragma unroll
  for (int step = 16; step; step /= 2) value = max(value, __shfl_xor_sync(ALL_LANES, value, step));
  return value;
}

#if __CUDA_ARCH__ >= 800
DEVICE int warp_max(int value) { return __reduce_max_sync(ALL_LANES, value); }
#endif

// The sum over this lane and those below it.
template <class T>
DEVICE T warp_prefix(T value) {
#pragma unroll
  for (int step = 1; step < 32; step *= 2) {
    T below = __shfl_up_sync(ALL_LANES, value, step);
    if (lane() >= step) value += below;
  }
  return value;
}

// The sum over the threads before this one, and over the whole block.
template <class T>
DEVICE T block_prefix(T value, T& total) {
  __shared__ T warp_totals[32];
  T through_lane = warp_prefix(value);
  __syncthreads();
  if (lane() == 31) warp_totals[threadIdx.x / 32] = through_lane;
  __syncthreads();
  T mine = lane() < blockDim.x / 32 ? warp_totals[lane()] : 0, through_warp = warp_prefix(mine);
  total = __shfl_sync(ALL_LANES, through_warp, 31);
  return __shfl_sync(ALL_LANES, through_warp - mine, threadIdx.x / 32) + through_lane - value;
}

// The last index in [0, count) whose entry is at most `value`, or 0.
template <class T, class V>
DEVICE int last_at_most(const T* ascending, int count, V value) {
  int low = 0;
  while (count - low > 1) {
    int middle = (low + count) / 2;
    if (ascending[middle] <= value) low = middle;
    else count = middle;
  }
  return low;
}
