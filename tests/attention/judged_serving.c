/* The harness's pages and cuts are what they claim to be, and their checks fail what is wrong. */
#include <criterion/criterion.h>
#include <math.h>

#include "fuzz/harness/attention_cut.h"
#include "tests/attention/on_cpu.h"

static igh_attention_case causal_case(void) {
  return (igh_attention_case){.dtype = IG_BF16,
                              .sequences = 2,
                              .seq_q = 6,
                              .seq_k = 12,
                              .heads_q = 1,
                              .heads_k = 1,
                              .dim = 4,
                              .options.mask = IG_MASK_CAUSAL};
}

Test(serving, the_judge_wants_a_shared_rows_sum_and_an_unused_rows_zero) {
  igh_attention_case c = causal_case();
  c.seqlens_k = (const int64_t[]){12, 7};
  c.pages = (igh_paging){.rows = 4, .spare = 1, .shared_slots = 1};
  igh_attention *run = run_on_cpu(&c);
  const int64_t shared = igh_stored_key(run, 0, 2);
  const int64_t unused = igh_stored_key(run, 1, 6) + 1;
  cr_expect_eq(igh_stored_key(run, 1, 2), shared);
  cr_expect(isnan(igh_tensor_get(&run->tensors[IGH_V], unused * c.dim)));
  const int64_t rows[] = {shared, unused};
  for (int i = 0; i < 2; i++) {
    igh_tensor *dv = &run->tensors[IGH_DV];
    const double right = igh_tensor_get(dv, rows[i] * c.dim);
    igh_tensor_set(dv, rows[i] * c.dim, right / 2 + 1e-30);
    igh_text report = {0};
    cr_expect_not(igh_attention_judge(run, &report), "row %d", i);
    igh_tensor_set(dv, rows[i] * c.dim, right);
  }
  igh_attention_free(run);
}

Test(serving, a_cut_fails_on_one_bit_of_o_or_lse) {
  const igh_attention_case whole_case = causal_case();
  igh_attention *whole = run_on_cpu(&whole_case);
  igh_cut cut;
  igh_attention *run = cut_in_two_on_cpu(whole, &cut);
  igh_text report = {0};
  cr_assert(igh_attention_run(run, &report) && igh_cut_same_bits(&cut, run, &report), "%s",
            report.data);
  for (igh_operand operand = IGH_O; operand <= IGH_LSE; operand++) {
    uint8_t *bytes = run->tensors[operand].host;
    const size_t last = igh_tensor_bytes(&run->tensors[operand]) - (operand == IGH_O ? 2 : 4);
    bytes[last] ^= 1;
    cr_expect_not(igh_cut_same_bits(&cut, run, &report), "%s", igh_operand_name(operand));
    bytes[last] ^= 1;
  }
  igh_attention_free(run);
  igh_attention_free(whole);
}

Test(serving, a_cut_that_moves_a_position_or_the_dropout_mask_is_not_equivalent) {
  igh_attention_case c = causal_case();
  igh_attention *whole = run_on_cpu(&c);
  igh_cut cut = {
      .whole = whole, .count = 2, .chunks = {{2, 3}, {5, 1}}, .align = IG_ALIGN_TOP_LEFT};
  cr_expect_not(igh_cut_is_equivalent(&cut), "one q_start cannot place two chunks");
  cut.count = 1;
  cr_expect(igh_cut_is_equivalent(&cut));
  igh_attention_free(whole);
  c.options.dropout = 0.5;
  cut.whole = whole = run_on_cpu(&c);
  cr_expect_not(igh_cut_is_equivalent(&cut));
  igh_attention_free(whole);
}
