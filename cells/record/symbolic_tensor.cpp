#include "cells/record/symbolic_tensor.h"

#include "cells/record/interception.h"
#include "cells/record/tracer.h"

namespace tenter::record {
namespace {

// The overrides catch data(), which bypasses the dispatcher.
class SymbolicImpl final : public c10::TensorImpl {
 public:
  SymbolicImpl(at::ScalarType dtype, at::Device device)
      : TensorImpl(c10::DispatchKeySet(kRecordingKey), c10::scalarTypeToTypeMeta(dtype), device) {
    set_storage_access_should_throw();
  }

  c10::intrusive_ptr<TensorImpl> shallow_copy_and_detach(const c10::VariableVersion& /*version*/,
                                                         bool /*resizable*/) const override {
    return Interception::tracer().symbols().detach(this).unsafeReleaseIntrusivePtr();
  }

  c10::intrusive_ptr<TensorImpl> shallow_copy_and_detach(c10::VariableVersion&& version,
                                                         bool resizable) const override {
    return shallow_copy_and_detach(std::as_const(version), resizable);
  }
};

}  // namespace

at::Tensor make_symbolic_tensor(at::IntArrayRef sizes, at::IntArrayRef strides, int64_t offset,
                                at::ScalarType dtype, at::Device device) {
  auto impl = c10::make_intrusive<SymbolicImpl>(dtype, device);
  impl->set_sizes_and_strides(sizes, strides, offset);
  return at::Tensor(std::move(impl));
}

}  // namespace tenter::record
