#include "cells/record/operator_call.h"

#include <ATen/native/TypeProperties.h>

#include <algorithm>

namespace tenter::record {

using ir::Expr;

OperatorCall::OperatorCall(Tracer& tracer, const c10::FunctionSchema& schema,
                           c10::ArrayRef<c10::IValue> arguments, std::string_view caller)
    : tracer_(tracer),
      schema_(schema),
      arguments_(arguments),
      caller_(caller),
      name_(schema.name()),
      in_place_(name_.ends_with('_') && !name_.ends_with("__")) {
  constexpr std::string_view kNamespace = "aten::";
  if (name_.starts_with(kNamespace)) name_.remove_prefix(kNamespace.size());
  if (in_place_) name_.remove_suffix(1);
  if (std::ranges::any_of(schema.arguments(), &c10::Argument::is_out)) {
    refuse("with an out argument");
  }
}

const c10::IValue& OperatorCall::operator[](const char* argument) const {
  static const c10::IValue none;
  const std::optional<int> index = schema_.argumentIndexWithName(argument);
  return index ? arguments_[*index] : none;
}

const at::Tensor& OperatorCall::self() const {
  if (!arguments_[0].isTensor() || !tracer_.is_symbol(arguments_[0].toTensor())) {
    refuse("with a first argument that depends on neither input nor state");
  }
  return arguments_[0].toTensor();
}

void OperatorCall::refuse(std::string_view form) const {
  tracer_.refuse(c10::str(caller_, " has no fused form ", form));
}

void OperatorCall::require_width_axis(const at::Tensor& tensor, int64_t dim) const {
  if (tensor.dim() != 2 || (dim != 1 && dim != -1)) refuse("along the batch axis");
}

void OperatorCall::require_bool(const c10::IValue& mask) const {
  if (mask.isTensor() ? mask.toTensor().scalar_type() != at::kBool : !mask.isBool()) {
    refuse("on a mask that is not bool");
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
  for (const c10::IValue* operand : operands) {
    if (operand->isTensor()) {
      rank_ = std::max(rank_, operand->toTensor().dim());
      types = at::native::update_result_type_state(operand->toTensor(), types);
    } else if (!operand->isNone()) {
      types = at::native::update_result_type_state(operand->toScalar(), types);
    }
  }
  if (rank_ > 2) refuse("with more than two dimensions");
  promoted_ = at::native::result_type(types);
  if (!tracer_.holds(promoted_)) refuse(c10::str("in dtype ", promoted_));
}

Expr OperatorCall::read_one(const c10::IValue& operand) {
  if (operand.isNone()) return {};
  if (!operand.isTensor()) return tracer_.scalar(operand.toScalar().toDouble());
  const Expr value = tracer_.read(operand.toTensor(), rank_);
  if (value.width() != 1 && width_ != 1 && value.width() != width_) {
    tracer_.reject_input(c10::str("expected equal widths in ", caller_, ", but got ", width_,
                                  " and ", value.width()));
  }
  width_ = std::max<int64_t>(width_, value.width());
  return value;
}

Expr OperatorCall::scaled(Expr value, const c10::IValue& factor) const {
  const double number = factor.toScalar().toDouble();
  return number == 1 ? value : value * tracer_.scalar(number);
}

at::Tensor OperatorCall::deliver(Expr value, at::ScalarType dtype) {
  value = builder().broadcast(value, std::max(value.width(), static_cast<int>(width_)));
  if (!in_place_) return tracer_.make(value, rank_, dtype);
  const at::Tensor& target = arguments_[0].toTensor();
  if (target.dim() != rank_ ||
      (target.scalar_type() != dtype && target.scalar_type() == at::kBool)) {
    refuse("in place on a tensor of another rank or dtype");
  }
  tracer_.write(target, value);
  return target;
}

at::Tensor OperatorCall::numbers(Expr value) {
  if (promoted_ == at::kBool) refuse("on bool tensors");
  return deliver(value, promoted_);
}

at::Tensor OperatorCall::truths(Expr value) { return deliver(value, at::kBool); }

at::Tensor OperatorCall::converted(Expr value, at::ScalarType dtype) {
  return dtype == at::kBool ? truths(Ne(value, builder().literal(0))) : deliver(value, dtype);
}

}  // namespace tenter::record
