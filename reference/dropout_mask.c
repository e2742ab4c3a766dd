#include "core/base/backend.h"
#include "reference/scores.h"

enum { MULTIPLICATIONS_PER_DRAW = 20 };

ig_status ig_reference_dropout_mask(const ig_context *context, const ig_attention_problem *problem,
                                    const ig_tensor *keep) {
  (void)context;
  ig_ref_announce();
  const int64_t *shape = keep->shape;
  if (shape[2] == 0 || shape[3] == 0) return IG_OK;
  const int64_t rows = shape[0] * shape[1] * shape[2];
  const double work = (double)rows * (double)shape[3] * MULTIPLICATIONS_PER_DRAW;
  uint8_t *bytes = keep->data;
#pragma omp parallel for if (ig_ref_worth_threads(work))
  for (int64_t row = 0; row < rows; row++) {
    const int64_t sequence = row / shape[2] / shape[1];
    const int64_t head = row / shape[2] % shape[1];
    const int64_t i = row % shape[2];
    const ig_ref_dropout dropout = ig_ref_dropout_of(&problem->args, sequence, head);
    for (int64_t j = 0; j < shape[3]; j++) {
      bytes[ig_ref_offset(keep, IG_AT(sequence, head, i, j))] = ig_ref_keeps(&dropout, i, j);
    }
  }
  return IG_OK;
}
