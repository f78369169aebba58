// Enough of CUDA to run our kernels on a CPU. Each thread of a block is a fibre, and fibres take
// turns at barriers and warp-wide steps. Blocks run one after another, in shuffled order.
#define _GLIBCXX_INCLUDE_NEXT_C_HEADERS  // C's own: the C++ ones take as long to compile as a kernel
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#include <utility>

// Without these a float would be computed in double, which CUDA does not do.
static inline float sqrt(float x) { return sqrtf(x); }
static inline float fabs(float x) { return fabsf(x); }
static inline float floor(float x) { return floorf(x); }
static inline float ceil(float x) { return ceilf(x); }

#define __global__
#define __device__
#define __forceinline__ inline
#define __shared__ static
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))

struct alignas(8) int2 { int x, y; };
struct alignas(8) float2 { float x, y; };
struct alignas(16) int4 { int x, y, z, w; };
struct alignas(16) uint4 { unsigned x, y, z, w; };
struct alignas(16) float4 { float x, y, z, w; };
struct alignas(16) longlong2 { long long x, y; };
static int2 make_int2(int x, int y) { return {x, y}; }
static float2 make_float2(float x, float y) { return {x, y}; }
static int4 make_int4(int x, int y, int z, int w) { return {x, y, z, w}; }
static uint4 make_uint4(unsigned x, unsigned y, unsigned z, unsigned w) { return {x, y, z, w}; }
static longlong2 make_longlong2(long long x, long long y) { return {x, y}; }

static struct { unsigned x, y, z; } threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {
enum State { READY, AT_WARP, AT_BLOCK, DONE };
constexpr int STACK_BYTES = 1 << 16;
struct Fibre { void* resume[5]; State state; bool started; unsigned long long offered, published; };
static Fibre fibres[1024];
static void* scheduler[5];
static void (*body)();
static void** arguments;
static char* dynamic_shared;
static int vote, last_vote;
static unsigned order = 1, ballot;  // the running warp's lanes that offered a nonzero value

// GCC's own jumps save three words, and are several times faster than the C library's.
static __attribute__((noinline)) void jump(void** target) { __builtin_longjmp(target, 1); }
static __attribute__((noinline)) void pause(State state) {
  fibres[threadIdx.x].state = state;
  if (!__builtin_setjmp(fibres[threadIdx.x].resume)) jump(scheduler);
}
static void fibre_main() {
  for (;;) body(), pause(DONE);
}
static __attribute__((noinline)) void resume(int thread) {
  threadIdx.x = thread;
  if (__builtin_setjmp(scheduler)) return;
  if (fibres[thread].started) jump(fibres[thread].resume);
  fibres[thread].started = true;
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {malloc(STACK_BYTES), 0, STACK_BYTES};
  makecontext(&context, fibre_main, 0);
  setcontext(&context);
}
// Returns false if some lanes wait for the warp while others have left it.
static bool run_warp(int first) {
  for (;;) {
    int waiting = 0, flip = (order = order * 1664525 + 1013904223) >> 27;
    for (int i = 0; i < 32; i++)
      if (fibres[first + (i ^ flip)].state == READY) resume(first + (i ^ flip));
    for (int i = 0; i < 32; i++) waiting += fibres[first + i].state == AT_WARP;
    if (waiting < 32) return !waiting;
    for (Fibre* f = fibres + first + 31; f >= fibres + first; f--)
      f->published = f->offered, f->state = READY, ballot = ballot << 1 | !!f->offered;
  }
}
static bool run_block() {
  int warps = blockDim.x / 32;
  for (unsigned t = 0; t < blockDim.x; t++) fibres[t].state = READY;
  for (bool live = true; live;) {
    int start = (order >> 16) % warps;
    for (int w = 0; w < warps; w++)
      if (!run_warp((start + w) % warps * 32)) return false;
    live = false, last_vote = vote, vote = 0;
    for (unsigned t = 0; t < blockDim.x; t++)
      if (fibres[t].state == AT_BLOCK) fibres[t].state = READY, live = true;
  }
  return true;
}
template <class... A, size_t... I>
void call(void (*kernel)(A...), std::index_sequence<I...>) { kernel(*(A*)arguments[I]...); }
template <class... A>
void call(void (*kernel)(A...)) { call(kernel, std::index_sequence_for<A...>{}); }

// 0 on success, 1 if the arguments do not fit, 2 on divergence, 3 on a shared-memory overrun.
template <auto kernel, class... A>
int launch(void (*)(A...), const long* shape, void** values, const long* sizes) {
  const long wanted[] = {(long)sizeof(A)...}, shared = shape[3], guard = 4096;
  if (shape[4] != sizeof...(A) || memcmp(wanted, sizes, sizeof wanted)) return 1;
  gridDim = {(unsigned)shape[0], (unsigned)shape[1], 1}, blockDim = {(unsigned)shape[2], 1, 1};
  arguments = values, body = [] { call(kernel); };
  dynamic_shared = (char*)realloc(dynamic_shared, shared + guard);
  long blocks = shape[0] * shape[1], start = (order >> 8) % blocks;
  for (long b = 0; b < blocks; b++) {
    long block = (start + b) % blocks;
    blockIdx = {unsigned(block % shape[0]), unsigned(block / shape[0]), 0};
    memset(dynamic_shared, 0xa5, shared + guard);
    if (!run_block()) return 2;
    for (long i = 0; i < guard; i++)
      if (dynamic_shared[shared + i] != (char)0xa5) return 3;
  }
  return 0;
}

template <class T>
void offer(T value) {
  fibres[threadIdx.x].offered = 0;
  memcpy(&fibres[threadIdx.x].offered, &value, sizeof value);
  pause(AT_WARP);
}
template <class T>
T offered_by(int lane) {
  T value;
  memcpy(&value, &fibres[(threadIdx.x & ~31) + lane].published, sizeof value);
  return value;
}
template <class To, class From>
To bits(From value) {
  To result;
  memcpy(&result, &value, sizeof result);
  return result;
}
}  // namespace emulator

static void __syncthreads() { emulator::pause(emulator::AT_BLOCK); }
static int __syncthreads_count(int yes) { return emulator::vote += !!yes, __syncthreads(), emulator::last_vote; }
static int __syncthreads_or(int yes) { return __syncthreads_count(yes) > 0; }
static void __syncwarp() { emulator::offer(0); }
static void __threadfence() {}
template <class T>
T __shfl_sync(unsigned, T value, int lane) { return emulator::offer(value), emulator::offered_by<T>(lane & 31); }
template <class T>
T __shfl_xor_sync(unsigned all, T value, int mask) { return __shfl_sync(all, value, threadIdx.x ^ mask); }
template <class T>
T __shfl_up_sync(unsigned all, T value, int by) { return __shfl_sync(all, value, threadIdx.x - (int(threadIdx.x & 31) >= by ? by : 0)); }
template <class T>
unsigned __match_any_sync(unsigned, T value) {
  unsigned peers = 0;
  emulator::offer(value);
  for (int lane = 0; lane < 32; lane++) peers |= unsigned(emulator::offered_by<T>(lane) == value) << lane;
  return peers;
}
static unsigned __ballot_sync(unsigned, bool yes) { return emulator::offer(yes), emulator::ballot; }
static bool __any_sync(unsigned all, bool yes) { return __ballot_sync(all, yes); }

template <class A, class B> auto min(A a, B b) -> decltype(a + b) { return b < a ? b : a; }
template <class A, class B> auto max(A a, B b) -> decltype(a + b) { return b > a ? b : a; }
template <class T, class V> T atomicExch(T* at, V value) { return std::exchange(*at, value); }
template <class T, class V> T atomicCAS(T* at, V expected, V value) { return *at == expected ? atomicExch(at, value) : *at; }
template <class T, class V> T atomicAdd(T* at, V value) { return atomicExch(at, *at + value); }
template <class T, class V> T atomicOr(T* at, V value) { return atomicExch(at, *at | value); }
template <class T, class V> T atomicMin(T* at, V value) { return atomicExch(at, min(*at, (T)value)); }
template <class T, class V> T atomicMax(T* at, V value) { return atomicExch(at, max(*at, (T)value)); }
template <class T> T __ldg(const T* at) { return *at; }

static int __popc(unsigned x) { return __builtin_popcount(x); }
static int __ffs(int x) { return __builtin_ffs(x); }
static int __clz(int x) { return x ? __builtin_clz(x) : 32; }
static unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  unsigned long long bytes = (unsigned long long)high << 32 | low;
  unsigned result = 0;
  for (int i = 0; i < 4; i++) result |= (bytes >> 8 * (selector >> 4 * i & 7) & 255) << 8 * i;
  return result;
}
static unsigned __float_as_uint(float x) { return emulator::bits<unsigned>(x); }
static int __float_as_int(float x) { return emulator::bits<int>(x); }
static float __uint_as_float(unsigned x) { return emulator::bits<float>(x); }
static float __int_as_float(int x) { return emulator::bits<float>(x); }
static long long __double_as_longlong(double x) { return emulator::bits<long long>(x); }
static double __longlong_as_double(long long x) { return emulator::bits<double>(x); }
static int __float2int_rn(float x) { return (int)rintf(x); }
static long long __float2ll_rn(float x) { return (long long)rintf(x); }
static long long __double2ll_rn(double x) { return (long long)rint(x); }
