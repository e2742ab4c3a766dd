/* Instructions of every GPU from sm_80 on. Warp-wide ones need all 32 lanes. */
#ifndef IG_CORE_DEVICE_COMMON_CUH
#define IG_CORE_DEVICE_COMMON_CUH

#include <type_traits>

#include "core/device/types.cuh"

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
#error "isograd's kernels need sm_80 or later; take the older GPUs out of the architecture list"
#endif

#define IG_DEVICE __device__ __forceinline__
#define IG_UNROLL _Pragma("unroll")
#define IG_NO_UNROLL _Pragma("unroll 1")

#define IG_KERNEL_ENTRY(entry, Params, threads, min_blocks, ...)       \
  static __global__ __launch_bounds__(threads, min_blocks) void entry( \
      const __grid_constant__ Params params) {                         \
    __VA_ARGS__(params);                                               \
  }

namespace ig::ptx {

constexpr unsigned kAllLanes = 0xffffffffU;

/* ---- Place ---- */

IG_DEVICE int thread_index() { return static_cast<int>(threadIdx.x); }
/* The lane's index, read anew each time. The compiler then cannot compute what follows from it
 * ahead of time and hold that in registers. */
IG_DEVICE int fresh_lane_index() {
  int lane;
  asm volatile("mov.u32 %0, %%laneid;" : "=r"(lane));
  return lane & (kWarpSize - 1);
}

/* The same for the thread's index. */
IG_DEVICE int fresh_thread_index() {
  int thread;
  asm volatile("mov.u32 %0, %%tid.x;" : "=r"(thread));
  return thread;
}

/* Returns the value, but hides from the compiler where it came from. It then cannot move, merge or
 * precompute what depends on it. */
IG_DEVICE int64_t opaque(int64_t value) {
  asm("" : "+l"(value));
  return value;
}

/* Makes the compiler read memory again after this, instead of keeping its contents in registers. */
IG_DEVICE void forget_memory() { asm volatile("" ::: "memory"); }

/* Returns a variable of this thread, and keeps it in local memory and out of the registers. */
template <typename Variable>
IG_DEVICE Variable &in_local_memory(Variable &variable) {
  size_t address = __cvta_generic_to_local(&variable);
  asm volatile("" : "+l"(address));
  return *static_cast<Variable *>(__cvta_local_to_generic(address));
}

IG_DEVICE int block_index() { return static_cast<int>(blockIdx.x); }
IG_DEVICE int block_count() { return static_cast<int>(gridDim.x); }

/* The block's shared memory, aligned to 1024 bytes. It starts with any contents. */
template <typename Layout>
IG_DEVICE Layout &shared_memory() {
  extern __shared__ __align__(1024) unsigned char shared_bytes[];
  return *reinterpret_cast<Layout *>(shared_bytes);
}

IG_DEVICE uint32_t shared_address(const void *pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

/* ---- Barriers ---- */

IG_DEVICE void sync_block() { __syncthreads(); }
IG_DEVICE void sync_warp() { __syncwarp(); }

/* Named barriers 1 to 15, by whole warps. `threads` counts those that arrive and those that wait.
 */
IG_DEVICE void named_sync(int id, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

IG_DEVICE void named_arrive(int id, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

/* The two sides of IG_OVERLAP_PREVIOUS. ig_launch never overlaps code that lacks them. */
IG_DEVICE void release_next_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

IG_DEVICE void wait_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/* A hint to bring a word into L1. */
IG_DEVICE void prefetch_near(const void *global) {
  asm volatile("prefetch.global.L1 [%0];" ::"l"(global));
}

/* A hint to bring whole chunks of 16 bytes into L2. Only Hopper and later take it. */
IG_DEVICE void prefetch([[maybe_unused]] const void *global, [[maybe_unused]] int bytes) {
#if __CUDA_ARCH__ >= 900
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(global), "r"(bytes));
#endif
}

/* ---- Across a warp ---- */

template <typename Word>
IG_DEVICE Word shuffle(Word value, int lane) {
  return __shfl_sync(kAllLanes, value, lane);
}

template <typename Word>
IG_DEVICE Word shuffle_xor(Word value, int lane_mask) {
  return __shfl_xor_sync(kAllLanes, value, lane_mask);
}

/* For a value that all lanes share: tells the compiler so. */
IG_DEVICE int uniform(int value) { return __shfl_sync(kAllLanes, value, 0); }

IG_DEVICE uint32_t ballot(bool vote) { return __ballot_sync(kAllLanes, vote); }
/* The lanes that have this lane's value. */
IG_DEVICE uint32_t match(uint32_t value) { return __match_any_sync(kAllLanes, value); }
IG_DEVICE bool any(bool vote) { return __any_sync(kAllLanes, vote) != 0; }

/* ---- Words that threads or blocks share ---- */

IG_DEVICE uint32_t atomic_add(uint32_t *word, uint32_t value) { return atomicAdd(word, value); }
IG_DEVICE void atomic_or(uint32_t *word, uint32_t bits) { atomicOr(word, bits); }
/* Stores `value` if the word is 0, and returns what the word was. */
IG_DEVICE uint32_t atomic_claim(uint32_t *word, uint32_t value) {
  return atomicCAS(word, 0, value);
}

IG_DEVICE void store_release(uint32_t *word, uint32_t value) {
  asm volatile("st.release.gpu.global.u32 [%0], %1;" ::"l"(word), "r"(value) : "memory");
}

IG_DEVICE void add_release(uint32_t *word, uint32_t value) {
  asm volatile("red.release.gpu.global.add.u32 [%0], %1;" ::"l"(word), "r"(value) : "memory");
}

/* Spins until a load finds `value`, and acquires. The word must keep that value until this returns.
 * Each acquire empties L1, so Hopper does one. */
IG_DEVICE void wait_until_equal(const uint32_t *word, uint32_t value) {
  uint32_t seen;
#if __CUDA_ARCH__ >= 900
  do {
    asm volatile("ld.relaxed.gpu.global.u32 %0, [%1];" : "=r"(seen) : "l"(word) : "memory");
  } while (seen != value);
#endif
  /* CUDA 12.8 is the first to know this fence. */
#if __CUDA_ARCH__ >= 900 && 100 * __CUDACC_VER_MAJOR__ + __CUDACC_VER_MINOR__ >= 1208
  asm volatile("fence.acquire.gpu;" ::: "memory");
#else
  do {
    asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(seen) : "l"(word) : "memory");
  } while (seen != value);
#endif
}

/* ---- Arithmetic. The build forbids the compiler to fuse, so every fma is written out. ---- */

IG_DEVICE float fma(float a, float b, float c) { return __fmaf_rn(a, b, c); }
/* These two pass over a NaN. */
IG_DEVICE float max(float a, float b) { return fmaxf(a, b); }
IG_DEVICE float min(float a, float b) { return fminf(a, b); }

/* Approximate, to about two units in the last place, and flushing subnormals. */
IG_DEVICE float exp2(float x) {
  float y;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}

IG_DEVICE float log2(float x) {
  float y;
  asm("lg2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}

IG_DEVICE float reciprocal(float x) {
  float y;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}

/* Approximate, to a relative error of 2^-11. */
IG_DEVICE float tanh(float x) {
  float y;
  asm("tanh.approx.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}

IG_DEVICE int count_ones(uint32_t bits) { return __popc(bits); }
IG_DEVICE int count_leading_zeros(uint32_t bits) { return __clz(static_cast<int>(bits)); }
IG_DEVICE uint32_t float_bits(float value) { return __float_as_uint(value); }
IG_DEVICE float float_from_bits(uint32_t bits) { return __uint_as_float(bits); }

/* ---- Conversions, to nearest even ---- */

IG_DEVICE float to_float(float value) { return value; }
IG_DEVICE float to_float(Bf16 value) { return __uint_as_float(uint32_t{value.bits} << 16); }

IG_DEVICE float to_float(F16 value) {
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(value.bits));
  return wide;
}

/* Two Bf16 or F16 in a word. */
template <typename Element>
IG_DEVICE uint32_t pack(float low, float high) {
  uint32_t pair;
  if constexpr (IsBf16<Element>::value) {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
}

template <typename Element>
IG_DEVICE Element from_float(float value) {
  if constexpr (std::is_same_v<Element, float>) {
    return value;
  } else {
    return Element{static_cast<uint16_t>(pack<Element>(value, 0.0F))};
  }
}

}  // namespace ig::ptx
#endif
