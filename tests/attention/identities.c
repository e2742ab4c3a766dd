/* The identities pass on the reference's results, and each fails once its output is spoilt. */
#include <criterion/criterion.h>
#include <float.h>
#include <math.h>
#include <string.h>

#include "fuzz/harness/attention.h"

static void expect_caught(igh_attention *run, igh_operand operand, double change,
                          const char *words) {
  igh_tensor *tensor = &run->tensors[operand];
  const double right = igh_tensor_get(tensor, 0);
  igh_tensor_set(tensor, 0, right + change);
  igh_text report = {0};
  cr_expect_not(igh_attention_keeps_identities(run, &report), "%s", words);
  cr_expect_not_null(strstr(report.data, words), "%s", report.data);
  igh_tensor_set(tensor, 0, right);
}

Test(identities, each_fails_on_a_wrong_output_however_large_the_logits) {
  igh_attention_case c = {.dtype = IG_F16,
                          .sequences = 2,
                          .seq_q = 20,
                          .seq_k = 30,
                          .heads_q = 2,
                          .heads_k = 1,
                          .dim = 16,
                          .has_ones = true};
  c.operands[IGH_BIAS] = (igh_operand_case){true, true, .hidden_rows = 0.5, .mask_value = -FLT_MAX};
  c.operands[IGH_D_BIAS].present = c.operands[IGH_LSE_LOW].present = true;
  igh_attention *run = igh_attention_new(IG_CPU, &c);
  igh_text report = {0};
  cr_assert(igh_attention_run(run, &report), "%s", report.data);
  cr_assert(igh_attention_keeps_identities(run, &report), "%s", report.data);
  expect_caught(run, IGH_O, 0.002, "O of row 0");
  expect_caught(run, IGH_O, NAN, "O of row 0");
  expect_caught(run, IGH_DV, 0.1, "the sum of dV");
  expect_caught(run, IGH_DK, 2, "the sum of dK");
  expect_caught(run, IGH_D_BIAS, 0.2, "the sum of d_bias");
  expect_caught(run, IGH_LSE_LOW, INFINITY, "lse_low 0");
  igh_attention_free(run);
}
