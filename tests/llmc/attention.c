/* The shim's attention, given bare pointers as llm.c gives them, and judged by the f64 reference.
 */
#include "fuzz/harness/attention.h"

#include "tests/llmc/support.h"

typedef struct {
  int B, T, NH, HS;
  bool inference;
} shape;

static igh_attention *enqueue(const igt_loop *loop, shape s) {
  /* Packed along the heads, Q, K and V are llm.c's (B, T, 3, NH, HS). */
  const igh_attention_case c = {.dtype = loop->dtype,
                                .sequences = s.B,
                                .seq_q = s.T,
                                .seq_k = s.T,
                                .heads_q = s.NH,
                                .heads_k = s.NH,
                                .dim = s.HS,
                                .options = {.mask = IG_MASK_CAUSAL},
                                .forward_only = s.inference,
                                .no_lse = s.inference,
                                .inputs = IGH_PACKED_QKV,
                                .gradients = IGH_PACKED_QKV};
  igh_attention *run = igh_attention_new(IG_CUDA, &c);
  const ig_attention *a = &run->attention;
  const int C = s.NH * s.HS;
  loop->shim->forward(a->o.data, a->lse.data, a->q.data, s.B, s.T, s.NH, C, loop->stream);
  if (!s.inference) {
    loop->shim->backward(run->grads.dq.data, run->grads.d_o.data, a->q.data, a->o.data, a->lse.data,
                         s.B, s.T, s.NH, C, loop->stream);
  }
  return run;
}

static igh_attention *collect(igh_attention *run) {
  igh_text report = {0};
  igt_wait();
  cr_assert(igh_attention_collect(run, &report), "%s", report.data);
  return run;
}

/* Nothing waits between the calls, so the workspace grows while earlier ones may still use it. */
static void check_shapes(ig_dtype dtype) {
  static const shape shapes[] = {{1, 1, 1, 64},   {3, 20, 2, 64}, {1, 70, 3, 64, true},
                                 {2, 150, 2, 64}, {2, 33, 2, 96}, {2, 5, 2, 128, true},
                                 {1, 40, 2, 80}};
  enum { COUNT = sizeof shapes / sizeof *shapes };
  const igt_loop loop = igt_start(dtype);
  igh_attention *runs[COUNT];
  for (int i = 0; i < COUNT; i++) runs[i] = enqueue(&loop, shapes[i]);
  for (int i = 0; i < COUNT; i++) {
    igh_text report = {0};
    cr_expect(igh_attention_judge(collect(runs[i]), &report), "shape %d: %.900s", i, report.data);
    igh_attention_free(runs[i]);
  }
  igt_finish(&loop);
}

Test(llmc_attention, shapes_vary_between_calls_in_bf16) { check_shapes(IG_BF16); }
Test(llmc_attention, shapes_vary_between_calls_in_fp16) { check_shapes(IG_F16); }
Test(llmc_attention, shapes_vary_between_calls_in_fp32) { check_shapes(IG_F32); }

static void expect_same_bits(igh_attention *got, const igh_attention *want) {
  igh_text report = {0};
  cr_expect(igh_attention_same_bits(collect(got), want, &report), "%.900s", report.data);
  igh_attention_free(got);
}

Test(llmc_attention, bits_repeat_after_other_shapes_and_after_a_restart) {
  const shape s = {1, 140, 2, 64};
  igt_loop loop = igt_start(IG_BF16);
  igh_attention *first = collect(enqueue(&loop, s));
  igh_attention_free(collect(enqueue(&loop, (shape){2, 140, 2, 64})));
  expect_same_bits(enqueue(&loop, s), first);
  igt_finish(&loop);
  loop = igt_start(IG_BF16);
  expect_same_bits(enqueue(&loop, s), first);
  igh_attention_free(first);
  igt_finish(&loop);
}

Test(llmc_attention, gpt2_small_is_accurate_on_a_gpu) {
  if (!igh_has_device() || !igh_gpu_facts().arch) cr_skip_test("this needs a GPU");
  const igt_loop loop = igt_start(IG_BF16);
  igh_attention *run = collect(enqueue(&loop, (shape){1, 1024, 12, 64}));
  igh_text report = {0};
  cr_expect(igh_attention_judge(run, &report), "%.900s", report.data);
  igh_attention_free(run);
  igt_finish(&loop);
}
