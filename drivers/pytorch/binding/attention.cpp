// The attention ops. attention_ops.py says what their arguments mean, and gives them gradients.
#include <algorithm>
#include <string>
#include <vector>

#include "call.h"
#include "layout.h"

namespace isograd {
namespace {

#define PROBLEM_SCHEMA                                                                         \
  "Tensor q, Tensor k, Tensor v, Tensor? sink, Tensor? bias, Tensor? alibi, Tensor? visible, " \
  "Tensor? cu_seqlens_q, Tensor? cu_seqlens_k, Tensor? rng, SymInt max_seqlen_q, "             \
  "SymInt max_seqlen_k, SymInt window_left, SymInt window_right, float scale, float softcap, " \
  "float dropout"

struct Problem {
  Stack &stack;
  Tensor q = stack.take<Tensor>(), k = stack.take<Tensor>(), v = stack.take<Tensor>();
  Optional sink = stack.take<Optional>(), bias = stack.take<Optional>();
  Optional alibi = stack.take<Optional>(), visible = stack.take<Optional>();
  Optional cu_seqlens_q = stack.take<Optional>(), cu_seqlens_k = stack.take<Optional>();
  Optional rng = stack.take<Optional>();
  int64_t max_seqlen_q = stack.take<int64_t>(), max_seqlen_k = stack.take<int64_t>();
  int64_t window_left = stack.take<int64_t>(), window_right = stack.take<int64_t>();
  double scale = stack.take<double>(), softcap = stack.take<double>();
  double dropout = stack.take<double>();
};

// These end every schema, with defaults, so that graphs of earlier releases still load.
#define STORAGE_SCHEMA                                                                    \
  "int layout=0, bool top_left=False, bool trusted=False, SymInt block_q=0, "             \
  "SymInt block_k=0, SymInt batch_start=0, SymInt head_start=0, Tensor? seqlens_k=None, " \
  "Tensor? left_pad_q=None, Tensor? left_pad_k=None, Tensor? key_ranges=None, "           \
  "Tensor? page_table=None, Tensor? key_ids=None, bool v_in_k=False"

struct Storage {
  Stack &stack;
  Layout layout{stack.take<int64_t>()};
  bool top_left = stack.take<bool>(), trusted = stack.take<bool>();
  int64_t block_q = stack.take<int64_t>(), block_k = stack.take<int64_t>();
  int64_t batch_start = stack.take<int64_t>(), head_start = stack.take<int64_t>();
  Optional seqlens_k = stack.take<Optional>();
  Optional left_pad_q = stack.take<Optional>(), left_pad_k = stack.take<Optional>();
  Optional key_ranges = stack.take<Optional>(), page_table = stack.take<Optional>();
  Optional key_ids = stack.take<Optional>();
  bool v_in_k = stack.take<bool>();
};

// Without a size, the mask has an element for each score, and an axis of 1 stands for all.
int32_t block_size(int64_t given, int64_t blocks) {
  if (given != 0) return static_cast<int32_t>(std::clamp<int64_t>(given, INT32_MIN, INT32_MAX));
  return blocks == 1 ? INT32_MAX : 1;
}

// A compiler may move V away from K, so the view is made here, and only V's width is read.
ig_tensor first_columns(ig_tensor tensor, int64_t columns) {
  if (columns > tensor.shape[3])
    fail(Error::kValue, "isograd: v has " + std::to_string(columns) +
                            " columns; expected at most k's " + std::to_string(tensor.shape[3]));
  tensor.shape[3] = columns;
  return tensor;
}

ig_attention describe(const Call &call, const Problem &problem, const Storage &storage) {
  ig_attention attention{
      .size = sizeof attention,
      .q = storage.layout.operand(call.input("q", problem.q)),
      .k = storage.layout.operand(call.input("k", problem.k)),
      .v = storage.layout.operand(call.input("v", problem.v)),
      .scale = problem.scale,
      .softcap = problem.softcap,
      .align = storage.top_left ? IG_ALIGN_TOP_LEFT : IG_ALIGN_BOTTOM_RIGHT,
      .block_mask = call.mask("mask", problem.visible),
      .sink = call.input("sink", problem.sink),
      .bias = call.input("bias", problem.bias),
      .alibi = call.input("alibi", problem.alibi),
      .cu_seqlens_q = call.input("cu_seqlens_q", problem.cu_seqlens_q),
      .cu_seqlens_k = call.input("cu_seqlens_k", problem.cu_seqlens_k),
      .max_seqlen_q = problem.max_seqlen_q,
      .max_seqlen_k = problem.max_seqlen_k,
      .seqlens_k = call.input("seqlens_k", storage.seqlens_k),
      .dropout = problem.dropout,
      .rng = call.input("rng", problem.rng),
      .batch_start = storage.batch_start,
      .head_start = storage.head_start,
      .page_table = call.input("page_table", storage.page_table),
      .left_pad_q = call.input("left_pad_q", storage.left_pad_q),
      .left_pad_k = call.input("left_pad_k", storage.left_pad_k),
      .key_ranges = call.input("key_ranges", storage.key_ranges),
      .key_ids = call.input("key_ids", storage.key_ids),
  };
  if (storage.v_in_k) attention.v = first_columns(attention.k, attention.v.shape[3]);
  if (problem.visible) {
    attention.block_q = block_size(storage.block_q, attention.block_mask.shape[2]);
    attention.block_k = block_size(storage.block_k, attention.block_mask.shape[3]);
  }
  if (problem.window_left == -1 && problem.window_right == 0) {
    attention.mask = IG_MASK_CAUSAL;
  } else if (problem.window_left != -1 || problem.window_right != -1) {
    attention.mask = IG_MASK_WINDOW;
    attention.window_left = problem.window_left;
    attention.window_right = problem.window_right;
  }
  return attention;
}

// What the kernels may find wrong with the caller's data. It is empty if nothing can be.
std::string possible_faults(const Problem &problem, const Storage &storage) {
  if (storage.trusted) return {};
  std::string faults;
  if (storage.seqlens_k || storage.left_pad_q || storage.left_pad_k) {
    faults =
        "a sequence's length or left padding does not fit its room, or block_table or "
        "cache_batch_idx names a place outside the cache";
  } else if (problem.cu_seqlens_q) {
    faults =
        "cu_seqlens_q and cu_seqlens_k must not be negative, decrease, pass the last row, or hold "
        "a sequence longer than max_seqlen_q or max_seqlen_k";
  }
  if (!storage.key_ids) return faults;
  return "key_ids names a key past the end of its sequence" +
         (faults.empty() ? "" : ", or else " + faults);
}

template <bool kGivesWeights>
void forward(StableIValue *values, uint64_t /*arguments*/, uint64_t /*results*/) {
  Stack stack(values);
  const Problem problem{stack};
  const Storage storage{stack};
  Call call(problem.q);
  ig_attention attention = describe(call, problem, storage);
  const Tensor o = storage.layout.add_output(call, problem.q, attention);
  const Tensor lse = add_lse(call, problem.q, attention);
  Optional weights;
  if (kGivesWeights) {
    if (!storage.key_ids) fail(Error::kValue, "isograd: key weights need key_ids");
    weights = call.empty(storage.key_ids->sizes(), wide_type(problem.q));
    attention.key_weights = call.output("key_weights", *weights);
  }

  const std::string faults = possible_faults(problem, storage);
  if (!faults.empty()) call.watch_faults();
  call.run_with_workspace(ig_attention_forward_workspace, ig_attention_forward, attention);
  if (!faults.empty()) call.check_faults(Error::kValue, "isograd: " + faults);
  values[0] = boxed(o);
  values[1] = boxed(lse);
  if (weights) values[2] = boxed(*weights);
}

void backward(StableIValue *values, uint64_t /*arguments*/, uint64_t /*results*/) {
  Stack stack(values);
  const Problem problem{stack};
  const auto o = stack.take<Tensor>();
  const auto lse = stack.take<Tensor>();
  const auto d_o = stack.take<Tensor>();
  const auto d_lse = stack.take<Optional>();
  auto wanted = stack.take<std::vector<bool>>();
  const Storage storage{stack};
  Call call(problem.q);
  ig_attention attention = describe(call, problem, storage);
  attention.o = storage.layout.result(call.input("o", o));
  attention.lse = call.input("lse", lse);

  std::vector<Tensor> gradients;
  wanted.resize(5);
  if (storage.v_in_k) wanted[2] = false;
  const auto gradient = [&](size_t place, const Optional &of, bool is_operand) {
    if (!wanted[place] || !of) return ig_tensor{};
    gradients.push_back(is_operand ? storage.layout.new_gradient(call, *of)
                                   : call.empty(of->sizes(), of->scalar_type()));
    const ig_tensor view = call.output("a gradient", gradients.back());
    return is_operand ? storage.layout.operand(view) : view;
  };
  ig_attention_grads grads{
      .size = sizeof grads,
      .d_o = storage.layout.result(call.input("d_o", d_o)),
      .d_lse = call.input("d_lse", d_lse),
      .dq = gradient(0, problem.q, true),
      .dk = gradient(1, problem.k, true),
      .dv = gradient(2, problem.v, true),
      .d_sink = gradient(3, problem.sink, false),
      .d_bias = gradient(4, problem.bias, false),
  };
  if (storage.v_in_k && wanted[1]) grads.dv = first_columns(grads.dk, attention.v.shape[3]);
  call.run_with_workspace(ig_attention_backward_workspace, ig_attention_backward, attention, grads);
  values[0] = boxed(gradients);
}

void dropout_mask(StableIValue *values, uint64_t /*arguments*/, uint64_t /*results*/) {
  Stack stack(values);
  const Problem problem{stack};
  const Storage storage{stack};
  Call call(problem.q);
  const ig_attention attention = describe(call, problem, storage);
  const auto [batch, rows, heads, dim] = attention.q.shape;
  const int64_t pages = storage.page_table ? attention.page_table.shape[1] : 1;
  const Tensor keep =
      call.empty({problem.cu_seqlens_q ? attention.cu_seqlens_q.shape[0] - 1 : batch, heads,
                  problem.max_seqlen_q != 0 ? problem.max_seqlen_q : rows,
                  problem.max_seqlen_k != 0 ? problem.max_seqlen_k : pages * attention.k.shape[1]},
                 ScalarType::Byte);
  call.run(ig_attention_dropout_mask, attention, call.output("keep", keep));
  values[0] = boxed(keep);
}

template <class Library>
void add_kernels(Library &library) {
  library.impl("attention", forward<false>);
  library.impl("attention_with_weights", forward<true>);
  library.impl("attention_backward", backward);
  library.impl("attention_dropout_mask", dropout_mask);
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(isograd, library) {
  library.def("attention(" PROBLEM_SCHEMA ", " STORAGE_SCHEMA ") -> (Tensor, Tensor)");
  library.def("attention_with_weights(" PROBLEM_SCHEMA ", " STORAGE_SCHEMA
              ") -> (Tensor, Tensor, Tensor)");
  library.def("attention_backward(" PROBLEM_SCHEMA
              ", Tensor o, Tensor lse, Tensor d_o, Tensor? d_lse, bool[] wanted, " STORAGE_SCHEMA
              ") -> Tensor[]");
  library.def("attention_dropout_mask(" PROBLEM_SCHEMA ", " STORAGE_SCHEMA ") -> Tensor");
}

STABLE_TORCH_LIBRARY_IMPL(isograd, CPU, library) { add_kernels(library); }
STABLE_TORCH_LIBRARY_IMPL(isograd, CUDA, library) { add_kernels(library); }

}  // namespace isograd
