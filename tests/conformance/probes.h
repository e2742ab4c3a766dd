/* What the probe kernels and their tests agree on. Each probe is built twice, by nvcc and for the
 * simulator, into a module that exports one igt_side and hides the rest. */
#ifndef IGT_CONFORMANCE_PROBES_H
#define IGT_CONFORMANCE_PROBES_H

#include "core/device/launch.h"

#ifdef __cplusplus
extern "C" {
#endif

// clang-format off
#define IGT_PROBES(X) \
  X(warp) X(arithmetic) X(convert) X(turns) X(tickets) X(chain) X(load_matrices) X(copy_async) \
  X(mma) X(phases) X(box_load) X(box_store) X(bulk) X(store_matrices) X(wgmma) \
  X(warp_turns) X(discard) X(add_bf16s)
// clang-format on

#define IGT_PROBE_ID(name) IGT_PROBE_##name,
typedef enum { IGT_PROBES(IGT_PROBE_ID) IGT_PROBE_COUNT } igt_probe_id;

typedef struct {
  ig_tile_map map;
  const void *input;
  void *output;
  int corner[IG_TILE_MAP_RANK];
  int option, count; /* each probe gives these its own meaning */
} igt_params;

typedef struct {
  const ig_kernel *kernels[IGT_PROBE_COUNT];
  ig_status (*open)(const ig_context *context, ig_device *device);
  ig_status (*launch)(const ig_device *device, const ig_kernel *kernel, int blocks,
                      const void *params, ig_launch_order order);
  ig_status (*encode)(const ig_tile_map_shape *shape, ig_tile_map *map);
  const char *(*last_error)(void);
} igt_side;

__attribute__((visibility("default"))) extern const igt_side igt_simulator, igt_gpu;

enum { IGT_LANES = 32, IGT_THREADS = 128, IGT_ROUNDS = 9 };

/* Folds words in a way that shows their order. */
#define IGT_FOLD(hash, word) ((hash)*31U + (word))

typedef struct {
  uint64_t wide;
  uint32_t thread, lane, block, blocks;
  uint32_t picked, crossed[IGT_LANES], uniform, ballot, matches[2], any, ones, leading_zeros;
} igt_warp_results;

typedef enum {
  IGT_FMA,
  IGT_MAX,
  IGT_MIN,
  IGT_SUM,
  IGT_EXP2,
  IGT_LOG2,
  IGT_RECIPROCAL,
  IGT_TANH
} igt_operation;

typedef enum { IGT_WIDEN, IGT_NARROW, IGT_PACK } igt_conversion;

typedef struct {
  uint32_t next, turn, bits, hash, claimed, claims;
} igt_tickets;

/* 32 rows of 16 bytes, and the one whose address each lane gives. */
typedef struct {
  alignas(16) uint16_t rows[IGT_LANES][8];
  int row_of_lane[IGT_LANES];
} igt_matrices;

enum { IGT_BOX_ROW_BYTES = 128, IGT_BOX_BYTES = 256 * IGT_BOX_ROW_BYTES };
enum { IGT_STAGE_WORDS = 256 };

/* The bits of a probe's option. */
enum {
  IGT_F16 = 1 << 4,
  IGT_ADD = 1 << 5,
  IGT_TRANSPOSED = 1 << 6,
  IGT_A_MN_MAJOR = 1 << 8,
  IGT_A_IN_REGISTERS = 1 << 9,
  IGT_B_MN_MAJOR = 1 << 10,
  IGT_TF32 = 1 << 11,
  IGT_COLUMN = 1 << 12 /* times a wgmma's columns */
};

enum { IGT_DEPTH = 128, IGT_STEPS = IGT_DEPTH / 16 };

/* A wgmma's descriptors count from the start of `tiles`. An mma uses step 0 of the registers. */
typedef struct {
  alignas(16) uint16_t tiles[(64 + 256) * IGT_DEPTH];
  uint32_t a_descriptors[IGT_STEPS], b_descriptors[IGT_STEPS];
  uint32_t a_registers[IGT_THREADS][IGT_STEPS][4];
  uint32_t b_registers[IGT_LANES][2];
} igt_operands;

#ifdef __cplusplus
}
#endif
#endif
