/* table[ids[i]] += weights[i] * values[i]
 * A stable sort brings each row's entries together, and one thread sums them in ascending order. */
#include <string.h>

#include "core/base/backend.h"
#include "core/base/stochastic.h"
#include "core/base/workspace.h"
#include "reference/bags.h"

enum { DIGIT_BITS = 8, DIGITS = 1 << DIGIT_BITS };

/* An entry's row of `values`, and what that is divided by. */
typedef struct {
  uint32_t row, divisor;
} source;

/* The entries of one id list that count. */
typedef struct {
  const ig_rows_problem *problem;
  int64_t list, count;
  uint32_t *order, *spare;
  source *sources; /* for each entry; NULL without offsets */
} entries;

static int64_t id_at(const entries *kept, int64_t place) {
  return ig_ref_id(kept->problem, kept->order[place], kept->list);
}

static void select_entries(const ig_context *context, entries *kept) {
  const ig_rows_problem *problem = kept->problem;
  kept->count = 0;
  const int64_t good = ig_ref_count_good_bags(context, problem);
  for (int64_t index = 0; index < good; index++) {
    const ig_ref_bag bag = ig_ref_bag_at(problem, index);
    for (int64_t entry = bag.begin; entry < bag.end; entry++) {
      if (!ig_ref_is_summed(context, problem, ig_ref_id(problem, entry, kept->list))) continue;
      kept->order[kept->count++] = (uint32_t)entry;
      if (kept->sources) kept->sources[entry] = (source){(uint32_t)index, (uint32_t)bag.divisor};
    }
  }
}

/* A radix sort, since qsort is not stable and may allocate. */
static void sort_by_id(entries *kept) {
  const int64_t last_id = kept->problem->table_rows - 1;
  for (int shift = 0; shift < 64 && last_id >> shift > 0; shift += DIGIT_BITS) {
    uint32_t next[DIGITS + 1] = {0};
    for (int64_t at = 0; at < kept->count; at++) next[(id_at(kept, at) >> shift) % DIGITS + 1]++;
    for (int digit = 0; digit < DIGITS; digit++) next[digit + 1] += next[digit];
    uint32_t *sorted = kept->spare;
    for (int64_t at = 0; at < kept->count; at++) {
      sorted[next[(id_at(kept, at) >> shift) % DIGITS]++] = kept->order[at];
    }
    kept->spare = kept->order;
    kept->order = sorted;
  }
}

static void add_by_chance(const ig_rows *args, int64_t id, int64_t first_column, int64_t count,
                          double *sums) {
  const ig_dropout_stream stream = ig_rounding_stream_of(args);
  for (int64_t c = 0; c < count; c++) {
    const int64_t column = first_column + c;
    if (!args->overwrite) sums[c] += ig_ref_get(&args->table, IG_AT(id, column), 0);
    float value = (float)sums[c];
    uint32_t bits = 0;
    memcpy(&bits, &value, sizeof bits);
    bits = ig_round_by_draw(bits, ig_rounding_draws(stream, id, column), (uint32_t)column);
    memcpy(&value, &bits, sizeof value);
    sums[c] = value;
  }
  ig_ref_store(&args->table, IG_AT(id, first_column), count, sums);
}

/* Sums the entries from place `first` on that share its id. */
static void sum_row(const entries *kept, int64_t first) {
  const ig_rows *args = &kept->problem->args;
  const int64_t id = id_at(kept, first);
  int64_t end = first + 1;
  while (end < kept->count && id_at(kept, end) == id) end++;
  const double divisor = args->mean ? (double)(end - first) : 1;

  const int64_t end_column = kept->list + ig_ref_list_width(kept->problem);
  for (int64_t column = kept->list; column < end_column; column += IG_REF_COLUMNS) {
    const int64_t count = ig_ref_min(IG_REF_COLUMNS, end_column - column);
    double sum[IG_REF_COLUMNS];
    ig_ref_clear(sum, count);
    for (int64_t at = first; at < end; at++) {
      const uint32_t entry = kept->order[at];
      const source from = kept->sources ? kept->sources[entry] : (source){entry, 1};
      double row[IG_REF_COLUMNS];
      ig_ref_load(&args->values, IG_AT(from.row, column), count, row);
      const double weight = ig_ref_get(&args->weights, IG_AT(entry), 1);
      ig_ref_add_scaled(sum, weight / from.divisor, row, count);
    }
    for (int64_t c = 0; c < count; c++) sum[c] /= divisor;
    if (args->stochastic_rounding) {
      add_by_chance(args, id, column, count, sum);
    } else {
      (args->overwrite ? ig_ref_store : ig_ref_add)(&args->table, IG_AT(id, column), count, sum);
    }
  }
}

static void sum_rows(const entries *kept) {
  const double work = (double)kept->count * (double)ig_ref_list_width(kept->problem);
#pragma omp parallel for schedule(dynamic, 64) if (ig_ref_worth_threads(work))
  for (int64_t at = 0; at < kept->count; at++) {
    if (at == 0 || id_at(kept, at) != id_at(kept, at - 1)) sum_row(kept, at);
  }
}

static void clear_table(const ig_rows_problem *problem) {
  const double work = (double)problem->table_rows * (double)problem->width;
#pragma omp parallel for if (ig_ref_worth_threads(work))
  for (int64_t row = 0; row < problem->table_rows; row++) {
    ig_ref_fill(&problem->args.table, IG_AT(row, 0), problem->width, 0);
  }
}

ig_status ig_reference_scatter_add(const ig_context *context, const ig_rows_problem *problem,
                                   size_t *query) {
  ig_workspace layout = {0};
  ig_workspace_add(&layout, (uint64_t)problem->count, 2 * sizeof(uint32_t));
  const size_t sources = ig_workspace_add(
      &layout, ig_has_bags(problem) ? (uint64_t)problem->count : 0, sizeof(source));
  char *workspace = NULL;
  IG_TRY(ig_workspace_claim(&layout, context, query, &workspace));
  if (query != NULL) return IG_OK;

  ig_ref_announce();
  if (problem->args.overwrite && problem->width > 0) clear_table(problem);
  if (problem->count == 0) {
    ig_ref_count_good_bags(context, problem);
    return IG_OK;
  }
  uint32_t *places = (uint32_t *)workspace;
  entries kept = {.problem = problem, .order = places, .spare = places + problem->count};
  if (ig_has_bags(problem)) kept.sources = (source *)(workspace + sources);
  for (; kept.list < ig_ref_id_lists(problem); kept.list++) {
    select_entries(context, &kept);
    sort_by_id(&kept);
    sum_rows(&kept);
  }
  return IG_OK;
}
