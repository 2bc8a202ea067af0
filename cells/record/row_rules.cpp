// Rules for operators that combine the numbers of a row: products, reductions and normalisation.
#include <ATen/ops/mm.h>

#include "cells/record/rules.h"

namespace tenter::record {
namespace {

using c10::IValue;
using ir::Expr;

at::Tensor multiply(OperatorCall& call, const at::Tensor& rows, const at::Tensor& matrix,
                    int64_t rank = 2) {
  Tracer& tracer = call.tracer();
  if (tracer.is_symbol(matrix)) call.refuse("with a right operand that depends on input or state");
  if (!tracer.is_symbol(rows)) return at::mm(rows, matrix);
  if (rows.dim() != 2 || matrix.dim() != 2) call.refuse("along the batch axis");
  if (rows.scalar_type() != tracer.dtype() || matrix.scalar_type() != tracer.dtype()) {
    call.refuse("in mixed dtypes");
  }
  if (rows.size(1) != matrix.size(0)) {
    tracer.reject_width(matrix.size(0), rows.size(1), "a product");
  }
  const Expr value = tracer.read(rows, 2);
  return tracer.make(call.builder().product(value, tracer.weight(matrix)), rank, tracer.dtype());
}

IValue addmm(OperatorCall& call) {
  const IValue product = multiply(call, call["mat1"].toTensor(), call["mat2"].toTensor());
  const auto [addend, term] = call.read(call["self"], product);
  const Expr sum = call.scaled(term, call["alpha"]);
  if (call["beta"].toScalar().equal(0)) {
    // Not even a NaN in the addend counts, and its gradient is zero.
    return call.numbers(Where(call.builder().literal(0), addend, sum));
  }
  return call.numbers(sum + call.scaled(addend, call["beta"]));
}

Expr mean_of(Expr x, double correction = 0) {
  return x.builder->row_sum(x) / x.builder->literal(std::max(0.0, x.width() - correction));
}

// The mean is taken twice. What the first has lost to rounding would else pass for variance, which
// a small eps blows up. The result does not depend on the first, so that needs no gradient.
Expr centre(Expr x) {
  const Expr shifted = x - x.builder->detach(mean_of(x));
  return shifted - mean_of(shifted);
}

Expr variance_of_centred(OperatorCall& call, Expr centred) {
  const IValue& correction = call["correction"];
  if (correction.isNone()) {
    return mean_of(centred * centred, call["unbiased"].toOptional<bool>().value_or(true) ? 1 : 0);
  }
  return mean_of(centred * centred, correction.toScalar().toDouble());
}

Expr deviation_of(OperatorCall& call, Expr x) {
  const auto k = [&](double value) { return call.builder().literal(value); };
  const Expr centred = centre(x);
  // The squares of very large or small numbers would leave the range where the result does not.
  const Expr size = call.builder().detach(mean_of(Abs(centred)));
  const Expr scale = Where(size, size, k(1));
  const Expr variance = variance_of_centred(call, centred / scale);
  // Autograd gives a constant row the gradient 0, where that of sqrt is infinite.
  return scale * Sqrt(Where(Eq(variance, k(0)), k(0), variance));
}

Rule reduction(Expr (*reduce)(OperatorCall&, Expr)) {
  return [reduce](OperatorCall& call) {
    if (!call["dim"].isIntList() || call["dim"].toIntList().size() != 1) {
      call.refuse("over the batch");
    }
    call.require_width_axis(call.self(), call["dim"].toIntList()[0]);
    const at::ScalarType dtype = call.requested_dtype();
    if (dtype == at::kBool) call.refuse("on bool tensors");
    return call.tracer().make(reduce(call, call.self_value()), call["keepdim"].toBool() ? 2 : 1,
                              dtype);
  };
}

IValue layer_norm(OperatorCall& call) {
  const at::Tensor& input = call.self();
  const std::vector<int64_t> shape = call["normalized_shape"].toIntVector();
  if (input.dim() != 2 || shape.size() != 1) call.refuse("over the batch");
  if (shape[0] != input.size(1)) call.tracer().reject_width(shape[0], input.size(1), "layer_norm");
  const auto [x, weight, bias, eps] =
      call.read(call["input"], if_defined(call["weight"]), if_defined(call["bias"]), call["eps"]);
  const Expr centred = centre(x);
  Expr value = centred * Rsqrt(mean_of(centred * centred) + eps);
  if (weight) value = value * weight;
  if (input.scalar_type() == at::kBool) call.refuse("on bool tensors");
  return call.converted(bias ? value + bias : value, input.scalar_type());
}

}  // namespace

void add_row_rules(Rules& rules) {
  rules["mm"] = [](OperatorCall& call) {
    return multiply(call, call["self"].toTensor(), call["mat2"].toTensor());
  };
  rules["mv"] = [](OperatorCall& call) {
    const at::Tensor& vector = call["vec"].toTensor();
    return multiply(call, call["self"].toTensor(),
                    call.tracer().is_symbol(vector) ? vector : vector.unsqueeze(1), 1);
  };
  rules["addmm"] = addmm;
  rules["sum"] = reduction([](OperatorCall& call, Expr x) { return call.builder().row_sum(x); });
  rules["mean"] = reduction([](OperatorCall& /*call*/, Expr x) { return mean_of(x); });
  rules["var"] =
      reduction([](OperatorCall& call, Expr x) { return variance_of_centred(call, centre(x)); });
  rules["std"] = reduction(deviation_of);
  rules["layer_norm"] = layer_norm;
}

}  // namespace tenter::record
