#include "core/plan/dispatch.h"

#include <math.h>

#include "core/base/report.h"
#include "core/base/tensor.h"

#define FAMILY(name, isa, features, options) {IG_ISA_##isa, features, options},
static const struct family {
  ig_isa isa;
  unsigned features, options;
} families[] = {IG_FAMILIES(FAMILY)};

#define VARIANT(family, dtype, dim, ...) \
  {#family " " #dtype " d" #dim, IG_FAMILY_##family, IG_DTYPE_##dtype, dim},
static const ig_variant variants[] = {IG_ATTENTION_VARIANTS(VARIANT)};

#define IG_KERNEL_ROW(...) extern const ig_kernel IG_VARIANT_KERNEL(__VA_ARGS__);
IG_ATTENTION_VARIANTS(IG_KERNELS_OF)
#undef IG_KERNEL_ROW

#define IG_KERNEL_ROW(pass, family, dtype, dim, tier, rows) \
  {IG_PASS_##pass,                                          \
   IG_FAMILY_##family,                                      \
   IG_DTYPE_##dtype,                                        \
   dim,                                                     \
   {&IG_VARIANT_KERNEL(pass, family, dtype, dim, tier, rows), IG_TIER_##tier, rows}},
static const struct kernel_row {
  ig_pass pass;
  ig_family family;
  ig_dtype dtype;
  int dim;
  ig_chosen_kernel chosen;
} kernels[] = {IG_ATTENTION_VARIANTS(IG_KERNELS_OF)};

static bool has_all(unsigned offered, unsigned needed) { return (needed & ~offered) == 0; }

/* ---- The variant ---- */

bool ig_has_short_queries(const ig_attention_problem *problem) {
  enum { MOST_SHORT_QUERIES = 16, LEAST_LONG_KEYS = 256 };
  return problem->max_q <= MOST_SHORT_QUERIES && problem->max_k >= LEAST_LONG_KEYS;
}

static unsigned features_needed(const ig_attention_plan *plan, ig_pass pass) {
  const ig_attention *args = &plan->problem.args;
  unsigned features = 0;
  /* Both sizes are multiples of 64, and one is not a multiple of 128. */
  if ((args->block_q | args->block_k) % 128 == 64) features |= IG_FEATURE_BLOCKS_OF_64;
  if (plan->splits.count > 1) features |= IG_FEATURE_KEY_SPLITS;
  if (pass == IG_PASS_forward && ig_has_short_queries(&plan->problem))
    features |= IG_FEATURE_SHORT_QUERIES;
  return features;
}

/* IG_CUDA_PORTABLE asks for the kernels that every GPU has. */
static bool may_run(const ig_attention_plan *plan, ig_isa isa) {
  return plan->device.runs[isa] && (plan->backend != IG_CUDA_PORTABLE || isa == IG_ISA_sm80);
}

/* The widest portable kernels go through any number of columns in chunks. */
static int most_dim(const ig_variant *variant) {
  const bool chunked = variant->family == IG_FAMILY_portable && variant->dim == IG_MAX_DIM_V;
  return chunked ? IG_MAX_DIM : variant->dim;
}

ig_status ig_choose_variant(ig_attention_plan *plan, ig_pass pass) {
  const ig_attention_problem *problem = &plan->problem;
  const unsigned features = features_needed(plan, pass);
  for (size_t i = 0; i < sizeof variants / sizeof *variants; i++) {
    const ig_variant *variant = &variants[i];
    const struct family *family = &families[variant->family];
    if (may_run(plan, family->isa) && has_all(family->features, features) &&
        variant->dtype == problem->args.q.dtype && most_dim(variant) >= problem->dim &&
        variant->dim >= problem->dim_v) {
      plan->variant = variant;
      return IG_OK;
    }
  }
  return ig_fail(IG_UNSUPPORTED, "attention.q: this build has no kernel for %s with dim %lld",
                 ig_dtype_name(problem->args.q.dtype), (long long)problem->dim);
}

bool ig_has_feature(const ig_attention_plan *plan, unsigned feature) {
  return has_all(families[plan->variant->family].features, feature);
}

/* ---- The kernel ---- */

static bool is_moderate(double value) { return value >= 0x1p-13 && value <= 0x1p13; }

/* The shaped tier scales its scores by up to the seventh power of softcap / scale. It also rounds
 * its logits in its own way. Under a low cap that cannot show. With ALiBi it can, so the tier is
 * not taken where the forward or another key shard might take the full one. */
static bool fits_shaped_tier(const ig_attention_problem *problem) {
  const ig_attention *args = &problem->args;
  if (!is_moderate(problem->scale)) return false;
  if (!ig_present(&args->alibi)) {
    return is_moderate(args->softcap / problem->scale) && args->softcap <= IG_LARGE_LSE / 2;
  }
  return args->softcap == 0 && args->q_start == args->k_start && !ig_present(&args->lse_low) &&
         !ig_present(&args->max_logit) && args->kv_splits <= 1 && !ig_has_short_queries(problem);
}

static unsigned options_needed(const ig_attention_problem *problem, ig_pass pass) {
  const ig_attention *args = &problem->args;
  unsigned options = 0;
  if (ig_has_tile_table(problem)) options |= IG_OPTION_BLOCKS;
  if (args->dropout != 0) options |= IG_OPTION_DROPOUT;
  if (args->scale < 0) options |= IG_OPTION_NEGATIVE_SCALE;
  if (args->softcap != 0 || ig_present(&args->alibi)) {
    options |= fits_shaped_tier(problem) ? IG_OPTION_SHAPING : IG_OPTION_ANY_LOGITS;
  }
  /* The other tiers need both the scale in base 2 and its inverse to be normal floats. */
  if (fabs(args->scale) > 0x1p125) options |= IG_OPTION_ANY_LOGITS;
  if (ig_present(&args->bias) || (pass == IG_PASS_forward && ig_present(&args->max_logit))) {
    options |= IG_OPTION_ANY_LOGITS;
  }
  return options;
}

/* Every pass of a variant has the full tier, so a kernel is always found. */
ig_chosen_kernel ig_choose_kernel(const ig_attention_plan *plan, ig_pass pass, int most_rows) {
  const ig_variant *variant = plan->variant;
  const unsigned options =
      options_needed(&plan->problem, pass) & ~families[variant->family].options;
  ig_chosen_kernel chosen = {0};
  for (size_t i = 0; i < sizeof kernels / sizeof *kernels; i++) {
    const struct kernel_row *row = &kernels[i];
    if (row->pass != pass || row->family != variant->family || row->dtype != variant->dtype ||
        row->dim != variant->dim || !has_all(ig_tier_options(row->chosen.tier), options)) {
      continue;
    }
    if (chosen.kernel != NULL && row->chosen.tier != chosen.tier) break;
    chosen = row->chosen;
    if (chosen.rows <= most_rows) break;
  }
  return chosen;
}

static const char *tier_suffix(ig_tier tier) {
  switch (tier) {
    case IG_TIER_plain:
      break;
    case IG_TIER_sparse:
      return " sparse";
    case IG_TIER_shaped:
      return " shaped";
    case IG_TIER_dropout:
      return " dropout";
    case IG_TIER_full:
      return " full";
  }
  return "";
}

void ig_note_variant(const ig_attention_plan *plan, ig_tier tier) {
  if (!plan->dry) ig_note_kernels("%s%s", plan->variant->name, tier_suffix(tier));
}
