#include "drivers/bench/plan.h"

#include <inttypes.h>

#include "drivers/bench/patterns.h"
#include "drivers/bench/sets.h"

static const char *boolean(bool value) { return value ? "true" : "false"; }

static void print_list(const char *name, const int64_t *values, int count) {
  printf(", \"%s\": [", name);
  for (int i = 0; i < count; i++) printf("%s%" PRId64, i ? ", " : "", values[i]);
  printf("]");
}

static void print_parts(const bench_parts *parts) {
  if (!parts->count) return;
  printf(", \"maker\": \"%s\"", parts->is_tree ? "ig_tree_ranges" : "ig_prefix_lm_ranges");
  print_list("offsets", parts->offsets, parts->count + 1);
  print_list("values", parts->values, parts->count);
}

static void print_row(const bench_row *row, bool for_target) {
  printf("{\"text\": \"");
  bench_row_print(stdout, row);
  printf("\", \"for_target\": %s, \"forward_flops\": %.17g, \"lengths\": [", boolean(for_target),
         bench_row_forward_flops(row) * bench_pattern_share(row));
  for (int64_t i = 0; i < row->batch; i++)
    printf("%s%" PRId64, i ? ", " : "", bench_row_length(row, i));
  printf("]");
  const bench_parts parts = bench_parts_of(row);
  print_parts(&parts);
  printf("}");
}

static void print_trial(const bench_trial *trial) {
  const bench_target *target = trial->target;
  printf("{\"name\": \"%s\", \"row\": %d, \"base\": %d, \"by_time\": %s", target->name, trial->row,
         trial->base, boolean(target->by_time));
  printf(", \"title\": \"%s\"", target->title ? target->title : "");
  for (int pass = 0; pass < BENCH_PASSES; pass++)
    printf(", \"%s\": {\"peers\": \"%s\"}", bench_pass_names[pass],
           target->peers[pass] ? target->peers[pass] : "");
  printf("}");
}

void bench_print_plan(const bench_options *options) {
  printf("{\"backward\": %s,\n\"rows\": [", boolean(options->timed[BENCH_BACKWARD]));
  for (int i = 0; i < options->row_count; i++) {
    printf("%s\n", i ? "," : "");
    print_row(&options->rows[i], options->for_target[i]);
  }
  printf("],\n\"targets\": [");
  bench_trial trials[BENCH_MAX_ROWS];
  int count = bench_find_trials(options, trials);
  for (int i = 0; i < count; i++) {
    printf("%s\n", i ? "," : "");
    print_trial(&trials[i]);
  }
  printf("]}\n");
}
