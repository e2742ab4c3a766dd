#include "drivers/bench/rows.h"

#include <err.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "drivers/bench/options.h"

static const char *const dense[] = {"b=16,s=1024,h=32,d=64",
                                    "b=4,s=4096,h=32,d=64",
                                    "b=1,s=16384,h=32,d=64",
                                    "b=16,s=1024,h=32,d=64,mask=causal",
                                    "b=4,s=4096,h=32,d=64,mask=causal",
                                    "b=1,s=16384,h=32,d=64,mask=causal",
                                    "b=16,s=1024,h=16,d=128",
                                    "b=4,s=4096,h=16,d=128",
                                    "b=1,s=16384,h=16,d=128",
                                    "b=16,s=1024,h=16,d=128,mask=causal",
                                    "b=4,s=4096,h=16,d=128,mask=causal",
                                    "b=1,s=16384,h=16,d=128,mask=causal",
                                    "b=2,s=8192,h=32,hk=8,d=128,mask=causal",
                                    "b=8,s=2048,h=32,hk=8,d=128,mask=causal",
                                    "b=16,s=1024,h=12,d=64,mask=causal",
                                    "b=64,s=256,h=16,d=64,mask=causal",
                                    "b=32,s=512,h=16,d=128,mask=causal",
                                    NULL};

static const bench_set sets[] = {{"dense", dense}};

enum { MAX_WORDS = 8, MAX_SIZE = 1 << 24 };

typedef struct {
  const char *key;
  size_t offset;
  const char *words[MAX_WORDS]; /* by value; a field without any is a positive number */
  const char *choices;
} field;

static const field fields[] = {
    {.key = "b", offsetof(bench_row, batch)},
    {.key = "s", offsetof(bench_row, seq)},
    {.key = "h", offsetof(bench_row, heads)},
    {.key = "hk", offsetof(bench_row, kv_heads)},
    {.key = "d", offsetof(bench_row, dim)},
    {"mask",
     offsetof(bench_row, mask),
     {[IG_MASK_NONE] = "none", [IG_MASK_CAUSAL] = "causal"},
     "none or causal"},
    {"dtype", offsetof(bench_row, dtype), {[IG_F16] = "f16", [IG_BF16] = "bf16"}, "bf16 or f16"},
};

#define COUNT(array) (sizeof(array) / sizeof *(array))

const bench_set *bench_set_named(const char *name) {
  for (size_t i = 0; i < COUNT(sets); i++)
    if (!strcmp(sets[i].name, name)) return &sets[i];
  errx(BENCH_EXIT_USAGE, "no set of rows is named '%s'; see --help", name);
}

static const field *field_named(const char *key) {
  for (size_t i = 0; i < COUNT(fields); i++)
    if (!strcmp(fields[i].key, key)) return &fields[i];
  errx(BENCH_EXIT_USAGE, "a row has no key '%s'; see --help", key);
}

static int64_t parse_value(const field *of, const char *text) {
  if (!of->choices) return bench_parse_number(of->key, text, 1, MAX_SIZE);
  for (int value = 0; value < MAX_WORDS; value++)
    if (of->words[value] && !strcmp(of->words[value], text)) return value;
  errx(BENCH_EXIT_USAGE, "%s is '%s'; expected %s", of->key, text, of->choices);
}

static bench_row with_values(bench_row row, const char *text) {
  char *copy = strdup(text);
  for (char *rest = copy; rest;) {
    char *value = strsep(&rest, ",");
    const field *named = field_named(strsep(&value, "="));
    *(int64_t *)((char *)&row + named->offset) = parse_value(named, value ? value : "");
  }
  free(copy);
  return row;
}

bench_row bench_row_parse(const char *text) {
  bench_row row = with_values((bench_row){.batch = 1, .dtype = IG_BF16}, text);
  if (!row.seq || !row.heads || !row.dim)
    errx(BENCH_EXIT_USAGE, "the row '%s' needs s, h and d", text);
  if (!row.kv_heads) row.kv_heads = row.heads;
  if (row.heads % row.kv_heads) errx(BENCH_EXIT_USAGE, "in '%s', hk does not divide h", text);
  if ((double)(row.batch * row.seq) * (double)(row.heads * row.dim) > 0x1p40)
    errx(BENCH_EXIT_USAGE, "the row '%s' has tensors of over 2^40 elements", text);
  return row;
}

bool bench_row_matches(const bench_row *row, const char *text) {
  bench_row changed = with_values(*row, text);
  return !memcmp(&changed, row, sizeof changed);
}

void bench_row_print(FILE *file, const bench_row *row) {
  for (size_t i = 0; i < COUNT(fields); i++) {
    int64_t value = *(const int64_t *)((const char *)row + fields[i].offset);
    (void)fprintf(file, "%s%s=", i ? "," : "", fields[i].key);
    if (fields[i].choices) {
      (void)fputs(fields[i].words[value], file);
    } else {
      (void)fprintf(file, "%" PRId64, value);
    }
  }
}
