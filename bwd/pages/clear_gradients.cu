/* Zeroes all of a dK and a dV, with any strides. A warp takes one row. */
#include "bwd/pages/rows.cuh"

namespace ig::pages {
namespace {

IG_DEVICE void clear_gradients(const ig_clear_gradients_params &params) {
  follow_previous_kernel();
  IG_NO_UNROLL for (int operand = 0; operand < IG_OPERANDS; operand++) {
    const ig_tensor &gradient = params.gradients[operand];
    const int64_t rows = gradient.shape[IG_AXIS_ROW];
    for_warp_units(gradient.shape[IG_AXIS_BATCH] * rows, [&](int64_t unit) {
      const int64_t row = row_start(gradient, unit / rows, unit % rows);
      for_words(gradient, params.in_vectors[operand] != 0, [&](Columns columns, auto zero) {
        columns.as<decltype(zero)>(gradient, row) = zero;
      });
    });
  }
}

}  // namespace
}  // namespace ig::pages

IG_KERNEL(ig_clear_gradients, ig_clear_gradients_params, IG_ROW_KERNEL_THREADS, 1, 0,
          ig::pages::clear_gradients);
