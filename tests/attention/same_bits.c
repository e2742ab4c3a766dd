/* The workspace, the multiprocessors and other work on the GPU change no bit. */
#include "tests/attention/support.h"

/* The first three have several key tiles, so that dQ is a sum of splits. */
static const int64_t starts[] = {0, 9, 17, 57};
static const igh_attention_case shapes[] = {
    {.sequences = 1,
     .seq_q = 270,
     .seq_k = 270,
     .heads_q = 2,
     .heads_k = 2,
     .options = {.mask = IG_MASK_CAUSAL}},
    {.sequences = 2, .seq_q = 20, .seq_k = 260, .heads_q = 8, .heads_k = 1},
    {.sequences = 1,
     .seq_q = 200,
     .seq_k = 520,
     .heads_q = 2,
     .heads_k = 1,
     .options = {.mask = IG_MASK_WINDOW, .window_left = 60, .sink_tokens = 2}},
    {.sequences = 3,
     .seq_q = 57,
     .seq_k = 57,
     .heads_q = 2,
     .heads_k = 2,
     .cu_seqlens_q = starts,
     .cu_seqlens_k = starts}};

static void vary_context(igh_attention_case c) {
  static const int32_t max_sms[IGH_DIRT_KINDS] = {0, 1, 2, 7};
  igh_attention *want = igt_run(&c);
  for (c.dirt = IGH_DIRT_ZEROS; c.dirt < IGH_DIRT_KINDS; c.dirt++) {
    c.workspace_misalign = c.dirt == IGH_DIRT_RANDOM ? 3 : 0;
    c.max_sms = max_sms[c.dirt];
    igt_check_same(&c, want);
  }
  igh_attention_free(want);
}

IGT_TEST(any_workspace_and_max_sms_give_the_same_bits) {
  igt_set_walk(IGT_USUAL_ROWS(IG_F16, IG_F16));
  IGT_EACH_VARIANT(variant) {
    for (size_t i = 0; i < IGT_COUNT(shapes); i++) {
      igh_attention_case c = igt_with_options(shapes[i], igt_tier_in_turn(variant, i));
      c.dtype = variant->dtype;
      c.dim = variant->dim;
      c.operands[IGH_BIAS].unit_axes = i % 2 ? 3 : 5;
      vary_context(c);
    }
  }
}

/* Every other run shares the GPU with a stream of fills. */
static void check_repeats(const igh_attention_case *c) {
  enum { REPEATS = 100, NOISE_BYTES = 64 << 20, NOISE_FILLS = 40 };
  igh_attention *first = igt_run(c);
  igt_check_last_alone(first);

  const igh_memory *memory = igh_memory_of(igt_backend());
  void *busy = memory->stream_new();
  void *noise = memory->alloc(NOISE_BYTES);
  igh_attention *run = igt_run(c);
  for (int repeat = 0; repeat < REPEATS; repeat++) {
    for (int output = IGH_FIRST_OUTPUT; output < IGH_OPERANDS; output++) {
      const igh_tensor *tensor = &run->tensors[output];
      if (tensor->count) memory->fill(tensor->view.data, IGH_POISON, igh_tensor_bytes(tensor));
    }
    for (int i = 0; i < repeat % 2 * NOISE_FILLS; i++) {
      memory->enqueue_fill(busy, noise, i, NOISE_BYTES);
    }
    igt_call(run, IGH_FORWARD);
    igt_call(run, IGH_BACKWARD);
    igt_wait(run);
    for (int output = IGH_FIRST_OUTPUT; output < IGH_OPERANDS; output++) {
      cr_expect(igh_tensor_download(&run->tensors[output]), "a guard was written");
    }
    igt_expect_same_bits(run, first);
  }
  igt_collect(run);
  memory->free(noise);
  memory->stream_free(busy);
  igh_attention_free(run);
  igh_attention_free(first);
}

static igh_attention_case full_gpu_case(int64_t heads_k) {
  igh_attention_case c = igt_bf16_case(64, 1024, 1024);
  c.sequences = 32;
  c.heads_q = 12;
  c.heads_k = heads_k;
  c.options.mask = IG_MASK_CAUSAL;
  return c;
}

IGT_LARGE_TEST(a_hundred_repeats_on_a_full_gpu_give_the_same_bits) {
  igh_attention_case c = full_gpu_case(12);
  check_repeats(&c);
}

IGT_LARGE_TEST(a_hundred_repeats_with_grouped_heads_give_the_same_bits) {
  igh_attention_case c = full_gpu_case(2);
  check_repeats(&c);

  /* One KV head, whose group is split, and the sums over the batch of every option. */
  c = igt_with_options(full_gpu_case(1), IG_TIER_full);
  c.sequences = 4;
  c.seq_q = 300;
  c.heads_q = 64;
  c.operands[IGH_BIAS].unit_axes = 3;
  igh_attention *first = igt_run(&c);
  for (c.max_sms = 0; c.max_sms < 100; c.max_sms += 33) igt_check_same(&c, first);
  igh_attention_free(first);
}

IGT_LARGE_TEST(a_full_gpu_and_a_part_of_it_give_the_same_bits) {
  igt_set_walk(IGT_ALL_ROWS);
  IGT_EACH_VARIANT(variant) {
    ig_tier tier = igt_tier_in_turn(variant, 0);
    igh_attention_case c = igt_with_options(igt_case(variant, 400, 650), tier);
    c.sequences = 5;
    c.heads_q = c.heads_k = 8;
    c.options.mask = variant->dtype == IG_BF16 ? IG_MASK_CAUSAL : IG_MASK_NONE;
    c.operands[IGH_BIAS].unit_axes = 3;
    igh_attention *full = igt_run(&c);
    igt_check_last_alone(full);
    c.max_sms = 7;
    igt_check_same(&c, full);
    igh_attention_free(full);
  }
}
