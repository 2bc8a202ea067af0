// Rules for operators with a complex argument. A complex symbol is two real values, and each rule
// is written in real operators on those.
#include <ATen/native/TypeProperties.h>

#include "cells/record/rules.h"

namespace tenter::record {
namespace {

using c10::IValue;

// LibTorch gives views here, and these are copies.
constexpr const char* kWritesAPart =
    "the step writes in place to a part of a complex tensor, or after taking one";

at::Tensor as_view(OperatorCall& call, const at::Tensor& copy) {
  for (const at::Tensor& each : {copy, call.self()})
    call.tracer().symbols().forbid_writes(each, kWritesAPart);
  return copy;
}

at::Tensor part_of(OperatorCall& call, const at::Tensor& z, bool imaginary) {
  Tracer& tracer = call.tracer();
  const Shape& shape = tracer.shape_of(z);
  at::Tensor part = tracer.make(tracer.symbols().read(z, shape, imaginary), shape,
                                c10::toRealValueType(z.scalar_type()));
  if (call.is_direct()) as_view(call, part);
  return part;
}

struct Parts {
  at::Tensor real;
  at::Tensor imaginary;  // Undefined for a real operand.

  at::Tensor imaginary_or_zero() const {
    return imaginary.defined() ? imaginary : at::zeros_like(real);
  }
  at::Tensor joined() const { return at::complex(real, imaginary_or_zero()); }
};

Parts parts_of(const at::Tensor& x) {
  return x.is_complex() ? Parts{at::real(x), at::imag(x).resolve_neg()} : Parts{x};
}

// The operands of an arithmetic operator, in the real dtype of its result.
std::array<Parts, 2> promoted_parts(const IValue& a, const IValue& b) {
  at::native::ResultTypeState types;
  for (const IValue* each : {&a, &b}) {
    types = each->isTensor() ? at::native::update_result_type_state(each->toTensor(), types)
                             : at::native::update_result_type_state(each->toScalar(), types);
  }
  const at::ScalarType dtype = c10::toRealValueType(at::native::result_type(types));
  const auto converted = [&](const IValue& x) {
    Parts parts = parts_of(x.isTensor() ? x.toTensor()
                                        : at::scalar_tensor(x.toScalar(), x.isComplexDouble()
                                                                              ? at::kComplexDouble
                                                                              : at::kDouble));
    parts.real = parts.real.to(dtype);
    if (parts.imaginary.defined()) parts.imaginary = parts.imaginary.to(dtype);
    return parts;
  };
  return {converted(a), converted(b)};
}

Parts times(const Parts& a, const Parts& b) {
  if (!b.imaginary.defined()) return {a.real * b.real, a.imaginary_or_zero() * b.real};
  if (!a.imaginary.defined()) return {a.real * b.real, a.real * b.imaginary};
  return {a.real * b.real - a.imaginary * b.imaginary, a.real * b.imaginary + a.imaginary * b.real};
}

// Scaled first, so that no square leaves the range where the result does not.
Parts over(const Parts& a, const Parts& b) {
  if (!b.imaginary.defined()) return {a.real / b.real, a.imaginary_or_zero() / b.real};
  const at::Tensor scale = at::maximum(b.real.abs(), b.imaginary.abs()).detach();
  const Parts conjugate{b.real / scale, -b.imaginary / scale};
  const at::Tensor size = (conjugate.real.square() + conjugate.imaginary.square()) * scale;
  const Parts product = times(a, conjugate);
  return {product.real / size, product.imaginary / size};
}

IValue sum_or_difference(OperatorCall& call) {
  const bool is_reversed = call.name() == "rsub";
  const at::Scalar alpha = call["alpha"].toScalar();
  if (alpha.isComplex()) call.refuse("with a complex alpha");
  auto [a, b] = promoted_parts(call["self"], call["other"]);
  if (is_reversed) std::swap(a, b);
  const auto both = [&](const at::Tensor& x, const at::Tensor& y) {
    return call.name() == "add" ? at::add(x, y, alpha) : at::sub(x, y, alpha);
  };
  return at::complex(both(a.real, b.real), both(a.imaginary_or_zero(), b.imaginary_or_zero()));
}

// At 0, autograd gives the size and the angle a gradient of 0.
at::Tensor off_zero(const at::Tensor& z,
                    at::Tensor (*function)(const at::Tensor&, const at::Tensor&)) {
  const auto [x, y] = parts_of(z);
  const at::Tensor is_zero = x.eq(0) & y.eq(0);
  return function(at::where(is_zero, y.detach(), y), at::where(is_zero, x.detach(), x));
}

// For an operator that is linear in its first argument, over the reals.
IValue part_by_part(OperatorCall& call) {
  const IValue& first = call.arguments()[0];
  if (!call["dtype"].isNone() || (call["value"].isScalar() && !call["value"].toScalar().equal(0)) ||
      is_in_place(call.op().schema())) {
    call.refuse("on complex numbers with these arguments");
  }
  const auto of_part = [&](bool imaginary) {
    const auto part = [&](const at::Tensor& x) {
      return imaginary ? parts_of(x).imaginary_or_zero() : parts_of(x).real;
    };
    torch::jit::Stack stack = call.arguments().vec();
    if (first.isTensor()) {
      stack[0] = part(first.toTensor());
    } else {
      Tensors pieces = first.toTensorVector();
      std::ranges::transform(pieces, pieces.begin(), part);
      stack[0] = pieces;
    }
    call.op().callBoxed(stack);
    return stack[0].toTensor();
  };
  const at::Tensor real = of_part(false);
  return at::complex(real, of_part(true));
}

IValue converted(OperatorCall& call) {
  const at::ScalarType dtype = call.requested_dtype(call.self().scalar_type());
  const auto [x, y] = parts_of(call.self());
  if (dtype == at::kBool) return x.ne(0) | y.ne(0);
  const at::ScalarType real = c10::toRealValueType(dtype);
  return real == dtype ? x.to(real, false, /*copy=*/true) : at::complex(x.to(real), y.to(real));
}

IValue whole_power(OperatorCall& call) {
  const IValue& exponent = call["exponent"];
  const double count = exponent.isInt() || exponent.isDouble() ? exponent.toScalar().toDouble() : 0;
  if (count != 2 && count != 3) call.refuse("on complex numbers, but for squares and cubes");
  const at::Tensor square = call.self() * call.self();
  return count == 2 ? square : square * call.self();
}

void add_parts(Rules& rules) {
  rules["real"] = [](OperatorCall& call) {
    return part_of(call, call.self(), /*imaginary=*/false);
  };
  rules["imag"] = [](OperatorCall& call) { return part_of(call, call.self(), /*imaginary=*/true); };
  rules["view_as_real"] = [](OperatorCall& call) {
    return as_view(call, at::stack({at::real(call.self()), at::imag(call.self())}, -1));
  };
  add_rule(rules, {"_conj", "conj_physical", "_conj_physical"}, [](OperatorCall& call) {
    const at::Tensor conjugate = at::complex(at::real(call.self()), -at::imag(call.self()));
    return call.name() == "_conj" ? as_view(call, conjugate) : conjugate;
  });
  rules["_to_copy"] = converted;
  // `1 - z` and `1 / z` begin with this.
  rules["fill"] = [](OperatorCall& call) {
    if (!call["value"].isScalar()) call.refuse("on complex numbers with a tensor");
    const at::Tensor never = at::zeros_like(at::real(call.self()), at::kBool);
    return at::where(never, call.self(), call["value"].toScalar());
  };
  rules["abs"] = [](OperatorCall& call) { return off_zero(call.self(), at::hypot); };
  rules["angle"] = [](OperatorCall& call) { return off_zero(call.self(), at::atan2); };
  add_rule(rules, {"zeros_like", "empty_like", "ones_like"}, [](OperatorCall& call) {
    return at::full_like(at::real(call.self()), call.name() == "ones_like" ? 1 : 0,
                         call.requested_dtype(call.self().scalar_type()));
  });
}

}  // namespace

void add_complex_rules(Rules& rules) {
  add_parts(rules);
  add_rule(rules, {"add", "sub", "rsub"}, sum_or_difference);
  add_rule(rules, {"mul", "div"}, [](OperatorCall& call) {
    if (!call["rounding_mode"].isNone()) call.refuse("on complex numbers");
    const auto [a, b] = promoted_parts(call["self"], call["other"]);
    return (call.name() == "mul" ? times(a, b) : over(a, b)).joined();
  });
  rules["reciprocal"] = [](OperatorCall& call) { return at::ones_like(call.self()) / call.self(); };
  rules["addcmul"] = [](OperatorCall& call) {
    return call.self() + call.tensor("tensor1") * call.tensor("tensor2") * call["value"].toScalar();
  };
  rules["pow"] = whole_power;
  rules["exp"] = [](OperatorCall& call) {
    return at::polar(at::real(call.self()).exp(), at::imag(call.self()));
  };
  rules["log"] = [](OperatorCall& call) {
    return at::complex(call.self().abs().log(), call.self().angle());
  };
  rules["sgn"] = [](OperatorCall& call) {
    const at::Tensor size = call.self().abs();
    return at::where(size.eq(0), at::zeros_like(call.self()),
                     call.self() / size.masked_fill(size.eq(0), 1));
  };
  rules["where"] = [](OperatorCall& call) {
    const at::Tensor condition = call.tensor("condition");
    const auto [a, b] = promoted_parts(call["self"], call["other"]);
    return at::complex(at::where(condition, a.real, b.real),
                       at::where(condition, a.imaginary_or_zero(), b.imaginary_or_zero()));
  };
  add_rule(rules,
           {"clone", "neg", "sum", "mean", "cumsum", "cat", "flip", "constant_pad_nd",
            "masked_fill", "index_select", "gather", "index"},
           part_by_part);
}

void add_rules_that_make_complex_numbers(Rules& rules) {
  rules["complex"] = [](OperatorCall& call) {
    const auto [real, imaginary] = call.read(call["real"], call["imag"]);
    if (call.is_integral()) call.refuse("on integers");
    return call.tracer().make(real, call.shape(), c10::toComplexType(call.promoted()), imaginary);
  };
  rules["polar"] = [](OperatorCall& call) {
    const at::Tensor angle = call.tensor("angle");
    return at::complex(call.self() * angle.cos(), call.self() * angle.sin());
  };
  rules["view_as_complex"] = [](OperatorCall& call) {
    if (call.self().size(-1) != 2) call.refuse("on other than pairs");
    return as_view(call, at::complex(call.self().select(-1, 0), call.self().select(-1, 1)));
  };
}

}  // namespace tenter::record
