/* Compares the ranks' results with those of one process. */
#include <inttypes.h>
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

static const igh_operand forward_outputs[] = {IGH_O, IGH_LSE, IGH_LSE_LOW};
enum { FORWARD_OUTPUTS = sizeof forward_outputs / sizeof *forward_outputs };

static bool forward_has_same_bits(const igh_attention *together, const igh_attention *alone,
                                  igh_text *report) {
  bool same = true;
  for (int i = 0; i < FORWARD_OUTPUTS; i++) {
    const igh_operand operand = forward_outputs[i];
    if (!alone->tensors[operand].count) continue;
    const int64_t at =
        igh_tensor_first_difference(&together->tensors[operand], &alone->tensors[operand]);
    if (at < 0) continue;
    igh_say(report, "%s: the bits differ, first at element %" PRId64 "\n",
            igh_operand_name(operand), at);
    same = false;
  }
  return same;
}

/* A ring, or the backward of split queries, only orders the same f32 sums in another way, and the
 * library's error bound holds for any order. So neither gets a tolerance of its own. */
bool cp_results_match(const cp_trial *trial, const igh_attention *together,
                      const igh_attention *alone, igh_text *report) {
  if (!gaps_are_finite(together, alone, report)) return false;
  if (trial->mode == CP_HEADS) return igh_attention_same_bits(together, alone, report);
  if (trial->mode == CP_QUERIES && !forward_has_same_bits(together, alone, report)) return false;
  if (trial->no_judge) return true;
  if (!igh_attention_keeps_identities(together, report)) return false;
  if (igh_attention_judge(alone, report)) return igh_attention_judge(together, report);
  igh_say(report, "those errors are the single process's\n");
  return false;
}

static uint64_t hash_with(uint64_t hash, const igh_tensor *tensor) {
  return tensor->count ? igh_hash(hash, tensor->host, igh_tensor_bytes(tensor)) : hash;
}

uint64_t cp_results_hash(const igh_attention *run) {
  uint64_t hash = IGH_HASH_START;
  for (int operand = IGH_FIRST_OUTPUT; operand < IGH_OPERANDS; operand++) {
    hash = hash_with(hash, &run->tensors[operand]);
  }
  return hash;
}

uint64_t cp_forward_hash(const igh_attention *run) {
  uint64_t hash = IGH_HASH_START;
  for (int i = 0; i < FORWARD_OUTPUTS; i++)
    hash = hash_with(hash, &run->tensors[forward_outputs[i]]);
  return hash;
}
