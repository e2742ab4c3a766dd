/* What threads tell each other: shuffles, votes, barriers and global words. */
#include "tests/conformance/support.h"

/* A probe from an array of words to an array or a struct of them. */
#define WORD_PROBE(name, words, results, ...)                                                \
  &(igt_probe) {                                                                             \
    .id = IGT_PROBE_##name, .input = (words), .input_bytes = sizeof(words), .dtype = IG_I32, \
    .count = sizeof(results) / 4, .want = &(results), __VA_ARGS__                            \
  }

enum { BLOCKS = 3, THREADS = BLOCKS * IGT_THREADS };

static igt_warp_results warp_results(const uint32_t *words, uint32_t thread) {
  const uint32_t lane = thread % IGT_LANES;
  const uint32_t *warp = words + (thread - lane);
  const uint32_t picked = warp[warp[lane] % IGT_LANES];
  igt_warp_results results = {.wide = (uint64_t)picked << 32 | ~picked,
                              .thread = thread % IGT_THREADS,
                              .lane = lane,
                              .block = thread / IGT_THREADS,
                              .blocks = BLOCKS,
                              .picked = picked,
                              .uniform = thread / IGT_LANES};
  for (uint32_t i = 0; i < IGT_LANES; i++) {
    results.crossed[i] = warp[lane ^ i];
    results.ballot |= (uint32_t)(warp[i] % 3 == 0) << i;
    results.matches[0] |= (uint32_t)(warp[i] % 7 == warp[lane] % 7) << i;
    results.matches[1] |= (uint32_t)(warp[i] == warp[lane]) << i;
    results.any |= warp[i] == 0;
    results.ones += warp[lane] >> i & 1;
    results.leading_zeros += warp[lane] >> i == 0;
  }
  return results;
}

IGT_CHECK(shuffles_votes_and_indices, IGT_ANY_GPU) {
  uint32_t words[THREADS];
  static igt_warp_results want[THREADS];
  igt_randomise(words, sizeof words, 1);
  for (int i = 0; i < IGT_LANES; i++) words[i] >>= i;
  words[IGT_THREADS] = words[THREADS - 1] = 0; /* lone votes, in a first lane and a last */
  for (uint32_t i = 0; i < THREADS; i++) want[i] = warp_results(words, i);
  igt_expect(WORD_PROBE(warp, words, want, .blocks = BLOCKS), "warp");
}

IGT_CHECK(named_barriers_pass_a_turn_round, IGT_ANY_GPU) {
  uint32_t words[IGT_ROUNDS * IGT_THREADS / IGT_LANES][IGT_LANES];
  uint32_t want[IGT_LANES] = {0};
  igt_randomise(words, sizeof words, 2);
  const int turns = IGT_COUNT(words);
  for (int lane = 0; lane < IGT_LANES; lane++) {
    for (int turn = 0; turn < turns; turn++) {
      want[lane] = IGT_FOLD(want[lane], words[turn][(lane + turns - 1 - turn) % IGT_LANES]);
    }
  }
  igt_expect(WORD_PROBE(turns, words, want, .blocks = 1), "turns");
}

IGT_CHECK(tickets_order_the_blocks, IGT_ANY_GPU) {
  uint32_t words[300];
  igt_randomise(words, sizeof words, 3);
  igt_tickets want = {.next = IGT_COUNT(words),
                      .turn = IGT_COUNT(words),
                      .bits = 0xffffff,
                      .claimed = 7,
                      .claims = 1};
  for (int i = 0; i < IGT_COUNT(words); i++) want.hash = IGT_FOLD(want.hash, words[i]);
  const igt_tickets before = {0};
  igt_expect(WORD_PROBE(tickets, words, want, .blocks = IGT_COUNT(words), .before = &before),
             "tickets");
}

IGT_CHECK(an_overlapped_launch_sees_the_one_before, IGT_ANY_GPU) {
  uint32_t words[THREADS];
  uint32_t want[THREADS];
  igt_randomise(words, sizeof words, 4);
  for (int i = 0; i < THREADS; i++) {
    want[i] = UINT32_MAX;
    for (int launch = 0; launch < IGT_ROUNDS; launch++) want[i] = IGT_FOLD(want[i], words[i]);
  }
  igt_expect(WORD_PROBE(chain, words, want, .blocks = BLOCKS, .launches = IGT_ROUNDS), "chain");
}

IGT_CHECK(warps_take_turns_by_a_semaphore, IGT_HOPPER) {
  enum { TURNS = THREADS / IGT_LANES };
  uint32_t words[TURNS][IGT_LANES];
  uint32_t want[IGT_LANES + 2] = {[IGT_LANES] = TURNS, TURNS};
  const uint32_t zeros[IGT_LANES + 2] = {0};
  igt_randomise(words, sizeof words, 6);
  for (int turn = 0; turn < TURNS; turn++) {
    const uint32_t first = want[0];
    for (int lane = 0; lane < IGT_LANES; lane++) {
      want[lane] = IGT_FOLD(lane + 1 < IGT_LANES ? want[lane + 1] : first, words[turn][lane]);
    }
  }
  igt_expect(WORD_PROBE(warp_turns, words, want, .blocks = BLOCKS, .before = zeros), "warp_turns");
}

IGT_CHECK(mbarrier_phases_count_arrivals_and_bytes, IGT_HOPPER) {
  uint32_t words[IGT_ROUNDS][IGT_STAGE_WORDS];
  uint32_t want[IGT_STAGE_WORDS];
  igt_randomise(words, sizeof words, 5);
  for (int i = 0; i < IGT_STAGE_WORDS; i++) {
    want[i] = 1; /* the lanes that two elections chose */
    for (int round = 0; round < IGT_ROUNDS; round++) want[i] = IGT_FOLD(want[i], words[round][i]);
  }
  igt_expect(WORD_PROBE(phases, words, want, .blocks = 1), "phases");
}
