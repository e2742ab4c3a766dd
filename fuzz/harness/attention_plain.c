#include "fuzz/harness/attention_plain.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "fuzz/harness/plain/model.h"
#include "support/element.h"

igh_plain igh_plain_new(const igh_exact *exact, igh_pass pass) {
  igh_plain plain = {0};
  for (int operand = igh_first_output(pass); operand < igh_outputs_end(pass); operand++) {
    const igh_tensor *tensor = &exact->run->tensors[operand];
    plain.values[operand] = igh_first_values(exact->run, operand);
    plain.floors[operand] = igh_calloc(tensor->count, sizeof(double));
    plain.rms_floors[operand] = igh_calloc(tensor->count, sizeof(double));
  }
  ig_dtype dtype = exact->run->c.dtype;
  model m = {.exact = exact,
             .plain = &plain,
             .dtype = dtype,
             .rounding = igh_epsilon(dtype) / 2,
             .underflow = fmax(igh_tiniest(dtype) / 2, FLT_MIN)};
  if (pass == IGH_FORWARD) {
    igh_plain_forward(&m);
  } else {
    igh_plain_backward(&m);
  }
  return plain;
}

void igh_plain_free(igh_plain *plain) {
  for (int operand = 0; operand < IGH_OPERANDS; operand++) {
    free(plain->values[operand]);
    free(plain->floors[operand]);
    free(plain->rms_floors[operand]);
  }
}
