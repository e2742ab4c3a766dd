/* values[i] = weights[i] * table[ids[i]], or the sum of those over a bag. */
#include "core/base/backend.h"
#include "reference/bags.h"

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

static void gather_bag(const ig_context *context, const ig_rows_problem *problem, int64_t index,
                       ig_ref_bag bag) {
  const ig_rows *args = &problem->args;
  for (int64_t entry = bag.begin; entry < bag.end; entry++) {
    ig_ref_check_id(context, problem, ig_ref_id(problem, entry, 0));
  }
  for (int64_t column = 0; column < problem->width; column += IG_REF_COLUMNS) {
    const int64_t count = ig_ref_min(IG_REF_COLUMNS, problem->width - column);
    double sum[IG_REF_COLUMNS];
    ig_ref_clear(sum, count);
    for (int64_t entry = bag.begin; entry < bag.end; entry++) {
      const int64_t id = ig_ref_id(problem, entry, 0);
      if (!ig_ref_is_summed(context, problem, id)) continue;
      double row[IG_REF_COLUMNS];
      ig_ref_load(&args->table, IG_AT(id, column), count, row);
      ig_ref_add_scaled(sum, ig_ref_get(&args->weights, IG_AT(entry), 1), row, count);
    }
    for (int64_t c = 0; c < count; c++) sum[c] /= (double)bag.divisor;
    ig_ref_store(&args->values, IG_AT(index, column), count, sum);
  }
}

static void gather_bags(const ig_context *context, const ig_rows_problem *problem) {
  const int64_t good = ig_ref_count_good_bags(context, problem);
  const double work = (double)(problem->count + problem->bags) * (double)problem->width;
#pragma omp parallel for schedule(guided) if (ig_ref_worth_threads(work))
  for (int64_t index = 0; index < problem->bags; index++) {
    gather_bag(context, problem, index,
               index < good ? ig_ref_bag_at(problem, index) : (ig_ref_bag){.divisor = 1});
  }
}

ig_status ig_reference_gather(const ig_context *context, const ig_rows_problem *problem,
                              size_t *query) {
  if (query != NULL) {
    *query = 0;
    return IG_OK;
  }
  ig_ref_announce();
  if (ig_has_bags(problem)) {
    gather_bags(context, problem);
    return IG_OK;
  }
  const int64_t lists = ig_ref_id_lists(problem);
#pragma omp parallel for if (ig_ref_worth_threads((double)problem->count * (double)problem->width))
  for (int64_t at = 0; at < problem->count * lists; at++) {
    gather_entry(context, problem, at / lists, at % lists);
  }
  return IG_OK;
}
