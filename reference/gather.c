/* values[i] = weights[i] * table[ids[i]] */
#include "core/base/backend.h"
#include "reference/ids.h"

static void gather_entry(const ig_context *context, const ig_rows_problem *problem, int64_t entry,
                         int64_t list) {
  const ig_rows *args = &problem->args;
  const int64_t id = ig_ref_id(problem, entry, list);
  if (!ig_ref_check_id(context, problem, id)) {
    ig_ref_fill(&args->values, IG_AT(entry, list), ig_ref_list_width(problem), 0);
    return;
  }
  const double weight = ig_ref_get(&args->weights, IG_AT(entry), 1);
  const int64_t end = list + ig_ref_list_width(problem);
  for (int64_t column = list; column < end; column += IG_REF_COLUMNS) {
    const int64_t count = ig_ref_min(IG_REF_COLUMNS, end - column);
    double row[IG_REF_COLUMNS];
    ig_ref_load(&args->table, IG_AT(id, column), count, row);
    ig_ref_scale(row, weight, count);
    ig_ref_store(&args->values, IG_AT(entry, column), count, row);
  }
}

ig_status ig_reference_gather(const ig_context *context, const ig_rows_problem *problem) {
  ig_ref_announce();
  const int64_t lists = ig_ref_id_lists(problem);
#pragma omp parallel for if (ig_ref_worth_threads((double)problem->count * (double)problem->width))
  for (int64_t at = 0; at < problem->count * lists; at++) {
    gather_entry(context, problem, at / lists, at % lists);
  }
  return IG_OK;
}
