// ATen's operators for tensors that claim to be on CUDA. Most run on copies on the CPU.
#include <ATen/ATen.h>
#include <ATen/EmptyTensor.h>
#include <ATen/native/CPUFallback.h>
#include <ATen/native/Resize.h>
#include <c10/core/DeviceGuard.h>
#include <c10/util/ScopeExit.h>

#include "tests/cuda/stand_in/stand_in.h"

namespace tenter::stand_in {
namespace {

thread_local bool in_fallback = false;

void expect_ok(CUresult status) { TORCH_CHECK(status == CUDA_SUCCESS, "CUDA error ", status); }

at::Tensor on_host(const at::Tensor& tensor) {
  if (tensor.is_cpu()) return tensor;
  expect_ok(sticky_error(tensor.get_device()));
  return at::from_blob(const_cast<void*>(tensor.const_data_ptr()), tensor.sizes(), tensor.strides(),
                       at::dtype(tensor.dtype()));
}

void make_host_wait(const at::Tensor& tensor) {
  expect_ok(wait_for(tensor.get_device(), current_stream(tensor.get_device())));
}

at::Tensor empty(at::IntArrayRef sizes, std::optional<at::ScalarType> dtype,
                 std::optional<at::Layout> /*layout*/, std::optional<at::Device> device,
                 std::optional<bool> /*pinned*/, std::optional<at::MemoryFormat> format) {
  const c10::OptionalDeviceGuard on_device(device);
  return at::detail::empty_generic(sizes, c10::GetAllocator(at::kCUDA),
                                   c10::DispatchKeySet(c10::DispatchKey::CUDA),
                                   c10::dtype_or_default(dtype), format);
}

at::Tensor empty_strided(at::IntArrayRef sizes, at::IntArrayRef strides,
                         std::optional<at::ScalarType> dtype, std::optional<at::Layout> /*layout*/,
                         std::optional<at::Device> device, std::optional<bool> /*pinned*/) {
  const c10::OptionalDeviceGuard on_device(device);
  return at::detail::empty_strided_generic(sizes, strides, c10::GetAllocator(at::kCUDA),
                                           c10::DispatchKeySet(c10::DispatchKey::CUDA),
                                           c10::dtype_or_default(dtype));
}

const at::Tensor& resize(const at::Tensor& tensor, at::IntArrayRef sizes,
                         std::optional<at::MemoryFormat> format) {
  const c10::DeviceGuard on_device(tensor.device());
  return at::native::resize_(tensor, sizes, format);
}

at::Tensor& copy(at::Tensor& to, const at::Tensor& from, bool non_blocking) {
  if (!in_fallback && !non_blocking && to.is_cpu() != from.is_cpu()) {
    make_host_wait(to.is_cpu() ? from : to);
  }
  on_host(to).copy_(on_host(from));
  return to;
}

at::Tensor copy_and_resize(const at::Tensor& from, const at::Tensor& to) {
  on_host(to.sizes() == from.sizes() ? to : to.resize_(from.sizes())).copy_(on_host(from));
  return to;
}

void count_product(const at::Tensor& operand) {
  if (operand.scalar_type() != at::kFloat) return;
  const bool tf32 =
      !at::NoTF32Guard::should_disable_tf32() &&
      at::globalContext().float32Precision(at::Float32Backend::CUDA, at::Float32Op::MATMUL) ==
          at::Float32Precision::TF32;
  const std::scoped_lock lock(mutex());
  ++(tf32 ? log().tf32_products : log().float32_products);
}

// As on a GPU, only a single number or an index may come from the CPU.
at::Tensor first_on_device(const c10::OperatorHandle& op, const torch::jit::Stack& stack) {
  at::Tensor first;
  for (const c10::IValue& value : torch::jit::last(stack, op.schema().arguments().size())) {
    if (!value.isTensor() || !value.toTensor().defined()) continue;
    const at::Tensor& tensor = value.toTensor();
    if (tensor.is_cpu() && tensor.dim() == 0) continue;
    if (!first.defined()) first = tensor;
    TORCH_CHECK(tensor.device() == first.device(), op.schema().name(),
                " expected all tensors on one device, but got ", first.device(), " and ",
                tensor.device());
  }
  return first;
}

void fallback(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const std::string& name = op.schema().name();
  const at::Tensor first = first_on_device(op, *stack);
  if (name == "aten::mm" || name == "aten::addmm") count_product(first);
  for (const char* reads : {"_local_scalar_dense", "equal", "nonzero", "masked_select"}) {
    if (name == std::string("aten::") + reads) make_host_wait(first);
  }
  const bool outer = std::exchange(in_fallback, true);
  const auto restore = c10::make_scope_exit([&] { in_fallback = outer; });
  at::native::cpu_fallback(op, stack, /*error_on_views=*/true);
}

}  // namespace

// NOLINTBEGIN(bugprone-throwing-static-initialization)
TORCH_LIBRARY_IMPL(aten, CUDA, library) {
  library.impl("empty.memory_format", empty);
  library.impl("empty_strided", empty_strided);
  library.impl("resize_", resize);
  library.impl("copy_", copy);
  library.impl("_copy_from_and_resize", copy_and_resize);
  library.impl("as_strided", at::native::as_strided_tensorimpl);
  library.impl("view", at::native::view);
  library.impl("_reshape_alias", at::native::_reshape_alias);
}

TORCH_LIBRARY_IMPL(_, CUDA, library) {
  library.fallback(torch::CppFunction::makeFromBoxedFunction<&fallback>());
}
// NOLINTEND(bugprone-throwing-static-initialization)

}  // namespace tenter::stand_in
