// An ATen call on symbols, as a rule sees it.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <array>
#include <string_view>

#include "cells/record/tracer.h"

namespace tenter::record {

// Without "aten::" and without the underscore of an in-place form.
std::string_view base_name(const c10::FunctionSchema& schema);
bool is_in_place(const c10::FunctionSchema& schema);

class OperatorCall {
 public:
  // `caller` is the operator that the user called, which may be made of this one.
  OperatorCall(Tracer& tracer, const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments,
               std::string_view caller, std::optional<at::ScalarType> autocast)
      : tracer_(tracer), op_(op), arguments_(arguments), caller_(caller), autocast_(autocast) {}

  const c10::OperatorHandle& op() const { return op_; }
  std::string_view name() const { return base_name(op_.schema()); }
  // Whether the step itself has called this operator, and not one that is made of it.
  bool is_direct() const { return caller_ == op_.schema().name(); }
  // Set if autocast is on and has no kernel for this operator. It would still reach the products
  // that LibTorch makes the operator of, but is off inside a rule.
  std::optional<at::ScalarType> autocast() const { return autocast_; }
  Tracer& tracer() const { return tracer_; }
  ir::Builder& builder() const { return tracer_.builder(); }
  ir::Expr number(double value) const { return builder().literal(value); }

  c10::ArrayRef<c10::IValue> arguments() const { return arguments_; }
  // None if this overload has no such argument, or it is an undefined tensor.
  const c10::IValue& operator[](const char* argument) const;
  // Undefined in those cases.
  at::Tensor tensor(const char* argument) const;
  // The first argument.
  const at::Tensor& self() const { return arguments_[0].toTensor(); }
  // Refuses unless it is a symbol.
  const Shape& shape_of(const at::Tensor& symbol) const;

  [[noreturn]] void refuse(std::string_view form) const;
  // `dim` counted from 0. Refuses the batch's.
  int64_t row_axis(const Shape& shape, int64_t dim) const;
  // The dtype that a "dtype" argument asks for, if symbols can have it. Checks "device" and
  // "layout".
  at::ScalarType requested_dtype(at::ScalarType otherwise) const;
  void require_bool(const c10::IValue& mask) const;

  // Reads tensors and scalars that broadcast against each other. Sets shape() and promoted().
  template <class... Operands>
  std::array<ir::Expr, sizeof...(Operands)> read(const Operands&... operands) {
    broadcast({&static_cast<const c10::IValue&>(operands)...});
    return {read_one(operands)...};
  }
  const Shape& shape() const { return shape_; }
  at::ScalarType promoted() const { return promoted_; }
  bool is_integral() const { return c10::isIntegralType(promoted_, /*includeBool=*/true); }
  // Leaves out the multiplication where an argument such as alpha has its default, 1.
  ir::Expr scaled(ir::Expr value, const c10::IValue& factor) const;

  // The result of an element-wise call: in the promoted dtype, in that or else the default
  // floating-point one, as bool, or cast from the promoted dtype to another.
  at::Tensor numbers(ir::Expr value);
  at::Tensor floats(ir::Expr value);
  at::Tensor truths(ir::Expr value) { return typed(value, at::kBool); }
  at::Tensor converted(ir::Expr value, at::ScalarType dtype);
  // For a value that already is one of `dtype`.
  at::Tensor typed(ir::Expr value, at::ScalarType dtype);

 private:
  void broadcast(std::initializer_list<const c10::IValue*> operands);
  void infer_layout(std::initializer_list<const c10::IValue*> operands, at::IntArrayRef sizes);
  ir::Expr read_one(const c10::IValue& operand);

  Tracer& tracer_;
  const c10::OperatorHandle& op_;
  c10::ArrayRef<c10::IValue> arguments_;
  std::string_view caller_;
  std::optional<at::ScalarType> autocast_;
  Shape shape_;
  at::ScalarType promoted_ = at::ScalarType::Undefined;
  Layout layout_ = Layout::kKnown;
  // Of the result's axes in memory, the outermost first. Empty if as they come.
  at::DimVector order_;
};

// A value of dtype `from` as one of dtype `to`.
ir::Expr cast(Tracer& tracer, ir::Expr value, at::ScalarType from, at::ScalarType to);

}  // namespace tenter::record
