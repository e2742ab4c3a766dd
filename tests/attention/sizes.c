/* Sizes past a 32-bit offset or a launch limit. */
#include <math.h>
#include <stdlib.h>

#include "support/element.h"
#include "tests/attention/values.h"

/* One key has all the weight. */
static void check_one_token(igh_attention_case c, int64_t sequences, int64_t heads) {
  c.sequences = sequences;
  c.heads_q = c.heads_k = heads;
  igh_attention *run = igt_run(&c);
  const igh_tensor *t = run->tensors;
  if (c.dtype == IG_F32) {
    igt_expect_accurate(run);
  } else {
    cr_expect_eq(igh_tensor_first_difference(&t[IGH_O], &t[IGH_V]), -1, "o is not v");
    cr_expect_eq(igh_tensor_first_difference(&t[IGH_DV], &t[IGH_D_O]), -1, "dv is not d_o");
  }
  igt_expect_values(run, IGH_DQ, 0, t[IGH_DQ].count, 0, 1e-3);
  igt_expect_values(run, IGH_DK, 0, t[IGH_DK].count, 0, 1e-3);
  igh_attention_free(run);
}

/* So many sequences, then heads, then heads in one group; the last time, packed. */
static void check_counts(igh_attention_case c, int64_t count) {
  c.sequences = count;
  igt_check(&c);
  c.sequences = 1;
  c.heads_q = c.heads_k = count;
  igt_check(&c);
  c.heads_k = 1;
  igt_check(&c);

  int64_t *starts = igh_calloc(count + 1, sizeof *starts);
  for (int64_t s = 0; s < count; s++) starts[s + 1] = starts[s] + s % 3;
  c.sequences = count;
  c.heads_q = 1;
  c.seq_q = c.seq_k = starts[count];
  c.cu_seqlens_q = c.cu_seqlens_k = starts;
  c.options.max_seqlen_q = c.options.max_seqlen_k = 2;
  igt_check(&c);
  free(starts);
}

IGT_TEST(many_tiny_sequences_and_heads) {
  igt_set_walk(IGT_WIDE_ROWS_TOO(IG_F16, IG_F32));
  IGT_EACH_VARIANT(variant) { check_one_token(igt_case(variant, 1, 1), 5, 2); }
  check_counts(igt_with_options(igt_bf16_case(8, 2, 2), IG_TIER_full), 40);
}

/* Scratch that pads each row to a tile passes 2^31 elements here. */
IGT_LARGE_TEST(more_sequences_or_heads_than_a_grid_axis_holds) {
  check_one_token(igt_bf16_case(128, 1, 1), 8300, 16);
  check_counts(igt_bf16_case(64, 2, 2), 65536);
  check_counts(igt_with_options(igt_bf16_case(8, 2, 2), IG_TIER_full), 65537);
}

enum { LAST_ROWS = 128 };

/* Whether the ends of two arrays agree to two epsilons of the largest element there. */
static void expect_same_end(const igh_attention *run, igh_operand operand, const void *got_end,
                            const igh_tensor *want, int64_t count) {
  ig_dtype dtype = want->view.dtype;
  const char *got = (const char *)got_end - (size_t)count * igh_dtype_bytes(dtype);
  double largest = 0;
  double worst = 0;
  for (int64_t i = 0; i < count; i++) {
    double right = igh_tensor_get(want, want->count - count + i);
    double error = fabs(igh_load(dtype, got, i) - right);
    largest = fmax(largest, fabs(right));
    worst = isnan(error) ? INFINITY : fmax(worst, error);
  }
  igh_text report = {0};
  igh_say(&report, "%s is off by %g of %g\n", igh_operand_name(operand), worst, largest);
  igt_expect(worst <= 2 * fmax(igh_epsilon(dtype), 1e-5) * largest, run, "the last rows differ",
             &report);
}

static void expect_same_last_rows(const igh_attention *run, const igh_attention *shard) {
  static const igh_operand outputs[] = {IGH_O, IGH_LSE, IGH_DQ, IGH_DK, IGH_DV};
  for (size_t i = 0; i < IGT_COUNT(outputs); i++) {
    const igh_tensor *got = &run->tensors[outputs[i]];
    expect_same_end(run, outputs[i], (char *)got->host + igh_tensor_bytes(got),
                    &shard->tensors[outputs[i]], got->count / run->c.seq_q * LAST_ROWS);
  }
}

/* The last queries of a causal run as a call of their own, in which every offset is small. */
static igh_attention *run_last_queries(const igh_attention *whole) {
  igh_attention_case c = whole->c;
  c.seq_q = LAST_ROWS;
  c.options.align = IG_ALIGN_TOP_LEFT;
  c.options.q_start = c.seq_k - LAST_ROWS;
  c.operands[IGH_BIAS] = (igh_operand_case){.present = true, .spread = 1e-20};
  c.operands[IGH_D_BIAS].present = true;
  igh_attention *shard = igh_attention_new(igt_backend(), &c);
  for (int i = 0; i < 2; i++) {
    igh_operand operand = i ? IGH_Q : IGH_D_O;
    const igh_tensor *from = &whole->tensors[operand];
    igh_tensor *to = &shard->tensors[operand];
    for (int64_t x = 0; x < to->count; x++) {
      igh_tensor_set(to, x, igh_tensor_get(from, from->count - to->count + x));
    }
    igh_tensor_upload(to);
  }
  igt_finish(shard);
  return shard;
}

/* Made where it lives, since it is too large to mirror. Each row is a window of one ramp. */
static char *new_causal_bias(const igh_memory *memory, int64_t rows) {
  igh_tensor ramp = igh_tensor_new(igt_backend(), ig_tensor1(NULL, IG_BF16, 2 * rows), NULL);
  for (int64_t i = 0; i < 2 * rows; i++) igh_tensor_set(&ramp, i, i < rows ? 0 : -INFINITY);
  igh_tensor_upload(&ramp);
  uint16_t *bias = memory->alloc((size_t)(rows * rows) * sizeof *bias);
  for (int64_t i = 0; i < rows; i++) {
    memory->enqueue_copy(NULL, bias + i * rows, (uint16_t *)ramp.view.data + rows - 1 - i,
                         (size_t)rows * sizeof *bias);
  }
  cr_assert_null(memory->sync());
  igh_tensor_free(&ramp);
  return (char *)bias;
}

static void check_causal_bias(int64_t rows) {
  const igh_memory *memory = igh_memory_of(igt_backend());
  const size_t bytes = (size_t)(rows * rows) * igh_dtype_bytes(IG_BF16);
  char *bias = new_causal_bias(memory, rows);
  char *d_bias = memory->alloc(bytes);
  for (int dropping = 0; dropping < 2; dropping++) {
    igh_attention_case c = igt_bf16_case(64, rows, rows);
    c.options = (ig_attention){.mask = IG_MASK_CAUSAL, .dropout = dropping ? 0.1 : 0};
    igh_attention *causal = igt_run(&c);
    igh_attention *shard = run_last_queries(causal);
    expect_same_last_rows(causal, shard);

    c.options.mask = IG_MASK_NONE;
    igh_attention *run = igh_attention_new(igt_backend(), &c);
    memory->fill(d_bias, IGH_POISON, bytes);
    run->attention.bias = ig_tensor4(bias, IG_BF16, 1, 1, rows, rows);
    run->grads.d_bias = ig_tensor4(d_bias, IG_BF16, 1, 1, rows, rows);
    igt_finish(run);
    expect_same_last_rows(run, shard);
    const igh_tensor *want = &shard->tensors[IGH_D_BIAS];
    size_t last_bytes = igh_tensor_bytes(want);
    char *last = igh_calloc((int64_t)last_bytes, 1);
    memory->download(last, d_bias + bytes - last_bytes, last_bytes);
    expect_same_end(run, IGH_D_BIAS, last + last_bytes, want, want->count);
    free(last);
    igh_attention_free(run);
    igh_attention_free(shard);
    igh_attention_free(causal);
  }
  memory->free(bias);
  memory->free(d_bias);
}

IGT_TEST(a_causal_bias_matches_the_causal_call) { check_causal_bias(300); }

IGT_LARGE_TEST(a_bias_of_over_2_to_the_32_elements_matches_the_causal_call) {
  /* The bias and its gradient take 17 GB, and both families may run at once. */
  if (igt_backend() == IG_CPU || igh_gpu_facts().memory_bytes < (size_t)39e9) {
    cr_skip_test("needs a GPU with 40 GB");
  }
  check_causal_bias(65600);
}
