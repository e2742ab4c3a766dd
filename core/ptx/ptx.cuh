/* The device half of the PTX layer. Kernels use no CUDA built-in, intrinsic or inline assembly but
 * through this header, so they are plain C++17 and another implementation of it can run them. */
#ifndef IG_CORE_PTX_PTX_CUH
#define IG_CORE_PTX_PTX_CUH

#include "core/ptx/types.cuh"

#include "core/ptx/common.cuh"
#include "core/ptx/hopper.cuh"
#include "core/ptx/wgmma.cuh"

#endif
