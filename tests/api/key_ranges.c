/* The ranges made on the host, against each mask's definition taken token by token. */
#include <criterion/criterion.h>
#include <string.h>

#include "isograd.h"
#include "support/random.h"

enum { MOST_PARTS = 12, MOST_KEYS = 80, ROUNDS = 300 };

typedef enum { BIDIRECTIONAL, CAUSAL, PREFIX_LM, TREE, KINDS } mask_kind;

typedef struct {
  int64_t parts, keys;
  int64_t offsets[MOST_PARTS + 1];
  int32_t prefixes[MOST_PARTS], parents[MOST_PARTS];
} parted;

/* Some parts are empty, and there may be padding at both ends. */
static parted draw_parts(igh_random *random) {
  parted s = {.parts = igh_random_between(random, 0, MOST_PARTS)};
  s.offsets[0] = igh_random_between(random, 0, 2);
  for (int32_t part = 0; part < s.parts; part++) {
    const int64_t length = igh_random_between(random, 0, 6);
    s.offsets[part + 1] = s.offsets[part] + length;
    s.prefixes[part] = (int32_t)igh_random_between(random, 0, length);
    int32_t parent = part - 1;
    while (parent >= 0 && igh_random_uniform(random) < 0.4) parent = s.parents[parent];
    s.parents[part] = parent;
  }
  s.keys = s.offsets[s.parts] + igh_random_between(random, 0, 2);
  return s;
}

static int64_t part_of(const parted *s, int64_t token) {
  for (int64_t part = 0; part < s->parts; part++) {
    if (token >= s->offsets[part] && token < s->offsets[part + 1]) return part;
  }
  return -1;
}

static bool sees(const parted *s, mask_kind kind, int64_t i, int64_t j) {
  const int64_t of_key = part_of(s, j);
  int64_t part = part_of(s, i);
  while (kind == TREE && part > of_key) part = s->parents[part];
  if (part < 0 || part != of_key) return false;
  return j <= i || kind == BIDIRECTIONAL ||
         (kind == PREFIX_LM && j < s->offsets[part] + s->prefixes[part]);
}

static ig_status make(const parted *s, mask_kind kind, const ig_tensor *ranges) {
  const ig_tensor offsets = ig_tensor1(s->offsets, IG_I64, s->parts + 1);
  const ig_tensor values = ig_tensor1(kind == TREE ? s->parents : s->prefixes, IG_I32, s->parts);
  if (kind == TREE) return ig_tree_ranges(&offsets, &values, ranges);
  if (kind == PREFIX_LM) return ig_prefix_lm_ranges(&offsets, &values, ranges);
  return ig_document_ranges(&offsets, kind == CAUSAL, ranges);
}

Test(key_ranges, every_pair_of_tokens_follows_the_definition) {
  igh_random random = {1};
  for (int round = 0; round < ROUNDS; round++) {
    const parted s = draw_parts(&random);
    for (mask_kind kind = 0; kind < KINDS; kind++) {
      int32_t bounds[2][MOST_KEYS];
      memset(bounds[0], 0, sizeof bounds[0]);
      memset(bounds[1], 1, sizeof bounds[1]);
      ig_tensor ranges = ig_tensor4(bounds, IG_I32, 1, 1, s.keys, 2);
      ranges.strides[2] = 1;
      ranges.strides[3] = MOST_KEYS;
      cr_assert_eq(make(&s, kind, &ranges), IG_OK, "%s", ig_last_error());
      int64_t wrong = 0;
      for (int64_t i = 0; i < s.keys; i++) {
        for (int64_t j = 0; j < s.keys; j++) {
          wrong += (i >= bounds[0][j] && i < bounds[1][j]) != sees(&s, kind, i, j);
        }
      }
      cr_assert_eq(wrong, 0, "round %d, kind %d", round, (int)kind);
    }
  }
}

static void expect_refusal(ig_status got, const char *message) {
  cr_expect(got == IG_INVALID_ARGUMENT && strstr(ig_last_error(), message), "%s: %s; want \"%s\"",
            ig_status_name(got), ig_last_error(), message);
}

Test(key_ranges, a_bad_part_is_named_and_nothing_is_written) {
  static const struct {
    parted s;
    mask_kind kind;
    const char *message;
  } cases[] = {
      {{1, 4, {-1, 2}}, CAUSAL, "offsets[0] is -1; expected 0 to"},
      {{2, 4, {0, 3, 2}}, BIDIRECTIONAL, "offsets[2] is 2; expected 3 to"},
      {{2, 4, {0, 3, 5}}, TREE, "offsets[2] is 5; expected 3 to the keys of key_ranges, 4"},
      {{2, 4, {0, 3, 4}, {3, 2}}, PREFIX_LM, "prefixes[1] is 2; expected 0 to"},
      {{2, 4, {0, 3, 4}, {-1, 0}}, PREFIX_LM, "prefixes[0] is -1"},
      {{2, 4, {0, 3, 4}, .parents = {0, 0}}, TREE, "parents[0] is 0"},
      {{2, 4, {0, 3, 4}, .parents = {-1, -2}}, TREE, "parents[1] is -2"},
      {{2, 4, {0, 3, 4}, .parents = {-1, INT32_MAX}}, TREE, "parents[1] is 2147483647"},
      {{4, 4, {0, 1, 2, 3, 4}, .parents = {-1, 0, 0, 1}}, TREE, "parents[3] is 1; in depth-first"},
      {{-1, 4}, CAUSAL, "offsets.shape[0] (parts + 1) is 0"}};
  int32_t memory[8] = {0};
  const ig_tensor ranges = ig_tensor4(memory, IG_I32, 1, 1, 4, 2);
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
    expect_refusal(make(&cases[i].s, cases[i].kind, &ranges), cases[i].message);
  }
  const ig_tensor offsets = ig_tensor1((const int32_t[]){0, 2}, IG_I32, 2);
  const ig_tensor two_each = ig_tensor4(memory, IG_I32, 1, 1, 2, 4);
  const ig_tensor inside = ig_tensor1(memory, IG_I32, 2);
  expect_refusal(ig_document_ranges(NULL, true, &ranges), "offsets is NULL");
  expect_refusal(ig_document_ranges(&offsets, true, NULL), "key_ranges is NULL");
  expect_refusal(ig_document_ranges(&offsets, true, &two_each),
                 "key_ranges.shape[3] (bounds) is 4");
  expect_refusal(ig_document_ranges(&inside, true, &ranges), "offsets");
  expect_refusal(ig_prefix_lm_ranges(&offsets, &offsets, &ranges),
                 "prefixes.shape[0] (parts) is 2");
  expect_refusal(ig_tree_ranges(&offsets, NULL, &ranges), "parents is NULL");
  cr_expect_arr_eq(memory, (int32_t[8]){0}, sizeof memory);
}
