#include "drivers/bench/options.h"

#include <err.h>
#include <getopt.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "drivers/bench/sets.h"
#include "support/flags.h"

const char *const bench_pass_names[BENCH_PASSES] = {"forward", "backward"};

static const char usage[] =
    "usage: isograd-bench [OPTION]...\n"
    "Checks and times attention on the GPU.\n"
    "\n"
    "  --set NAMES    add built-in sets of rows, such as sinks,packed:\n"
    "                   dense     plain attention (the default)\n"
    "                   odd       lengths that no tile divides, and f16\n"
    "                   d256, wide, sparse, decode\n"
    "                             dim 256; other wide heads; block masks; short queries\n"
    "                   variants  a row for each variant of the kernels\n"
    "                   sinks, softcap, alibi, dims, bias, f32, mqa, packed, dropout, portable,\n"
    "                   window    rows with one option, and those that show its cost\n"
    "                   targets   all of those but window\n"
    "                   serving, pages, values\n"
    "                             decoding beside peers; paged caches; sink and sharp data\n"
    "                   masks     documents and trees as key ranges and as booleans\n"
    "                 decode, serving and values time the forward alone, unless a flag says more\n"
    "  --shape ROW    add a row, such as b=4,s=3000,h=16,hk=4,d=128,mask=causal,dtype=f16;\n"
    "                 s, h and d are required. Its options are backend=portable, window=KEYS,\n"
    "                 packed=yes, sinks=yes, alibi=yes, bias=yes, softcap=CAP, dropout=CHANCE,\n"
    "                 dv=DIM, q=QUERIES, v=k or v=transposed, layout=bhsd, page=ROWS,\n"
    "                 chunk=QUERIES for the first sequence, data=sink or data=sharp,\n"
    "                 pattern=documents, prompt, prefix, tree or random, given as ranges\n"
    "                 unless spelling=booleans or spelling=bias,\n"
    "                 block=SIZE for a random block mask, and for sliding tiles\n"
    "                 canvas=30x48x80,tile=6x8x8,span=3x3x3\n"
    "  --rows LIST    keep the rows with these numbers, such as 1,7-9\n"
    "  --only VALUES  keep the rows with these values, such as d=128,mask=causal\n"
    "  --list         print the chosen rows and stop; needs no GPU\n"
    "  --forward      time the forward alone\n"
    "  --backward     time the backward alone\n"
    "  --repeats N    timed calls for each median (11)\n"
    "  --rest MS      idle time before each measurement (20)\n"
    "  --no-check     time without checking the results\n"
    "  --terse        print one line for each pass\n"
    "  --plan         print the chosen rows and comparisons as JSON and stop; needs no GPU\n";

static const struct option flags[] = {
    {"set", required_argument, NULL, 'S'},     {"shape", required_argument, NULL, 's'},
    {"rows", required_argument, NULL, 'r'},    {"only", required_argument, NULL, 'o'},
    {"list", no_argument, NULL, 'l'},          {"forward", no_argument, NULL, 'f'},
    {"backward", no_argument, NULL, 'b'},      {"no-check", no_argument, NULL, 'n'},
    {"repeats", required_argument, NULL, 'R'}, {"rest", required_argument, NULL, 'i'},
    {"terse", no_argument, NULL, 't'},         {"plan", no_argument, NULL, 'p'},
    {"help", no_argument, NULL, 'h'},          {0}};

static void refuse(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vwarnx(format, arguments);
  va_end(arguments);
  exit(BENCH_EXIT_USAGE);
}

int64_t bench_parse_number(const char *name, const char *text, int64_t low, int64_t high) {
  return (int64_t)igh_whole_flag(refuse, name, text, (uint64_t)low, (uint64_t)high);
}

double bench_parse_real(const char *name, const char *text, double below) {
  return igh_real_flag(refuse, name, text, (igh_interval){0, below, .without_high = true});
}

void bench_add_row(bench_options *options, bench_row row, bool for_target) {
  if (options->row_count == BENCH_MAX_ROWS) errx(BENCH_EXIT_USAGE, "over %d rows", BENCH_MAX_ROWS);
  options->for_target[options->row_count] = for_target;
  options->rows[options->row_count++] = row;
}

static void add_sets(bench_options *options, char *names) {
  do {
    bench_add_set(options, strsep(&names, ","));
  } while (names);
}

static void mark_numbers(char *list, int count, bool *marked) {
  while (list) {
    char *range = strsep(&list, ",");
    int64_t first = bench_parse_number("a row number", strsep(&range, "-"), 1, count);
    int64_t last = range ? bench_parse_number("a range's end", range, first, count) : first;
    for (int64_t number = first; number <= last; number++) marked[number - 1] = true;
  }
}

static void keep_rows(bench_options *options, char *numbers, const char *values) {
  bool marked[BENCH_MAX_ROWS] = {0};
  mark_numbers(numbers, options->row_count, marked);
  int count = options->row_count;
  options->row_count = 0;
  for (int i = 0; i < count; i++)
    if ((!numbers || marked[i]) && (!values || bench_row_matches(&options->rows[i], values)))
      bench_add_row(options, options->rows[i], options->for_target[i]);
  if (!options->row_count) errx(BENCH_EXIT_USAGE, "no row has %s", values);
}

void bench_options_parse(int argc, char **argv, bench_options *options) {
  *options = (bench_options){.check = true, .repeats = 11, .rest_ms = 20};
  char *numbers = NULL;
  const char *values = NULL;
  for (int flag = 0; (flag = getopt_long(argc, argv, "h", flags, NULL)) != -1;) {
    switch (flag) {
      case 'S':
        add_sets(options, optarg);
        break;
      case 's':
        bench_add_row(options, bench_row_parse(optarg), false);
        options->wants_backward |= options->rows[options->row_count - 1].data == BENCH_NORMAL;
        break;
      case 'r':
        numbers = optarg;
        break;
      case 'o':
        values = optarg;
        break;
      case 'l':
        options->list = true;
        break;
      case 'f':
        options->timed[BENCH_FORWARD] = true;
        break;
      case 'b':
        options->timed[BENCH_BACKWARD] = true;
        break;
      case 'n':
        options->check = false;
        break;
      case 'R':
        options->repeats = (int)bench_parse_number("--repeats", optarg, 1, BENCH_MAX_REPEATS);
        break;
      case 'i':
        options->rest_ms = (int)bench_parse_number("--rest", optarg, 0, 10000);
        break;
      case 't':
        options->terse = true;
        break;
      case 'p':
        options->plan = true;
        break;
      case 'h':
        (void)fputs(usage, stdout);
        exit(EXIT_SUCCESS);
      default: /* getopt has said why */
        exit(BENCH_EXIT_USAGE);
    }
  }
  if (optind < argc) errx(BENCH_EXIT_USAGE, "unexpected argument '%s'; see --help", argv[optind]);
  if (!options->row_count) bench_add_set(options, "dense");
  if (!options->timed[BENCH_FORWARD] && !options->timed[BENCH_BACKWARD]) {
    options->timed[BENCH_FORWARD] = true;
    options->timed[BENCH_BACKWARD] = options->wants_backward;
  }
  keep_rows(options, numbers, values);
}
