/* Marks a function that C host code and kernels both call. */
#ifndef IG_CORE_DEVICE_HOST_AND_DEVICE_H
#define IG_CORE_DEVICE_HOST_AND_DEVICE_H

#if defined(__CUDACC__)
#define IG_HOST_AND_DEVICE static constexpr __host__ __device__ __forceinline__
#elif defined(__cplusplus)
#define IG_HOST_AND_DEVICE static constexpr
#else
#define IG_HOST_AND_DEVICE static inline
#endif

#endif
