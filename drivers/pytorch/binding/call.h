// Calls libisograd.so on PyTorch's tensors, stream and allocator, through PyTorch's stable ABI.
#ifndef IG_DRIVERS_PYTORCH_BINDING_CALL_H
#define IG_DRIVERS_PYTORCH_BINDING_CALL_H

#include <torch/csrc/stable/accelerator.h>
#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/tensor.h>

#include <array>
#include <cstdint>
#include <optional>
#include <string>

#include "isograd.h"

namespace isograd {

using torch::headeronly::ScalarType;
using torch::stable::Tensor;
using Optional = std::optional<Tensor>;

constexpr int kMostAxes = 4;

// An op's arguments, in its schema's order. A kernel takes them all before it can throw, since it
// owns them.
class Stack {
 public:
  explicit Stack(StableIValue *values) : next_(values) {}

  template <class Value>
  Value take() {
    return torch::stable::detail::to<Value>(*next_++);
  }

  template <class... Values>
  void skip() {
    (take<Values>(), ...);
  }

 private:
  StableIValue *next_;
};

template <class Value>
StableIValue boxed(const Value &value) {
  return torch::stable::detail::from(value);
}

// The type of an LSE, or of the gradient of weights.
ScalarType wide_type(const Tensor &tensor);

// An op cannot choose its Python exception. So a message ends with the name of the one that it
// means, which library.py then raises. In a compiled graph, PyTorch's own choice stands.
enum class Error { kValue, kIndex, kNotImplemented, kOutOfMemory };
[[noreturn]] void fail(Error error, const std::string &message);

// One call of the library, on the device of its first tensor.
class Call {
 public:
  explicit Call(const Tensor &first);

  // These make the checks that the library cannot.
  ig_tensor input(const char *name, const Tensor &tensor) const;
  ig_tensor input(const char *name, const Optional &tensor) const;
  ig_tensor mask(const char *name, const Optional &tensor) const;
  ig_tensor output(const char *name, const Tensor &tensor) const;

  // With `transpose`, the two middle axes of four lie in memory in the other order.
  Tensor empty(torch::headeronly::IntHeaderOnlyArrayRef shape, ScalarType type,
               bool transpose = false) const;

  template <class Function, class... Structs>
  void run(Function function, const Structs &...structs) {
    require(function(&context_, &structs...));
  }

  template <class Query, class Function, class... Structs>
  void run_with_workspace(Query query, Function function, const Structs &...structs) {
    require(query(&context_, &structs..., &context_.workspace_bytes));
    allocate_workspace();
    run(function, structs...);
  }

  // Bad lengths and ids are seen only by the kernels. Watch before the run, and check after it.
  void watch_faults();
  void check_faults(Error error, const std::string &message) const;

 private:
  static void require(ig_status status);
  ig_tensor describe(const char *name, const Tensor &tensor, const void *data,
                     ScalarType type) const;
  void allocate_workspace();

  torch::stable::Device device_;
  std::optional<torch::stable::accelerator::DeviceGuard> guard_;
  ig_context context_;
  Optional workspace_, faults_;
};

}  // namespace isograd

#endif
