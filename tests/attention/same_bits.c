/* What must not change a bit of any result. */
#include "tests/attention/support.h"

IGT_SUITE(same_bits);
IGT_LARGE_SUITE(same_bits_large);

enum { SHAPES = 3 };

/* Each has several key tiles, so that dQ is a sum of splits. */
static igh_attention_case base_case(const igt_variant *variant, int shape) {
  static const igh_attention_case shapes[SHAPES] = {
      {.sequences = 2,
       .seq_q = 270,
       .seq_k = 270,
       .heads_q = 2,
       .heads_k = 2,
       .options = {.mask = IG_MASK_CAUSAL}},
      {.sequences = 2, .seq_q = 20, .seq_k = 260, .heads_q = 16, .heads_k = 1},
      {.sequences = 1,
       .seq_q = 200,
       .seq_k = 520,
       .heads_q = 4,
       .heads_k = 2,
       .options = {.mask = IG_MASK_WINDOW, .window_left = 60, .sink_tokens = 2}}};
  igh_attention_case c = shapes[shape];
  c.dtype = variant->dtype;
  c.dim = variant->dim;
  return c;
}

static void expect_same(const igh_attention_case *c, const igh_attention *want) {
  igh_attention *got = igt_run(c);
  igt_expect_same_bits(got, want);
  igh_attention_free(got);
}

static void for_each_base(void (*vary)(const igh_attention *base)) {
  for (int v = 0; v < IGT_VARIANTS; v++) {
    for (int shape = 0; shape < SHAPES; shape++) {
      igh_attention_case c = base_case(&igt_variants[v], shape);
      igh_attention *base = igt_run(&c);
      vary(base);
      igh_attention_free(base);
    }
  }
}

static void vary_context(const igh_attention *base) {
  static const int32_t max_sms[] = {1, 2, 7};
  for (igh_dirt dirt = IGH_DIRT_ZEROS; dirt < IGH_DIRT_KINDS; dirt++) {
    igh_attention_case c = base->c;
    c.dirt = dirt;
    c.workspace_misalign = dirt == IGH_DIRT_RANDOM ? 3 : 0;
    expect_same(&c, base);
  }
  for (size_t i = 0; i < IGT_COUNT(max_sms); i++) {
    igh_attention_case c = base->c;
    c.max_sms = max_sms[i];
    expect_same(&c, base);
  }
}

Test(same_bits, under_any_workspace_and_max_sms) { for_each_base(vary_context); }

static void vary_layout(const igh_attention *base) {
  static const igh_operand rows[] = {IGH_Q, IGH_K, IGH_V, IGH_O, IGH_D_O, IGH_DQ, IGH_DK, IGH_DV};
  static const igh_layout layouts[] = {
      {.order = {0, 2, 1, 3}}, {.pad = {24, 8, 16, 0}, .misalign = 8}, {.order = {1, 2, 0, 3}}};
  /* First all as [B,H,S,D]; then each unlike its neighbours. */
  for (size_t mix = 0; mix < 2; mix++) {
    igh_attention_case c = base->c;
    for (size_t i = 0; i < IGT_COUNT(rows); i++) {
      c.operands[rows[i]].layout = layouts[mix * i % IGT_COUNT(layouts)];
    }
    if (mix) c.operands[IGH_LSE].layout = (igh_layout){.pad = {4, 4, 0, 0}, .misalign = 4};
    expect_same(&c, base);
  }

  igh_attention_case packed = base->c;
  packed.inputs = packed.gradients = packed.seq_q == packed.seq_k ? IGH_PACKED_QKV : IGH_PACKED_KV;
  expect_same(&packed, base);

  igh_attention_case unaligned = base->c;
  unaligned.operands[IGH_DQ].layout = (igh_layout){.pad = {0, 3, 0, 0}, .misalign = 1};
  unaligned.operands[IGH_DK].layout = (igh_layout){.pad = {0, 0, 1, 0}, .misalign = 2};
  unaligned.operands[IGH_DV].layout = (igh_layout){.misalign = 3};
  expect_same(&unaligned, base);
}

Test(same_bits, in_any_layout) { for_each_base(vary_layout); }

static igh_attention_case last_sequence_and_head(igh_attention_case c) {
  c.first_sequence = c.sequences - 1;
  c.first_head_k = c.heads_k - 1;
  c.heads_q /= c.heads_k;
  c.sequences = c.heads_k = 1;
  return c;
}

static void expect_accurate_alone_and_same_within(const igh_attention *whole) {
  igh_attention_case c = last_sequence_and_head(whole->c);
  igh_attention *alone = igt_run(&c);
  igt_expect_same_sequences(alone, whole);
  igt_expect_accurate(alone);
  igh_attention_free(alone);
}

Test(same_bits, alone_or_in_a_batch) { for_each_base(expect_accurate_alone_and_same_within); }

static bool gradients_repeat(igh_attention *run, const igh_attention *first, igh_text *report) {
  bool intact = true;
  for (int gradient = IGH_DQ; gradient <= IGH_DV; gradient++) {
    intact &= igh_tensor_download(&run->tensors[gradient]);
  }
  if (!intact) igh_say(report, "a gradient's guard was written\n");
  return igh_attention_same_bits(run, first, report) && intact;
}

/* Every other run shares the GPU with a stream of fills. */
static void check_repeats(int64_t heads_k) {
  enum { REPEATS = 100, NOISE_BYTES = 64 << 20, NOISE_FILLS = 40 };
  igh_attention_case c = {.dtype = IG_BF16,
                          .sequences = 32,
                          .seq_q = 1024,
                          .seq_k = 1024,
                          .heads_q = 12,
                          .heads_k = heads_k,
                          .dim = 64,
                          .options = {.mask = IG_MASK_CAUSAL}};
  igh_attention *first = igt_run(&c);
  expect_accurate_alone_and_same_within(first);

  const igh_memory *memory = igh_memory_of(igt_backend());
  void *busy = memory->stream_new();
  void *noise = memory->alloc(NOISE_BYTES);
  igh_attention *run = igt_run(&c);
  igt_expect_same_bits(run, first);
  for (int repeat = 0; repeat < REPEATS; repeat++) {
    for (int gradient = IGH_DQ; gradient <= IGH_DV; gradient++) {
      const igh_tensor *tensor = &run->tensors[gradient];
      memory->fill(tensor->view.data, IGH_POISON, igh_tensor_bytes(tensor));
    }
    for (int i = 0; i < repeat % 2 * NOISE_FILLS; i++) {
      memory->enqueue_fill(busy, noise, i, NOISE_BYTES);
    }
    igt_call(run, IGH_FORWARD);
    igt_call(run, IGH_BACKWARD);
    igt_wait(run);
    igh_text report = {0};
    igh_say(&report, "repeat %d\n", repeat);
    igt_expect(gradients_repeat(run, first, &report), run, "bits differ", &report);
  }
  igt_finish(run);
  igt_expect_same_bits(run, first);
  memory->free(noise);
  memory->stream_free(busy);
  igh_attention_free(run);
  igh_attention_free(first);
}

Test(same_bits_large, in_100_repeats_on_a_full_gpu) { check_repeats(12); }
Test(same_bits_large, in_100_repeats_with_grouped_heads) { check_repeats(2); }

Test(same_bits_large, on_a_full_gpu_or_a_part_of_it) {
  for (int v = 0; v < IGT_VARIANTS; v++) {
    igh_attention_case c = igt_case(&igt_variants[v], 700, 900);
    c.sequences = 5;
    c.heads_q = c.heads_k = 8;
    c.options.mask = v % 2 ? IG_MASK_CAUSAL : IG_MASK_NONE;
    igh_attention *full = igt_run(&c);
    expect_accurate_alone_and_same_within(full);
    c.max_sms = 7;
    expect_same(&c, full);
    igh_attention_free(full);
  }
}

/* dO arrives late on the caller's stream, behind a long run of fills. */
Test(same_bits_large, right_behind_earlier_work_on_a_stream) {
  enum { DELAY_BYTES = 64 << 20, DELAY_FILLS = 100 };
  igh_attention_case c = igt_case(&igt_variants[0], 1024, 1024);
  igh_attention *want = igt_run(&c);
  igh_attention *run = igt_run(&c);
  const igh_memory *memory = igh_memory_of(igt_backend());
  void *stream = run->context.stream = memory->stream_new();
  void *delay = memory->alloc(DELAY_BYTES);
  const igh_tensor *d_o = &run->tensors[IGH_D_O];
  igh_attention_reset(run, IGH_BACKWARD);
  memory->fill(d_o->view.data, IGH_POISON, igh_tensor_bytes(d_o));
  for (int i = 0; i < DELAY_FILLS; i++) memory->enqueue_fill(stream, delay, i, DELAY_BYTES);
  memory->enqueue_copy(stream, d_o->view.data, want->grads.d_o.data, igh_tensor_bytes(d_o));
  igt_call(run, IGH_BACKWARD);
  igt_wait(run);
  igh_text report = {0};
  igt_expect(gradients_repeat(run, want, &report), run, "bits differ", &report);
  memory->free(delay);
  memory->stream_free(stream);
  igh_attention_free(run);
  igh_attention_free(want);
}
