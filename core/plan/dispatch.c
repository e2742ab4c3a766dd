#include "core/plan/dispatch.h"

#include <string.h>

#include "core/base/report.h"
#include "core/base/tensor.h"
#include "core/plan/staging.h"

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

#define DECLARE_FITTED(...) extern const ig_kernel IG_FITTED_KERNEL(__VA_ARGS__);
IG_FITTED_KERNELS(DECLARE_FITTED)

#define FITTED(pass, family, dtype, variant_dim, dim, dim_v, tier)        \
  {&IG_FITTED_KERNEL(pass, family, dtype, variant_dim, dim, dim_v, tier), \
   IG_PASS_##pass,                                                        \
   IG_FAMILY_##family,                                                    \
   IG_DTYPE_##dtype,                                                      \
   variant_dim,                                                           \
   {dim, dim_v},                                                          \
   IG_TIER_##tier},
static const struct fitted_row {
  const ig_kernel *kernel;
  ig_pass pass;
  ig_family family;
  ig_dtype dtype;
  int variant_dim, dims[IG_OPERANDS];
  ig_tier tier;
} fitted[] = {IG_FITTED_KERNELS(FITTED)};

static bool has_all(unsigned offered, unsigned needed) { return (needed & ~offered) == 0; }

/* ---- The variant ---- */

/* A forward's family follows from the dtype and the dims alone, since families differ in bits. */
static unsigned features_needed(const ig_attention_plan *plan, ig_pass pass) {
  return pass == IG_PASS_backward && ig_has_blocks_of_64(&plan->problem) ? IG_FEATURE_BLOCKS_OF_64
                                                                         : 0;
}

bool ig_may_run(const ig_attention_plan *plan, ig_isa isa) {
  return plan->device.runs[isa] && (plan->backend != IG_CUDA_PORTABLE || isa == IG_ISA_sm80);
}

static int most_dim(const ig_variant *variant, ig_pass pass) {
  const unsigned feature =
      pass == IG_PASS_forward ? IG_FEATURE_LATENT_FORWARD : IG_FEATURE_LATENT_BACKWARD;
  const bool is_latent =
      variant->dim == IG_MAX_DIM_V && has_all(families[variant->family].features, feature);
  return is_latent ? IG_MAX_DIM : variant->dim;
}

ig_status ig_choose_variant(ig_attention_plan *plan, ig_pass pass) {
  const ig_attention_problem *problem = &plan->problem;
  const unsigned features = features_needed(plan, pass);
  for (size_t i = 0; i < sizeof variants / sizeof *variants; i++) {
    const ig_variant *variant = &variants[i];
    const struct family *family = &families[variant->family];
    if (ig_may_run(plan, family->isa) && has_all(family->features, features) &&
        variant->dtype == problem->args.q.dtype && most_dim(variant, pass) >= problem->dim &&
        variant->dim >= problem->dim_v) {
      plan->variant = variant;
      plan->pass = pass;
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

unsigned ig_options_of(const ig_attention_plan *plan, ig_pass pass) {
  const ig_attention_problem *problem = &plan->problem;
  const ig_attention *args = &problem->args;
  unsigned options = ig_logit_options(problem);
  if (ig_has_tile_table(problem)) options |= IG_OPTION_TILE_TABLE;
  if (args->dropout != 0) options |= IG_OPTION_DROPOUT;
  if (ig_present(&args->alibi) && args->q_start != args->k_start) options |= IG_OPTION_FAR_ALIBI;
  if (pass == IG_PASS_backward) return options;
  if (ig_present(&args->max_logit)) options |= IG_OPTION_MAX_LOGIT;
  if (problem->paged) options |= IG_OPTION_PAGES;
  if (ig_takes_transposed_values(plan)) options |= IG_OPTION_TRANSPOSED_V;
  return options;
}

static bool is_of_variant(const struct kernel_row *row, const ig_attention_plan *plan,
                          ig_pass pass) {
  const ig_variant *variant = plan->variant;
  return row->pass == pass && row->family == variant->family && row->dtype == variant->dtype &&
         row->dim == variant->dim;
}

static ig_score_terms scaled_terms(const ig_attention_plan *plan) {
  ig_score_terms terms = ig_scaled_terms_of(&plan->problem);
  terms.masks = plan->terms.masks;
  return terms;
}

/* The full tier of a forward does the arithmetic of the first tier that has the call's logits. So a
 * block mask or an extra output changes no bit. */
ig_score_terms ig_terms_in_tier(const ig_attention_plan *plan, ig_tier tier) {
  if (tier != IG_TIER_full) return scaled_terms(plan);
  if (plan->pass == IG_PASS_backward) return plan->terms;
  const unsigned options =
      ig_logit_options(&plan->problem) & ~families[plan->variant->family].options;
  for (size_t i = 0; i < sizeof kernels / sizeof *kernels; i++) {
    const ig_tier other = kernels[i].chosen.tier;
    if (is_of_variant(&kernels[i], plan, IG_PASS_forward) && other != IG_TIER_full &&
        has_all(ig_tier_options(other), options)) {
      ig_score_terms terms = scaled_terms(plan);
      terms.softcap = 0; /* the cubic takes its place */
      return terms;
    }
  }
  return plan->terms;
}

/* Every pass of a variant has the full tier, so a kernel is always found. */
ig_chosen_kernel ig_choose_kernel(const ig_attention_plan *plan, ig_pass pass, int most_rows) {
  const ig_variant *variant = plan->variant;
  const unsigned options = ig_options_of(plan, pass) & ~families[variant->family].options;
  ig_chosen_kernel chosen = {0};
  for (size_t i = 0; i < sizeof kernels / sizeof *kernels; i++) {
    const struct kernel_row *row = &kernels[i];
    if (!is_of_variant(row, plan, pass) || !has_all(ig_tier_options(row->chosen.tier), options)) {
      continue;
    }
    if (chosen.kernel != NULL && row->chosen.tier != chosen.tier) continue;
    chosen = row->chosen;
    if (chosen.rows <= most_rows) break;
  }
  return chosen;
}

bool ig_has_only_bias(const ig_attention_plan *plan) {
  const ig_attention *args = &plan->problem.args;
  return (ig_options_of(plan, plan->pass) & ~(unsigned)IG_OPTION_PAGES) == IG_OPTION_ANY_LOGITS &&
         ig_present(&args->bias) && args->bias.dtype == args->q.dtype &&
         args->bias.strides[3] == 1 && args->softcap == 0 && !ig_present(&args->alibi);
}

/* The wide family's fitted kernels take exactly their slabs. */
static bool fits(const struct fitted_row *row, const ig_attention_problem *problem) {
  const int64_t dims[IG_OPERANDS] = {problem->dim, problem->dim_v};
  for (int operand = 0; operand < IG_OPERANDS; operand++) {
    const int own = row->dims[operand];
    const bool has_spare_slab = ig_tiles_for(own, IG_SLAB) > ig_tiles_for(dims[operand], IG_SLAB);
    if (own < dims[operand] || (row->family == IG_FAMILY_sm90_wide && has_spare_slab)) return false;
  }
  return true;
}

bool ig_choose_fitted(const ig_attention_plan *plan, ig_family family, ig_chosen_kernel *chosen) {
  const ig_variant *variant = plan->variant;
  const bool is_plain = has_all(IG_OPTION_PAGES, ig_options_of(plan, plan->pass));
  if (families[variant->family].isa != IG_ISA_sm90a || !(is_plain || ig_has_only_bias(plan))) {
    return false;
  }
  for (size_t i = 0; i < sizeof fitted / sizeof *fitted; i++) {
    const struct fitted_row *row = &fitted[i];
    if (row->pass == plan->pass && row->family == family && row->dtype == variant->dtype &&
        row->variant_dim == variant->dim && (row->tier == IG_TIER_plain) == is_plain &&
        fits(row, &plan->problem)) {
      if (chosen == NULL) return true;
      chosen->kernel = row->kernel;
      memcpy(chosen->fitted_dims, row->dims, sizeof row->dims);
      return true;
    }
  }
  return false;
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
    case IG_TIER_biased:
      return " full";
  }
  return "";
}

void ig_note_variant(const ig_attention_plan *plan, const ig_chosen_kernel *chosen) {
  if (plan->dry) return;
  ig_note_kernels("%s%s", plan->variant->name, tier_suffix(chosen->tier));
  const int *dims = chosen->fitted_dims;
  if (dims[IG_SCORE_OPERAND] != 0) ig_note_kernels("fitted to %d/%d", dims[0], dims[1]);
}
