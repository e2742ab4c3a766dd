/* dots[i] = dot(table[ids[i]], entry i's row of values) */
#include "core/base/backend.h"
#include "reference/bags.h"

static double dot_of_rows(const ig_rows_problem *problem, int64_t id, int64_t bag) {
  double sum = 0;
  for (int64_t column = 0; column < problem->width; column += IG_REF_COLUMNS) {
    const int64_t count = ig_ref_min(IG_REF_COLUMNS, problem->width - column);
    double row[IG_REF_COLUMNS];
    double values[IG_REF_COLUMNS];
    ig_ref_load(&problem->args.table, IG_AT(id, column), count, row);
    ig_ref_load(&problem->args.values, IG_AT(bag, column), count, values);
    sum += ig_ref_dot(row, values, count);
  }
  return sum;
}

ig_status ig_reference_gather_dot(const ig_context *context, const ig_rows_problem *problem,
                                  const ig_tensor *dots) {
  ig_ref_announce();
  ig_ref_fill(dots, IG_AT(0), problem->count, 0);
  const int64_t good = ig_ref_count_good_bags(context, problem);
  const double work = (double)problem->count * (double)problem->width;
#pragma omp parallel for schedule(guided) if (ig_ref_worth_threads(work))
  for (int64_t index = 0; index < good; index++) {
    const ig_ref_bag bag = ig_ref_bag_at(problem, index);
    for (int64_t entry = bag.begin; entry < bag.end; entry++) {
      const int64_t id = ig_ref_id(problem, entry, 0);
      if (!ig_ref_is_summed(context, problem, id)) continue;
      const double dot = dot_of_rows(problem, id, index) / (double)bag.divisor;
      ig_ref_store(dots, IG_AT(entry), 1, &dot);
    }
  }
  return IG_OK;
}
