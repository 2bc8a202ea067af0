// Rules for random operators. Each reads noise that is drawn for the whole sequence before it runs,
// so every step has its own, and backward sees the same.
#include "cells/record/rules.h"

namespace tenter::record {
namespace {

using c10::IValue;
using ir::Expr;

constexpr const char* kShared = "with a draw that is not one for each row of the batch";

std::optional<at::Generator> generator_of(const OperatorCall& call) {
  return call["generator"].toOptional<at::Generator>();
}

double number(const OperatorCall& call, const char* name, double otherwise) {
  return call[name].toOptional<double>().value_or(otherwise);
}

Noise::Fill uniform(const OperatorCall& call) {
  return [from = number(call, "from", 0), to = number(call, "to", 1),
          generator = generator_of(call)](const at::Tensor& noise) {
    noise.uniform_(from, to, generator);
  };
}

Noise::Fill normal(const OperatorCall& call) {
  return [mean = number(call, "mean", 0), deviation = number(call, "std", 1),
          generator = generator_of(call)](const at::Tensor& noise) {
    noise.normal_(mean, deviation, generator);
  };
}

Noise::Fill coin(const OperatorCall& call, double p) {
  return [p, generator = generator_of(call)](const at::Tensor& noise) {
    noise.bernoulli_(p, generator);
  };
}

Expr draw(OperatorCall& call, at::IntArrayRef sizes, Noise::Fill fill) {
  if (sizes.empty() || sizes.size() > 2 || sizes[0] != call.tracer().batch()) call.refuse(kShared);
  return call.tracer().noise(sizes.size() == 2 ? sizes[1] : 1, std::move(fill), generator_of(call));
}

// For a tensor of the shape of the first argument.
Expr draw_like(OperatorCall& call, Noise::Fill fill) {
  const Expr noise = draw(call, call.arguments()[0].toTensor().sizes(), std::move(fill));
  call.read(call.arguments()[0]);
  return noise;
}

IValue bernoulli(OperatorCall& call) {
  const IValue& p = call["p"];
  const at::ScalarType dtype = call["self"].toTensor().scalar_type();
  if (p.isDouble()) return call.converted(draw_like(call, coin(call, p.toDouble())), dtype);
  const Expr noise = draw_like(call, uniform(call));
  const auto [chance] = call.read(p.isNone() ? call["self"] : p);
  return call.converted(Lt(noise, chance), dtype);
}

// What dropout is made of on a GPU.
IValue native_dropout(OperatorCall& call) {
  const double keep =
      call["train"].toOptional<bool>().value_or(true) ? 1 - call["p"].toDouble() : 1;
  const Expr kept = draw_like(call, coin(call, keep));
  const auto [x] = call.read(call["input"]);
  const Expr scale = call.tracer().scalar(keep == 0 ? 0 : 1 / keep);
  return std::tuple(call.numbers(x * kept * scale), call.truths(kept));
}

using Distribution = Noise::Fill (*)(const OperatorCall&);

Rule like_argument(Distribution distribution) {
  return [distribution](OperatorCall& call) {
    if (!call.in_place() && !call.name().ends_with("_like")) call.refuse("out of place");
    const at::ScalarType own = call["self"].toTensor().scalar_type();
    const at::ScalarType dtype = call.requested_dtype(own);
    return call.converted(draw_like(call, distribution(call)), dtype);
  };
}

Rule of_size(Distribution distribution) {
  return [distribution](OperatorCall& call) {
    const std::vector<int64_t> sizes = call["size"].toIntVector();
    const at::ScalarType dtype = call.requested_dtype(c10::get_default_dtype_as_scalartype());
    if (call["device"].isNone() && !call.tracer().device().is_cpu()) call.refuse("on the CPU");
    return call.tracer().make(draw(call, sizes, distribution(call)), std::ssize(sizes), dtype);
  };
}

}  // namespace

void add_random_rules(Rules& rules) {
  rules["bernoulli"] = bernoulli;
  rules["native_dropout"] = native_dropout;
  add_rule(rules, {"uniform", "rand_like"}, like_argument(uniform));
  add_rule(rules, {"normal", "randn_like"}, like_argument(normal));
  rules["rand"] = of_size(uniform);
  rules["randn"] = of_size(normal);
}

}  // namespace tenter::record
