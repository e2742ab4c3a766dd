#include "drivers/bench/sets.h"

#include <err.h>
#include <string.h>

#include "variant_list.h"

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

static const char *const odd[] = {"b=16,s=777,h=32,d=64,mask=causal",
                                  "b=4,s=3000,h=32,d=64,mask=causal",
                                  "b=1,s=12345,h=32,d=64",
                                  "b=16,s=777,h=16,d=128",
                                  "b=4,s=3000,h=16,d=128,mask=causal",
                                  "b=1,s=12345,h=16,d=128,mask=causal",
                                  "b=4,s=4096,h=32,d=64,dtype=f16",
                                  "b=4,s=4096,h=16,d=128,mask=causal,dtype=f16",
                                  NULL};

static const char *const d256[] = {"b=16,s=1024,h=8,d=256",
                                   "b=4,s=4096,h=8,d=256",
                                   "b=1,s=16384,h=8,d=256",
                                   "b=16,s=1024,h=8,d=256,mask=causal",
                                   "b=4,s=4096,h=8,d=256,mask=causal",
                                   "b=1,s=16384,h=8,d=256,mask=causal",
                                   NULL};
static const char *const wide[] = {"b=1,s=8192,h=16,d=512", "b=1,s=8192,h=16,d=512,mask=causal",
                                   "b=4,s=4096,h=16,d=192,dv=128,mask=causal", NULL};
static const char *const sparse[] = {
    "b=1,s=115200,h=24,d=128,canvas=30x48x80,tile=6x8x8,span=3x3x3,layout=bhsd",
    "b=1,s=16384,h=16,d=128,block=128", "b=1,s=16384,h=16,d=128,block=64", NULL};
static const char *const decode[] = {
    "b=64,s=8192,h=64,hk=1,d=512,q=1,v=k",
    "b=64,s=8192,h=128,hk=1,d=512,q=1,v=k,sinks=yes",
    "b=64,s=8192,h=32,hk=8,d=128,q=1",
    "b=64,s=8192,h=32,hk=8,d=128,q=1,v=transposed",
    "b=64,s=8192,h=32,hk=8,d=128,q=4",
    "b=64,s=8192,h=64,hk=8,d=64,q=1",
    "b=1,s=32768,h=32,hk=8,d=128,q=1",
    "b=8,s=8192,h=32,hk=8,d=128,q=16",
    "b=8,s=8192,h=32,hk=8,d=128,q=17",
    "b=64,s=8192,h=64,hk=1,d=576,dv=512,q=1,v=k",
    "b=64,s=4096,h=32,hk=8,d=128,mask=causal,q=1,page=16,chunk=512",
    NULL};

static const struct {
  const char *name;
  const char *const *rows;
} lists[] = {{"dense", dense}, {"odd", odd},       {"d256", d256},
             {"wide", wide},   {"sparse", sparse}, {"decode", decode}};

#define CAUSAL_D128 "b=4,s=4096,h=16,d=128,mask=causal"
static const char *const plain[] = {"b=4,s=4096,h=32,d=64,mask=causal", "b=4,s=4096,h=16,d=128",
                                    "b=16,s=1024,h=16,d=128,mask=causal", CAUSAL_D128, NULL};
static const char *const d128[] = {"b=4,s=4096,h=16,d=128", CAUSAL_D128, NULL};
static const char *const causal_d128[] = {CAUSAL_D128, NULL};
static const char *const medium[] = {"b=8,s=1024,h=16,d=64", "b=4,s=2048,h=16,d=128",
                                     "b=4,s=2048,h=16,d=128,mask=causal", NULL};
static const char *const grouped[] = {"b=1,s=4096,h=32,hk=8,d=128",
                                      "b=1,s=4096,h=32,hk=8,d=128,mask=causal",
                                      "b=2,s=8192,h=32,hk=8,d=128,mask=causal", NULL};
static const char *const dropped[] = {"b=16,s=1024,h=12,d=64,mask=causal", "b=32,s=512,h=16,d=64",
                                      CAUSAL_D128, NULL};
static const char *const windowed[] = {"b=4,s=8192,h=64,hk=8,d=64,mask=causal", NULL};

#define DECODE(sizes) sizes ",h=32,hk=8,d=128"
static const char *const served[] = {DECODE("b=1,q=1,s=1024"),   DECODE("b=1,q=1,s=8192"),
                                     DECODE("b=1,q=1,s=32768"),  DECODE("b=1,q=1,s=131072"),
                                     DECODE("b=8,q=1,s=8192"),   DECODE("b=64,q=1,s=4096"),
                                     DECODE("b=256,q=1,s=1024"), DECODE("b=8,q=4,s=8192"),
                                     DECODE("b=1,q=32,s=32768"), NULL};
static const char *const paged[] = {DECODE("b=1,q=1,s=1024"),
                                    DECODE("b=1,q=1,s=32768"),
                                    DECODE("b=8,q=1,s=8192"),
                                    DECODE("b=64,q=1,s=4096"),
                                    DECODE("b=256,q=1,s=1024"),
                                    DECODE("b=8,q=4,s=8192"),
                                    NULL};
static const char *const prefill[] = {CAUSAL_D128, "b=4,s=4096,h=32,d=64,mask=causal", NULL};
static const char *const causal[] = {"b=16,s=1024,h=32,d=64,mask=causal",
                                     "b=4,s=4096,h=32,d=64,mask=causal",
                                     "b=16,s=1024,h=16,d=128,mask=causal",
                                     CAUSAL_D128,
                                     "b=8,s=2048,h=32,hk=8,d=128,mask=causal",
                                     "b=16,s=1024,h=12,d=64,mask=causal",
                                     NULL};

#define MASKED(pattern) "b=1,s=16384,h=32,hk=8,d=128,pattern=" pattern
static const char *const masked[] = {MASKED("documents"), MASKED("prompt"), MASKED("prefix"),
                                     MASKED("tree"), NULL};
static const char *const biased[] = {
    "b=1,s=8192,h=32,hk=8,d=128,mask=causal,pattern=random,spelling=bias", NULL};

#define FUSED "cudnn,fa2,efficient"
#define FLASH "cudnn,fa2,fa3"
#define FORWARD_ONLY .forward_only = true, .apart = true
static const bench_target targets[] = {
    {"sinks", plain, .change = "sinks=yes"},
    {"softcap", plain, .change = "softcap=30"},
    {"alibi", plain, .change = "alibi=yes"},
    {"dims", d128, .change = "d=80", .by_time = true},
    {"dims", d128, .change = "d=96", .by_time = true},
    {"bias", medium, .change = "bias=yes", .peers = {FUSED, FUSED}},
    {"f32", medium, .change = "dtype=f32", .peers = {FUSED, FUSED}},
    {"mqa", grouped, .change = "b=1,s=4096,hk=1"},
    {"packed", causal_d128, .change = "b=16,s=8192,packed=yes"},
    {"dropout", dropped, .change = "dropout=0.1", .peers = {FUSED, FUSED}},
    {"portable", dense, .change = "backend=portable", .peers = {"fa2", "fa2"},
     .title = "portable over FlashAttention-2"},
    /* The window's peer is slow to compile. */
    {"window", windowed, .change = "window=128", .peers = {"flex", "flex"}, .apart = true},
    {"masks", masked, .peers = {"flex", "flex"}, .apart = true,
     .title = "ranges over FlexAttention"},
    {"masks", masked, .change = "spelling=booleans", .peers = {"flex", "flex"}, .apart = true,
     .title = "booleans over FlexAttention"},
    {"masks", biased, .change = "spelling=booleans", .apart = true,
     .title = "random booleans over a bias"},
    {"serving", served, .peers = {FLASH, FLASH}, FORWARD_ONLY,
     .title = "decode over the best peer"},
    {"pages", paged, .change = "page=16", .apart = true, .title = "paged decode over contiguous"},
    {"pages", prefill, .change = "page=16", .apart = true,
     .title = "paged prefill over contiguous"},
    {"values", causal, .change = "data=sink", FORWARD_ONLY, .title = "sink data over N(0, 1)"},
    {"values", causal, .change = "data=sharp", FORWARD_ONLY, .title = "sharp data over N(0, 1)"},
    {"values", causal, .change = "data=sink", .peers = {FLASH, FLASH}, FORWARD_ONLY,
     .title = "sink data over the best peer"},
    {"values", causal, .change = "data=sharp", .peers = {FLASH, FLASH}, FORWARD_ONLY,
     .title = "sharp data over the best peer"},
};

static const struct {
  const char *family;
  ig_dtype dtype;
  int dim;
} variants[] = {IG_VARIANT_LIST};

static void add_variants(bench_options *options) {
  enum { WIDTH = 2048 }; /* heads times dim, so that all do the same work */
  bench_row row = bench_row_parse("b=8,s=2048,h=1,d=1,mask=causal");
  for (int i = 0; i < BENCH_COUNT(variants); i++) {
    row.dim = variants[i].dim;
    row.heads = row.kv_heads = WIDTH / row.dim;
    row.dtype = variants[i].dtype;
    row.backend = strcmp(variants[i].family, "portable") == 0 ? IG_CUDA_PORTABLE : IG_CUDA;
    bench_add_row(options, row, false);
  }
}

static int place_of(const bench_options *options, bench_row row) {
  for (int i = 0; i < options->row_count; i++)
    if (bench_rows_equal(&options->rows[i], &row)) return i;
  return -1;
}

static bench_row changed(bench_row base, const bench_target *target) {
  return target->change ? bench_row_with(base, target->change) : base;
}

static void add_target(bench_options *options, const bench_target *target) {
  options->wants_backward |= !target->forward_only;
  for (const char *const *text = target->bases; *text; text++) {
    bench_row base = bench_row_parse(*text);
    bench_row row = changed(base, target);
    if (!*target->peers && place_of(options, base) < 0) bench_add_row(options, base, true);
    if (place_of(options, row) < 0) bench_add_row(options, row, true);
  }
}

static bool is_in_set(const bench_target *target, const char *name) {
  return strcmp(name, "targets") ? !strcmp(target->name, name) : !target->apart;
}

void bench_add_set(bench_options *options, const char *name) {
  for (int i = 0; i < BENCH_COUNT(lists); i++) {
    if (strcmp(name, lists[i].name) != 0) continue;
    for (const char *const *text = lists[i].rows; *text; text++)
      bench_add_row(options, bench_row_parse(*text), false);
    options->wants_backward |= lists[i].rows != decode;
    return;
  }
  if (!strcmp(name, "variants")) {
    add_variants(options);
    options->wants_backward = true;
  } else {
    bool known = false;
    for (int i = 0; i < BENCH_COUNT(targets); i++) {
      if (!is_in_set(&targets[i], name)) continue;
      add_target(options, &targets[i]);
      known = true;
    }
    if (!known) errx(BENCH_EXIT_USAGE, "no set of rows is named '%s'; see --help", name);
  }
}

int bench_find_trials(const bench_options *options, bench_trial trials[BENCH_MAX_ROWS]) {
  int count = 0;
  for (const bench_target *target = targets; target < targets + BENCH_COUNT(targets); target++) {
    for (const char *const *text = target->bases; *text; text++) {
      bench_row base = bench_row_parse(*text);
      bench_trial trial = {target, place_of(options, changed(base, target)),
                           *target->peers ? -1 : place_of(options, base)};
      if (trial.row >= 0 && (*target->peers || trial.base >= 0)) trials[count++] = trial;
    }
  }
  return count;
}
