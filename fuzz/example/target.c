/* Fuzzes row_sum_kernel: right sums, in bounds, and the same bits in any layout and schedule. */
#include <float.h>
#include <math.h>

#include "fuzz/example/row_sum.h"
#include "fuzz/targets/target.h"

static void check_sums(const igh_tensor *x, const igh_tensor *sums) {
  const int64_t columns = x->view.shape[1];
  for (int64_t row = 0; row < sums->count; row++) {
    double want = 0;
    double size = 0;
    for (int64_t i = row * columns; i < (row + 1) * columns; i++) {
      want += igh_tensor_get(x, i);
      size += fabs(igh_tensor_get(x, i));
    }
    /* An output that was never written is NaN, and fails this too. */
    if (fabs(igh_tensor_get(sums, row) - want) <= 8 * FLT_EPSILON * size) continue;
    igh_say(igf_call(), "  sums[%ld] is %g, not %g\n", (long)row, igh_tensor_get(sums, row), want);
    igf_fail("a sum is wrong\n");
  }
}

/* Draws the layouts, the grid and the machine: all that must change no bit. Returns the sums. */
static igh_tensor run(igf_input *input, int64_t rows, int64_t columns, igh_random values) {
  const ig_tensor x_like = ig_tensor2(NULL, IG_F32, rows, columns);
  const ig_tensor sums_like = ig_tensor1(NULL, IG_F32, rows);
  const igh_layout x_layout = igf_layout(input, &x_like, IGF_DISTINCT);
  const igh_layout sums_layout = igf_layout(input, &sums_like, IGF_DISTINCT);
  const int blocks = (int)igf_between(input, 1, 4);
  igf_machine(igf_bits(input, 4), 0, 0);

  igh_tensor x = igh_tensor_new(IG_CUDA, x_like, &x_layout);
  igh_tensor sums = igh_tensor_new(IG_CUDA, sums_like, &sums_layout);
  igh_tensor_randomise(&x, values, 0, 1);
  igh_tensor_upload(&x);
  igh_say(igf_call(), "  on %d blocks, x strides [%ld, %ld], sums stride %ld\n", blocks,
          (long)x.view.strides[0], (long)x.view.strides[1], (long)sums.view.strides[0]);

  const row_sum_params params = {x.view, sums.view};
  ig_device device = {0};
  if (ig_device_open(&(ig_context){.size = sizeof(ig_context)}, &device) != IG_OK ||
      ig_launch(&device, &row_sum_kernel, blocks, &params, IG_AFTER_PREVIOUS) != IG_OK) {
    igf_fail(ig_last_error());
  }
  const char *fault = igh_memory_of(IG_CUDA)->sync();
  if (fault) igf_fail(fault);
  igf_launched();

  if (!igh_tensor_download(&sums)) igf_fail("a byte outside the sums has changed\n");
  check_sums(&x, &sums);
  igh_tensor_free(&x);
  return sums;
}

void igf_target(igf_input *input) {
  const int64_t rows = igf_extent(input, 0, 12);
  const int64_t columns = igf_extent(input, 0, 600);
  const igh_random values = {igf_bits(input, 4)};
  igh_say(igf_call(), "row_sum of [%ld, %ld]\n", (long)rows, (long)columns);

  igh_tensor first = run(input, rows, columns, values);
  igh_tensor second = run(input, rows, columns, values);
  if (igh_tensor_first_difference(&first, &second) >= 0) igf_fail("two runs differ in bits\n");
  igh_tensor_free(&first);
  igh_tensor_free(&second);
}
