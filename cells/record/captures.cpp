// The part of the tracer that brings real tensors, numbers and noise into the graph.
#include <ATen/Context.h>
#include <absl/hash/hash.h>

#include "cells/cuda/target.h"
#include "cells/record/symbolic_tensor.h"
#include "cells/record/tracer.h"

namespace tenter::record {

int Tracer::capture(const at::Tensor& real, ir::Role role, bool transposed) {
  const Unrecorded unrecorded;
  if (!is_plain(real) || real.device() != device_) {
    refuse(c10::str("the step uses a tensor that is not a plain strided one on ", device_,
                    ", or has a forward gradient"));
  }
  real_tensors_.freeze(real);
  note_real_tensor(real);
  // The step may go on to write to these through a pointer.
  const bool copy =
      !real.requires_grad() &&
      (is_borrowed(real) || (role != ir::Role::kWeight && real_tensors_.is_temporary(real)));
  const int slot = recording_.signature.add(
      {role, static_cast<int>(real.size(transposed ? 0 : -1)), transposed});
  if (!real.requires_grad()) untrained_slots_.push_back(slot);
  recording_.captured.resize(slot);
  recording_.captured.push_back(copy ? real.clone() : real);
  return slot;
}

ir::Expr Tracer::table(const at::Tensor& real) {
  const int width = checked_width(real.numel(), kMaxTable);
  const Unrecorded unrecorded;
  return builder_.source(ir::Op::kVector, width,
                         capture(real.dim() == 1 ? real : real.reshape(-1), ir::Role::kVector));
}

ir::Expr Tracer::read_real(const at::Tensor& real, const Shape& shape) {
  const bool is_bias =
      real.dim() == 1 && shape.batch.dim < shape.rank() - 1 && real.size(0) == shape.width();
  if (is_bias) return table(real);
  const Unrecorded unrecorded;
  // LibTorch lets such a number meet tensors on any device.
  if (real.dim() == 0 && real.is_cpu() && !real.requires_grad() && is_plain(real)) {
    note_work_on(real);
    return scalar(real.item<double>());
  }
  // Only where nobody can ask for the gradient of the expanded tensor itself.
  const bool may_shrink = !real.requires_grad() || real_tensors_.is_view(real);
  at::Tensor distinct = real;
  for (int64_t dim = 0; dim < real.dim() && may_shrink && is_strided(real); ++dim) {
    if (real.size(dim) > 1 && real.stride(dim) == 0) distinct = distinct.narrow(dim, 0, 1);
  }

  Shape own{at::DimVector(distinct.sizes())};
  const int64_t dim = shape.batch.dim - (shape.rank() - own.rank());
  ir::Expr value;
  if (shape.batch.dim == BatchAxis::kNone || dim < 0 || own.sizes[dim] == 1) {
    value = table(distinct);
  } else {
    own.sizes[dim] /= batch_;
    const int width = checked_width(own.width());
    const int64_t inner = shape.batch.inner * own.along(dim).inner;
    if (distinct.dim() != 2 || dim != 0 || inner != distinct.size(1)) {
      distinct = distinct.reshape({-1, batch_, inner}).transpose(0, 1).reshape({batch_, width});
    }
    value = builder_.source(ir::Op::kConstant, width, capture(distinct, ir::Role::kConstant));
  }
  if (value.width() == 1) return value;
  return builder_.view(value, Placement::dense(std::move(own)).map(shape.sizes));
}

ir::Expr Tracer::scalar(double value) {
  recording_.scalars.push_back(value);
  return builder_.source(ir::Op::kScalar, 1, static_cast<int>(recording_.scalars.size()) - 1);
}

int Tracer::weight(const at::Tensor& matrix, bool transposed) {
  checked_width(matrix.size(0));
  checked_width(matrix.size(1));
  if (!is_plain(matrix) || is_borrowed(matrix))
    return capture(matrix, ir::Role::kWeight, transposed);
  const std::pair identity(real_tensors_.identity_of(matrix), transposed);
  if (const auto known = weight_slots_.find(identity); known != weight_slots_.end()) {
    return known->second;
  }
  const int slot = capture(matrix, ir::Role::kWeight, transposed);
  return weight_slots_[identity] = slot;
}

ir::Expr Tracer::noise(int64_t width, Noise::Fill fill,
                       const std::optional<at::Generator>& generator) {
  const Unrecorded unrecorded;
  const at::Generator source = generator && generator->defined()
                                   ? *generator
                                   : at::globalContext().defaultGenerator(device_);
  if (options_.on_draw) options_.on_draw(source);
  // A generator cannot be read during a capture.
  const uint64_t seed = cuda::is_capturing(source.device()) ? 0 : source.current_seed();
  const int slot = recording_.signature.add({ir::Role::kInput, checked_width(width)});
  recording_.noise.push_back({slot, std::move(fill), source, seed});
  return builder_.source(ir::Op::kInput, checked_width(width), slot);
}

void Tracer::note_real_work(uint64_t part) {
  recording_.real_work = absl::HashOf(recording_.real_work, part);
}

void Tracer::note_work_on(const at::Tensor& real) {
  recording_.has_worked_on_weights |=
      !real.unsafeGetTensorImpl()->is_wrapped_number() && !real_tensors_.is_temporary(real);
}

// Two parameters may hold equal numbers, and still each has a gradient of its own.
void Tracer::note_real_tensor(const at::Tensor& tensor) {
  const bool is_trained = tensor.requires_grad() && tensor.is_leaf() && tensor.has_storage() &&
                          !real_tensors_.is_temporary(tensor) && !is_borrowed(tensor);
  note_real_work(is_trained ? reinterpret_cast<uintptr_t>(tensor.storage().unsafeGetStorageImpl())
                            : static_cast<uint64_t>(tensor.requires_grad()));
}

}  // namespace tenter::record
