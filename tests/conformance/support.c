#include "tests/conformance/support.h"

#include <float.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { SHOWN = 4 };

static const igt_side *subject = &igt_simulator;

const igt_side *igt_subject(void) { return subject; }

static ig_device open_device(const igt_side *side) {
  ig_device device = {0};
  cr_assert_eq(side->open(&(ig_context){.size = sizeof(ig_context)}, &device), IG_OK, "%s",
               side->last_error());
  return device;
}

void igt_use_gpu(int arch) {
#ifdef IGT_REAL_GPU
  if (igh_has_device()) subject = &igt_gpu;
#endif
  if (subject == &igt_simulator) cr_skip_test("no GPU");
  if (arch != IGT_ANY_GPU && open_device(subject).arch != arch) cr_skip_test("no sm_%d GPU", arch);
}

/* Returns the output, to be freed. */
static void *run(const igt_side *side, const igt_probe *probe, const char *name) {
  const igh_memory *memory = igh_memory_of(side == &igt_simulator ? IG_CPU : IG_CUDA);
  const ig_device device = open_device(side);
  const size_t bytes = (size_t)probe->count * igh_dtype_bytes(probe->dtype);
  void *input = memory->alloc(probe->input_bytes);
  void *output = memory->alloc(bytes);
  memory->upload(input, probe->input, probe->input_bytes);
  memory->fill(output, 0xff, bytes);
  if (probe->before) memory->upload(output, probe->before, bytes);

  igt_params params = probe->params;
  params.input = input;
  params.output = output;
  if (probe->shape.box_rows > 0) {
    ig_tile_map_shape shape = probe->shape;
    shape.base =
        (shape.base + (uintptr_t)(probe->maps_output ? output : input)) % IG_TILE_MAP_BASES;
    cr_assert_eq(side->encode(&shape, &params.map), IG_OK, "%s: %s", name, side->last_error());
  }
  for (int launch = 0; launch == 0 || launch < probe->launches; launch++) {
    cr_assert_eq(side->launch(&device, side->kernels[probe->id], probe->blocks ? probe->blocks : 1,
                              &params, launch ? IG_OVERLAP_PREVIOUS : IG_AFTER_PREVIOUS),
                 IG_OK, "%s: %s", name, side->last_error());
  }
  const char *fault = memory->sync();
  cr_assert_null(fault, "%s: %s", name, fault);

  void *result = igh_calloc(1, bytes);
  memory->download(result, output, bytes);
  memory->free(input);
  memory->free(output);
  return result;
}

static bool matches(double got, double want, const double *allowed) {
  if (isnan(got) || isnan(want)) return isnan(got) && isnan(want);
  if (allowed && isfinite(want)) return fabs(got - want) <= *allowed;
  return got == want && !signbit(got) == !signbit(want);
}

void igt_expect(const igt_probe *probe, const char *name, ...) {
  char title[200];
  va_list arguments;
  va_start(arguments, name);
  (void)vsnprintf(title, sizeof title, name, arguments);
  va_end(arguments);

  void *simulated = run(&igt_simulator, probe, title);
  void *real = subject == &igt_simulator ? NULL : run(subject, probe, title);
  int64_t wrong = 0;
  for (int64_t i = 0; i < probe->count; i++) {
    const double got = igh_load(probe->dtype, simulated, i);
    const double want = igh_load(probe->dtype, real ? real : probe->want, i);
    if (matches(got, want, probe->allowed ? &probe->allowed[i] : NULL)) continue;
    if (wrong++ < SHOWN) {
      cr_log_error("%s: element %ld is %.10g (%a) on the simulator and %.10g (%a) %s", title,
                   (long)i, got, got, want, want, real ? "on the GPU" : "as worked out");
    }
  }
  cr_expect_eq(wrong, 0, "%s: %ld of %ld elements differ", title, (long)wrong, (long)probe->count);
  free(simulated);
  free(real);
}

void igt_randomise(void *data, size_t bytes, uint64_t seed) {
  igh_random random = {seed};
  for (size_t i = 0; i < bytes; i++) ((uint8_t *)data)[i] = (uint8_t)igh_random_bits(&random);
}

float igt_edge(int index) {
  static const float sizes[IGT_EDGES / 2] = {
      0,        FLT_TRUE_MIN, 0x1p-127F, 0x1.fffffcp-127F, FLT_MIN, 0x1.8p-126F,
      0x1p-24F, 0.5F,         1,         0x1.000002p0F,    126,     127,
      128,      0x1p126F,     FLT_MAX,   INFINITY,         NAN};
  return index % 2 ? -sizes[index / 2] : sizes[index / 2];
}

float igt_draw_float(igh_random *random, int kind) {
  if (kind % 3 != 0) return (float)(igh_random_normal(random) * (kind % 3 == 1 ? 2 : FLT_MIN));
  const uint32_t bits = (uint32_t)igh_random_bits(random);
  float value = 0;
  memcpy(&value, &bits, sizeof value);
  return value;
}

float igt_flush(float value) { return fabsf(value) < FLT_MIN ? copysignf(0, value) : value; }
