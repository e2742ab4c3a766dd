// Attention with no option but a causal mask and a scale. plain.py says why it has ops of its own.
#include <vector>

#include "call.h"
#include "layout.h"

namespace isograd {
namespace {

// PyTorch's op has no argument for the order of the axes, and this dropout means nothing else.
constexpr double kSeqFirst = -1;

struct Operands {
  Stack &stack;
  Tensor q = stack.take<Tensor>(), k = stack.take<Tensor>(), v = stack.take<Tensor>();
};

Layout layout_of(bool heads_first) {
  return Layout(heads_first ? Layout::kHeadsFirst : Layout::kSeqFirst);
}

// Each order of the axes has its own functions' alignment: PyTorch's, or FlashAttention's.
ig_attention describe(const Call &call, const Operands &operands, bool heads_first, bool causal,
                      std::optional<double> scale) {
  const Layout layout = layout_of(heads_first);
  return {.size = sizeof(ig_attention),
          .q = layout.operand(call.input("q", operands.q)),
          .k = layout.operand(call.input("k", operands.k)),
          .v = layout.operand(call.input("v", operands.v)),
          .scale = scale.value_or(0),
          .mask = causal ? IG_MASK_CAUSAL : IG_MASK_NONE,
          .align = heads_first ? IG_ALIGN_TOP_LEFT : IG_ALIGN_BOTTOM_RIGHT};
}

Tensor attend(Call &call, const Tensor &q, bool heads_first, ig_attention attention) {
  Tensor o = layout_of(heads_first).add_output(call, q, attention);
  call.run_with_workspace(ig_attention_forward_workspace, ig_attention_forward, attention);
  return o;
}

void infer(StableIValue *values, uint64_t /*arguments*/, uint64_t /*results*/) {
  Stack stack(values);
  const Operands operands{stack};
  const auto heads_first = stack.take<bool>();
  const auto causal = stack.take<bool>();
  const auto scale = stack.take<std::optional<double>>();
  Call call(operands.q);
  const ig_attention attention = describe(call, operands, heads_first, causal, scale);
  values[0] = boxed(attend(call, operands.q, heads_first, attention));
}

void forward(StableIValue *values, uint64_t /*arguments*/, uint64_t results) {
  Stack stack(values);
  const Operands operands{stack};
  const auto bias = stack.take<Optional>();
  const auto dropout = stack.take<double>();
  const auto causal = stack.take<bool>();
  const auto gives_mask = stack.take<bool>();
  const auto scale = stack.take<std::optional<double>>();
  const bool heads_first = dropout != kSeqFirst;
  if (bias || (heads_first && dropout != 0) || gives_mask || scale == 0)
    fail(Error::kValue, "isograd: this op takes no bias, dropout or scale of 0");
  Call call(operands.q);
  ig_attention attention = describe(call, operands, heads_first, causal, scale);
  const Tensor lse = add_lse(call, operands.q, attention);
  values[0] = boxed(attend(call, operands.q, heads_first, attention));
  values[1] = boxed(lse);
  // The rest is for packed sequences and dropout: two lengths, amid tensors.
  for (uint64_t place = 2; place < results; place++)
    values[place] = place == 4 || place == 5 ? boxed(int64_t{0}) : boxed(Tensor());
}

void backward(StableIValue *values, uint64_t /*arguments*/, uint64_t /*results*/) {
  Stack stack(values);
  const auto d_o = stack.take<Tensor>();
  const Operands operands{stack};
  stack.skip<Tensor, std::vector<bool>>();
  const auto o = stack.take<Tensor>();
  const auto lse = stack.take<Tensor>();
  stack.skip<Tensor, Tensor, int64_t, int64_t>();
  const bool heads_first = stack.take<double>() != kSeqFirst;
  const auto causal = stack.take<bool>();
  stack.skip<Tensor, Tensor>();
  const auto scale = stack.take<std::optional<double>>();
  std::array<Tensor, 4> gradients;
  // Autograd's word for a gradient of zeros is a tensor that is not defined.
  if (d_o.defined()) {
    Call call(operands.q);
    const Layout layout = layout_of(heads_first);
    ig_attention attention = describe(call, operands, heads_first, causal, scale);
    attention.o = layout.result(call.input("o", o));
    attention.lse = call.input("lse", lse);
    const auto gradient = [&](size_t place, const Tensor &of) {
      gradients.at(place) = layout.new_gradient(call, of);
      return layout.operand(call.output("a gradient", gradients.at(place)));
    };
    const ig_attention_grads grads{.size = sizeof grads,
                                   .d_o = layout.result(call.input("d_o", d_o)),
                                   .dq = gradient(0, operands.q),
                                   .dk = gradient(1, operands.k),
                                   .dv = gradient(2, operands.v)};
    call.run_with_workspace(ig_attention_backward_workspace, ig_attention_backward, attention,
                            grads);
  }
  for (const Tensor &gradient : gradients) *values++ = boxed(gradient);
}

using Library = torch::stable::detail::StableLibrary;

struct FusedKernels {
  explicit FusedKernels(const char *key)
      : library(Library::Kind::IMPL, "aten", key, __FILE__, __LINE__) {
    library.impl("_scaled_dot_product_fused_attention_overrideable", forward);
    library.impl("_scaled_dot_product_fused_attention_overrideable_backward", backward);
  }

  Library library;
};

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(isograd, library) {
  library.def(
      "plain_inference(Tensor q, Tensor k, Tensor v, bool heads_first, bool causal, float? scale) "
      "-> Tensor");
}

STABLE_TORCH_LIBRARY_IMPL(isograd, CPU, library) { library.impl("plain_inference", infer); }
STABLE_TORCH_LIBRARY_IMPL(isograd, CUDA, library) { library.impl("plain_inference", infer); }

}  // namespace isograd

extern "C" __attribute__((visibility("default"))) void isograd_serve_fused_attention() {
  static const isograd::FusedKernels cpu("CPU");
  static const isograd::FusedKernels cuda("CUDA");
}
