/* Every check is two tests. In the suite `worked_out` the simulator must give the answer that the
 * check computed for itself; in the suite `gpu` a real GPU must give what the simulator gives. */
#ifndef IGT_CONFORMANCE_SUPPORT_H
#define IGT_CONFORMANCE_SUPPORT_H

#include <criterion/criterion.h>
#include <criterion/redirect.h>

#include "support/element.h"
#include "support/memory.h"
#include "support/random.h"
#include "tests/conformance/probes.h"

#define IGT_COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

enum { IGT_ANY_GPU = 0, IGT_HOPPER = 90 };

#define IGT_CHECK(name, arch)                                \
  static void check_##name(void);                            \
  Test(worked_out, name, .timeout = 120) { check_##name(); } \
  Test(gpu, name, .timeout = 60) {                           \
    igt_use_gpu(arch);                                       \
    check_##name();                                          \
  }                                                          \
  static void check_##name(void)

/* Skips the test without such a GPU. */
void igt_use_gpu(int arch);
/* The side under test. */
const igt_side *igt_subject(void);

typedef struct {
  igt_probe_id id;
  igt_params params;    /* but for the pointers and the map */
  int blocks, launches; /* 0 means 1; later launches overlap the one before */
  const void *input;    /* on the host, as are all of these */
  size_t input_bytes;
  ig_tile_map_shape shape; /* if it has rows; its base counts from the input */
  bool maps_output;        /* or from the output */

  ig_dtype dtype; /* of the output; any NaN matches any other */
  int64_t count;
  const void *before; /* what the output starts as; NULL is all ones */
  const void *want;
  const double *allowed; /* differences; NULL asks for the same bits */
} igt_probe;

__attribute__((format(printf, 2, 3))) void igt_expect(const igt_probe *probe, const char *name,
                                                      ...);

void igt_randomise(void *data, size_t bytes, uint64_t seed);

/* The index of an element among rows of 64, under the 128-byte swizzle. */
static inline int igt_swizzled(int row, int column) {
  return 64 * row + (column ^ (8 * (row % 8)));
}

/* Floats at every edge: zeros, subnormals, the ends of the range, infinities and NaN. */
enum { IGT_EDGES = 34 };
float igt_edge(int index);
/* Any bits, a number near 1, or one near the least normal number, by `kind` modulo 3. */
float igt_draw_float(igh_random *random, int kind);
float igt_flush(float value);

#endif
