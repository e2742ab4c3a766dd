#include "core/plan/score_terms.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "core/base/philox.h"
#include "core/base/tensor.h"
#include "core/plan/plan.h"

static bool is_moderate(double value) { return value >= 0x1p-13 && value <= 0x1p13; }

/* The shaped tier scales its scores by up to the seventh power of softcap / scale. It also rounds
 * capped logits in its own way, which under a low cap cannot show in the backward. */
unsigned ig_logit_options(const ig_attention_problem *problem) {
  const ig_attention *args = &problem->args;
  /* Scores need both the scale in base 2 and its inverse to be normal floats. */
  if (ig_present(&args->bias) || fabs(problem->scale) > 0x1p125 || args->q.dtype == IG_F32) {
    return IG_OPTION_ANY_LOGITS;
  }
  const bool has_alibi = ig_present(&args->alibi);
  if (args->softcap == 0 && !has_alibi) return problem->scale < 0 ? IG_OPTION_NEGATIVE_SCALE : 0;
  const bool cap_fits = !has_alibi && is_moderate(args->softcap / problem->scale) &&
                        args->softcap <= IG_LARGE_LSE / 2;
  return is_moderate(problem->scale) && (args->softcap == 0 || cap_fits) ? IG_OPTION_SHAPING
                                                                         : IG_OPTION_ANY_LOGITS;
}

static float normal_float(double value) {
  return (float)copysign(fmin(fmax(fabs(value), FLT_MIN), FLT_MAX), value);
}

static bool in_pairs(const ig_tensor *bias) {
  const int64_t *strides = bias->strides;
  return ig_present(bias) && strides[3] == 1 && (strides[0] | strides[1] | strides[2]) % 2 == 0 &&
         (uintptr_t)bias->data % (2 * (size_t)ig_dtype_bytes(bias->dtype)) == 0;
}

static bool is_near(const ig_tensor *bias) {
  const int64_t most = INT32_MAX / 128 / sizeof(float);
  return llabs(bias->strides[2]) < most && llabs(bias->strides[3]) < most;
}

ig_score_terms ig_score_terms_of(const ig_attention_problem *problem) {
  const ig_attention *args = &problem->args;
  /* Under the highest cap that keeps scale / softcap a normal float, no finite logit saturates. */
  const double highest_cap = 0x1p126 * fmin(fabs(problem->scale), 1);
  const float softcap = args->softcap == 0 ? 0 : normal_float(fmin(args->softcap, highest_cap));
  const float scale = normal_float(softcap == 0 ? problem->scale : problem->scale / softcap);
  const float inverse_scale = (float)(1 / (double)normal_float(problem->scale));
  const float factor = softcap != 0 ? softcap : scale;
  /* The shaped tier adds ALiBi ahead of the scale. Every other kernel must round such logits alike.
   */
  const bool adds_first =
      ig_present(&args->alibi) && ig_logit_options(problem) == IG_OPTION_SHAPING;
  return (ig_score_terms){.is_natural = true,
                          .scale_log2 = normal_float(problem->scale * M_LOG2E),
                          .inverse_scale = inverse_scale,
                          .scale = scale,
                          .softcap = softcap,
                          .first_factor = adds_first ? 1 : factor,
                          .second_factor = adds_first ? factor : 1,
                          .slope_factor = adds_first ? inverse_scale : 1,
                          .bias_in_pairs = in_pairs(&args->bias),
                          .bias_is_near = is_near(&args->bias),
                          .batch_start = (int32_t)args->batch_start,
                          .head_start = (int32_t)args->head_start,
                          .q_start = (int32_t)args->q_start,
                          .k_start = (int32_t)args->k_start,
                          .dropout = {.seed = args->seed,
                                      .offset = args->offset,
                                      .rng = ig_present(&args->rng) ? args->rng.data : NULL,
                                      .rng_stride = args->rng.strides[0],
                                      .threshold = ig_dropout_threshold(args->dropout),
                                      .keep_scale = (float)(1 / (1 - args->dropout))},
                          .bias = args->bias,
                          .alibi = args->alibi};
}

/* A minimax fit of tanh(x) / x up to x = 0.4, with a relative error of 1e-7. It is scaled to take a
 * dot product as it is and to lead with 1, and the softmax's scale undoes that. */
static void fit_softcap(const ig_attention_problem *problem, ig_score_terms *terms) {
  const double unit = problem->args.softcap / problem->scale;
  const double square = unit * unit;
  const double cube = square * square * square;
  const double gain = cube * unit / 0.047553329787394835;
  terms->cubic = (ig_tanh_cubic){.limit = (float)(0.4 * unit),
                                 .centre = (float)(0.9302518063349644 * square),
                                 .linear = (float)(4.413154090985098 * square * square),
                                 .constant = (float)(16.11866444883478 * cube),
                                 .gain = (float)gain,
                                 .to_power = (float)(2 * M_LOG2E / unit)};
  terms->scale_log2 = (float)(problem->args.softcap * M_LOG2E / gain);
  terms->scale = (float)(problem->args.softcap / gain);
  terms->inverse_scale = (float)(gain / problem->args.softcap);
}

ig_score_terms ig_scaled_terms_of(const ig_attention_problem *problem) {
  ig_score_terms terms = ig_score_terms_of(problem);
  terms.is_natural = false;
  terms.first_factor = problem->scale < 0 ? -1 : 1;
  terms.second_factor = 1;
  if (terms.softcap != 0) fit_softcap(problem, &terms);
  return terms;
}
