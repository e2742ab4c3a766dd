/* The key ranges of documents, prefix-LM and trees, made on the host. */
#include <inttypes.h>

#include "core/api/host_call.h"

/* A checked call. `values` has one for each part, and may be absent. */
typedef struct {
  ig_tensor offsets, values, ranges;
  int64_t parts, keys;
} parted_sequence;

static int64_t start_of(const parted_sequence *sequence, int64_t part) {
  return ig_host_index(&sequence->offsets, part * sequence->offsets.strides[0]);
}

static int64_t value_of(const parted_sequence *sequence, int64_t part) {
  return ig_host_index(&sequence->values, part * sequence->values.strides[0]);
}

static ig_status check_offsets(const parted_sequence *sequence) {
  int64_t least = 0;
  for (int64_t part = 0; part <= sequence->parts; part++) {
    const int64_t start = start_of(sequence, part);
    if (start < least || start > sequence->keys) {
      return ig_fail(IG_INVALID_ARGUMENT,
                     "offsets[%" PRId64 "] is %" PRId64 "; expected %" PRId64
                     " to the keys of key_ranges, %" PRId64,
                     part, start, least, sequence->keys);
    }
    least = start;
  }
  return IG_OK;
}

/* Without `values_name` there are no values. */
static ig_status check_call(const ig_tensor *offsets, const char *values_name,
                            const ig_tensor *values, const ig_tensor *ranges,
                            parted_sequence *sequence) {
  ig_call call;
  *sequence = (parted_sequence){0};
  IG_TRY(ig_check_host_call(&call));
  static const ig_tensor_rule offsets_rule = {"offsets", IG_INDEX_TYPES, IG_READ,
                                              .axes = {{"parts + 1", IG_ANY_EXTENT}}};
  IG_TRY(ig_check_host_tensor(&call, offsets, &offsets_rule, &sequence->offsets));
  sequence->parts = sequence->offsets.shape[0] - 1;
  if (sequence->parts < 0) {
    return ig_fail(IG_INVALID_ARGUMENT, "offsets.shape[0] (parts + 1) is 0; expected 1 or more");
  }
  IG_TRY(ig_check_limit("offsets.shape[0] - 1 (parts)", sequence->parts, IG_MAX_SEQLEN));
  if (values_name != NULL) {
    const ig_tensor_rule rule = {values_name, IG_INDEX_TYPES, IG_READ,
                                 .axes = {{"parts", sequence->parts}}};
    IG_TRY(ig_check_host_tensor(&call, values, &rule, &sequence->values));
  }
  static const ig_tensor_rule ranges_rule = {
      "key_ranges", IG_TYPE(IG_I32), IG_WRITTEN,
      .axes = {{"batch", 1}, {"heads", 1}, {"keys", IG_ANY_EXTENT}, {"bounds", 2}}};
  IG_TRY(ig_check_host_tensor(&call, ranges, &ranges_rule, &sequence->ranges));
  sequence->keys = sequence->ranges.shape[2];
  IG_TRY(ig_check_limit("key_ranges.shape[2] (keys)", sequence->keys, IG_MAX_SEQLEN));
  IG_TRY(ig_check_overlaps(&call));
  return check_offsets(sequence);
}

static void set_range(const ig_tensor *ranges, int64_t key, int64_t begin, int64_t end) {
  int32_t *bounds = (int32_t *)ranges->data + key * ranges->strides[2];
  bounds[0] = (int32_t)begin;
  bounds[ranges->strides[3]] = (int32_t)end;
}

static void hide_padding(const parted_sequence *sequence) {
  const int64_t first = start_of(sequence, 0);
  for (int64_t key = 0; key < first; key++) set_range(&sequence->ranges, key, 0, 0);
  for (int64_t key = start_of(sequence, sequence->parts); key < sequence->keys; key++) {
    set_range(&sequence->ranges, key, 0, 0);
  }
}

/* Shows a part's keys to the queries before `end`: its first `prefix` from the part's start on, and
 * each other from itself on. */
static void show_part(const parted_sequence *sequence, int64_t part, int64_t prefix, int64_t end) {
  const int64_t start = start_of(sequence, part);
  const int64_t count = start_of(sequence, part + 1) - start;
  for (int64_t i = 0; i < count; i++) {
    set_range(&sequence->ranges, start + i, i < prefix ? start : start + i, end);
  }
}

ig_status ig_document_ranges(const ig_tensor *offsets, bool causal, const ig_tensor *key_ranges) {
  parted_sequence sequence;
  IG_TRY(check_call(offsets, NULL, NULL, key_ranges, &sequence));
  hide_padding(&sequence);
  for (int64_t part = 0; part < sequence.parts; part++) {
    show_part(&sequence, part, causal ? 0 : sequence.keys, start_of(&sequence, part + 1));
  }
  return IG_OK;
}

ig_status ig_prefix_lm_ranges(const ig_tensor *offsets, const ig_tensor *prefixes,
                              const ig_tensor *key_ranges) {
  parted_sequence sequence;
  IG_TRY(check_call(offsets, "prefixes", prefixes, key_ranges, &sequence));
  for (int64_t part = 0; part < sequence.parts; part++) {
    const int64_t prefix = value_of(&sequence, part);
    const int64_t length = start_of(&sequence, part + 1) - start_of(&sequence, part);
    if (prefix >= 0 && prefix <= length) continue;
    return ig_fail(IG_INVALID_ARGUMENT,
                   "prefixes[%" PRId64 "] is %" PRId64
                   "; expected 0 to the document's length, %" PRId64,
                   part, prefix, length);
  }
  hide_padding(&sequence);
  for (int64_t part = 0; part < sequence.parts; part++) {
    show_part(&sequence, part, value_of(&sequence, part), start_of(&sequence, part + 1));
  }
  return IG_OK;
}

/* A node ends the subtrees on the path from the node before it up to its own parent. Each ends
 * once, so the walk is linear. With `writes`, the tree is known to be good. */
static ig_status end_subtrees(const parted_sequence *tree, bool writes) {
  for (int64_t node = 0; node <= tree->parts; node++) {
    const int64_t parent = node < tree->parts ? value_of(tree, node) : -1;
    int64_t open = node - 1;
    for (; open >= 0 && open != parent; open = value_of(tree, open)) {
      if (writes) show_part(tree, open, 0, start_of(tree, node));
    }
    if (open == parent) continue;
    return ig_fail(IG_INVALID_ARGUMENT,
                   "parents[%" PRId64 "] is %" PRId64
                   "; in depth-first order, expected -1, the node before it or an ancestor of that",
                   node, parent);
  }
  return IG_OK;
}

ig_status ig_tree_ranges(const ig_tensor *offsets, const ig_tensor *parents,
                         const ig_tensor *key_ranges) {
  parted_sequence tree;
  IG_TRY(check_call(offsets, "parents", parents, key_ranges, &tree));
  IG_TRY(end_subtrees(&tree, false));
  hide_padding(&tree);
  return end_subtrees(&tree, true);
}
