/* Stands for another release. It passes calls on to the real library, but for three changes. */
#define _GNU_SOURCE
#include <dlfcn.h>

#include "isograd.h"

#define REAL(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))

int ig_version(void) { return REAL(ig_version)(); }

/* One bit of one output is flipped. */
ig_status ig_gather(const ig_context *context, const ig_rows *rows) {
  const ig_status status = REAL(ig_gather)(context, rows);
  const ig_tensor *values = &rows->values;
  if (context->backend == IG_CPU && values->shape[0] && values->shape[1]) {
    *(unsigned char *)values->data ^= 1;
  }
  return status;
}

/* The kernels' backward has another scale, and their forward is as it was. */
ig_status ig_attention_backward(const ig_context *context, const ig_attention *attention,
                                const ig_attention_grads *grads) {
  ig_attention altered = *attention;
  if (context->backend != IG_CPU) altered.scale = 0.0123F;
  return REAL(ig_attention_backward)(context, &altered, grads);
}

/* Every merge is refused. */
ig_status ig_attention_merge(const ig_context *context, const ig_merge *merge) {
  (void)merge;
  return REAL(ig_attention_merge)(context, NULL);
}
