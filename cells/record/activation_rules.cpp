// Rules for the activations that ir/ops.def does not have. Their gradients follow autograd's at
// kinks.
#include <numbers>

#include "cells/record/rules.h"

namespace tenter::record {
namespace {

using c10::IValue;
using ir::Expr;

IValue gelu(OperatorCall& call) {
  const auto [x] = call.read(call["self"]);
  const auto k = [&](double value) { return call.number(value); };
  const double root_half = std::numbers::sqrt2 / 2;
  const Expr step =
      call["approximate"].toStringRef() == "tanh"
          ? Tanh(k(std::numbers::sqrt2 * std::numbers::inv_sqrtpi) * (x + k(0.044715) * x * x * x))
          : Erf(x * k(root_half));
  return call.floats(k(0.5) * x * (k(1) + step));
}

// The branch that is not taken sees 0, or its infinite slope would meet a gradient of 0.
IValue elu(OperatorCall& call, double alpha, double scale, double input_scale) {
  const auto [x] = call.read(call["self"]);
  const Expr is_positive = Gt(x, call.number(0));
  const Expr below = Expm1(call.scaled(Where(is_positive, call.number(0), x), input_scale));
  return call.floats(Where(is_positive, call.scaled(x, scale), call.scaled(below, alpha * scale)));
}

Expr hard_sigmoid(Expr x) {
  const auto k = [&](double value) { return x.builder->literal(value); };
  return (clamp_to_constants(x, k(-3), k(3), /*includes_bounds=*/false) + k(3)) / k(6);
}

IValue leaky(OperatorCall& call, const IValue& slope) {
  const auto [x, factor] = call.read(call["self"], slope);
  return call.floats(Where(Gt(x, call.number(0)), x, x * factor));
}

IValue softmax(OperatorCall& call) {
  const at::Tensor& self = call.self();
  const bool widens = call["half_to_float"].toOptional<bool>().value_or(false);
  const at::Tensor x = self.to(call.requested_dtype(widens ? at::kFloat : self.scalar_type()));
  const int64_t dim = call["dim"].toInt();
  const at::Tensor shifted = x - x.detach().amax(dim, /*keepdim=*/true);
  const at::Tensor weights = shifted.exp();
  const at::Tensor total = weights.sum(dim, /*keepdim=*/true);
  const bool is_log = call.name().ends_with("log_softmax");
  return (is_log ? shifted - total.log() : weights / total).contiguous();
}

}  // namespace

void add_activation_rules(Rules& rules) {
  rules["gelu"] = gelu;
  rules["softplus"] = [](OperatorCall& call) {
    const auto [x, threshold] = call.read(call["self"], call["threshold"]);
    const IValue& beta = call["beta"];
    const Expr z = call.scaled(x, beta);
    const Expr smooth = call.scaled(Softplus(z), 1 / beta.toScalar().toDouble());
    return call.floats(Where(Gt(z, threshold), x, smooth));
  };
  rules["log_sigmoid"] = [](OperatorCall& call) {
    const auto [x] = call.read(call["self"]);
    return call.floats(Neg(Softplus(Neg(x))));
  };
  rules["mish"] = [](OperatorCall& call) {
    const auto [x] = call.read(call["self"]);
    return call.floats(x * Tanh(Softplus(x)));
  };
  rules["elu"] = [](OperatorCall& call) {
    const auto given = [&](const char* name) { return call[name].toScalar().toDouble(); };
    return elu(call, given("alpha"), given("scale"), given("input_scale"));
  };
  rules["celu"] = [](OperatorCall& call) {
    const double alpha = call["alpha"].toScalar().toDouble();
    if (alpha == 0) call.refuse("with an alpha of 0");
    return elu(call, alpha, 1, 1 / alpha);
  };
  rules["leaky_relu"] = [](OperatorCall& call) { return leaky(call, call["negative_slope"]); };
  rules["_prelu_kernel"] = [](OperatorCall& call) { return leaky(call, call["weight"]); };
  rules["rrelu"] = [](OperatorCall& call) {
    const double lower = call["lower"].toScalar().toDouble();
    const double upper = call["upper"].toScalar().toDouble();
    if (!call["training"].toBool()) return leaky(call, (lower + upper) / 2);
    const auto generator = call["generator"].toOptional<at::Generator>();
    return leaky(call, at::empty_like(call.self()).uniform_(lower, upper, generator));
  };
  rules["hardtanh"] = [](OperatorCall& call) {
    const auto [x, low, high] = call.read(call["self"], call["min_val"], call["max_val"]);
    if (call.promoted() != call.self().scalar_type()) call.refuse("on integers");
    return call.numbers(clamp_to_constants(x, low, high, /*includes_bounds=*/false));
  };
  rules["hardsigmoid"] = [](OperatorCall& call) {
    const auto [x] = call.read(call["self"]);
    return call.floats(hard_sigmoid(x));
  };
  rules["hardswish"] = [](OperatorCall& call) {
    const auto [x] = call.read(call["self"]);
    return call.floats(x * hard_sigmoid(x));
  };
  add_rule(rules, {"hardshrink", "softshrink"}, [](OperatorCall& call) {
    const auto [x, limit] = call.read(call["self"], call["lambd"]);
    const Expr kept =
        call.name() == "hardshrink" ? x : x - CopySign(limit, call.builder().detach(x));
    return call.floats(Where(Le(Abs(x), limit), call.number(0), kept));
  });
  rules["threshold"] = [](OperatorCall& call) {
    const auto [x, threshold, value] = call.read(call["self"], call["threshold"], call["value"]);
    if (call.promoted() != call.self().scalar_type()) call.refuse("on integers");
    return call.numbers(Where(Le(x, threshold), value, x));
  };
  rules["glu"] = [](OperatorCall& call) {
    const int64_t dim = call["dim"].toInt();
    if (call.self().size(dim) % 2 != 0) call.refuse("on an odd size");
    const Tensors halves = call.self().chunk(2, dim);
    return halves[0] * halves[1].sigmoid();
  };
  add_rule(rules, {"softmax", "_softmax", "log_softmax", "_log_softmax"}, softmax);
}

}  // namespace tenter::record
