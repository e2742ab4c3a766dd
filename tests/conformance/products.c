/* mma and wgmma. The host lays out the operands and multiplies them in f64. */
#include <float.h>
#include <math.h>
#include <string.h>

#include "tests/conformance/support.h"

enum { ROWS = 64, COLUMNS = 256 };

/* Sums of small integers are exact, so they must agree to the bit. */
typedef enum { INTEGERS, NORMAL, EXTREME, DATA_KINDS } data_kind;
static const char *const data_names[] = {"integers", "normal numbers", "extremes"};

/* Tensor cores cut off where a float sum rounds: this much of the sum of absolute terms. */
static const double product_bound = 0x1p-18;

typedef struct {
  int option, rows, columns, depth;
  ig_dtype dtype;
  double a[ROWS][IGT_DEPTH], b[COLUMNS][IGT_DEPTH], c[ROWS][COLUMNS];
} product;

static double draw(igh_random *random, data_kind kind, ig_dtype dtype) {
  if (kind == INTEGERS) return (double)igh_random_between(random, -8, 8);
  return igh_round(dtype, igh_random_normal(random));
}

static void draw_product(product *p, data_kind kind) {
  igh_random random = {(uint64_t)p->option};
  for (int k = 0; k < p->depth; k++) {
    for (int m = 0; m < p->rows; m++) p->a[m][k] = draw(&random, kind, p->dtype);
    for (int n = 0; n < p->columns; n++) p->b[n][k] = draw(&random, kind, p->dtype);
  }
  for (int m = 0; m < p->rows; m++) {
    for (int n = 0; n < p->columns; n++) {
      p->c[m][n] = p->option & IGT_ADD ? draw(&random, kind, IG_F32) : NAN;
    }
  }
  if (kind != EXTREME) return;
  /* Row 1 is subnormal, and its sums are too in bf16. Infinity meets 0 in row 2. */
  const double least_normal = igh_tiniest(p->dtype) / igh_epsilon(p->dtype);
  for (int k = 0; k < p->depth; k++) {
    p->a[1][k] = igh_round(p->dtype, least_normal * p->a[1][k] / 4);
  }
  for (int n = 0; n < p->columns; n++) p->c[1][n] *= 0;
  p->b[3][5] = INFINITY;
  p->a[2][5] = 0;
  p->a[9][14 % p->depth] = NAN;
}

/* Where value i of a thread lies, in the sums and in the 16 columns of a register operand. */
static int row_of(int thread, int i) {
  return 16 * (thread / 32) + thread % 32 / 4 + i / 2 % 2 * 8;
}
static int column_of(int thread, int i) { return 8 * (i / 4) + 2 * (thread % 4) + i % 2; }

static void lay_out_registers(const product *p, igt_operands *operands) {
  for (int thread = 0; thread < 2 * p->rows; thread++) {
    for (int i = 0; i < p->depth / 2; i++) {
      const double value = p->a[row_of(thread, i)][column_of(thread, i)];
      igh_store(p->dtype, operands->a_registers[thread], i, value);
    }
  }
  for (int lane = 0; lane < IGT_LANES; lane++) {
    for (int i = 0; i < 4; i++) {
      const double value = p->b[lane / 4][8 * (i / 2) + 2 * (lane % 4) + i % 2];
      igh_store(p->dtype, operands->b_registers[lane], i, value);
    }
  }
}

/* The word keeps the low 13 bits, and the host's own product loses them. */
static uint32_t cut_to_tf32(double *value) {
  float narrow = (float)*value;
  uint32_t word = 0;
  memcpy(&word, &narrow, sizeof word);
  const uint32_t cut = word & ~0x1fffU;
  memcpy(&narrow, &cut, sizeof narrow);
  *value = narrow;
  return word;
}

static void lay_out_tf32(product *p, igt_operands *operands) {
  for (int lane = 0; lane < IGT_LANES; lane++) {
    for (int i = 0; i < 4; i++) {
      operands->a_registers[lane][0][i] =
          cut_to_tf32(&p->a[lane / 4 + i % 2 * 8][lane % 4 + i / 2 * 4]);
    }
    for (int i = 0; i < 2; i++) {
      operands->b_registers[lane][i] = cut_to_tf32(&p->b[lane / 4][lane % 4 + i * 4]);
    }
  }
}

/* Stores `lines` of a matrix as slabs of 64 columns, from element `start` of the tiles. */
static void lay_out_tile(const product *p, double (*matrix)[IGT_DEPTH], int lines, bool mn_major,
                         int start, uint16_t *tiles, uint32_t *descriptors) {
  const int slab = 64 * (mn_major ? IGT_DEPTH : lines);
  for (int line = 0; line < lines; line++) {
    for (int k = 0; k < IGT_DEPTH; k++) {
      const int row = mn_major ? k : line;
      const int column = mn_major ? line : k;
      const int at = start + column / 64 * slab + igt_swizzled(row, column % 64);
      igh_store(p->dtype, tiles, at, matrix[line][k]);
    }
  }
  for (int k = 0; k < IGT_DEPTH; k += 16) {
    const int first = start + (mn_major ? 64 * k : k / 64 * slab + k % 64);
    descriptors[k / 16] = (uint32_t)(first / 8 + ((mn_major ? slab / 8 : 1) << 16));
  }
}

static void lay_out_16_bits(product *p, igt_operands *operands) {
  lay_out_registers(p, operands);
  lay_out_tile(p, p->a, p->rows, p->option & IGT_A_MN_MAJOR, 0, operands->tiles,
               operands->a_descriptors);
  lay_out_tile(p, p->b, p->columns, p->option & IGT_B_MN_MAJOR, ROWS * IGT_DEPTH, operands->tiles,
               operands->b_descriptors);
}

static void check_product(igt_probe_id id, int option, data_kind kind) {
  static product p;
  static igt_operands operands;
  static float before[ROWS * COLUMNS];
  static float want[ROWS * COLUMNS];
  static double allowed[ROWS * COLUMNS];
  const ig_dtype dtype = option & IGT_F16 ? IG_F16 : IG_BF16;
  p = id == IGT_PROBE_mma ? (product){option, 16, 8, 16, dtype}
                          : (product){option, ROWS, option / IGT_COLUMN, IGT_DEPTH, dtype};
  if (option & IGT_TF32) p = (product){option, 16, 8, 8, IG_F32};
  draw_product(&p, kind);
  (option & IGT_TF32 ? lay_out_tf32 : lay_out_16_bits)(&p, &operands);

  const int count = p.rows * p.columns;
  const int each = p.columns / 2;
  for (int i = 0; i < count; i++) {
    const int m = row_of(i / each, i % each);
    const int n = column_of(i / each, i % each);
    double sum = option & IGT_ADD ? p.c[m][n] : 0;
    double size = fabs(sum);
    for (int k = 0; k < p.depth; k++) {
      sum += p.a[m][k] * p.b[n][k];
      size += fabs(p.a[m][k] * p.b[n][k]);
    }
    before[i] = (float)p.c[m][n];
    want[i] = (float)sum;
    allowed[i] = kind == INTEGERS ? 0 : product_bound * size + p.depth * (double)FLT_TRUE_MIN;
  }
  igt_expect(&(igt_probe){.id = id,
                          .params.option = option,
                          .input = &operands,
                          .input_bytes = sizeof operands,
                          .dtype = IG_F32,
                          .count = count,
                          .before = before,
                          .want = want,
                          .allowed = allowed},
             "m%dn%d %s, option %#x, on %s", p.rows, p.columns, igh_dtype_name(p.dtype), option,
             data_names[kind]);
}

IGT_CHECK(mma_multiplies_fragments, IGT_ANY_GPU) {
  for (data_kind kind = 0; kind < DATA_KINDS; kind++) {
    check_product(IGT_PROBE_mma, IGT_ADD, kind);
    check_product(IGT_PROBE_mma, IGT_ADD | IGT_F16, kind);
    check_product(IGT_PROBE_mma, IGT_ADD | IGT_TF32, kind);
  }
}

IGT_CHECK(wgmma_multiplies_in_every_form, IGT_HOPPER) {
  static const int columns[] = {64, 96, 128, 160, 192, 256};
  const int forms_of_a = IGT_A_MN_MAJOR | IGT_A_IN_REGISTERS;
  const int choices = IGT_F16 | IGT_ADD | IGT_B_MN_MAJOR | forms_of_a;
  for (int option = 0; option <= choices; option++) {
    if ((option & ~choices) != 0 || (option & forms_of_a) == forms_of_a) continue;
    for (data_kind kind = 0; kind < DATA_KINDS; kind++) {
      for (size_t i = 0; i < sizeof columns / sizeof *columns; i++) {
        check_product(IGT_PROBE_wgmma, option + columns[i] * IGT_COLUMN, kind);
      }
    }
  }
}
