#include "drivers/bench/rows.h"

#include <err.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "drivers/bench/options.h"
#include "support/random.h"

enum { MAX_WORDS = 8, MAX_SIZE = 1 << 24, SHORTEST_PACKED = 64, LENGTHS_SEED = 1 };
enum { AXES = 3, AXIS_BITS = 16 }; /* a double holds all three exactly */

/* A value is one of `words`, or a real number from 0 to under `below`, or counts along axes, as in
 * 6x8x8, or else one count. */
typedef struct {
  const char *key;
  size_t offset;
  const char *words[MAX_WORDS]; /* by value */
  const char *choices;
  double below;
  bool option; /* 0 is off, and is not printed */
  bool axes;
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
    {"dv", AT(dim_v), .option = true},
    {"q", AT(queries), .option = true},
    {"v", AT(values), {"apart", "k", "transposed"}, "apart, k or transposed", .option = true},
    {"page", AT(page), .option = true},
    {"chunk", AT(chunk), .option = true},
    {"data", AT(data), {"normal", "sink", "sharp"}, "normal, sink or sharp", .option = true},
    {"layout", AT(bhsd), {"bshd", "bhsd"}, "bshd or bhsd", .option = true},
    {"block", AT(block), .option = true},
    {"pattern",
     AT(pattern),
     {"none", "documents", "prompt", "prefix", "tree", "random"},
     "none, documents, prompt, prefix, tree or random",
     .option = true},
    {"spelling",
     AT(spelling),
     {"ranges", "booleans", "bias"},
     "ranges, booleans or bias",
     .option = true},
    {"canvas", AT(canvas), .option = true, .axes = true},
    {"tile", AT(tile), .option = true, .axes = true},
    {"span", AT(span), .option = true, .axes = true},
    {"softcap", AT(softcap), .below = 1e6, .option = true},
    {"dropout", AT(dropout), .below = 1, .option = true},
};

static const field *field_named(const char *key) {
  for (int i = 0; i < BENCH_COUNT(fields); i++)
    if (!strcmp(fields[i].key, key)) return &fields[i];
  errx(BENCH_EXIT_USAGE, "a row has no key '%s'; see --help", key);
}

int64_t bench_axis_of(int64_t axes, int axis) {
  return axes >> AXIS_BITS * axis & ((1 << AXIS_BITS) - 1);
}

static int64_t parse_axes(const field *of, char *text) {
  int64_t axes = 0;
  for (int axis = 0; text; axis++) {
    if (axis == AXES) errx(BENCH_EXIT_USAGE, "%s has more than %d axes", of->key, AXES);
    axes |= bench_parse_number(of->key, strsep(&text, "x"), 1, (1 << AXIS_BITS) - 1)
            << AXIS_BITS * axis;
  }
  return axes;
}

static int64_t parse_integer(const field *of, const char *text) {
  if (!of->choices) return bench_parse_number(of->key, text, of->option ? 0 : 1, MAX_SIZE);
  for (int value = 0; value < MAX_WORDS; value++)
    if (of->words[value] && !strcmp(of->words[value], text)) return value;
  errx(BENCH_EXIT_USAGE, "%s is '%s'; expected %s", of->key, text, of->choices);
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
      *(double *)place = bench_parse_real(named->key, value ? value : "", named->below);
    } else if (named->axes && value) {
      *(int64_t *)place = parse_axes(named, value);
    } else {
      *(int64_t *)place = parse_integer(named, value ? value : "");
    }
  }
  free(copy);
  return row;
}

static void check_combination(const bench_row *row, const char *text) {
  const bool plain = row->mask == IG_MASK_NONE && !row->packed;
  const struct {
    bool wrong;
    const char *rule;
  } rules[] = {
      {row->heads % row->kv_heads != 0, "hk does not divide h"},
      {row->window && row->mask != IG_MASK_CAUSAL, "a window needs mask=causal"},
      {row->queries && (row->packed || row->bias || row->alibi || row->block || row->canvas),
       "q goes with no packed, bias, alibi, block or canvas"},
      {row->queries && row->mask != IG_MASK_NONE && !row->chunk, "q with a mask needs a chunk"},
      {row->queries > row->seq, "q is over s"},
      {row->chunk > row->seq, "chunk is over s"},
      {row->chunk && (!row->queries || !row->page), "chunk needs q and page"},
      {row->chunk && (row->window || row->dropout > 0), "chunk goes with no window or dropout"},
      {row->page && (row->packed || row->bias || row->block || row->canvas),
       "page goes with no packed, bias, block or canvas"},
      {row->page && row->batch * ((row->seq + row->page - 1) / row->page) > INT32_MAX,
       "there are 2^31 pages or more"},
      {(row->block || row->canvas) && !plain, "block and canvas go with no other mask, nor packed"},
      {row->block && row->canvas, "block and canvas exclude each other"},
      {row->pattern && (row->packed || row->queries || row->page || row->window || row->bias ||
                        row->block || row->canvas),
       "pattern goes with no packed, q, page, window, bias, block or canvas"},
      {row->spelling && !row->pattern, "spelling needs a pattern"},
      {row->pattern == BENCH_RANDOM && !row->spelling,
       "pattern=random needs spelling=booleans or bias"},
      {row->pattern == BENCH_PREFIX && row->mask != IG_MASK_NONE,
       "pattern=prefix goes with no mask"},
      {!row->canvas != !row->tile || !row->canvas != !row->span,
       "canvas, tile and span go together"},
      {row->values == BENCH_V_IS_K && row->dim_v > row->dim, "v=k needs a dv of at most d"},
      {row->values == BENCH_V_TRANSPOSED && (row->packed || row->page),
       "v=transposed is neither packed nor paged"}};
  for (int i = 0; i < BENCH_COUNT(rules); i++)
    if (rules[i].wrong) errx(BENCH_EXIT_USAGE, "in '%s', %s", text, rules[i].rule);
}

bench_row bench_row_parse(const char *text) {
  bench_row row = bench_row_with((bench_row){.batch = 1, .dtype = IG_BF16}, text);
  if (!row.seq || !row.heads || !row.dim)
    errx(BENCH_EXIT_USAGE, "the row '%s' needs s, h and d", text);
  if (!row.kv_heads) row.kv_heads = row.heads;
  check_combination(&row, text);
  double widest = fmax((double)(row.batch * (row.dim + row.dim_v)),
                       (double)(row.bias || row.spelling ? row.seq : 0));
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

int64_t bench_row_queries(const bench_row *row, int64_t sequence) {
  if (row->chunk && sequence == 0) return row->chunk;
  return row->queries ? row->queries : bench_row_length(row, sequence);
}

double bench_row_forward_flops(const bench_row *row) {
  double scores = 0;
  for (int64_t sequence = 0; sequence < row->batch; sequence++) {
    double length = (double)bench_row_length(row, sequence);
    double queries = (double)bench_row_queries(row, sequence);
    /* A causal band and the last few queries both see a rectangle less a triangle. */
    double side = row->window ? fmin((double)row->window, length) : queries;
    scores += row->mask == IG_MASK_CAUSAL ? side * (length - side / 2) : queries * length;
  }
  return 2 * scores * (double)(row->heads * (row->dim + bench_row_dim_v(row)));
}

double bench_row_cache_bytes(const bench_row *row) {
  int64_t columns = row->dim + (row->values == BENCH_V_IS_K ? 0 : bench_row_dim_v(row));
  return (double)(row->batch * row->seq * row->kv_heads * columns) * (row->dtype == IG_F32 ? 4 : 2);
}

static void print_fields(FILE *file, const bench_row *row, bool options) {
  for (int i = 0; i < BENCH_COUNT(fields); i++) {
    double value = value_of(row, &fields[i]);
    if (fields[i].option != options || (options && value == 0)) continue;
    (void)fprintf(file, "%s%s=", i ? "," : "", fields[i].key);
    if (fields[i].choices) {
      (void)fputs(fields[i].words[(int)value], file);
    } else if (fields[i].axes) {
      for (int axis = 0; bench_axis_of((int64_t)value, axis); axis++)
        (void)fprintf(file, "%s%d", axis ? "x" : "", (int)bench_axis_of((int64_t)value, axis));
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
