#include "tests/reference/options.h"

enum { SEQUENCES = 2, BLOCK_Q = 2, BLOCK_K = 3 };

static void add_masks(ig_attention *args, unsigned options, sizes n) {
  if (options & CAUSAL) args->mask = IG_MASK_CAUSAL;
  if (options & (WINDOW | SINK_TOKENS)) {
    args->mask = IG_MASK_WINDOW;
    args->window_left = 2;
    args->window_right = 1;
  }
  if (options & SINK_TOKENS) args->sink_tokens = 2;
  if (options & (TOP_LEFT | STARTS)) args->align = IG_ALIGN_TOP_LEFT;
  if (options & STARTS) {
    args->batch_start = 5;
    args->head_start = 7;
    args->q_start = 3;
    args->k_start = 1;
  }
  if (options & BLOCK_MASK) {
    args->block_q = BLOCK_Q;
    args->block_k = BLOCK_K;
    args->block_mask =
        blank(ig_tensor4(NULL, IG_U8, SEQUENCES, n.heads_q, (n.seq_q + BLOCK_Q - 1) / BLOCK_Q,
                         (n.seq_k + BLOCK_K - 1) / BLOCK_K));
    for (int64_t i = 0; i < size_of(args->block_mask); i++) {
      set(args->block_mask, i, (double)(i * i % 5));
    }
  }
}

static void add_scores(trial *t, unsigned options, sizes n) {
  ig_attention *args = &t->args;
  if (options & SCALE) args->scale = -0.8;
  if (options & SOFTCAP) args->softcap = 1.5;
  if (options & ALIBI) args->alibi = noise(ig_tensor2(NULL, IG_F64, SEQUENCES, n.heads_q));
  if (options & SINK) args->sink = noise(ig_tensor1(NULL, IG_F64, n.heads_q));
  if (options & (BIAS | BIAS_FOR_ALL_SEQUENCES | BIAS_FOR_ALL_HEADS | BIAS_FOR_ALL_QUERIES)) {
    args->bias = noise(ig_tensor4(NULL, IG_F64, options & BIAS_FOR_ALL_SEQUENCES ? 1 : SEQUENCES,
                                  options & BIAS_FOR_ALL_HEADS ? 1 : n.heads_q,
                                  options & BIAS_FOR_ALL_QUERIES ? 1 : n.seq_q, n.seq_k));
    set(args->bias, 1, -INFINITY);
  }
  if (options & DROPOUT) {
    args->dropout = 0.3;
    args->seed = 11;
    args->offset = 4;
  }
  if (options & D_LSE) t->grads.d_lse = noise(args->lse);
  t->grads.d_sink = blank(args->sink);
  t->grads.d_bias = blank(args->bias);
}

trial trial_with(unsigned options, int64_t length, int64_t dim) {
  const sizes n = {.batch = SEQUENCES,
                   .seq_q = length + (options & MORE_QUERIES ? 4 : 0),
                   .seq_k = length + 2,
                   .heads_q = options & GROUPED ? 4 : 2,
                   .heads_k = 2,
                   .dim = dim,
                   .dim_v = dim + 1};
  sizes stored = n;
  if (options & PACKED) {
    stored.batch = 1;
    stored.seq_q = 2 * n.seq_q + 1;
    stored.seq_k = 2 * n.seq_k;
  }
  trial t = new_trial(stored);
  if (options & PACKED) {
    t.args.cu_seqlens_q = INTEGERS(IG_I32, 1, n.seq_q, 2 * n.seq_q);
    t.args.cu_seqlens_k = INTEGERS(IG_I32, 0, n.seq_k, 2 * n.seq_k - 1);
    t.args.max_seqlen_q = n.seq_q;
    t.args.max_seqlen_k = n.seq_k;
  }
  if (options & USED_LENGTHS) {
    t.args.seqlens_q = INTEGERS(IG_I32, n.seq_q - 2, n.seq_q);
    t.args.seqlens_k = INTEGERS(IG_I32, n.seq_k - 1, n.seq_k - 3);
  }
  if (options & LEFT_PADDING) {
    t.args.left_pad_q = INTEGERS(IG_I32, 1, 0);
    t.args.left_pad_k = INTEGERS(IG_I64, 1, 2);
  }
  add_masks(&t.args, options, n);
  add_scores(&t, options, n);
  return t;
}

unsigned random_options(igh_random *random) {
  const uint64_t half = igh_random_bits(random);
  const uint64_t three_quarters = half >> 32 | igh_random_bits(random);
  return (unsigned)(half & three_quarters & ALL_OPTIONS);
}
