// An ATen call on symbols, as a rule sees it.
#pragma once

#include <ATen/core/function_schema.h>
#include <ATen/core/ivalue.h>

#include <array>
#include <string_view>

#include "cells/record/tracer.h"

namespace tenter::record {

class OperatorCall {
 public:
  // `caller` is the operator that the user called, which may be made of this one.
  OperatorCall(Tracer& tracer, const c10::FunctionSchema& schema,
               c10::ArrayRef<c10::IValue> arguments, std::string_view caller);

  // Without "aten::" and without the underscore of an in-place form.
  std::string_view name() const { return name_; }
  bool in_place() const { return in_place_; }
  Tracer& tracer() const { return tracer_; }
  ir::Builder& builder() const { return tracer_.builder(); }

  c10::ArrayRef<c10::IValue> arguments() const { return arguments_; }
  // None if this overload has no such argument.
  const c10::IValue& operator[](const char* argument) const;
  // The first argument, which must be a symbol.
  const at::Tensor& self() const;
  ir::Expr self_value() const { return tracer_.read(self(), self().dim()); }

  [[noreturn]] void refuse(std::string_view form) const;
  // Refuses unless `dim` is the width axis of a [batch, width] tensor.
  void require_width_axis(const at::Tensor& tensor, int64_t dim) const;
  // The dtype that a "dtype" argument asks for, if symbols can have it. Checks "device" and
  // "layout".
  at::ScalarType requested_dtype(at::ScalarType otherwise) const;
  at::ScalarType requested_dtype() const { return requested_dtype(self().scalar_type()); }

  // Reads tensors and scalars that broadcast against each other. Sets promoted().
  template <class... Operands>
  std::array<ir::Expr, sizeof...(Operands)> read(const Operands&... operands) {
    broadcast({&operands...});
    return {read_one(operands)...};
  }

  void require_bool(const c10::IValue& mask) const;
  // Leaves out the multiplication where an argument such as alpha has its default, 1.
  ir::Expr scaled(ir::Expr value, const c10::IValue& factor) const;
  at::ScalarType promoted() const { return promoted_; }

  // The result of an element-wise call, written to self if the call is in place.
  at::Tensor numbers(ir::Expr value);
  at::Tensor truths(ir::Expr value);
  at::Tensor converted(ir::Expr value, at::ScalarType dtype);

 private:
  void broadcast(std::initializer_list<const c10::IValue*> operands);
  ir::Expr read_one(const c10::IValue& operand);
  at::Tensor deliver(ir::Expr value, at::ScalarType dtype);

  Tracer& tracer_;
  const c10::FunctionSchema& schema_;
  c10::ArrayRef<c10::IValue> arguments_;
  std::string_view caller_;
  std::string_view name_;
  bool in_place_;
  int64_t rank_ = 0;
  int64_t width_ = 1;
  at::ScalarType promoted_ = at::ScalarType::Undefined;
};

}  // namespace tenter::record
