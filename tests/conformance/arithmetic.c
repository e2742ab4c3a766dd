/* Arithmetic and conversions. */
#include <float.h>
#include <math.h>

#include "tests/conformance/support.h"

enum { EDGE_PAIRS = IGT_EDGES * IGT_EDGES, CASES = EDGE_PAIRS + 30000 };

/* A NaN is passed over, and +0 is above -0. */
static float greater(float a, float b) {
  if (a == b) return signbit(a) ? b : a;
  return isnan(b) || a > b ? a : b;
}

static float work_out(igt_operation operation, const float *x) {
  const double flushed = igt_flush(x[0]);
  switch (operation) {
    case IGT_FMA:
      return fmaf(x[0], x[1], x[2]);
    case IGT_MAX:
      return greater(x[0], x[1]);
    case IGT_MIN:
      return -greater(-x[0], -x[1]);
    case IGT_SUM:
      return x[0] + x[1];
    case IGT_EXP2:
      return igt_flush((float)exp2(flushed));
    case IGT_LOG2:
      return (float)log2(flushed);
    case IGT_RECIPROCAL:
      return igt_flush((float)(1 / flushed));
    default:
      return (float)tanh((double)x[0]);
  }
}

/* Allows `bound` times the larger of the result and `least`, or nothing for a bound of 0. */
static void check_operation(igt_operation operation, const char *name, double bound, double least) {
  static float operands[CASES][3];
  static float want[CASES];
  static double allowed[CASES];
  igh_random random = {operation};
  for (int i = 0; i < CASES; i++) {
    float *x = operands[i];
    x[0] = i < EDGE_PAIRS ? igt_edge(i / IGT_EDGES) : igt_draw_float(&random, i);
    x[1] = i < EDGE_PAIRS ? igt_edge(i % IGT_EDGES) : igt_draw_float(&random, i / 3);
    /* Taking away the rounded product leaves what only a fused one has. */
    x[2] = i % 2 ? -x[0] * x[1] : igt_draw_float(&random, i / 9);
    if (operation == IGT_EXP2 && i >= EDGE_PAIRS && i % 6 == 1) x[0] *= 40;
    want[i] = work_out(operation, x);
    allowed[i] = bound * fmax(fabsf(want[i]), least);
  }
  igt_expect(&(igt_probe){.id = IGT_PROBE_arithmetic,
                          .params = {.option = (int)operation, .count = CASES},
                          .input = operands,
                          .input_bytes = sizeof operands,
                          .dtype = IG_F32,
                          .count = CASES,
                          .want = want,
                          .allowed = bound > 0 ? allowed : NULL},
             "%s", name);
}

IGT_CHECK(exact_arithmetic_has_the_same_bits, IGT_ANY_GPU) {
  check_operation(IGT_FMA, "fma", 0, 0);
  check_operation(IGT_MAX, "max", 0, 0);
  check_operation(IGT_MIN, "min", 0, 0);
  check_operation(IGT_SUM, "add", 0, 0);
}

IGT_CHECK(bf16s_are_added_in_memory_to_nearest_even, IGT_HOPPER) {
  enum { VECTORS = CASES / 8, COUNT = 8 * VECTORS };
  static uint16_t terms[2][COUNT];
  static uint16_t want[COUNT];
  igh_random random = {7};
  for (int i = 0; i < COUNT; i++) {
    const bool is_edge = i < EDGE_PAIRS;
    igh_store(IG_BF16, terms[0], i, is_edge ? igt_edge(i / IGT_EDGES) : igt_draw_float(&random, i));
    igh_store(IG_BF16, terms[1], i,
              is_edge ? igt_edge(i % IGT_EDGES) : igt_draw_float(&random, i / 3));
    igh_store(IG_BF16, want, i, igh_load(IG_BF16, terms[0], i) + igh_load(IG_BF16, terms[1], i));
  }
  igt_expect(&(igt_probe){.id = IGT_PROBE_add_bf16s,
                          .params.count = VECTORS,
                          .input = terms,
                          .input_bytes = sizeof terms,
                          .dtype = IG_BF16,
                          .count = COUNT,
                          .want = want},
             "add_bf16s");
}

/* The PTX manual's bounds, and one unit in the last place for the host's own rounding. */
IGT_CHECK(approximations_keep_their_bounds, IGT_ANY_GPU) {
  check_operation(IGT_EXP2, "exp2", 0x1p-22 + FLT_EPSILON, 0);
  check_operation(IGT_LOG2, "log2", 0x1p-22 + FLT_EPSILON, 1);
  check_operation(IGT_RECIPROCAL, "reciprocal", 0x1p-23 + FLT_EPSILON, 0);
  check_operation(IGT_TANH, "tanh", 0x1p-11 + FLT_EPSILON, 0);
}

enum { PATTERNS = 1 << 16, NARROWED = 4 * PATTERNS + IGT_EDGES };

/* Widens every value. Narrows each one, the tie above it, and the floats on both sides of that. */
static void check_conversions(ig_dtype dtype, int option) {
  static uint16_t patterns[PATTERNS];
  static float widened[PATTERNS];
  static float wide[NARROWED];
  static uint16_t narrowed[NARROWED];
  float *next = wide;
  for (int i = 0; i < PATTERNS; i++) {
    patterns[i] = (uint16_t)i;
    const double value = igh_load(dtype, patterns, i);
    const double place = fmax(exp2(logb(value)) * igh_epsilon(dtype), igh_tiniest(dtype));
    const float tie = (float)(value + copysign(place / 2, value));
    *next++ = widened[i] = (float)value;
    *next++ = tie;
    *next++ = nextafterf(tie, 0);
    *next++ = nextafterf(tie, copysignf(INFINITY, tie));
  }
  for (int i = 0; i < IGT_EDGES; i++) *next++ = igt_edge(i);
  for (int i = 0; i < NARROWED; i++) igh_store(dtype, narrowed, i, wide[i]);
  /* A NaN whose payload lies in the bits that narrowing drops. */
  wide[NARROWED - 1] = __builtin_nansf("1");

  igt_expect(&(igt_probe){.id = IGT_PROBE_convert,
                          .params = {.option = option | IGT_WIDEN, .count = PATTERNS},
                          .input = patterns,
                          .input_bytes = sizeof patterns,
                          .dtype = IG_F32,
                          .count = PATTERNS,
                          .want = widened},
             "to_float of %s", igh_dtype_name(dtype));
  for (int conversion = IGT_NARROW; conversion <= IGT_PACK; conversion++) {
    igt_expect(&(igt_probe){.id = IGT_PROBE_convert,
                            .params = {.option = option | conversion, .count = NARROWED},
                            .input = wide,
                            .input_bytes = sizeof wide,
                            .dtype = dtype,
                            .count = NARROWED,
                            .want = narrowed},
               "%s to %s", conversion == IGT_PACK ? "pack" : "from_float", igh_dtype_name(dtype));
  }
}

IGT_CHECK(conversions_round_to_nearest_even, IGT_ANY_GPU) {
  check_conversions(IG_BF16, 0);
  check_conversions(IG_F16, IGT_F16);
}

/* Subnormals and the largest floats too, on both sides of a tie. */
IGT_CHECK(tf32_is_the_nearest, IGT_ANY_GPU) {
  enum { COUNT = 1 << 14, PLACE = 1 << 13, LARGEST = 0x7f7fe000 };
  static const uint32_t rests[] = {0, 1, PLACE / 2 - 1, PLACE / 2 + 1, PLACE - 1};
  static uint32_t wide[COUNT];
  static uint32_t nearest[COUNT];
  for (uint32_t i = 0; i < COUNT; i++) {
    const uint32_t rest = rests[i % 5];
    const uint32_t size = i < 10 ? LARGEST : (i - 10) * 15 * PLACE;
    const uint32_t cut = size | i % 2 << 31;
    wide[i] = cut + rest;
    nearest[i] = rest > PLACE / 2 ? cut + PLACE : cut;
  }
  igt_expect(&(igt_probe){.id = IGT_PROBE_convert,
                          .params = {.option = IGT_TF32, .count = COUNT},
                          .input = wide,
                          .input_bytes = sizeof wide,
                          .dtype = IG_F32,
                          .count = COUNT,
                          .want = nearest},
             "round_to_tf32");
}
