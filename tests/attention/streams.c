/* A good guest: on the caller's stream, in a graph, and beside other streams and threads. The
 * simulator has no streams or graphs, so there the same calls are made directly. */
#include <pthread.h>
#include <string.h>

#include "tests/attention/support.h"

static void call_both(igh_attention *run) {
  igt_call(run, IGH_FORWARD);
  igt_call(run, IGH_BACKWARD);
}

static void reset_both(igh_attention *run) {
  igh_attention_reset(run, IGH_FORWARD);
  igh_attention_reset(run, IGH_BACKWARD);
}

/* The last lengths are bad. A direct call takes the sum of the seeds on the host. */
static void check_replays(igh_attention_case c) {
  const int64_t rows = c.seq_q;
  const int64_t starts[][3] = {{0, rows * 25 / 128, rows},
                               {0, rows * 25 / 32, rows},
                               {0, 1, rows},
                               {0, 0, rows / 3},
                               {0, 7, 6}};
  const igh_memory *memory = igh_memory_of(igt_backend());
  c.sequences = 2;
  c.cu_seqlens_q = c.cu_seqlens_k = starts[0];
  c.options.max_seqlen_q = c.options.max_seqlen_k = rows;
  c.options.mask = IG_MASK_CAUSAL;
  c.operands[IGH_RNG].present = c.options.dropout > 0;
  igh_attention *run = igt_run(&c);
  void *stream = run->context.stream = memory->stream_new();
  void *graph = NULL;
  if (memory->capture_begin) {
    memory->capture_begin(stream);
    call_both(run);
    graph = memory->capture_end(stream);
  }
  for (int64_t replay = 1; replay < (int64_t)IGT_COUNT(starts); replay++) {
    run->c.cu_seqlens_q = run->c.cu_seqlens_k = starts[replay];
    run->c.rng[0] = replay / 2;
    run->c.rng[1] = replay;
    run->c.data_seed = (uint64_t)replay; /* of the masks too */
    igt_refill(run);
    if (graph) memory->graph_launch(graph, stream);
    if (!graph) call_both(run);
    igt_wait(run);
    igt_collect(run);

    igh_attention_case direct = run->c;
    direct.operands[IGH_RNG].present = false;
    direct.options.seed += (uint64_t)direct.rng[0];
    direct.options.offset += (uint64_t)direct.rng[1];
    igt_check_same(&direct, run);
  }
  if (graph) memory->graph_free(graph);
  memory->stream_free(stream);
  igh_attention_free(run);
}

IGT_TEST(a_graph_replays_with_new_ranges_and_booleans) {
  check_replays(igt_with_ranges(igt_bf16_case(64, 384, 384), 64, 0.3));
  check_replays(igt_with_blocks(igt_bf16_case(64, 140, 140), 1, 1, 0.5));
}

IGT_TEST(a_graph_replays_with_new_lengths_blocks_and_seed) {
  igt_set_walk(IGT_USUAL_ROWS(IG_BF16, IG_F32));
  IGT_EACH_TIER(tier) { check_replays(igt_with_options(igt_bf16_case(64, 512, 512), tier)); }
  IGT_EACH_VARIANT(variant) {
    ig_tier tier = igt_tier_in_turn(variant, 0);
    igh_attention_case c = igt_with_options(igt_case(variant, 140, 140), tier);
    c.operands[IGH_Q].layout.misalign = c.operands[IGH_O].layout.misalign = 1;
    check_replays(c);
  }
}

typedef struct {
  igh_attention *want, *run;
  pthread_barrier_t *start;
  bool right;
  igh_text report;
} guest;

/* Criterion's assertions belong to the test's own thread. */
static void enqueue_step(guest *g) {
  for (igh_pass pass = IGH_FORWARD; pass < IGH_PASSES; pass++) {
    g->right &= igh_attention_call(g->run, pass, &g->report) &&
                !strcmp(g->run->kernels[pass], g->want->kernels[pass]);
  }
}

static int steps_at_once(void) { return igh_gpu_facts().arch ? 20 : 2; }

static void *enqueue_steps(void *data) {
  guest *g = data;
  (void)pthread_barrier_wait(g->start);
  for (int step = steps_at_once(); step > 0; step--) enqueue_step(g);
  return NULL;
}

static void expect_undisturbed(guest guests[static 2]) {
  for (guest *g = guests; g < guests + 2; g++) {
    igt_wait(g->run);
    igt_expect(g->right, g->run, "refused, or named another call's kernels", &g->report);
    igt_collect(g->run);
    igt_expect_same_bits(g->run, g->want);
    reset_both(g->run);
  }
}

/* The two differ in tier, lengths and data. First one thread feeds both streams, then two do. */
static void check_two_at_once(igh_attention_case c, ig_tier tier) {
  const igh_memory *memory = igh_memory_of(igt_backend());
  pthread_barrier_t start;
  cr_assert_eq(pthread_barrier_init(&start, NULL, 2), 0);
  guest guests[2];
  c.options.mask = IG_MASK_CAUSAL;
  c.operands[IGH_BIAS].unit_axes = 3;
  for (int i = 0; i < 2; i++) {
    igh_attention_case own = igt_with_options(c, (ig_tier)((tier + i) % (IG_TIER_full + 1)));
    own.data_seed = i;
    own.seq_k += i;
    guests[i] = (guest){igt_run(&own), igt_run(&own), &start, true};
    guests[i].run->context.stream = memory->stream_new();
    reset_both(guests[i].run);
  }
  for (int step = 2 * steps_at_once(); step > 0; step--) enqueue_step(&guests[step % 2]);
  expect_undisturbed(guests);

  pthread_t threads[2];
  for (int i = 0; i < 2; i++) {
    cr_assert_eq(pthread_create(&threads[i], NULL, enqueue_steps, &guests[i]), 0);
  }
  for (int i = 0; i < 2; i++) cr_assert_eq(pthread_join(threads[i], NULL), 0);
  expect_undisturbed(guests);
  for (int i = 0; i < 2; i++) {
    memory->stream_free(guests[i].run->context.stream);
    igh_attention_free(guests[i].run);
    igh_attention_free(guests[i].want);
  }
  (void)pthread_barrier_destroy(&start);
}

IGT_TEST(two_streams_and_two_threads_at_once) {
  igt_set_walk(IGT_WIDE_ROWS_TOO(IG_F16, IG_BF16));
  IGT_EACH_VARIANT(variant) {
    check_two_at_once(igt_case(variant, 20, 140), igt_tier_in_turn(variant, 0));
  }
}

/* Each call could fill the GPU, so the two compete for its multiprocessors. */
IGT_LARGE_TEST(two_streams_and_two_threads_share_a_full_gpu) {
  IGT_EACH_TIER(tier) {
    igh_attention_case c = igt_bf16_case(tier == IG_TIER_plain ? 128 : 64, 1024, 1024);
    c.sequences = c.heads_k = 4;
    c.heads_q = 8;
    check_two_at_once(c, tier);
  }
}

/* The library remembers which kernels it has prepared, and a new context knows nothing of that. */
IGT_LARGE_TEST(a_call_works_after_the_device_is_reset) {
  const igh_attention_case c = igt_bf16_case(128, 200, 200);
  igt_check(&c);
  igh_memory_of(igt_backend())->reset();
  igt_check(&c);
}

/* An input is NaN, or a length -1, until it arrives on the stream behind a long run of fills. */
static void check_late_input(const igh_attention *want, igh_operand operand, igh_pass pass) {
  enum { DELAY_BYTES = 64 << 20, DELAY_FILLS = 100 };
  igh_attention *run = igt_run(&want->c);
  const igh_memory *memory = igh_memory_of(igt_backend());
  void *stream = run->context.stream = memory->stream_new();
  void *delay = memory->alloc(DELAY_BYTES);
  const igh_tensor *late = &run->tensors[operand];
  igh_attention_reset(run, pass);
  memory->fill(late->view.data, IGH_POISON, igh_tensor_bytes(late));
  for (int i = 0; i < DELAY_FILLS; i++) memory->enqueue_fill(stream, delay, i, DELAY_BYTES);
  memory->enqueue_copy(stream, late->view.data, want->tensors[operand].view.data,
                       igh_tensor_bytes(late));
  igt_call(run, pass);
  igt_wait(run);
  igt_collect(run);
  igt_expect_same_bits(run, want);
  memory->free(delay);
  memory->stream_free(stream);
  igh_attention_free(run);
}

IGT_LARGE_TEST(a_call_waits_for_earlier_work_on_its_stream) {
  igh_attention_case c = igt_bf16_case(64, 1024, 1024);
  for (int options = 0; options < 2; options++) {
    igh_attention *want = igt_run(&c);
    for (igh_operand operand = 0; operand <= IGH_LSE; operand++) {
      if (!want->tensors[operand].count) continue;
      if (operand < IGH_D_O || operand == IGH_KEY_RANGES)
        check_late_input(want, operand, IGH_FORWARD);
      check_late_input(want, operand, IGH_BACKWARD);
    }
    igh_attention_free(want);
    static const int64_t used[] = {200};
    c = igt_with_options(igt_with_ranges(igt_bf16_case(64, 256, 256), 50, 0.2), IG_TIER_full);
    c.seqlens_k = used;
    c.operands[IGH_RNG].present = true;
  }
}
