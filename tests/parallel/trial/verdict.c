/* Compares the ranks' results with those of one process. */
#include <math.h>

#include "support/hash.h"
#include "trial.h"

cp_gap cp_gap_between(const igh_tensor *got, const igh_tensor *want) {
  cp_gap gap = {0};
  for (int64_t i = 0; i < want->count; i++) {
    const double a = igh_tensor_get(got, i);
    const double b = igh_tensor_get(want, i);
    gap.largest = fmax(gap.largest, fabs(b));
    if (a == b) continue;
    gap.differing++;
    if (isnan(a - b) || fabs(a - b) > gap.difference) gap.difference = fabs(a - b);
  }
  return gap;
}

static bool gaps_are_finite(const igh_attention *together, const igh_attention *alone,
                            igh_text *report) {
  bool finite = true;
  for (int operand = IGH_FIRST_OUTPUT; operand < IGH_OPERANDS; operand++) {
    const cp_gap gap = cp_gap_between(&together->tensors[operand], &alone->tensors[operand]);
    if (isfinite(gap.difference)) continue;
    igh_say(report, "%s: the difference is not finite\n", igh_operand_name(operand));
    finite = false;
  }
  return finite;
}

/* A ring only orders the same f32 sums in another way, and the library's error bound holds for any
 * order. So the ring gets no tolerance of its own. */
bool cp_results_match(const cp_trial *trial, const igh_attention *together,
                      const igh_attention *alone, igh_text *report) {
  if (!gaps_are_finite(together, alone, report)) return false;
  if (trial->mode == CP_HEADS) return igh_attention_same_bits(together, alone, report);
  if (trial->no_judge) return true;
  if (!igh_attention_keeps_identities(together, report)) return false;
  if (igh_attention_judge(alone, report)) return igh_attention_judge(together, report);
  igh_say(report, "those errors are the single process's\n");
  return false;
}

uint64_t cp_results_hash(const igh_attention *run) {
  uint64_t hash = IGH_HASH_START;
  for (int operand = IGH_FIRST_OUTPUT; operand < IGH_OPERANDS; operand++) {
    const igh_tensor *tensor = &run->tensors[operand];
    if (tensor->count) hash = igh_hash(hash, tensor->host, igh_tensor_bytes(tensor));
  }
  return hash;
}
