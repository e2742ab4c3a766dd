#include "drivers/bench/rows.h"

#include <err.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "drivers/bench/options.h"
#include "fuzz/harness/random.h"

enum { MAX_WORDS = 8, MAX_SIZE = 1 << 24, SHORTEST_PACKED = 64, LENGTHS_SEED = 1 };

/* A value is one of `words`, or a real number from 0 to under `below`, or else a count. */
typedef struct {
  const char *key;
  size_t offset;
  const char *words[MAX_WORDS]; /* by value */
  const char *choices;
  double below;
  bool option; /* 0 is off, and is not printed */
} field;

#define AT(member) offsetof(bench_row, member)
static const field fields[] = {
    {.key = "b", AT(batch)},
    {.key = "s", AT(seq)},
    {.key = "h", AT(heads)},
    {.key = "hk", AT(kv_heads)},
    {.key = "d", AT(dim)},
    {.key = "mask",
     AT(mask),
     {[IG_MASK_NONE] = "none", [IG_MASK_CAUSAL] = "causal"},
     "none or causal"},
    {.key = "dtype",
     AT(dtype),
     {[IG_F32] = "f32", [IG_F16] = "f16", [IG_BF16] = "bf16"},
     "bf16, f16 or f32"},
    {"backend",
     AT(backend),
     {[IG_CUDA] = "cuda", [IG_CUDA_PORTABLE] = "portable"},
     "cuda or portable",
     .option = true},
    {"window", AT(window), .option = true},
    {"packed", AT(packed), {"no", "yes"}, "yes or no", .option = true},
    {"sinks", AT(sinks), {"no", "yes"}, "yes or no", .option = true},
    {"alibi", AT(alibi), {"no", "yes"}, "yes or no", .option = true},
    {"bias", AT(bias), {"no", "yes"}, "yes or no", .option = true},
    {"softcap", AT(softcap), .below = 1e6, .option = true},
    {"dropout", AT(dropout), .below = 1, .option = true},
};

static const field *field_named(const char *key) {
  for (int i = 0; i < BENCH_COUNT(fields); i++)
    if (!strcmp(fields[i].key, key)) return &fields[i];
  errx(BENCH_EXIT_USAGE, "a row has no key '%s'; see --help", key);
}

static int64_t parse_integer(const field *of, const char *text) {
  if (!of->choices) return bench_parse_number(of->key, text, of->option ? 0 : 1, MAX_SIZE);
  for (int value = 0; value < MAX_WORDS; value++)
    if (of->words[value] && !strcmp(of->words[value], text)) return value;
  errx(BENCH_EXIT_USAGE, "%s is '%s'; expected %s", of->key, text, of->choices);
}

static double parse_real(const field *of, const char *text) {
  char *end = NULL;
  double value = strtod(text, &end);
  if (end == text || *end || !(value >= 0 && value < of->below))
    errx(BENCH_EXIT_USAGE, "%s is '%s'; expected a number from 0 to under %.0f", of->key, text,
         of->below);
  return value;
}

static double value_of(const bench_row *row, const field *of) {
  const void *value = (const char *)row + of->offset;
  return of->below > 0 ? *(const double *)value : (double)*(const int64_t *)value;
}

bench_row bench_row_with(bench_row row, const char *text) {
  char *copy = strdup(text);
  for (char *rest = copy; rest;) {
    char *value = strsep(&rest, ",");
    const field *named = field_named(strsep(&value, "="));
    void *place = (char *)&row + named->offset;
    if (named->below > 0) {
      *(double *)place = parse_real(named, value ? value : "");
    } else {
      *(int64_t *)place = parse_integer(named, value ? value : "");
    }
  }
  free(copy);
  return row;
}

bench_row bench_row_parse(const char *text) {
  bench_row row = bench_row_with((bench_row){.batch = 1, .dtype = IG_BF16}, text);
  if (!row.seq || !row.heads || !row.dim)
    errx(BENCH_EXIT_USAGE, "the row '%s' needs s, h and d", text);
  if (!row.kv_heads) row.kv_heads = row.heads;
  if (row.heads % row.kv_heads) errx(BENCH_EXIT_USAGE, "in '%s', hk does not divide h", text);
  if (row.window && row.mask != IG_MASK_CAUSAL)
    errx(BENCH_EXIT_USAGE, "in '%s', a window needs mask=causal", text);
  double widest = fmax((double)(row.batch * row.dim), (double)(row.bias * row.seq));
  if ((double)(row.seq * row.heads) * widest > 0x1p40)
    errx(BENCH_EXIT_USAGE, "the row '%s' has tensors of over 2^40 elements", text);
  return row;
}

bool bench_rows_equal(const bench_row *a, const bench_row *b) {
  for (int i = 0; i < BENCH_COUNT(fields); i++)
    if (value_of(a, &fields[i]) != value_of(b, &fields[i])) return false;
  return true;
}

bool bench_row_matches(const bench_row *row, const char *text) {
  bench_row changed = bench_row_with(*row, text);
  return bench_rows_equal(&changed, row);
}

/* Packed lengths are log-uniform, but the middle one is the longest and the first the shortest. */
int64_t bench_row_length(const bench_row *row, int64_t sequence) {
  if (!row->packed || row->seq <= SHORTEST_PACKED || sequence == (row->batch - 1) / 2)
    return row->seq;
  igh_random random = igh_random_fork((igh_random){LENGTHS_SEED}, (uint64_t)sequence);
  double share = sequence ? igh_random_uniform(&random) : 0;
  return llround(SHORTEST_PACKED * pow((double)row->seq / SHORTEST_PACKED, share));
}

double bench_row_forward_flops(const bench_row *row) {
  double scores = 0;
  for (int64_t sequence = 0; sequence < row->batch; sequence++) {
    double length = (double)bench_row_length(row, sequence);
    double keys = row->window ? fmin((double)row->window, length) : length;
    scores += row->mask == IG_MASK_CAUSAL ? keys * (length - keys / 2) : length * length;
  }
  return 4 * scores * (double)(row->heads * row->dim);
}

static void print_fields(FILE *file, const bench_row *row, bool options) {
  for (int i = 0; i < BENCH_COUNT(fields); i++) {
    double value = value_of(row, &fields[i]);
    if (fields[i].option != options || (options && value == 0)) continue;
    (void)fprintf(file, "%s%s=", i ? "," : "", fields[i].key);
    if (fields[i].choices) {
      (void)fputs(fields[i].words[(int)value], file);
    } else {
      (void)fprintf(file, "%.15g", value);
    }
  }
}

void bench_row_print(FILE *file, const bench_row *row) {
  print_fields(file, row, false);
  print_fields(file, row, true);
}

void bench_row_print_options(FILE *file, const bench_row *row) { print_fields(file, row, true); }
