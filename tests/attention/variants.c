#include "tests/attention/variants.h"

#include <stdlib.h>
#include <string.h>

#define ROW(family, dtype, dim, forward_rows, backward_rows) \
  {#family " " #dtype " d" #dim,                             \
   IG_FAMILY_##family,                                       \
   IG_DTYPE_##dtype,                                         \
   dim,                                                      \
   forward_rows,                                             \
   backward_rows},
/* The wide kernels share out narrower heads in other ways, so those are walked like variants. */
#define NARROWER(dtype, dim) \
  {"sm90_wide " #dtype " d512", IG_FAMILY_sm90_wide, IG_DTYPE_##dtype, dim, 128, 128},
static const igt_variant variants[] = {NARROWER(bf16, 192) NARROWER(f16, 192) NARROWER(bf16, 256)
                                           NARROWER(f16, 256) IG_ATTENTION_VARIANTS(ROW)};
static const igt_variant *const variants_end = variants + sizeof variants / sizeof *variants;

#define IG_KERNEL_ROW(pass, family, dtype, dim, tier, rows) \
  {#family " " #dtype " d" #dim, IG_PASS_##pass, IG_TIER_##tier},
static const struct {
  const char *variant;
  ig_pass pass;
  ig_tier tier;
} kernels[] = {IG_ATTENTION_VARIANTS(IG_KERNELS_OF)};

static ig_family walked;
static igt_walk walk;
static ig_backend backend;
static int gpu_arch; /* 0 on the simulator, which is a Hopper */

/* Tests run side by side, so the judge's idle threads must not spin. Their processes inherit this.
 */
__attribute__((constructor)) static void share_the_cores(void) {
  (void)setenv("OMP_WAIT_POLICY", "passive", 0);
}

static bool is_chosen(const igt_variant *variant, const char *chosen) {
  return !strcmp(chosen, "all") || !strcmp(chosen, strchr(variant->name, ' ') + 1);
}

/* Or the tests that walk no rows would pass under a misspelt name. */
static void require_known_choice(void) {
  const char *chosen = getenv("IG_TEST_VARIANT");
  bool is_known = !chosen;
  for (const igt_variant *v = variants; v < variants_end && !is_known; v++) {
    is_known = is_chosen(v, chosen);
  }
  cr_assert(is_known, "IG_TEST_VARIANT is '%s', which names no row", chosen);
}

static void begin(ig_family family, bool large) {
  require_known_choice();
  const char *name = getenv("IG_TEST_BACKEND");
  cr_assert(!name || !strcmp(name, "cpu"), "IG_TEST_BACKEND is %s, not cpu", name);
  walked = family;
  backend = family == IG_FAMILY_sm90 ? IG_CUDA : IG_CUDA_PORTABLE;
  if (name) {
    backend = IG_CPU;
    return;
  }
  if (!igh_has_device()) cr_skip_test("IG_NO_DEVICE: needs a GPU");
  gpu_arch = igh_gpu_facts().arch;
  if (large && !gpu_arch) cr_skip_test("too large for the simulator");
}

static void begin_sm90(void) { begin(IG_FAMILY_sm90, false); }
static void begin_portable(void) { begin(IG_FAMILY_portable, false); }
static void begin_sm90_large(void) { begin(IG_FAMILY_sm90, true); }
static void begin_portable_large(void) { begin(IG_FAMILY_portable, true); }

TestSuite(sm90, .init = begin_sm90, .timeout = 600);
TestSuite(portable, .init = begin_portable, .timeout = 600);
TestSuite(sm90_large, .init = begin_sm90_large, .timeout = 600);
TestSuite(portable_large, .init = begin_portable_large, .timeout = 600);

ig_backend igt_backend(void) { return backend; }

/* Of the rows that differ in dtype alone, a test takes one, and the next at the next dim. */
static bool is_dealt(const igt_variant *variant, ig_dtype first) {
  size_t twins = 0;
  size_t rank = 0;
  size_t start = SIZE_MAX;
  size_t narrower = 0;
  for (const igt_variant *v = variants; v < variants_end; v++) {
    if (v->family != variant->family) continue;
    narrower += v->dim < variant->dim && v->dtype == IG_BF16;
    if (v->dim != variant->dim) continue;
    if (v->dtype == first) start = twins;
    if (v == variant) rank = twins;
    twins++;
  }
  if (twins < 2) return true;
  cr_assert_lt(start, twins, "the walk starts at a dtype that %s lacks", variant->name);
  return (start + narrower) % twins == rank;
}

static bool is_walked(const igt_variant *variant, const char *chosen) {
  bool is_portable = walked == IG_FAMILY_portable;
  if ((variant->family == IG_FAMILY_portable) != is_portable) return false;
  if (chosen) return is_chosen(variant, chosen);
  if (gpu_arch) return true;
  ig_dtype first = is_portable ? walk.portable : walk.sm90;
  return variant->dim <= walk.widest && (!first || is_dealt(variant, first));
}

void igt_set_walk(igt_walk chosen) { walk = chosen; }

const igt_variant *igt_next(const igt_variant *previous) {
  cr_assert(walk.widest, "a test must say what it walks, with igt_set_walk");
  const char *chosen = getenv("IG_TEST_VARIANT");
  for (const igt_variant *v = previous ? previous + 1 : variants; v < variants_end; v++) {
    if (is_walked(v, chosen)) return v;
  }
  cr_assert(previous, "this family has no variant %s", chosen ? chosen : "at all");
  return NULL;
}

enum { WIDEST_ROW = 512 };

static int64_t wider_dim(const igh_attention_case *c) {
  return c->dim > c->dim_v ? c->dim : c->dim_v;
}

const igt_variant *igt_variant_holding(ig_family family, const igh_attention_case *c) {
  /* The widest rows also take the few dims of Q and K beyond theirs. */
  int64_t dim = wider_dim(c) < WIDEST_ROW ? wider_dim(c) : WIDEST_ROW;
  const igt_variant *v = variants;
  while (v < variants_end && (v->family != family || v->dtype != c->dtype || v->dim < dim)) v++;
  cr_assert(v < variants_end, "no variant holds dtype %d with dim %d", (int)c->dtype, (int)dim);
  return v;
}

const igt_variant *igt_variant_for(const igh_attention_case *c, igh_pass pass) {
  bool hopper = backend == IG_CUDA && (gpu_arch == 90 || !gpu_arch);
  const bool is_backward = pass == IGH_BACKWARD;
  if (!hopper || c->dtype == IG_F32 || (is_backward && c->dim > WIDEST_ROW)) {
    return igt_variant_holding(IG_FAMILY_portable, c);
  }
  int32_t q = c->options.block_q;
  int32_t k = c->options.block_k;
  bool half_tiles = q % 64 == 0 && k % 64 == 0 && (q % 128 || k % 128);
  bool wide = wider_dim(c) > 128 || (is_backward && half_tiles);
  return igt_variant_holding(wide ? IG_FAMILY_sm90_wide : IG_FAMILY_sm90, c);
}

ig_tier igt_tier_serving(const igt_variant *variant, ig_pass pass, ig_tier needed) {
  if (variant->family == IG_FAMILY_sm90_wide && needed == IG_TIER_sparse) return IG_TIER_plain;
  for (size_t i = 0; i < sizeof kernels / sizeof *kernels; i++) {
    if (kernels[i].pass == pass && kernels[i].tier == needed &&
        !strcmp(kernels[i].variant, variant->name)) {
      return needed;
    }
  }
  return IG_TIER_full;
}

ig_tier igt_tier_in_turn(const igt_variant *variant, size_t index) {
  return (ig_tier)((index + (size_t)(variant - variants)) % IG_TIERS);
}

igh_attention_case igt_bf16_case(int64_t dim, int64_t seq_q, int64_t seq_k) {
  return (igh_attention_case){.dtype = IG_BF16,
                              .sequences = 1,
                              .seq_q = seq_q,
                              .seq_k = seq_k,
                              .heads_q = 1,
                              .heads_k = 1,
                              .dim = dim};
}

igh_attention_case igt_case(const igt_variant *variant, int64_t seq_q, int64_t seq_k) {
  igh_attention_case c = igt_bf16_case(variant->dim, seq_q, seq_k);
  c.dtype = variant->dtype;
  return c;
}

bool igt_is_hopper(void) {
  const igh_attention_case c = igt_bf16_case(64, 1, 1);
  return igt_variant_for(&c, IGH_FORWARD)->family == IG_FAMILY_sm90;
}

igh_attention_case igt_in_either_type(igh_attention_case c, size_t index) {
  if (index % 2 != 0) c.dtype = IG_F16;
  return c;
}

igh_attention_case igt_with_blocks(igh_attention_case c, int32_t block_q, int32_t block_k,
                                   double hidden) {
  c.options.block_q = block_q;
  c.options.block_k = block_k;
  c.operands[IGH_BLOCK_MASK].present = true;
  c.operands[IGH_BLOCK_MASK].hidden = hidden;
  return c;
}

igh_attention_case igt_with_ranges(igh_attention_case c, int64_t run, double hidden) {
  c.operands[IGH_KEY_RANGES].present = true;
  c.pattern = (igh_pattern){.run = run, .queries = c.seq_q, .hidden = hidden};
  return c;
}

igh_attention_case igt_in_tier(igh_attention_case c, ig_tier tier) {
  if (tier == IG_TIER_sparse) return igt_with_blocks(c, 100, 64, 0);
  if (ig_tier_has(tier, IG_OPTION_DROPOUT) && c.options.dropout == 0) c.options.dropout = 1e-12;
  if (ig_tier_has(tier, IG_OPTION_SHAPING) && !c.operands[IGH_ALIBI].present) {
    c.operands[IGH_ALIBI] = (igh_operand_case){.present = true, .spread = 1e-20};
  }
  return c;
}

igh_attention_case igt_with_options(igh_attention_case c, ig_tier tier) {
  if (tier == IG_TIER_sparse) c = igt_with_blocks(c, 128, 48, 0.4);
  igh_operand_case *o = c.operands;
  o[IGH_SINK].present = o[IGH_D_SINK].present = o[IGH_D_LSE].present = true;
  if (ig_tier_has(tier, IG_OPTION_DROPOUT)) {
    c.options.dropout = 0.2;
    c.options.seed = 11;
    c.options.offset = 5;
  }
  if (ig_tier_has(tier, IG_OPTION_SHAPING)) c.options.softcap = 4;
  if (tier == IG_TIER_full) {
    o[IGH_BIAS].present = o[IGH_D_BIAS].present = true;
    o[IGH_ALIBI].present = o[IGH_MAX_LOGIT].present = true;
    o[IGH_ALIBI].spread = 0.01;
  }
  return c;
}
