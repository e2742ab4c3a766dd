/* The device half of the PTX layer. Kernels use no CUDA built-in, intrinsic or inline assembly but
 * through this header, so they are plain C++17, and a host compiler builds them for the simulator.
 * The files beside this one say what each function does. */
#ifndef IG_CORE_DEVICE_PTX_CUH
#define IG_CORE_DEVICE_PTX_CUH

#include "core/device/types.cuh"

#ifdef __CUDACC__
#include "core/device/ampere.cuh"
#include "core/device/common.cuh"
#include "core/device/hopper.cuh"
#include "core/device/wgmma.cuh"
#else
/* The build names the header that implements the layer on the host. */
#include IG_HOST_PTX
#endif

namespace ig::ptx {
/* CUDA 12 serialises the products of a loop whose accumulator enters it unset, even if none reads
 * it. */
#if defined(__CUDACC__) && __CUDACC_VER_MAJOR__ < 13
constexpr bool kAccumulatorMustBeSet = true;
#else
constexpr bool kAccumulatorMustBeSet = false;
#endif
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 900
constexpr bool kIsBeforeHopper = true;
#else
constexpr bool kIsBeforeHopper = false;
#endif
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 1000
constexpr bool kIsBlackwell = true;
#else
constexpr bool kIsBlackwell = false;
#endif
}  // namespace ig::ptx

/* The build sets these two: a kernel is for any GPU unless it says so, and the library's must then
 * fit the shared memory of all. */
#ifndef IG_KERNEL_ISA
#define IG_KERNEL_ISA IG_ISA_sm80
#endif
#ifndef IG_MOST_SHARED_BYTES
#define IG_MOST_SHARED_BYTES INT32_MAX
#endif

/* Defines the ig_kernel `name`, whose threads each call the last argument with a const Params &.
 * `min_blocks` to a multiprocessor bounds the registers. */
#define IG_KERNEL(...) IG_EXPANDED_KERNEL(__VA_ARGS__)
#define IG_EXPANDED_KERNEL(name, Params, threads, min_blocks, shared_bytes, ...)   \
  static_assert((shared_bytes) <= IG_MOST_SHARED_BYTES, "too much shared memory"); \
  IG_KERNEL_ENTRY(name##_entry, Params, threads, min_blocks, __VA_ARGS__)          \
  extern "C" const ig_kernel name = {reinterpret_cast<const void *>(name##_entry), \
                                     #name,                                        \
                                     threads,                                      \
                                     shared_bytes,                                 \
                                     sizeof(Params),                               \
                                     IG_KERNEL_ISA,                                \
                                     ig_kernel_enlist(&name)}

#endif
