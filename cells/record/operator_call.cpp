#include "cells/record/operator_call.h"

#include <ATen/native/TypeProperties.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "cells/record/symbolic_tensor.h"

namespace tenter::record {
namespace {

using ir::Expr;

}  // namespace

bool is_in_place(const c10::FunctionSchema& schema) {
  return schema.name().ends_with('_') && !schema.name().ends_with("__");
}

std::string_view base_name(const c10::FunctionSchema& schema) {
  constexpr std::string_view kNamespace = "aten::";
  std::string_view name = schema.name();
  if (name.starts_with(kNamespace)) name.remove_prefix(kNamespace.size());
  if (is_in_place(schema)) name.remove_suffix(1);
  return name;
}

Expr cast(Tracer& tracer, Expr value, at::ScalarType from, at::ScalarType to) {
  if (from == to) return value;
  ir::Builder& builder = tracer.builder();
  if (to == at::kBool) return Ne(value, builder.literal(0));
  if (from == at::kDouble && to == at::kFloat) return ToFloat(value);
  if (c10::isFloatingType(to) || from == at::kBool) return value;
  // Adding 0 leaves no -0, which integers lack.
  if (c10::isFloatingType(from)) value = Trunc(value) + builder.literal(0);
  tracer.expect_in_range(value, to);
  return value;
}

const c10::IValue& OperatorCall::operator[](const char* argument) const {
  static const c10::IValue none;
  const std::optional<int> index = op_.schema().argumentIndexWithName(argument);
  if (!index) return none;
  const c10::IValue& value = arguments_[*index];
  return value.isTensor() && !value.toTensor().defined() ? none : value;
}

at::Tensor OperatorCall::tensor(const char* argument) const {
  return (*this)[argument].toOptional<at::Tensor>().value_or(at::Tensor());
}

const Shape& OperatorCall::shape_of(const at::Tensor& symbol) const {
  if (!tracer_.is_symbol(symbol)) refuse("on a tensor that depends on neither input nor state");
  return tracer_.shape_of(symbol);
}

void OperatorCall::refuse(std::string_view form) const {
  tracer_.refuse(c10::str(caller_, " has no fused form ", form));
}

int64_t OperatorCall::row_axis(const Shape& shape, int64_t dim) const {
  dim = at::maybe_wrap_dim(dim, shape.rank());
  if (dim == shape.batch.dim) refuse("along the batch axis");
  return dim;
}

void OperatorCall::require_bool(const c10::IValue& mask) const {
  if (mask.isTensor() ? mask.toTensor().scalar_type() != at::kBool : !mask.isBool()) {
    refuse("on a tensor that is not bool");
  }
}

at::ScalarType OperatorCall::requested_dtype(at::ScalarType otherwise) const {
  const OperatorCall& call = *this;
  const at::ScalarType dtype = call["dtype"].toOptional<at::ScalarType>().value_or(otherwise);
  if (!tracer_.holds(dtype)) refuse(c10::str("in dtype ", dtype));
  const at::Device own = tracer_.device();
  const at::Device device = call["device"].toOptional<at::Device>().value_or(own);
  if (device.type() != own.type() || (device.has_index() && own.has_index() && device != own) ||
      call["layout"].toOptional<at::Layout>().value_or(at::kStrided) != at::kStrided) {
    refuse("for another device or layout");
  }
  return dtype;
}

void OperatorCall::broadcast(std::initializer_list<const c10::IValue*> operands) {
  at::native::ResultTypeState types;
  at::DimVector sizes;
  const Shape* symbolic = nullptr;
  for (const c10::IValue* operand : operands) {
    if (operand->isNone()) continue;
    if (!operand->isTensor()) {
      types = at::native::update_result_type_state(operand->toScalar(), types);
      continue;
    }
    const at::Tensor& tensor = operand->toTensor();
    types = at::native::update_result_type_state(tensor, types);
    if (tracer_.is_symbol(tensor)) {
      symbolic = &tracer_.shape_of(tensor);
      layout_ = std::max(layout_, tracer_.symbols().layout_of(tensor));
    }
    if (tensor.dim() > std::ssize(sizes))
      sizes.insert(sizes.begin(), tensor.dim() - sizes.size(), 1);
    for (int64_t* size = sizes.end() - tensor.dim(); const int64_t own : tensor.sizes()) {
      if (*size != own && *size != 1 && own != 1) {
        tracer_.reject_input(
            c10::str("expected equal widths in ", caller_, ", but got ", *size, " and ", own));
      }
      if (own != 1) *size = own;
      ++size;
    }
  }
  promoted_ = at::native::result_type(types);
  if (!tracer_.holds(promoted_) || c10::isComplexType(promoted_)) {
    refuse(c10::str("in dtype ", promoted_));
  }
  infer_layout(operands, sizes);

  if (symbolic == nullptr) {  // A random operator.
    std::optional<Shape> guess = guess_shape(sizes, tracer_.batch());
    if (!guess) refuse("with a draw that is not one for each row of the batch");
    shape_ = *std::move(guess);
    return;
  }
  shape_ = {std::move(sizes), symbolic->batch};
  if (tracer_.batch() == 1) return;
  shape_.batch.dim += shape_.rank() - symbolic->rank();
  shape_.sizes[shape_.batch.dim] /= tracer_.batch();
}

// LibTorch gives the result the order of its operands' axes. Where they agree, that is plain.
void OperatorCall::infer_layout(std::initializer_list<const c10::IValue*> operands,
                                at::IntArrayRef sizes) {
  const bool has_format = op_.schema().arguments().back().name() == "memory_format";
  const auto format = has_format ? arguments_.back().toOptional<at::MemoryFormat>() : std::nullopt;
  if (format && format != at::MemoryFormat::Preserve) {
    layout_ = format == at::MemoryFormat::Contiguous ? Layout::kKnown : Layout::kUnknown;
    return;
  }
  const auto is_plain_order = [](const c10::IValue* operand) {
    return !operand->isTensor() || operand->toTensor().dim() < 2 ||
           (operand->toTensor().dim() == 2 && operand->toTensor().layout() == at::kStrided &&
            operand->toTensor().stride(0) > operand->toTensor().stride(1));
  };
  if (std::ranges::all_of(operands, is_plain_order)) return;
  at::DimVector order(sizes.size());
  std::iota(order.begin(), order.end(), 0);
  const auto agrees = [&](const c10::IValue* operand) {
    return !operand->isTensor() || (operand->toTensor().layout() == at::kStrided &&
                                    lies_in_order(operand->toTensor(), order));
  };
  if (std::ranges::all_of(operands, agrees)) return;

  const auto* const whole = std::ranges::find_if(operands, [&](const c10::IValue* operand) {
    return operand->isTensor() && operand->toTensor().layout() == at::kStrided &&
           operand->toTensor().sizes() == sizes &&
           std::ranges::count(operand->toTensor().strides(), 0) == 0;
  });
  const bool follows_operands = (op_.hasTag(at::Tag::pointwise) && name() != "masked_fill") ||
                                name().ends_with("_like") || name() == "_to_copy";
  if (whole != operands.end() && follows_operands && layout_ != Layout::kUnknown) {
    std::ranges::stable_sort(order, std::greater(),
                             [&](int64_t dim) { return (*whole)->toTensor().stride(dim); });
    if (std::ranges::all_of(operands, agrees)) {
      order_ = std::move(order);
      return;
    }
  }
  layout_ = Layout::kUnknown;
}

Expr OperatorCall::read_one(const c10::IValue& operand) {
  if (operand.isNone()) return {};
  if (operand.isTensor() && tracer_.is_symbol(operand.toTensor())) {
    return tracer_.read(operand.toTensor(), shape_);
  }
  const at::Tensor* real = operand.isTensor() ? &operand.toTensor() : nullptr;
  if (real != nullptr && !real->unsafeGetTensorImpl()->is_wrapped_number()) {
    const Expr value = tracer_.read(*real, shape_);
    if (is_integral() && real->scalar_type() != at::kBool)
      tracer_.expect_in_range(value, promoted_);
    return value;
  }
  const Unrecorded unrecorded;
  const double number = real != nullptr ? real->item<double>() : operand.toScalar().toDouble();
  // The step may yet turn out to be computed in float64.
  const Expr value = tracer_.scalar(promoted_ == at::kFloat ? static_cast<float>(number) : number);
  const bool is_always_exact = promoted_ == at::kLong && std::abs(number) < 0x1p24;
  if (is_integral() && !is_always_exact) tracer_.expect_in_range(value, promoted_);
  return value;
}

Expr OperatorCall::scaled(Expr value, const c10::IValue& factor) const {
  const double number = factor.toScalar().toDouble();
  if (number == 1) return value;
  value = value * tracer_.scalar(number);
  tracer_.expect_in_range(value, promoted_);
  return value;
}

at::Tensor OperatorCall::typed(Expr value, at::ScalarType dtype) {
  at::Tensor result = tracer_.make(value, shape_, dtype);
  if (!order_.empty()) {
    at::DimVector axes(order_.size());
    std::iota(axes.begin(), axes.end(), 0);
    result = result.permute(order_).clone(at::MemoryFormat::Contiguous).movedim(axes, order_);
  }
  if (layout_ != Layout::kKnown) tracer_.symbols().doubt_layout(result, layout_);
  return result;
}

at::Tensor OperatorCall::numbers(Expr value) {
  if (promoted_ == at::kBool) return truths(Ne(value, number(0)));
  if (!is_integral()) return typed(value, promoted_);
  tracer_.expect_in_range(value, promoted_);
  return typed(value + number(0), promoted_);
}

at::Tensor OperatorCall::floats(Expr value) {
  return typed(value, is_integral() ? c10::get_default_dtype_as_scalartype() : promoted_);
}

at::Tensor OperatorCall::converted(Expr value, at::ScalarType dtype) {
  return typed(cast(tracer_, value, promoted_, c10::toRealValueType(dtype)), dtype);
}

}  // namespace tenter::record
