#include "call.h"

#include <dlfcn.h>
#include <torch/csrc/stable/ops.h>

#include <algorithm>
#include <stdexcept>
#include <utility>

namespace isograd {
namespace {

std::string name_of(const torch::stable::Device &device) {
  if (device.is_cuda()) return "cuda:" + std::to_string(device.index());
  return device.is_cpu() ? "cpu" : "another device";
}

std::string name_of(ScalarType type) {
  switch (type) {
    case ScalarType::Bool:
      return "torch.bool";
    case ScalarType::Char:
      return "torch.int8";
    case ScalarType::Short:
      return "torch.int16";
    default:
      return toString(type);
  }
}

ig_dtype dtype_of(const char *name, ScalarType type) {
  switch (type) {
    case ScalarType::Float:
      return IG_F32;
    case ScalarType::Half:
      return IG_F16;
    case ScalarType::BFloat16:
      return IG_BF16;
    case ScalarType::Double:
      return IG_F64;
    case ScalarType::Int:
      return IG_I32;
    case ScalarType::Long:
      return IG_I64;
    case ScalarType::Byte:
      return IG_U8;
    default:
      fail(Error::kValue,
           std::string("isograd: ") + name + " is " + name_of(type) + ", which no call takes");
  }
}

// Linking to this function would tie the wheel to PyTorch's CUDA builds.
void *current_stream(int32_t device) {
  using Getter = AOTITorchError (*)(int32_t, void **);
  static const auto get = reinterpret_cast<Getter>(
      dlsym(dlopen("libtorch_cuda.so", RTLD_LAZY), "aoti_torch_get_current_cuda_stream"));
  void *stream = nullptr;
  if (get == nullptr || get(device, &stream) != AOTI_TORCH_SUCCESS)
    throw std::runtime_error("isograd: PyTorch did not give its current CUDA stream");
  return stream;
}

// The first value on the stack is the op's result, if it has one.
template <class... Values>
StableIValue dispatch(const char *name, const char *overload, const Values &...values) {
  std::array<StableIValue, sizeof...(values)> stack{boxed(values)...};
  TORCH_ERROR_CODE_CHECK(torch_call_dispatcher(name, overload, stack.data(), TORCH_ABI_VERSION));
  return stack[0];
}

}  // namespace

void fail(Error error, const std::string &message) {
  if (error == Error::kValue) throw std::invalid_argument(message + " [ValueError]");
  if (error == Error::kIndex) throw std::out_of_range(message + " [IndexError]");
  throw std::runtime_error(
      message + (error == Error::kOutOfMemory ? " [OutOfMemoryError]" : " [NotImplementedError]"));
}

ScalarType wide_type(const Tensor &tensor) {
  return tensor.scalar_type() == ScalarType::Double ? ScalarType::Double : ScalarType::Float;
}

Call::Call(const Tensor &first)
    : device_(first.device()), context_{.size = sizeof context_, .backend = IG_CPU} {
  if (!device_.is_cuda()) return;
  guard_.emplace(device_.index());
  context_.backend = IG_CUDA;
  context_.stream = current_stream(device_.index());
}

ig_tensor Call::describe(const char *name, const Tensor &tensor, const void *data,
                         ScalarType type) const {
  if (const auto device = tensor.device(); device != device_)
    fail(Error::kValue, std::string("isograd: ") + name + " is on " + name_of(device) +
                            "; expected " + name_of(device_));
  const auto axes = static_cast<int32_t>(tensor.dim());
  // The library would take a tensor without axes for an absent one.
  if (axes < 1 || axes > kMostAxes)
    fail(Error::kValue, std::string("isograd: ") + name + " has " + std::to_string(axes) +
                            " axes; no call takes that");
  ig_tensor view{.data = const_cast<void *>(data), .dtype = dtype_of(name, type), .ndim = axes};
  std::copy_n(tensor.sizes().data(), axes, view.shape);
  std::copy_n(tensor.strides().data(), axes, view.strides);
  return view;
}

ig_tensor Call::input(const char *name, const Tensor &tensor) const {
  return describe(name, tensor, tensor.const_data_ptr(), tensor.scalar_type());
}

ig_tensor Call::input(const char *name, const Optional &tensor) const {
  return tensor ? input(name, *tensor) : ig_tensor{};
}

ig_tensor Call::mask(const char *name, const Optional &tensor) const {
  if (!tensor || tensor->scalar_type() != ScalarType::Bool) return input(name, tensor);
  return describe(name, *tensor, tensor->const_data_ptr(), ScalarType::Byte);
}

ig_tensor Call::output(const char *name, const Tensor &tensor) const {
  return describe(name, tensor, tensor.mutable_data_ptr(), tensor.scalar_type());
}

Tensor Call::empty(torch::headeronly::IntHeaderOnlyArrayRef shape, ScalarType type,
                   bool transpose) const {
  std::array<size_t, kMostAxes> order{0, 1, 2, 3};
  if (transpose) std::swap(order[1], order[2]);
  std::array<int64_t, kMostAxes> strides{};
  int64_t stride = 1;
  for (size_t place = shape.size(); place-- > 0;) {
    strides.at(order.at(place)) = stride;
    stride *= std::max<int64_t>(shape.at(order.at(place)), 1);
  }
  AtenTensorHandle handle = nullptr;
  if (aoti_torch_empty_strided(static_cast<int64_t>(shape.size()), shape.data(), strides.data(),
                               static_cast<int32_t>(boxed(type)),
                               static_cast<int32_t>(boxed(device_.type())), device_.index(),
                               &handle) != AOTI_TORCH_SUCCESS)
    // Tools that search for a batch size look for the first words.
    fail(Error::kOutOfMemory, std::string(device_.is_cuda() ? "CUDA out of memory. " : "") +
                                  "isograd could not allocate a result or a workspace");
  return Tensor(handle);
}

void Call::require(ig_status status) {
  if (status == IG_OK) return;
  const std::string message = std::string("isograd: ") + ig_last_error();
  if (status == IG_INVALID_ARGUMENT) fail(Error::kValue, message);
  if (status == IG_UNSUPPORTED) fail(Error::kNotImplemented, message);
  throw std::runtime_error(message);
}

void Call::allocate_workspace() {
  if (context_.workspace_bytes == 0) return;
  workspace_ = empty({static_cast<int64_t>(context_.workspace_bytes)}, ScalarType::Byte);
  context_.workspace = workspace_->mutable_data_ptr();
}

void Call::watch_faults() {
  faults_ = empty({1}, ScalarType::Int);
  torch::stable::zero_(*faults_);
  context_.faults = static_cast<uint32_t *>(faults_->mutable_data_ptr());
}

void Call::check_faults(Error error, const std::string &message) const {
  if (!faults_) return;
  if (!device_.is_cuda()) {
    if (*context_.faults != 0) fail(error, message);
    return;
  }
  // As for PyTorch's own indices: reading the word here would stall the stream.
  StableIValue is_clean = dispatch("aten::logical_not", "", *faults_);
  dispatch("aten::_assert_async", "msg", Stack(&is_clean).take<Tensor>(), message);
}

}  // namespace isograd
