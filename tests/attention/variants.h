/* Runs each test on IG_CUDA and on IG_CUDA_PORTABLE, and walks a family's rows of
 * core/plan/variants.h.
 *
 * The suites are sm90 (IG_CUDA, with the wide rows) and portable (IG_CUDA_PORTABLE), and for what
 * only a GPU can run, sm90_large and portable_large. A test loops over many cases, since each
 * process pays for a CUDA context. docs/internals/judge.md says which rows a test walks, and how to
 * choose others. */
#ifndef IGT_ATTENTION_VARIANTS_H
#define IGT_ATTENTION_VARIANTS_H

#include <criterion/criterion.h>

#include "core/plan/variants.h"
#include "fuzz/harness/attention.h"

#define IGT_TEST_IN(sm90_suite, portable_suite, name) \
  static void name(void);                             \
  Test(sm90_suite, name) { name(); }                  \
  Test(portable_suite, name) { name(); }              \
  static void name(void)
#define IGT_TEST(name) IGT_TEST_IN(sm90, portable, name)
#define IGT_LARGE_TEST(name) IGT_TEST_IN(sm90_large, portable_large, name)

typedef struct {
  const char *name; /* as in ig_last_kernels */
  ig_family family;
  ig_dtype dtype;
  int64_t dim, forward_rows, backward_rows;
} igt_variant;

/* Every family's key tile divides this. */
enum { IGT_KEY_TILE = 128 };

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names being declared */
#define IGT_EACH_VARIANT(variant) \
  for (const igt_variant *variant = igt_next(NULL); variant; variant = igt_next(variant))
#define IGT_EACH_TIER(tier) for (ig_tier tier = 0; (int)tier < IG_TIERS; tier++)
/* NOLINTEND(bugprone-macro-parentheses) */
const igt_variant *igt_next(const igt_variant *previous);

/* What a test walks without a GPU; with one, it walks every row. */
typedef struct {
  int64_t widest;
  /* The dtype of the suite's narrowest dim. Each wider dim takes the next of bf16, f16 and f32 that
   * it has. 0 stands for all. */
  ig_dtype sm90, portable;
} igt_walk;
/* On the simulator a row wider than 192 costs twenty of the others, so only quick tests walk it. */
#define IGT_USUAL_ROWS(sm90, portable) ((igt_walk){192, sm90, portable})
#define IGT_WIDE_ROWS_TOO(sm90, portable) ((igt_walk){INT64_MAX, sm90, portable})
#define IGT_ALL_ROWS ((igt_walk){.widest = INT64_MAX})
/* A test must call this before it walks. */
void igt_set_walk(igt_walk chosen);

ig_backend igt_backend(void);
/* The first row of a family that holds a case's dtype and dims. */
const igt_variant *igt_variant_holding(ig_family family, const igh_attention_case *c);
/* The row that must serve a case on this test's backend. */
const igt_variant *igt_variant_for(const igh_attention_case *c, igh_pass pass);

/* Whether the Hopper families serve this test. */
bool igt_is_hopper(void);

/* One sequence and one head. */
igh_attention_case igt_case(const igt_variant *variant, int64_t seq_q, int64_t seq_k);
/* The same in bf16, for a test that walks no variants. */
igh_attention_case igt_bf16_case(int64_t dim, int64_t seq_q, int64_t seq_k);
/* Makes every second of a list's bf16 cases f16. */
igh_attention_case igt_in_either_type(igh_attention_case c, size_t index);
/* `needed`, if the variant has such a kernel for the pass, and else the full tier. */
ig_tier igt_tier_serving(const igt_variant *variant, ig_pass pass, ig_tier needed);
/* Deals a list's cases to the tiers, differently for each variant. */
ig_tier igt_tier_in_turn(const igt_variant *variant, size_t index);
/* Adds a block mask that hides that share of its blocks. */
igh_attention_case igt_with_blocks(igh_attention_case c, int32_t block_q, int32_t block_k,
                                   double hidden);
/* Adds key ranges that change after each `run` keys, and of which that share is empty. */
igh_attention_case igt_with_ranges(igh_attention_case c, int64_t run, double hidden);
/* Adds options too small to matter, so that a plain case needs this tier. */
igh_attention_case igt_in_tier(igh_attention_case c, ig_tier tier);
/* Adds every option that the tier serves, other than lengths and masks. */
igh_attention_case igt_with_options(igh_attention_case c, ig_tier tier);

#endif
