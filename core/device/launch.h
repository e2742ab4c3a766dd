/* The host half of the PTX layer: all that host code asks of a device. Nothing else in the library
 * calls the CUDA runtime, so another implementation of this header can run the same kernels. */
#ifndef IG_CORE_DEVICE_LAUNCH_H
#define IG_CORE_DEVICE_LAUNCH_H

#include <stdalign.h>

#include "isograd.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The instruction set that a kernel is compiled for. */
typedef enum { IG_ISA_sm80, IG_ISA_sm90a, IG_ISAS } ig_isa;
enum { IG_ARCH_HOPPER = 90 };

static inline bool ig_arch_has(int arch, ig_isa isa) {
  switch (isa) {
    case IG_ISA_sm80:
      return arch >= 80;
    case IG_ISA_sm90a:
      return arch == IG_ARCH_HOPPER;
    case IG_ISAS:
      break;
  }
  return false;
}

/* Where one call runs. */
typedef struct {
  int arch; /* 10 * major + minor compute capability */
  int sms;  /* multiprocessors that the call may fill */
  void *stream;
  /* By ig_isa. For sm90a, the driver must also take tile maps whose base lies outside any memory.
   */
  bool runs[IG_ISAS];
  int all_sms; /* whatever max_sms says */
} ig_device;

/* IG_NO_DEVICE without a GPU, and IG_UNSUPPORTED if this build has no code that it can run. */
ig_status ig_device_open(const ig_context *context, ig_device *device);

/* Made by IG_KERNEL (core/device/ptx.cuh). A kernel takes one struct, by value. */
typedef struct ig_kernel {
  const void *entry;
  const char *name;
  int threads;
  int shared_bytes;
  int param_bytes;
  ig_isa isa;
  const struct ig_kernel *next; /* in the list that ig_preload walks */
} ig_kernel;

/* Puts `kernel` first in that list and returns the former first. */
const ig_kernel *ig_kernel_enlist(const ig_kernel *kernel);

typedef enum {
  IG_AFTER_PREVIOUS,
  /* On Hopper the kernel may start once every block of the previous one has called
   * ptx::release_next_kernel, and must call ptx::wait_previous_kernel before it uses its results.
   */
  IG_OVERLAP_PREVIOUS
} ig_launch_order;

/* Enqueues a one-dimensional grid. */
ig_status ig_launch(const ig_device *device, const ig_kernel *kernel, int blocks,
                    const void *params, ig_launch_order order);

/* At most the kernel's own. */
typedef struct {
  int threads, shared_bytes;
} ig_block_size;

/* The same with smaller blocks, so that more fit a multiprocessor. */
ig_status ig_launch_sized(const ig_device *device, const ig_kernel *kernel, int blocks,
                          ig_block_size size, const void *params, ig_launch_order order);

/* A TMA descriptor. */
typedef struct {
  alignas(64) uint64_t opaque[16];
} ig_tile_map;

enum { IG_TILE_MAP_RANK = 5 };

/* A map's base is a signed number modulo this, so it may lie below address 0. */
#define IG_TILE_MAP_BASES ((uint64_t)1 << 57)

/* 16-bit elements, axis 0 contiguous. A box is 64 elements of axis 0 by `box_rows` of axis 1, and
 * by `box_heads` of axis 2, with the 128-byte swizzle. Loads give zeros outside `extents`, and
 * stores skip those elements, but for any that share 16 bytes with the last one of a row. */
typedef struct {
  uintptr_t base;
  uint64_t extents[IG_TILE_MAP_RANK];
  uint64_t byte_strides[IG_TILE_MAP_RANK - 1]; /* of axes 1 and up */
  uint32_t box_rows;
  uint32_t box_heads; /* 0 counts as 1 */
} ig_tile_map_shape;

ig_status ig_tile_map_encode(const ig_tile_map_shape *shape, ig_tile_map *map);

#ifdef __cplusplus
}
#endif
#endif
