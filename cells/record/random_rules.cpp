// Rules for random operators. Each reads noise that is drawn for the whole sequence before it runs,
// so every step has its own, and backward sees the same.
#include "cells/record/rules.h"

namespace tenter::record {
namespace {

using c10::IValue;
using ir::Expr;
using Generator = std::optional<at::Generator>;

Generator generator_of(const OperatorCall& call) {
  return call["generator"].toOptional<at::Generator>();
}

double parameter(const OperatorCall& call, const char* name, double otherwise) {
  return call[name].isScalar() ? call[name].toScalar().toDouble() : otherwise;
}

// Calls a method of the tensor, such as uniform_(), with these arguments and the call's generator.
template <class... Arguments>
using Method = std::type_identity_t<at::Tensor& (at::Tensor::*)(Arguments..., Generator) const>;

template <class... Arguments>
Noise::Fill filled_by(const OperatorCall& call, Method<Arguments...> method,
                      Arguments... arguments) {
  return [=, generator = generator_of(call)](const at::Tensor& noise) {
    (noise.*method)(arguments..., generator);
  };
}

Noise::Fill coin(const OperatorCall& call, double p) {
  return filled_by(call, &at::Tensor::bernoulli_, p);
}

Noise::Fill distribution_of(const OperatorCall& call) {
  const std::string_view name = call.name();
  const auto two = [&](auto method, const char* a, double a_default, const char* b,
                       double b_default) {
    return filled_by(call, method, parameter(call, a, a_default), parameter(call, b, b_default));
  };
  if (name.starts_with("randint") || name == "random") {
    const IValue& end = call[name == "random" ? "to" : "high"];
    const auto low = static_cast<int64_t>(parameter(call, name == "random" ? "from" : "low", 0));
    if (!end.isInt() || std::max(-low, end.toInt()) > 1 << 24) call.refuse("over so wide a range");
    return filled_by(call, &at::Tensor::random_, low, std::optional(end.toInt()));
  }
  if (name.starts_with("randn") || name == "normal")
    return two(&at::Tensor::normal_, "mean", 0, "std", 1);
  if (name == "log_normal") return two(&at::Tensor::log_normal_, "mean", 1, "std", 2);
  if (name == "cauchy") return two(&at::Tensor::cauchy_, "median", 0, "sigma", 1);
  if (name == "exponential")
    return filled_by(call, &at::Tensor::exponential_, parameter(call, "lambd", 1));
  if (name == "geometric") return filled_by(call, &at::Tensor::geometric_, parameter(call, "p", 0));
  return two(&at::Tensor::uniform_, "from", 0, "to", 1);
}

// For the shape of the call's operands, which it has read.
Expr draw(OperatorCall& call, Noise::Fill fill) {
  return call.tracer().noise(call.shape().width(), std::move(fill), generator_of(call));
}

at::ScalarType drawn_dtype(OperatorCall& call, at::ScalarType otherwise) {
  const at::ScalarType dtype = call.requested_dtype(otherwise);
  if (c10::isComplexType(dtype)) call.refuse("on complex numbers");
  return dtype;
}

IValue like_argument(OperatorCall& call) {
  const auto [old] = call.read(call["self"]);
  const at::ScalarType dtype = drawn_dtype(call, call.promoted());
  Expr noise = draw(call, distribution_of(call));
  // What it overwrites gets a gradient of 0.
  if (is_in_place(call.op().schema())) noise = Where(call.number(0), old, noise);
  return call.typed(
      cast(call.tracer(), noise, c10::isFloatingType(dtype) ? dtype : at::kFloat, dtype), dtype);
}

IValue of_size(OperatorCall& call) {
  Tracer& tracer = call.tracer();
  const at::ScalarType dtype = drawn_dtype(
      call, call.name() == "randint" ? at::kLong : c10::get_default_dtype_as_scalartype());
  if (call["device"].isNone() && !tracer.device().is_cpu()) call.refuse("on the CPU");
  const std::optional<Shape> shape = guess_shape(call["size"].toIntVector(), tracer.batch());
  if (!shape) call.refuse("with a draw that is not one for each row of the batch");
  const Expr noise = tracer.noise(shape->width(), distribution_of(call), generator_of(call));
  return tracer.make(cast(tracer, noise, c10::isFloatingType(dtype) ? dtype : at::kFloat, dtype),
                     *shape, dtype);
}

IValue normal(OperatorCall& call) {
  if (!call["size"].isNone()) return of_size(call);
  if (!call["self"].isNone()) return like_argument(call);
  const auto [mean, deviation] = call.read(call["mean"], call["std"]);
  call.tracer().expect(Ge(deviation, call.number(0)), Fault::kProbability);
  const Expr noise = draw(call, filled_by(call, &at::Tensor::normal_, 0.0, 1.0));
  // Autograd gives both a gradient of 0.
  return call.floats(
      Where(call.number(0), mean + deviation, call.builder().detach(mean + deviation * noise)));
}

IValue bernoulli(OperatorCall& call) {
  const IValue& p = call["p"];
  const at::ScalarType dtype = call.self().scalar_type();
  const auto [old, given] = call.read(call["self"], p.isTensor() ? p : IValue());
  if (p.isDouble()) return call.typed(draw(call, coin(call, p.toDouble())), dtype);
  const Expr chance = given ? given : old;
  call.tracer().expect(Ge(chance, call.number(0)) * Le(chance, call.number(1)),
                       Fault::kProbability);
  return call.typed(Lt(draw(call, filled_by(call, &at::Tensor::uniform_, 0.0, 1.0)), chance),
                    dtype);
}

// What dropout is made of on a GPU.
IValue native_dropout(OperatorCall& call) {
  const double keep =
      call["train"].toOptional<bool>().value_or(true) ? 1 - call["p"].toDouble() : 1;
  const auto [x] = call.read(call["input"]);
  if (call.is_integral()) call.refuse("on integers");
  const Expr kept = draw(call, coin(call, keep));
  const Expr scale = call.tracer().scalar(keep == 0 ? 0 : 1 / keep);
  return std::tuple(call.floats(x * kept * scale), call.truths(kept));
}

// A race: the class whose exponential wait is shortest wins, and it waits in inverse proportion.
IValue multinomial(OperatorCall& call) {
  const int64_t samples = call["num_samples"].toInt();
  const at::Tensor weights = call.self().detach();
  if (samples > 1 && !call["replacement"].toBool())
    call.refuse("with several samples without replacement");
  if (weights.dim() < 1 || weights.dim() > 2 || !weights.is_floating_point())
    call.refuse("on these weights");
  at::DimVector sizes(weights.sizes());
  sizes.insert(sizes.end() - 1, samples);
  const at::Tensor each = weights.unsqueeze(-2).expand(sizes);
  const at::Tensor waits =
      at::empty_like(each, at::MemoryFormat::Contiguous).exponential_(1, generator_of(call));
  const at::Tensor is_valid =
      (weights.ge(0) & weights.lt(INFINITY)).all(-1) & weights.gt(0).any(-1);
  Tracer& tracer = call.tracer();
  tracer.expect(tracer.is_symbol(is_valid) ? tracer.read(is_valid) : tracer.table(is_valid),
                Fault::kProbability);
  return at::where(each.gt(0), each / waits, -1).argmax(-1);
}

}  // namespace

void add_random_rules(Rules& rules) {
  rules["bernoulli"] = bernoulli;
  rules["native_dropout"] = native_dropout;
  rules["normal"] = normal;
  rules["multinomial"] = multinomial;
  add_rule(rules,
           {"uniform", "rand_like", "randn_like", "randint_like", "random", "exponential",
            "log_normal", "cauchy", "geometric"},
           like_argument);
  add_rule(rules, {"rand", "randn", "randint"}, of_size);
}

}  // namespace tenter::record
