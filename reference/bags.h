/* The bags of a gather or scatter-add. Without offsets, each entry is one. */
#ifndef IG_REFERENCE_BAGS_H
#define IG_REFERENCE_BAGS_H

#include "reference/ids.h"

typedef struct {
  int64_t begin, end;
  int64_t divisor; /* 1 without bag_mean, and for a bag of padding alone */
} ig_ref_bag;

/* The bags before the first one with bad offsets, which is a fault. */
static inline int64_t ig_ref_count_good_bags(const ig_context *context,
                                             const ig_rows_problem *problem) {
  for (int64_t index = 0; ig_has_bags(problem) && index < problem->bags; index++) {
    const int64_t begin = ig_ref_integer(&problem->args.offsets, IG_AT(index));
    const int64_t end = ig_ref_integer(&problem->args.offsets, IG_AT(index + 1));
    if (begin >= 0 && end >= begin && end <= problem->count) continue;
    ig_ref_fault(context, IG_FAULT_BAD_LENGTH);
    return index;
  }
  return problem->bags;
}

/* For a good bag. */
static inline ig_ref_bag ig_ref_bag_at(const ig_rows_problem *problem, int64_t index) {
  if (!ig_has_bags(problem)) return (ig_ref_bag){index, index + 1, 1};
  ig_ref_bag bag = {ig_ref_integer(&problem->args.offsets, IG_AT(index)),
                    ig_ref_integer(&problem->args.offsets, IG_AT(index + 1)), 0};
  for (int64_t entry = bag.begin; problem->args.bag_mean && entry < bag.end; entry++) {
    bag.divisor += !ig_ref_is_padding(problem, ig_ref_id(problem, entry, 0));
  }
  bag.divisor = ig_ref_max(bag.divisor, 1);
  return bag;
}

#endif
