/* Host decisions that the attention forward and backward share. */
#ifndef IG_CORE_ATTENTION_PLAN_H
#define IG_CORE_ATTENTION_PLAN_H

#include "core/geometry.h"
#include "core/launch.h"

/* A row of IG_ATTENTION_VARIANTS (core/variants.h). */
typedef struct {
  const char *name;
  ig_dtype dtype;
  int dim;
  int forward_rows, backward_rows;
} ig_variant;

typedef struct {
  ig_device device;
  int variant_index;
  const ig_variant *variant;
  ig_geometry geometry;
  bool banded; /* the mask hides whole tiles, so work items differ in length */
} ig_attention_plan;

/* IG_UNSUPPORTED names the first field that no kernel serves. */
ig_status ig_plan_attention(const ig_context *context, const ig_attention_problem *problem,
                            ig_attention_plan *plan);

/* IG_UNSUPPORTED unless TMA can address the tensor. */
ig_status ig_require_mappable(const ig_tensor *tensor, const char *name);

/* Fills `order`, with the group sizes held to the lanes that there are. */
ig_status ig_order_work(int64_t lanes, int64_t tiles, int64_t group, int64_t last_group,
                        ig_work_order *order);

/* scale * log2(e), kept within the normal floats. */
float ig_scale_log2(double scale);

static inline int64_t ig_tiles_for(int64_t count, int64_t size) {
  return (count + size - 1) / size;
}

static inline int64_t ig_clamp(int64_t value, int64_t low, int64_t high) {
  if (value > high) return high;
  return value < low ? low : value;
}

#endif
