/* The dropout mask: its exact bits, its statistics, and its use by the forward. */
#include "core/base/philox.h"
#include "tests/reference/trial.h"

SUITE(dropout);

static trial dropping(double dropout, int64_t batch, int64_t heads, int64_t seq_q, int64_t seq_k) {
  trial t = new_trial((sizes){batch, seq_q, seq_k, heads, 1, 1, 1});
  t.args.dropout = dropout;
  t.args.align = IG_ALIGN_TOP_LEFT;
  return t;
}

Test(dropout, philox_gives_its_known_answers) {
  const ig_dropout_stream zeros = ig_dropout_stream_of(0, 0, 0, 0);
  const ig_dropout_stream of_zeros = {{0x6627e8d5, 0xe169c58d}, {0xbc57ac4c, 0x9b00dbd8}};
  cr_expect_arr_eq(&zeros, &of_zeros, sizeof zeros);
  const ig_dropout_stream ones = ig_dropout_stream_of(UINT64_MAX, UINT64_MAX, ~0U, ~0U);
  const ig_dropout_stream of_ones = {{0x408f276d, 0x41c83b0e}, {0xa20bc7c6, 0x6d5451fd}};
  cr_expect_arr_eq(&ones, &of_ones, sizeof ones);
}

Test(dropout, each_draw_is_the_documented_one) {
  /* From the definition in docs/semantics.md, by a Philox that shares no code with cuRAND's. */
  const double draws[] = {
      58173, 43196, 60861, 37550, 49916, 32169, 27117, 15403, 6022,
      10053, 14015, 25874, 14673, 4400,  31818, 32008, 30663, 24810,
  };
  trial t = dropping(0, 1, 1, 3, 6);
  t.args.seed = 0x0123456789abcdef;
  t.args.offset = 0xfedcba9876543210;
  t.args.batch_start = 3;
  t.args.head_start = 5;
  t.args.q_start = 1000;
  t.args.k_start = 70006;
  for (int i = 0; i < COUNT(draws); i++) {
    t.args.dropout = (draws[i] + 0.49) / 65536;
    cr_expect_eq(get(dropout_mask(&t), i), 1, "draw %d", i);
    t.args.dropout = (draws[i] + 0.5) / 65536;
    cr_expect_eq(get(dropout_mask(&t), i), 0, "draw %d", i);
  }
}

static double mean(ig_tensor mask) {
  const int64_t size = size_of(mask);
  double sum = 0;
  for (int64_t i = 0; i < size; i++) sum += ((const uint8_t *)mask.data)[i];
  return sum / (double)size;
}

Test(dropout, the_rate_is_the_one_asked_for) {
  const double rates[] = {0, 0.001, 0.1, 0.5, 0.999, 1 - 0x1p-20};
  for (int i = 0; i < COUNT(rates); i++) {
    const trial t = dropping(rates[i], 64, 4, 128, 128);
    const ig_tensor mask = dropout_mask(&t);
    const double deviation = sqrt(rates[i] * (1 - rates[i]) / (double)size_of(mask));
    cr_expect(fabs(1 - mean(mask) - rates[i]) <= 4 * deviation + 0x1p-17 * (rates[i] > 0),
              "%g dropped at rate %g", 1 - mean(mask), rates[i]);
  }
}

Test(dropout, every_coordinate_gives_an_independent_mask) {
  const trial base = dropping(0.5, 1, 1, 128, 128);
  const ig_tensor mask = dropout_mask(&base);
  const ig_attention moves[] = {
      {.seed = 1},        {.seed = 1ULL << 32}, {.offset = 1},   {.offset = 1ULL << 32},
      {.batch_start = 1}, {.head_start = 1},    {.q_start = 1},  {.q_start = 2},
      {.q_start = 8},     {.q_start = 1 << 16}, {.k_start = 1},  {.k_start = 2},
      {.k_start = 8},     {.k_start = 9},       {.k_start = 16}, {.k_start = 1 << 16}};
  for (int m = 0; m < COUNT(moves); m++) {
    trial moved = base;
    moved.args.seed = moves[m].seed;
    moved.args.offset = moves[m].offset;
    moved.args.batch_start = moves[m].batch_start;
    moved.args.head_start = moves[m].head_start;
    moved.args.q_start = moves[m].q_start;
    moved.args.k_start = moves[m].k_start;
    const ig_tensor agrees = dropout_mask(&moved);
    for (int64_t i = 0; i < size_of(mask); i++) set(agrees, i, get(agrees, i) == get(mask, i));
    cr_expect(fabs(mean(agrees) - 0.5) < 0.02, "move %d: %g agree", m, mean(agrees));
  }
}

Test(dropout, a_shard_draws_its_part_of_the_whole_mask) {
  const trial whole = dropping(0.5, 3, 4, 20, 30);
  trial shard = dropping(0.5, 1, 1, 15, 19);
  shard.args.batch_start = 2;
  shard.args.head_start = 1;
  shard.args.q_start = 5;
  shard.args.k_start = 11;
  const ig_tensor all = dropout_mask(&whole);
  const ig_tensor part = dropout_mask(&shard);
  for (int64_t i = 0; i < size_of(part); i++) {
    cr_assert_eq(get(part, i), get(all, ((2 * 4 + 1) * 20 + 5 + i / 19) * 30 + 11 + i % 19));
  }
}

Test(dropout, rng_is_added_to_seed_and_offset) {
  trial direct = dropping(0.5, 1, 1, 16, 16);
  trial added = direct;
  direct.args.seed = 3;
  direct.args.offset = 1ULL << 32;
  added.args.seed = 5;
  added.args.offset = UINT32_MAX;
  added.args.rng = INTEGERS(IG_I64, -2, 1);
  cr_expect(same_bits(dropout_mask(&direct), dropout_mask(&added)));
}

Test(dropout, the_forward_scales_kept_weights_and_leaves_lse_alone) {
  trial t = weights_trial(19, 40);
  t.args.dropout = 0.2;
  t.args.seed = 9;
  forward(&t);
  const ig_tensor mask = dropout_mask(&t);
  cr_assert(mean(mask) > 0.7 && mean(mask) < 0.9);
  for (int64_t i = 0; i < size_of(mask); i++) cr_assert(near(get(t.args.o, i), get(mask, i) / 32));
  expect_near(t.args.lse, filled(t.args.lse, log(40)));
}
