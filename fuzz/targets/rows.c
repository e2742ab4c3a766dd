/* Gather, scatter-add and the dots. A call must agree with the reference, and a second one, in
 * other storage and under another schedule, must give the same bits. */
#include "fuzz/harness/rows.h"

#include <math.h>

#include "fuzz/targets/bits.h"
#include "fuzz/targets/target.h"

/* The edges of docs/scatter.md: a leaf, a node above leaves, and the rows of one and two passes. */
enum { LEAF = 64, NODE = LEAF * 256, ONE_PASS = 1 << 9, TWO_PASSES = 1 << 18 };
/* The most ids in one launch, the most bags that a block checks, and the least wide digits. */
enum { ONE_LAUNCH = 8192, FEW_BAGS = 16384, WIDE_DIGITS = 65536 };
enum { BLOCK_THREADS = 1024, MOST_ELEMENTS = 1 << 14, WIDE_ROW = 256 };

static const ig_dtype id_types[] = {IG_I32, IG_I64};

static int64_t near(igf_input *input, int64_t edge) { return edge + igf_between(input, -1, 1); }

static int64_t draw_count(igf_input *input) {
  if (igf_one_in(input, 256)) return near(input, WIDE_DIGITS);
  if (igf_one_in(input, 32)) return near(input, NODE + LEAF * igf_between(input, 0, 1));
  if (igf_one_in(input, 16)) return near(input, ONE_LAUNCH + LEAF * igf_between(input, 0, 40));
  if (igf_one_in(input, 12)) return near(input, BLOCK_THREADS * igf_between(input, 1, 9));
  return igf_extent(input, 0, 400);
}

static int64_t draw_rows(igf_input *input) {
  if (igf_one_in(input, 256)) return near(input, TWO_PASSES);
  /* These include the short path's classes, and its last table on a few multiprocessors. */
  if (igf_one_in(input, 6)) return near(input, ONE_PASS << igf_between(input, 0, 5));
  return igf_extent(input, 0, igf_one_in(input, 2) ? 130 : 8);
}

static int64_t draw_width(igf_input *input, int64_t longer_side) {
  const int64_t most = 1 + MOST_ELEMENTS / (longer_side + 1);
  if (igf_one_in(input, 16)) return igf_extent(input, 0, most < 1100 ? most : 1100);
  if (most >= 8 && igf_one_in(input, 2)) return 8 * igf_between(input, 1, most < 40 ? 1 : 5);
  return igf_one_in(input, 24) ? 0 : igf_between(input, 1, most < 12 ? most + 1 : 12);
}

/* Outside a table of `rows` rows, unless it is cut to 32 bits or taken as unsigned. */
static int64_t bad_id(const igh_rows_spec *spec, int64_t kind) {
  const int64_t narrow[] = {spec->rows, -1, spec->rows + 1, -spec->rows - 1, INT32_MAX, INT32_MIN};
  const int64_t wide[] = {INT64_C(1) << 32, -(INT64_C(1) << 32), (INT64_C(1) << 32) + 1,
                          INT64_C(1) << 62, INT64_MIN,           UINT32_MAX};
  return kind % 12 >= 6 && spec->id_type == IG_I64 ? wide[kind % 6] : narrow[kind % 6];
}

static void draw_bags(igf_input *input, igh_rows_spec *spec) {
  spec->bagging = (igh_bagging)igf_between(input, IGH_EVEN_BAGS, IGH_BAGGINGS - 1);
  spec->bags = igf_extent(input, 0, igf_one_in(input, 2) ? 6 : 200);
  if (igf_one_in(input, 8)) spec->bags = spec->count / igf_between(input, 1, LEAF + 1);
  if (spec->width <= 8 && igf_one_in(input, 16)) spec->bags = near(input, FEW_BAGS);
  spec->bag_mean = igf_one_in(input, 2);
}

/* The least problem in which lone entries get a launch, on up to three multiprocessors. */
static void widen_for_lone_entries(igf_input *input, igh_rows_spec *spec) {
  const int64_t beyond = igf_between(input, 1, LEAF);
  /* Past a node, the rows to clear are found by a search. */
  spec->count = (beyond % 2 == 0 ? ONE_LAUNCH : NODE) + beyond;
  spec->rows = spec->count / 2 + igf_between(input, 0, LEAF);
  spec->bags = igf_between(input, 200, 400);
  spec->width = WIDE_ROW;
  spec->values_type = IG_F32;
}

/* So many nodes that a warp takes several slices of each, on one multiprocessor. */
static void widen_for_many_nodes(igf_input *input, igh_rows_spec *spec) {
  spec->count = ONE_LAUNCH + igf_between(input, 1, BLOCK_THREADS);
  spec->rows = igf_between(input, 90, 110);
  spec->width = igf_between(input, WIDE_ROW / 2 + 1, WIDE_ROW);
  spec->bags = spec->bagging ? igf_between(input, 1, 400) : 0;
  spec->per_element = false;
}

static igh_rows_spec draw_problem(igf_input *input, igf_input *spare,
                                  igh_rows_operation operation) {
  igh_rows_spec spec = {.seed = igf_bits(input, 2)};
  spec.count = draw_count(input);
  spec.rows = draw_rows(input);
  spec.width = draw_width(input, spec.count > spec.rows ? spec.count : spec.rows);
  spec.table_type = IGF_PICK(input, igh_float_types);
  spec.values_type = IGF_PICK(input, igh_float_types);
  spec.id_type = IGF_PICK(input, id_types);
  spec.spread = (igh_spread)igf_between(input, 0, IGH_SPREADS - 1);
  if (igf_one_in(input, 2)) {
    draw_bags(input, &spec);
    /* Few rows of values leave room for wide ones, under many ids too. */
    if (spec.rows + spec.bags < 100 && spec.count / 2 < NODE && igf_one_in(input, 16))
      spec.width = WIDE_ROW;
    if (operation == IGH_SCATTER_ADD && igf_one_in(input, 128))
      widen_for_lone_entries(input, &spec);
  } else {
    spec.per_element = operation != IGH_GATHER_DOT && igf_one_in(input, 3);
  }
  if (operation == IGH_SCATTER_ADD && igf_one_in(spare, 128)) widen_for_many_nodes(spare, &spec);
  spec.weighted = igf_one_in(input, 2);
  spec.mean = igf_one_in(input, 3);
  spec.overwrite = igf_one_in(input, 3);
  spec.has_padding_id = igf_one_in(input, 3);
  /* Also drawn without has_padding_id, when it must have no effect. */
  const int64_t paddings[] = {0, spec.rows / 2, spec.rows - 1,
                              bad_id(&spec, igf_between(input, 0, 11))};
  spec.padding_id = IGF_PICK(input, paddings);
  spec.stochastic_rounding = spec.table_type == IG_BF16 && igf_one_in(input, 2);
  spec.has_rng = igf_one_in(input, 3);
  return spec;
}

/* Zero strides change the values, so only the first call may have them. */
static void draw_storage(igf_input *input, igh_rows_operation operation, bool first,
                         igh_rows_spec *spec) {
  const unsigned read = first ? 0 : IGF_DISTINCT;
  const unsigned aligned = igf_one_in(input, 2) ? IGF_ALIGNED_ROWS : 0;
  const ig_tensor table = ig_tensor2(NULL, spec->table_type, spec->rows, spec->width);
  const ig_tensor values =
      ig_tensor2(NULL, spec->values_type, spec->bagging ? spec->bags : spec->count, spec->width);
  const ig_tensor list = ig_tensor1(NULL, IG_F32, spec->count);
  spec->table_layout =
      igf_layout(input, &table, aligned | (operation == IGH_SCATTER_ADD ? IGF_DISTINCT : read));
  spec->values_layout =
      igf_layout(input, &values, aligned | (operation == IGH_GATHER ? IGF_DISTINCT : read));
  spec->ids_layout = igf_layout(input, spec->per_element ? &values : &list, read);
  spec->weights_layout = igf_layout(input, &list, read);
  const ig_tensor pair = ig_tensor1(NULL, IG_I64, 2);
  spec->rng_layout = igf_layout(input, &pair, read);
  if (operation == IGH_GATHER_DOT) spec->dots_layout = igf_layout(input, &list, IGF_DISTINCT);
  if (spec->bagging) {
    const ig_tensor offsets = ig_tensor1(NULL, IG_I64, spec->bags + 1);
    spec->offsets_layout = igf_layout(input, &offsets, read);
    if (first) spec->offsets_type = IGF_PICK(input, id_types);
  }
  if (first && spec->per_element && igf_one_in(input, 4)) spec->ids_layout.broadcast = 2;
  spec->backend = igf_one_in(input, 8) ? IG_CUDA_PORTABLE : IG_CUDA;
  spec->max_sms = (int32_t)igf_between(input, 0, 3);
  spec->no_fault_word = !first && igf_one_in(input, 4);
  spec->workspace_dirt = (igh_dirt)igf_between(input, 0, IGH_DIRT_KINDS - 1);
  spec->workspace_misalign = (size_t)igf_bits(input, 1);
}

static void plant_ids(igf_input *input, igh_rows *run) {
  if (!run->ids.count || !igf_one_in(input, 3)) return;
  for (int64_t left = igf_between(input, 1, 3); left > 0; left--) {
    const int64_t at = run->ids.count - 1 - igf_extent(input, 0, run->ids.count - 1);
    const int64_t id = bad_id(&run->spec, igf_between(input, 0, 11));
    igh_tensor_set(&run->ids, at, (double)id);
    igh_say(igf_call(), "  id %lld is %lld\n", (long long)at, (long long)id);
  }
}

/* Each is bad, or makes a neighbour bad, or merely moves a border. */
static void plant_offsets(igf_input *input, igh_rows *run) {
  if (!run->offsets.count || !igf_one_in(input, 4)) return;
  for (int64_t left = igf_between(input, 1, 2); left > 0; left--) {
    const int64_t at = run->spec.bags - igf_extent(input, 0, run->spec.bags);
    const int64_t former = (int64_t)igh_tensor_get(&run->offsets, at);
    const int64_t beyond =
        run->spec.offsets_type == IG_I64 ? (INT64_C(1) << 32) + former : INT32_MAX;
    const int64_t offsets[] = {-1, 0, former / 2, run->spec.count, run->spec.count + 1, beyond};
    const int64_t offset = IGF_PICK(input, offsets);
    igh_tensor_set(&run->offsets, at, (double)offset);
    igh_say(igf_call(), "  offset %lld is %lld\n", (long long)at, (long long)offset);
  }
}

static double id_of(const igh_rows *run, int64_t element) {
  return igh_tensor_get(&run->ids, run->spec.per_element ? element : element / run->spec.width);
}

static bool is_skipped(const igh_rows_spec *spec, double id) {
  return id < 0 || id >= (double)spec->rows ||
         (spec->has_padding_id && id == (double)spec->padding_id);
}

static void poison_skipped_inputs(igh_rows *run, igh_rows_operation operation) {
  const igh_rows_spec *spec = &run->spec;
  if (spec->ids_layout.broadcast) return;
  for (int64_t i = 0; spec->bagging && !spec->weights_layout.broadcast && i < run->weights.count;
       i++) {
    if (is_skipped(spec, igh_tensor_get(&run->ids, i))) igh_tensor_set(&run->weights, i, NAN);
  }
  if (operation == IGH_GATHER || spec->bagging || spec->values_layout.broadcast) return;
  for (int64_t i = 0; i < run->values.count; i++) {
    if (is_skipped(&run->spec, id_of(run, i))) igh_tensor_set(&run->values, i, NAN);
  }
}

/* Moves the entries of each odd row to the next odd one, and so the even rows' place in the sort.
 */
static void move_odd_rows(igh_rows *run) {
  for (int64_t i = 0; i < run->ids.count; i++) {
    const double id = igh_tensor_get(&run->ids, i);
    if (is_skipped(&run->spec, id) || fmod(id, 2) == 0) continue;
    const double next = id + 2 < (double)run->spec.rows ? id + 2 : 1;
    if (!is_skipped(&run->spec, next)) igh_tensor_set(&run->ids, i, next);
  }
}

static void forget_odd_rows(igh_tensor *table) {
  for (int64_t i = 0; i < table->count; i++) {
    if (i / table->view.shape[1] % 2) igh_tensor_set(table, i, 0);
  }
}

/* The worst case, which equal terms come near: half an epsilon for each rounding on the way. */
static double allowed_epsilons(igh_rows_operation operation, const igh_rows_spec *spec) {
  if (operation == IGH_GATHER && !spec->bagging) return 0.5;
  if (operation == IGH_GATHER_DOT) {
    const int64_t in_lane = 8 + spec->width / 32;
    return (double)(in_lane + 6) / 2;
  }
  const int64_t in_leaf = spec->count < LEAF ? spec->count : LEAF;
  const int64_t in_strands = spec->count / LEAF / 4;
  return (double)(in_leaf + in_strands + 6 + spec->bag_mean) / 2;
}

static void introduce(igf_input *input, const char *title, const igh_rows *run) {
  static const int architectures[] = {90, 80};
  const uint64_t schedule = igf_bits(input, 2);
  const int sms = (int)igf_between(input, 1, 4);
  const int architecture = IGF_PICK(input, architectures);
  igf_machine(schedule, sms, architecture);
  igh_say(igf_call(), "%s (if simulated: schedule %d, %d SMs, sm_%d)\n", title, (int)schedule, sms,
          architecture);
  igh_rows_describe(run, igf_call());
}

static igh_rows draw_second(igf_input *input, igh_rows_operation operation, const igh_rows *first) {
  igh_rows_spec spec = first->spec;
  const bool may_expand = spec.width > 0 && !spec.bagging && operation != IGH_GATHER_DOT;
  if (may_expand && igf_one_in(input, 4)) spec.per_element = true;
  if (igf_one_in(input, 2)) spec.id_type = spec.offsets_type = IG_I64;
  draw_storage(input, operation, false, &spec);
  return igh_rows_copy(first, spec);
}

static void print_bits(const char *call, igh_rows *run, igh_rows_operation operation) {
  igh_text report = {0};
  if (igh_rows_run(run, operation, &report)) {
    static const char *const outputs[IGH_ROWS_OPERATIONS] = {"table", "values", "dots"};
    igf_print_bits(call, outputs[operation], igh_rows_output(run, operation));
    igf_print_bits(call, "faults", &run->faults);
  } else if (ig_last_error()[0]) {
    igf_print_refusal(call);
  } else {
    igf_fail(report.data);
  }
}

static void print_reference_bits(const igh_rows *run, igh_rows_operation operation) {
  igh_rows reference = igh_rows_copy(run, igh_rows_on_cpu(run->spec));
  print_bits("reference", &reference, operation);
  igh_rows_free(&reference);
}

static void check_first(igh_rows *first, igh_rows_operation operation) {
  igh_text report = {0};
  if (igf_prints_bits()) {
    print_reference_bits(first, operation);
    print_bits("first call", first, operation);
  } else if (!igh_rows_check(first, operation, allowed_epsilons(operation, &first->spec),
                             &report)) {
    igf_fail(report.data);
  }
}

static void check_second(igh_rows *second, igh_rows *first, igh_rows_operation operation,
                         bool moved) {
  if (igf_prints_bits()) {
    print_bits("second call", second, operation);
    return;
  }
  igh_text report = {0};
  if (!igh_rows_run(second, operation, &report)) igf_fail(report.data);
  if (moved) forget_odd_rows(&first->table), forget_odd_rows(&second->table);
  igh_say(&report, "the two calls differ\n");
  if (!igh_rows_same_bits(igh_rows_output(second, operation), igh_rows_output(first, operation),
                          &report) ||
      !(second->spec.no_fault_word || igh_rows_same_faults(second, first, &report))) {
    igf_fail(report.data);
  }
}

void igf_target(igf_input *input) {
  igf_input spare = igf_spare_bytes(input);
  static const char *const names[IGH_ROWS_OPERATIONS] = {"ig_scatter_add", "ig_gather",
                                                         "ig_gather_dot"};
  static const igh_rows_operation operations[] = {IGH_SCATTER_ADD, IGH_GATHER,      IGH_SCATTER_ADD,
                                                  IGH_GATHER,      IGH_SCATTER_ADD, IGH_GATHER_DOT};
  const igh_rows_operation operation = IGF_PICK(input, operations);
  const bool scatter = operation == IGH_SCATTER_ADD;
  igh_rows_spec spec = draw_problem(input, &spare, operation);
  draw_storage(input, operation, true, &spec);
  igh_rows first = igh_rows_new(spec);
  introduce(input, names[operation], &first);
  plant_ids(input, &first);
  plant_offsets(input, &first);
  if (igf_one_in(input, 4)) igh_tensor_set(&first.faults, 0, IG_FAULT_LARGE_LSE);
  poison_skipped_inputs(&first, operation);
  igh_rows_upload(&first); /* settles the mirrors of broadcast tensors */
  igh_rows second = draw_second(input, operation, &first);

  check_first(&first, operation);
  if (ig_last_kernels()[0]) igf_launched();

  const bool moved = scatter && igf_one_in(input, 3);
  if (moved) move_odd_rows(&second);
  introduce(input, moved ? "then again, with odd ids moved" : "then again", &second);
  check_second(&second, &first, operation, moved);
  igh_rows_free(&first);
  igh_rows_free(&second);
}
