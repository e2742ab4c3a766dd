/* What the attention suites share. IG_TEST_BACKEND is cuda (the default), portable or cpu.
 * A test loops over many cases, since each process pays for a CUDA context. Suites whose names end
 * in _large are too big for anything but a GPU. */
#ifndef IGT_ATTENTION_SUPPORT_H
#define IGT_ATTENTION_SUPPORT_H

#include <criterion/criterion.h>

#include "core/variants.h"
#include "fuzz/harness/attention.h"

#define IGT_COUNT(array) (sizeof(array) / sizeof *(array))
#define IGT_SUITE(name) TestSuite(name, .init = igt_begin, .timeout = 600)
#define IGT_LARGE_SUITE(name) TestSuite(name, .init = igt_begin_large, .timeout = 600)

typedef struct {
  const char *name; /* as in ig_last_kernels */
  ig_dtype dtype;
  int64_t dim, forward_rows, backward_rows;
} igt_variant;

#define IGT_VARIANT(family, dtype, dim, forward_rows, backward_rows) \
  { #family " " #dtype " d" #dim, IG_DTYPE_##dtype, dim, forward_rows, backward_rows }

#define IGT_ONE(...) +1 /* NOLINT(bugprone-macro-parentheses): a term of a sum */
enum { IGT_VARIANTS = 0 IG_ATTENTION_VARIANTS(IGT_ONE), IGT_KEY_TILE = 128 };
extern const igt_variant igt_variants[IGT_VARIANTS];

/* Both skip the test if the backend has no device, and the second on the simulator too. */
void igt_begin(void);
void igt_begin_large(void);
ig_backend igt_backend(void);

/* One sequence and one head. */
igh_attention_case igt_case(const igt_variant *variant, int64_t seq_q, int64_t seq_k);

/* These end the test if a call is refused, faults, hangs or writes where it must not. */
void igt_call(igh_attention *run, igh_pass pass);
void igt_wait(igh_attention *run);
void igt_finish(igh_attention *run); /* both passes, then collects */
igh_attention *igt_run(const igh_attention_case *c);

/* Fails the test unless `right`, and prints the case and the report while few have failed. */
void igt_expect(bool right, const igh_attention *run, const char *claim, const igh_text *report);
void igt_expect_accurate(igh_attention *run);
void igt_expect_same_bits(const igh_attention *got, const igh_attention *want);
void igt_expect_same_sequences(const igh_attention *part, const igh_attention *whole);
/* Runs a case and expects it to be accurate. */
void igt_check(const igh_attention_case *c);

#endif
