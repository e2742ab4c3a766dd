/* What must change no bit: threads, strides and the rest of the batch. */
#include <omp.h>

#include "fuzz/harness/tensor.h"
#include "tests/reference/options.h"

SUITE(invariance);

Test(invariance, the_thread_count_changes_no_bit_of_attention) {
  const unsigned cases[] = {CAUSAL | GROUPED | BIAS, ALL_OPTIONS & ~(WINDOW | SINK_TOKENS)};
  for (int i = 0; i < COUNT(cases); i++) {
    const trial alone = trial_with(cases[i], 70, 16);
    omp_set_num_threads(1);
    both_passes(&alone);
    for (int threads = 2; threads <= 7; threads += 5) {
      const trial shared = renewed(alone);
      omp_set_num_threads(threads);
      both_passes(&shared);
      cr_expect(same_outputs(alone, shared), "options %#x, %d threads", cases[i], threads);
    }
  }
}

Test(invariance, the_thread_count_changes_no_bit_of_a_scatter_add) {
  const int64_t count = 5000;
  ig_rows rows = {.table = noise(ig_tensor2(NULL, IG_F64, 37, 64)),
                  .ids = blank(ig_tensor1(NULL, IG_I32, count)),
                  .values = noise(ig_tensor2(NULL, IG_F64, count, 64))};
  for (int64_t i = 0; i < count; i++) set(rows.ids, i, (double)(i * i % 37));
  ig_rows shared = rows;
  shared.table = copy_of(rows.table);
  omp_set_num_threads(1);
  scatter_add(rows);
  omp_set_num_threads(5);
  scatter_add(shared);
  cr_expect(same_bits(rows.table, shared.table));
}

/* Moves a dense tensor into guarded storage with its axes reordered, padded and reversed. */
static igh_tensor scramble(ig_tensor *tensor, unsigned flip) {
  const igh_layout layout = {.order = {3, 1, 0, 2}, .pad = {1, 2, 3, 1}, .flip = flip};
  igh_tensor moved = igh_tensor_new(IG_CPU, *tensor, &layout);
  for (int64_t i = 0; i < moved.count; i++) igh_tensor_set(&moved, i, get(*tensor, i));
  igh_tensor_upload(&moved);
  *tensor = moved.view;
  return moved;
}

Test(invariance, strides_change_no_bit) {
  for (unsigned round = 0; round < 16; round++) {
    trial dense = trial_with(round % 2 ? ALL_OPTIONS : BIAS | USED_LENGTHS | D_LSE, 18, 3);
    trial strided = renewed(dense);
    ig_attention *args = &strided.args;
    ig_tensor *inputs[] = {&args->q,
                           &args->k,
                           &args->v,
                           &args->bias,
                           &args->alibi,
                           &args->sink,
                           &args->block_mask,
                           &args->cu_seqlens_q,
                           &args->seqlens_k,
                           &strided.grads.d_o,
                           &strided.grads.d_lse};
    igh_tensor moved[OUTPUTS + COUNT(inputs)];
    for (int i = 0; i < COUNT(moved); i++) {
      ig_tensor *tensor = i < OUTPUTS ? output_of(&strided, i) : inputs[i - OUTPUTS];
      moved[i] = scramble(tensor, (round + (unsigned)i) % 16);
    }
    both_passes(&dense);
    both_passes(&strided);
    for (int i = 0; i < COUNT(moved); i++) {
      cr_expect(igh_tensor_download(&moved[i]), "round %u: written beside tensor %d", round, i);
      ig_tensor mirror = moved[i].view;
      mirror.data = moved[i].host;
      cr_expect(i >= OUTPUTS || same_bits(mirror, *output_of(&dense, i)), "round %u, output %d",
                round, i);
      igh_tensor_free(&moved[i]);
    }
  }
}

Test(invariance, asking_for_lse_low_changes_no_bit_of_o) {
  trial with = new_trial((sizes){1, 4, 9, 1, 1, 8, 8});
  with.args.o.dtype = with.args.lse.dtype = IG_F32;
  with.args.bias = filled(ig_tensor4(NULL, IG_F64, 1, 1, 1, 9), -1e10);
  const trial without = renewed(with);
  with.args.lse_low = blank(with.args.lse);
  forward(&with);
  forward(&without);
  cr_expect(same_bits(with.args.o, without.args.o) && same_bits(with.args.lse, without.args.lse));
}

Test(invariance, a_packed_sequence_has_the_bits_that_it_has_alone) {
  const int64_t first = 7;
  const int64_t length = 40;
  trial packed = new_trial((sizes){1, first + length, first + length, 1, 1, 9, 9});
  packed.args.mask = IG_MASK_CAUSAL;
  packed.args.dropout = 0.2;
  trial alone = renewed(packed);
  alone.args.batch_start = 1;
  packed.args.cu_seqlens_q = packed.args.cu_seqlens_k = INTEGERS(IG_I32, 0, first, first + length);
  both_passes(&packed);

  alone.args.lse = blank(ig_tensor3(NULL, IG_F64, 1, 1, length));
  alone.args.max_logit = packed.args.max_logit = (ig_tensor){0};
  packed.args.lse = ig_tensor1((double *)packed.args.lse.data + first, IG_F64, length);
  trial *trials[] = {&alone, &packed};
  for (int i = 0; i < COUNT(trials); i++) {
    trial *t = trials[i];
    ig_tensor *sliced[] = {&t->args.q,    &t->args.k,   &t->args.v,   &t->args.o,
                           &t->grads.d_o, &t->grads.dq, &t->grads.dk, &t->grads.dv};
    for (int s = 0; s < COUNT(sliced); s++) keep_rows(sliced[s], first, length);
  }
  both_passes(&alone);
  cr_expect(same_outputs(alone, packed));
}
