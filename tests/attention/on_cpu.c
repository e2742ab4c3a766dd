#include "tests/attention/on_cpu.h"

#include <criterion/criterion.h>

igh_attention *run_on_cpu(const igh_attention_case *c) {
  igh_text report = {0};
  igh_attention_describe(c, &report);
  igh_attention *run = igh_attention_new(IG_CPU, c);
  cr_assert(igh_attention_run(run, &report) && igh_attention_judge(run, &report) &&
                igh_attention_keeps_identities(run, &report),
            "%s", report.data);
  return run;
}

igh_attention *cut_in_two_on_cpu(const igh_attention *whole, igh_cut *cut) {
  *cut = (igh_cut){.whole = whole,
                   .sequence = 1,
                   .count = 2,
                   .chunks = {{0, 5}, {5, 1}},
                   .packed = true,
                   .pages.rows = 3};
  cr_assert(igh_cut_is_equivalent(cut));
  const igh_attention_case c = igh_cut_case(cut);
  igh_attention *chunks = igh_attention_new(IG_CPU, &c);
  igh_cut_copy_inputs(cut, chunks);
  return chunks;
}
