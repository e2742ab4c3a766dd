// The orders of attention's axes, and the results that follow from them.
#ifndef IG_DRIVERS_PYTORCH_BINDING_LAYOUT_H
#define IG_DRIVERS_PYTORCH_BINDING_LAYOUT_H

#include <utility>

#include "call.h"

namespace isograd {

// A heads-first tensor is [batch, heads, seq, dim]. attention_ops.py has the same three orders.
class Layout {
 public:
  enum Order : int64_t { kSeqFirst, kHeadsFirst, kHeadsFirstInputs };

  explicit Layout(int64_t order)
      : heads_first_operands_(order != kSeqFirst), heads_first_result_(order == kHeadsFirst) {}

  // These give the library's order: for Q, K, V and their gradients, and for O and its gradient.
  ig_tensor operand(ig_tensor tensor) const {
    return heads_first_operands_ ? transposed(tensor) : tensor;
  }
  ig_tensor result(ig_tensor tensor) const {
    return heads_first_result_ ? transposed(tensor) : tensor;
  }

  // It also sets attention.o.
  Tensor add_output(const Call &call, const Tensor &q, ig_attention &attention) const {
    const auto [batch, rows, heads, dim] = attention.q.shape;
    const int64_t dim_v = attention.v.shape[3];
    Tensor o = heads_first_result_
                   ? call.empty({batch, heads, rows, dim_v}, q.scalar_type(), is_transposed(q))
                   : call.empty({batch, rows, heads, dim_v}, q.scalar_type());
    attention.o = result(call.output("o", o));
    return o;
  }

  Tensor new_gradient(const Call &call, const Tensor &of) const {
    return call.empty(of.sizes(), of.scalar_type(), heads_first_operands_ && is_transposed(of));
  }

 private:
  static ig_tensor transposed(ig_tensor tensor) {
    if (tensor.ndim != kMostAxes) return tensor;
    std::swap(tensor.shape[1], tensor.shape[2]);
    std::swap(tensor.strides[1], tensor.strides[2]);
    return tensor;
  }

  // A heads-first tensor is often a view of a seq-first one. Results that lie likewise save a copy.
  static bool is_transposed(const Tensor &tensor) {
    return tensor.dim() == kMostAxes && tensor.stride(1) < tensor.stride(2);
  }

  bool heads_first_operands_, heads_first_result_;
};

// It also sets attention.lse.
inline Tensor add_lse(const Call &call, const Tensor &q, ig_attention &attention) {
  const auto [batch, rows, heads, dim] = attention.q.shape;
  Tensor lse = call.empty({batch, heads, rows}, wide_type(q));
  attention.lse = call.output("lse", lse);
  return lse;
}

}  // namespace isograd

#endif
