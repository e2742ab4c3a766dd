#include "tests/reference/trial.h"

#include <stdlib.h>
#include <string.h>

#include "fuzz/harness/tensor.h"
#include "support/memory.h"

typedef struct block {
  struct block *previous;
  double data[];
} block;

static block *blocks;
static igh_random generator = {1};

void free_tensors(void) {
  while (blocks != NULL) {
    block *last = blocks;
    blocks = last->previous;
    free(last);
  }
}

int64_t size_of(ig_tensor tensor) {
  int64_t count = tensor.ndim > 0;
  for (int axis = 0; axis < tensor.ndim; axis++) count *= tensor.shape[axis];
  return count;
}

static size_t bytes_of(ig_tensor tensor) {
  return (size_t)size_of(tensor) * igh_dtype_bytes(tensor.dtype);
}

double get(ig_tensor tensor, int64_t index) { return igh_load(tensor.dtype, tensor.data, index); }

void set(ig_tensor tensor, int64_t index, double value) {
  igh_store(tensor.dtype, tensor.data, index, value);
}

ig_tensor blank(ig_tensor like) {
  if (like.ndim == 0) return like;
  block *fresh = igh_calloc(1, sizeof(block) + bytes_of(like));
  fresh->previous = blocks;
  blocks = fresh;
  like.data = memset(fresh->data, IGH_POISON, bytes_of(like));
  return like;
}

ig_tensor filled(ig_tensor like, double value) {
  const ig_tensor tensor = blank(like);
  for (int64_t i = size_of(like) - 1; i >= 0; i--) set(tensor, i, value);
  return tensor;
}

ig_tensor listed(ig_tensor like, const double *values, int64_t count) {
  cr_assert_eq(size_of(like), count);
  const ig_tensor tensor = blank(like);
  for (int64_t i = 0; i < count; i++) set(tensor, i, values[i]);
  return tensor;
}

ig_tensor noise(ig_tensor like) {
  const ig_tensor tensor = blank(like);
  for (int64_t i = 0; i < size_of(like); i++) set(tensor, i, igh_random_normal(&generator));
  return tensor;
}

ig_tensor copy_of(ig_tensor like) {
  const ig_tensor tensor = blank(like);
  if (like.ndim > 0) memcpy(tensor.data, like.data, bytes_of(like));
  return tensor;
}

ig_tensor integers(ig_dtype dtype, const int64_t *values, int64_t count) {
  const ig_tensor tensor = blank(ig_tensor1(NULL, dtype, count));
  if (dtype == IG_I64) memcpy(tensor.data, values, bytes_of(tensor));
  for (int64_t i = 0; i < count && dtype != IG_I64; i++) set(tensor, i, (double)values[i]);
  return tensor;
}

void keep_rows(ig_tensor *tensor, int64_t first, int64_t count) {
  tensor->data = (double *)tensor->data + first * tensor->strides[1];
  tensor->shape[1] = count;
}

bool same_bits(ig_tensor a, ig_tensor b) {
  return bytes_of(a) == bytes_of(b) && (a.ndim == 0 || memcmp(a.data, b.data, bytes_of(a)) == 0);
}

bool near(double got, double wanted) {
  return got == wanted || (isfinite(wanted) && fabs(got - wanted) <= 1e-13 * (1 + fabs(wanted)));
}

void expect_values(ig_tensor tensor, const double *wanted, int64_t count) {
  expect_near(tensor, ig_tensor1(wanted, IG_F64, count));
}

void expect_near(ig_tensor got, ig_tensor wanted) {
  cr_assert_eq(size_of(got), size_of(wanted));
  for (int64_t i = 0; i < size_of(got); i++) {
    cr_assert(near(get(got, i), get(wanted, i)), "element %ld is %.17g, not %.17g", i, get(got, i),
              get(wanted, i));
  }
}

ig_tensor *output_of(trial *t, int index) {
  ig_tensor *outputs[OUTPUTS] = {&t->args.o,   &t->args.lse, &t->args.max_logit, &t->grads.dq,
                                 &t->grads.dk, &t->grads.dv, &t->grads.d_sink,   &t->grads.d_bias};
  return outputs[index];
}

bool same_outputs(trial a, trial b) {
  for (int i = 0; i < OUTPUTS; i++) {
    if (!same_bits(*output_of(&a, i), *output_of(&b, i))) return false;
  }
  return true;
}

trial renewed(trial t) {
  for (int i = 0; i < OUTPUTS; i++) *output_of(&t, i) = blank(*output_of(&t, i));
  return t;
}

trial new_trial(sizes n) {
  const ig_tensor q = noise(ig_tensor4(NULL, IG_F64, n.batch, n.seq_q, n.heads_q, n.dim));
  const ig_tensor k = noise(ig_tensor4(NULL, IG_F64, n.batch, n.seq_k, n.heads_k, n.dim));
  const ig_tensor v = noise(ig_tensor4(NULL, IG_F64, n.batch, n.seq_k, n.heads_k, n.dim_v));
  const ig_tensor d_o = noise(ig_tensor4(NULL, IG_F64, n.batch, n.seq_q, n.heads_q, n.dim_v));
  const ig_tensor lse = ig_tensor3(NULL, IG_F64, n.batch, n.heads_q, n.seq_q);
  return renewed(
      (trial){{.size = sizeof(ig_attention),
               .q = q,
               .k = k,
               .v = v,
               .o = d_o,
               .lse = lse,
               .max_logit = lse},
              {.size = sizeof(ig_attention_grads), .d_o = d_o, .dq = q, .dk = k, .dv = v}});
}

trial weights_trial(int64_t seq_q, int64_t seq_k) {
  trial t = new_trial((sizes){1, seq_q, seq_k, 1, 1, 1, seq_k});
  t.args.q = filled(t.args.q, 0);
  t.args.v = filled(t.args.v, 0);
  for (int64_t j = 0; j < seq_k; j++) set(t.args.v, j * seq_k + j, 1);
  return t;
}

#define MUST(call)                                    \
  do {                                                \
    const ig_status must = (call);                    \
    cr_assert_eq(must, IG_OK, "%s", ig_last_error()); \
  } while (0)

static ig_context cpu(uint32_t *faults) {
  return (ig_context){.size = sizeof(ig_context), .backend = IG_CPU, .faults = faults};
}

/* Dirty, misaligned and of the exact size. */
static void give_workspace(ig_context *context) {
  const ig_tensor bytes = blank(ig_tensor1(NULL, IG_U8, (int64_t)context->workspace_bytes + 1));
  context->workspace = (char *)bytes.data + 1;
}

uint32_t forward(const trial *t) {
  uint32_t faults = 0;
  ig_context context = cpu(&faults);
  MUST(ig_attention_forward_workspace(&context, &t->args, &context.workspace_bytes));
  give_workspace(&context);
  MUST(ig_attention_forward(&context, &t->args));
  return faults;
}

uint32_t backward(const trial *t) {
  uint32_t faults = 0;
  ig_context context = cpu(&faults);
  MUST(ig_attention_backward_workspace(&context, &t->args, &t->grads, &context.workspace_bytes));
  give_workspace(&context);
  MUST(ig_attention_backward(&context, &t->args, &t->grads));
  return faults;
}

uint32_t both_passes(const trial *t) {
  const uint32_t faults = forward(t);
  cr_assert_eq(backward(t), faults);
  return faults;
}

uint32_t gather(ig_rows rows) {
  uint32_t faults = 0;
  const ig_context context = cpu(&faults);
  rows.size = sizeof rows;
  MUST(ig_gather(&context, &rows));
  return faults;
}

uint32_t scatter_add(ig_rows rows) {
  uint32_t faults = 0;
  ig_context context = cpu(&faults);
  rows.size = sizeof rows;
  MUST(ig_scatter_add_workspace(&context, &rows, &context.workspace_bytes));
  give_workspace(&context);
  MUST(ig_scatter_add(&context, &rows));
  return faults;
}

ig_tensor dropout_mask(const trial *t) {
  const ig_context context = cpu(NULL);
  const int64_t *q = t->args.q.shape;
  const ig_tensor keep = blank(ig_tensor4(NULL, IG_U8, q[0], q[2], q[1], t->args.k.shape[1]));
  MUST(ig_attention_dropout_mask(&context, &t->args, &keep));
  return keep;
}
