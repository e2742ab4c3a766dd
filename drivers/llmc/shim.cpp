#include "shim.h"

#include <algorithm>
#include <cinttypes>

#include "runtime.h"

namespace isograd_llmc {
namespace {

constexpr ig_dtype kDtype = ISOGRAD_LLMC_DTYPE;

ig_context context_on(cudaStream_t stream) {
  ig_context context = {sizeof context};
  context.stream = stream;
  return context;
}

/* Part 0, 1 or 2 of a (B, T, 3, NH, HS) buffer. `heads` has the shape of a part. */
ig_tensor part_of(floatX *qkv, int part, ig_tensor heads) {
  heads.data = qkv == nullptr ? nullptr : qkv + part * heads.strides[1];
  heads.strides[0] *= 3;
  heads.strides[1] *= 3;
  return heads;
}

ig_attention describe(const char *caller, floatX *qkv, floatX *out, float *stats, int B, int T,
                      int NH, int C) {
  if (NH <= 0 || C % NH != 0) {
    fail(caller, "C is %d and NH is %d; expected a positive NH that divides C", C, NH);
  }
  ig_attention attention = {sizeof attention};
  attention.mask = IG_MASK_CAUSAL;
  attention.o = ig_tensor4(out, kDtype, B, T, NH, C / NH);
  attention.q = part_of(qkv, 0, attention.o);
  attention.k = part_of(qkv, 1, attention.o);
  attention.v = part_of(qkv, 2, attention.o);
  if (stats != nullptr) attention.lse = ig_tensor3(stats, IG_F32, B, NH, T);
  return attention;
}

/* llm.c does not pass its vocabulary's size. Rows past the greatest token get nothing, and a row's
 * bits do not depend on how many others there are. */
int64_t count_rows_in_use(const char *caller, const int *tokens, int64_t count) {
  if (tokens == nullptr) fail(caller, "inputs_cpu is null; expected the tokens in host memory");
  int greatest = 0;
  for (int64_t i = 0; i < count; i++) {
    if (tokens[i] < 0) {
      fail(caller, "inputs_cpu[%" PRId64 "] is %d; expected a token of 0 or more", i, tokens[i]);
    }
    greatest = std::max(greatest, tokens[i]);
  }
  return int64_t{greatest} + 1;
}

void scatter_add(const char *caller, const ig_rows &rows, cudaStream_t stream) {
  ig_context context = context_on(stream);
  require(caller, ig_scatter_add_workspace(&context, &rows, &context.workspace_bytes));
  lend_workspace(caller, &context);
  require(caller, ig_scatter_add(&context, &rows));
}

}  // namespace
}  // namespace isograd_llmc

using namespace isograd_llmc;

void attention_forward_cudnn(floatX *out, float *stats, floatX *inp, int B, int T, int NH, int C,
                             cudaStream_t stream) {
  const ig_attention attention = describe(__func__, inp, out, stats, B, T, NH, C);
  ig_context context = context_on(stream);
  require(__func__, ig_attention_forward_workspace(&context, &attention, &context.workspace_bytes));
  lend_workspace(__func__, &context);
  require(__func__, ig_attention_forward(&context, &attention));
}

void attention_backward_cudnn(floatX *dqkvr, floatX *dout, floatX *qkvr, floatX *o, float *stats,
                              int B, int T, int NH, int C, cudaStream_t stream) {
  if (stats == nullptr) fail(__func__, "stats is null; expected what the forward wrote there");
  const ig_attention attention = describe(__func__, qkvr, o, stats, B, T, NH, C);
  ig_attention_grads grads = {sizeof grads};
  grads.d_o = attention.o;
  grads.d_o.data = dout;
  grads.dq = part_of(dqkvr, 0, attention.o);
  grads.dk = part_of(dqkvr, 1, attention.o);
  grads.dv = part_of(dqkvr, 2, attention.o);
  ig_context context = context_on(stream);
  require(__func__,
          ig_attention_backward_workspace(&context, &attention, &grads, &context.workspace_bytes));
  lend_workspace(__func__, &context);
  require(__func__, ig_attention_backward(&context, &attention, &grads));
}

void isograd_encoder_backward(floatX *dwte, floatX *dwpe, floatX * /*scratch*/,
                              int * /*workload_indices*/, int4 * /*bucket_info*/,
                              const floatX *dout, const int *inp, const int *inputs_cpu, int B,
                              int T, int C, unsigned int seed, cudaStream_t stream) {
  if (B < 0 || T < 0) fail(__func__, "B is %d and T is %d; expected 0 or more", B, T);
  const int64_t count = int64_t{B} * T;
  ig_rows tokens = {sizeof tokens};
  tokens.table = ig_tensor2(dwte, kDtype, count_rows_in_use(__func__, inputs_cpu, count), C);
  tokens.ids = ig_tensor1(inp, IG_I32, count);
  tokens.values = ig_tensor2(dout, kDtype, count, C);
  tokens.stochastic_rounding = kDtype == IG_BF16;
  tokens.seed = seed;
  scatter_add(__func__, tokens, stream);

  /* Taken as one row of T * C, dwpe gets each sequence whole, and no positions need sorting. */
  ig_rows positions = tokens;
  positions.table = ig_tensor2(dwpe, kDtype, 1, int64_t{T} * C);
  positions.ids = ig_tensor1(device_zero(__func__, stream), IG_I32, B);
  positions.ids.strides[0] = 0;
  positions.values = ig_tensor2(dout, kDtype, B, int64_t{T} * C);
  positions.offset = 1;
  scatter_add(__func__, positions, stream);
}
