/* The ids of a gather or scatter-add. */
#ifndef IG_REFERENCE_IDS_H
#define IG_REFERENCE_IDS_H

#include "core/base/problem.h"
#include "reference/common.h"
#include "reference/elements.h"

/* Columns that are unpacked at a time. */
enum { IG_REF_COLUMNS = 512 };

/* An id list is a column of `ids`. There is one for all the columns of `values`, or one for each.
 */
static inline int64_t ig_ref_id_lists(const ig_rows_problem *problem) {
  return problem->args.ids.ndim == 2 ? problem->width : 1;
}

/* List l rules this many columns, from column l on. */
static inline int64_t ig_ref_list_width(const ig_rows_problem *problem) {
  return problem->args.ids.ndim == 2 ? 1 : problem->width;
}

static inline int64_t ig_ref_id(const ig_rows_problem *problem, int64_t entry, int64_t list) {
  return ig_ref_integer(&problem->args.ids, IG_AT(entry, list));
}

static inline bool ig_ref_is_padding(const ig_rows_problem *problem, int64_t id) {
  return problem->args.has_padding_id && id == problem->args.padding_id;
}

/* Whether an id names a row. If not, and it is not the padding id, that is a fault. */
static inline bool ig_ref_check_id(const ig_context *context, const ig_rows_problem *problem,
                                   int64_t id) {
  if (id >= 0 && id < problem->table_rows) return true;
  if (!ig_ref_is_padding(problem, id)) ig_ref_fault(context, IG_FAULT_BAD_ID);
  return false;
}

/* The same, but the padding id counts in no sum, even if it names a row. */
static inline bool ig_ref_is_summed(const ig_context *context, const ig_rows_problem *problem,
                                    int64_t id) {
  return ig_ref_check_id(context, problem, id) && !ig_ref_is_padding(problem, id);
}

#endif
