/* Runs cases as tests: each failure names the case and its kernels. */
#ifndef IGT_ATTENTION_SUPPORT_H
#define IGT_ATTENTION_SUPPORT_H

#include "fuzz/harness/attention_cut.h"
#include "tests/attention/variants.h"

#define IGT_COUNT(array) (sizeof(array) / sizeof *(array))

/* These end the test if a call is refused, faults or hangs, and fail it if the call takes another
 * variant's kernels than igt_variant_for says, or writes where it must not. */
void igt_call(igh_attention *run, igh_pass pass);
void igt_wait(igh_attention *run);
void igt_collect(igh_attention *run);
void igt_finish(igh_attention *run); /* all of those, for both passes */
igh_attention *igt_run(const igh_attention_case *c);
void igt_redo_backward(igh_attention *run);
/* Puts the case's lengths, pages, seed and values in the tensors that the run already has. */
void igt_refill(igh_attention *run);

/* Fails the test unless `right`, and prints the case and the report while few have failed. */
void igt_expect(bool right, const igh_attention *run, const char *claim, const igh_text *report);
void igt_expect_identities(const igh_attention *run);
void igt_expect_accurate(igh_attention *run); /* the identities too */
void igt_expect_same_bits(const igh_attention *got, const igh_attention *want);
void igt_expect_same_sequences(const igh_attention *part, const igh_attention *whole);
/* Runs a case and expects it to be accurate. */
void igt_check(const igh_attention_case *c);
/* Runs a case and expects the bits of `want`. */
void igt_check_same(const igh_attention_case *c, const igh_attention *want);
/* Runs a cut, whose case goes through `change` unless that is NULL, and expects the whole's bits.
 */
void igt_check_cut(igh_cut cut, void (*change)(igh_attention_case *));
/* Runs one sequence and KV head of `whole` as a padded batch of one, and expects the same bits. */
igh_attention *igt_run_alone(const igh_attention *whole, int64_t sequence, int64_t head_k);
/* The same for the last of each, which must be accurate too. */
void igt_check_last_alone(const igh_attention *whole);
/* Runs a packed case, which must be accurate, and expects its bits in tensors of `rows` rows. */
void igt_check_in_more_rows(igh_attention_case c, int64_t rows);

#endif
