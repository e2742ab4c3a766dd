/* For aligned inputs, a workspace is at most twice the gradients in f32, plus a tile for each
 * sequence and head whose keys can span several tiles, plus a broadcast bias gradient in f32 and a
 * block mask's tables. */
#include <string.h>

#include "tests/attention/support.h"

enum { FIXED_BYTES = 4096, SHORTEST_KEY_TILE = 16 };

static double f32_bytes(const igh_attention_case *c, igh_operand operand) {
  ig_tensor shape = igh_operand_shape(c, operand);
  double bytes = shape.ndim ? sizeof(float) : 0;
  for (int axis = 0; axis < shape.ndim; axis++) bytes *= (double)shape.shape[axis];
  return bytes;
}

/* At most three tables, each with 16 bytes for 64 rows and 32 tiles of the other side. */
static double table_bytes(const igh_attention_case *c) {
  const ig_tensor mask = igh_operand_shape(c, IGH_BLOCK_MASK);
  const int64_t rows = igh_axis_extent(c, IGH_AXIS_KEY);
  const int64_t words = (rows / 64 + 1) * (rows / SHORTEST_KEY_TILE / 32 + 2);
  return mask.ndim ? 3.0 * 16 * (double)(mask.shape[0] * mask.shape[1] * words) : 0;
}

static double bytes_aside(const igh_attention_case *c, igh_pass pass) {
  bool broadcast = pass == IGH_BACKWARD && c->operands[IGH_BIAS].unit_axes;
  return FIXED_BYTES + (broadcast ? f32_bytes(c, IGH_D_BIAS) : 0) + table_bytes(c);
}

/* Asks with NULL pointers. */
static double queried_bytes(const igh_attention_case *c, igh_pass pass) {
  const ig_context context = {.size = sizeof context, .backend = igt_backend()};
  ig_attention attention = c->options;
  attention.size = sizeof attention;
  ig_attention_grads grads = {.size = sizeof grads, .accumulate = c->accumulate};
  for (igh_operand operand = 0; operand < IGH_OPERANDS; operand++) {
    ig_tensor *field = igh_operand_field(&attention, &grads, operand);
    *field = igh_operand_shape(c, operand);
    int64_t stride = 1;
    for (int axis = field->ndim - 1; axis >= 0; axis--) {
      field->strides[axis] = stride;
      stride *= field->shape[axis];
    }
  }
  size_t bytes = 0;
  ig_status status = pass == IGH_FORWARD
                         ? ig_attention_forward_workspace(&context, &attention, &bytes)
                         : ig_attention_backward_workspace(&context, &attention, &grads, &bytes);
  igh_text name = {0};
  igh_attention_describe(c, &name);
  cr_assert_eq(status, IG_OK, "%s%s", name.data, ig_last_error());
  return (double)bytes;
}

static double checked_bytes(const igh_attention_case *c, igh_pass pass) {
  const double bytes = queried_bytes(c, pass);
  igh_text name = {0};
  igh_attention_describe(c, &name);
  double bound = 2 * (f32_bytes(c, IGH_DQ) + f32_bytes(c, IGH_DK) + f32_bytes(c, IGH_DV)) +
                 bytes_aside(c, pass);
  if (igh_axis_extent(c, IGH_AXIS_KEY) > SHORTEST_KEY_TILE) {
    bound += (double)(c->sequences * c->heads_q * IGT_KEY_TILE * c->dim) * sizeof(float);
  }
  cr_assert(bytes <= bound, "pass %d takes %.0f bytes, over %.0f: %s", (int)pass, bytes, bound,
            name.data);
  return bytes;
}

static igh_attention_case with_size(igh_attention_case c, int64_t sequences, int64_t length) {
  c.sequences = sequences;
  c.seq_q = c.seq_k = c.cu_seqlens_q ? sequences * length : length;
  c.options.max_seqlen_q = c.options.max_seqlen_k = length;
  return c;
}

static void expect_tenfold(igh_attention_case small, igh_attention_case large) {
  for (igh_pass pass = IGH_FORWARD; pass < IGH_PASSES; pass++) {
    double before = checked_bytes(&small, pass);
    double after = checked_bytes(&large, pass);
    igh_text name = {0};
    igh_attention_describe(&small, &name);
    cr_assert(after <= 11 * before + bytes_aside(&large, pass),
              "pass %d takes %.0f bytes, and %.0f for ten times the tokens: %s", (int)pass, before,
              after, name.data);
  }
}

static void check_sizes(igh_attention_case c) {
  static const int64_t lengths[] = {1, 2, 17, 129, 1000, 4096};
  for (size_t i = 0; i < IGT_COUNT(lengths); i++) {
    expect_tenfold(with_size(c, 100, lengths[i]), with_size(c, 1000, lengths[i]));
  }
  /* A group of heads may be split from some length on, which is a step in the bytes. */
  expect_tenfold(with_size(c, 2, 20000), with_size(c, 2, 200000));
  if (c.heads_q == c.heads_k) expect_tenfold(with_size(c, 2, 1000), with_size(c, 2, 10000));
}

IGT_TEST(large_blocks_need_small_tables) {
  const ig_context context = {.size = sizeof context, .backend = igt_backend()};
  const ig_tensor rows = ig_tensor4(NULL, IG_BF16, 1, 1 << 24, 1, 256);
  const ig_attention attention = {sizeof attention,
                                  rows,
                                  rows,
                                  rows,
                                  rows,
                                  .block_mask = ig_tensor4(NULL, IG_U8, 1, 1, 2, 2),
                                  .block_q = 10000000,
                                  .block_k = 10000000};
  size_t bytes = 0;
  cr_assert_eq(ig_attention_forward_workspace(&context, &attention, &bytes), IG_OK);
  cr_expect_lt(bytes, 1 << 20);
}

/* What the masks add to the workspace, for each key. */
static double mask_bytes_per_key(igh_attention_case c, igh_pass pass) {
  const double with = queried_bytes(&c, pass);
  c.operands[IGH_KEY_RANGES].present = c.operands[IGH_BLOCK_MASK].present = false;
  c.options.block_q = c.options.block_k = 0;
  return (with - queried_bytes(&c, pass)) / (double)c.seq_k;
}

IGT_TEST(ranges_and_a_padding_mask_take_memory_linear_in_the_keys) {
  static const int64_t unread[1001];
  igt_set_walk(IGT_ALL_ROWS);
  IGT_EACH_VARIANT(variant) {
    /* The portable kernels' tiles are up to 16 times smaller. */
    const double most = variant->family == IG_FAMILY_portable ? 1200 : 400;
    for (int64_t keys = 1 << 10; keys <= 1 << 24; keys *= 2) {
      const igh_attention_case plain = igt_case(variant, keys, keys);
      igh_attention_case packed = igt_with_ranges(plain, 1, 0);
      packed.sequences = keys < 1 << 20 ? keys / 1024 : 1000;
      packed.cu_seqlens_q = packed.cu_seqlens_k = unread;
      const igh_attention_case cases[] = {
          igt_with_ranges(plain, 1, 0), packed, igt_with_blocks(plain, INT32_MAX, 1, 0),
          igt_with_ranges(igt_with_blocks(plain, INT32_MAX, 8191, 0), 1, 0)};
      for (size_t i = 0; i < IGT_COUNT(cases) * IGH_PASSES; i++) {
        const double bytes = mask_bytes_per_key(cases[i / 2], (igh_pass)(i % 2));
        cr_expect_leq(bytes, most, "%s, %ld keys, case %zu: %.0f", variant->name, keys, i, bytes);
      }
    }
  }
}

IGT_TEST(the_splits_of_short_queries_keep_the_bound) {
  igt_set_walk(IGT_ALL_ROWS);
  IGT_EACH_VARIANT(variant) {
    for (int64_t keys = 256; keys <= 1 << 24; keys *= 4) {
      igh_attention_case c = igt_case(variant, 16, keys);
      c.heads_q = 128;
      checked_bytes(&c, IGH_FORWARD);
    }
  }
}

/* Without room for splits, a few multiprocessors would take all the keys. */
IGT_TEST(a_few_tiles_over_long_keys_always_get_splits) {
  static const int64_t shapes[][5] = {/* sequences, queries, keys, heads, dim */
                                      {1, 4, 131072, 128, 512},
                                      {4, 1, 131073, 128, 512},
                                      {8, 1, 100000, 16, 512},
                                      {1, 63, 131072, 4, 128},
                                      {1, 16, 1 << 20, 8, 64}};
  for (size_t i = 0; i < IGT_COUNT(shapes) && igt_backend() != IG_CPU; i++) {
    igh_attention_case c = igt_bf16_case(shapes[i][4], shapes[i][1], shapes[i][2]);
    c.sequences = shapes[i][0];
    c.heads_q = shapes[i][3];
    if (igt_backend() == IG_CUDA_PORTABLE) c.heads_q = 8; /* it packs none */
    const double o_bytes = f32_bytes(&c, IGH_O);
    cr_expect_geq(checked_bytes(&c, IGH_FORWARD), o_bytes * (double)(c.seq_k >> 11), "shape %zu",
                  i);
  }
}

IGT_TEST(the_workspace_keeps_its_bound_and_grows_with_the_tokens) {
  enum { PACKED = 1, GROUPED = 2, NARROW = 4, ACCUMULATE = 8, KINDS = 16 };
  static const int64_t unread[1001];
  igt_set_walk(IGT_ALL_ROWS);
  IGT_EACH_VARIANT(variant) {
    for (unsigned kind = 0; kind < KINDS; kind++) {
      IGT_EACH_TIER(tier) {
        igh_attention_case c = igt_with_options(igt_case(variant, 0, 0), tier);
        if (kind & PACKED) c.cu_seqlens_q = c.cu_seqlens_k = unread;
        c.heads_q = 32;
        c.heads_k = kind & GROUPED ? 1 : 32;
        if (kind & NARROW) c.dim = variant->dim / 2 + 8;
        c.accumulate = kind & ACCUMULATE;
        c.options.mask = IG_MASK_CAUSAL;
        c.operands[IGH_BIAS].unit_axes = (kind + kind / 8) % 8;
        check_sizes(c);
      }
    }
  }
}

IGT_TEST(a_forward_without_room_for_key_splits_has_the_same_bits) {
  igh_attention_case c = igt_bf16_case(8, 3, 6200);
  c.forward_only = true;
  igh_attention *split = igt_run(&c);
  c.has_no_room_for_splits = true;
  igh_attention *whole = igt_run(&c);
  igt_expect_same_bits(whole, split);
  cr_expect(igt_backend() == IG_CPU || strstr(split->kernels[IGH_FORWARD], "merge") != NULL);
  cr_expect_null(strstr(whole->kernels[IGH_FORWARD], "merge"));
  igh_attention_free(whole);
  igh_attention_free(split);
}

IGT_TEST(a_shared_bias_has_few_parts_though_its_sequences_are_short) {
  static const int64_t unread[17];
  igh_attention_case c = igt_bf16_case(32, 16, 16);
  c.sequences = 16;
  c.heads_q = c.heads_k = 32;
  c.cu_seqlens_q = c.cu_seqlens_k = unread;
  c.options.max_seqlen_q = c.options.max_seqlen_k = 128;
  c.operands[IGH_BIAS] = (igh_operand_case){.present = true, .unit_axes = 3};
  const double without = queried_bytes(&c, IGH_BACKWARD);
  c.operands[IGH_D_BIAS].present = true;
  cr_expect_leq(queried_bytes(&c, IGH_BACKWARD) - without, 18e6);
}

/* Their count would wrap round to 0 in 32 bits. */
Test(sm90, too_many_stretches_are_refused) {
  if (!igt_is_hopper()) cr_skip_test("only Hopper has stretches");
  const int64_t heads = 1 << 29;
  const ig_context context = {.size = sizeof context, .backend = igt_backend()};
  const ig_tensor q = ig_tensor4(NULL, IG_BF16, 1, 16384, heads, 8);
  const ig_tensor k = ig_tensor4(NULL, IG_BF16, 1, 1, heads, 8);
  const ig_attention attention = {
      sizeof attention, q, k, k, q, .lse = ig_tensor3(NULL, IG_F32, 1, heads, 16384)};
  const ig_attention_grads grads = {.size = sizeof grads, .d_o = q, .dq = q, .dk = k, .dv = k};
  size_t bytes = 0;
  cr_expect_eq(ig_attention_backward_workspace(&context, &attention, &grads, &bytes),
               IG_UNSUPPORTED);
  cr_expect_not_null(strstr(ig_last_error(), "2^31"));
}
