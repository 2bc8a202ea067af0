// Rules for products. They come before LibTorch takes them apart, which would copy a weight for
// each row of the batch.
#include <absl/strings/match.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <map>
#include <numeric>

#include "cells/record/rules.h"

namespace tenter::record {
namespace {

using c10::IValue;

enum Label : uint8_t { kRow, kDepth, kColumn, kOtherDepth };

// Axes that broadcast are labelled from the right, with -1, -2 and so on.
Labels leading(int64_t count, std::initializer_list<int> rest = {}) {
  Labels labels(std::max<int64_t>(count, 0));
  std::iota(labels.begin(), labels.end(), -std::ssize(labels));
  labels.append(rest);
  return labels;
}

// A depth of 1 does not broadcast here, as it does in einsum.
void expect_depth(OperatorCall& call, const at::Tensor& a, int64_t a_dim, const at::Tensor& b,
                  int64_t b_dim) {
  if (a.dim() == 0 || b.dim() == 0) call.refuse("on a tensor without axes");
  if (a.size(a_dim) == b.size(b_dim)) return;
  if (call.tracer().is_symbol(a))
    call.tracer().reject_width(b.size(b_dim), a.size(a_dim), "a product");
  call.tracer().reject_width(a.size(a_dim), b.size(b_dim), "a product");
}

at::Tensor matmul(OperatorCall& call, const at::Tensor& a, const at::Tensor& b) {
  expect_depth(call, a, -1, b, b.dim() == 1 ? 0 : -2);
  Labels result = leading(std::max(a.dim(), b.dim()) - 2);
  if (a.dim() > 1) result.push_back(kRow);
  if (b.dim() > 1) result.push_back(kColumn);
  return contract(call, a, a.dim() == 1 ? Labels{kDepth} : leading(a.dim() - 2, {kRow, kDepth}), b,
                  b.dim() == 1 ? Labels{kDepth} : leading(b.dim() - 2, {kDepth, kColumn}), result);
}

at::Tensor with_bias(OperatorCall& call, const at::Tensor& product) {
  const at::Tensor bias = call.tensor("bias");
  if (!bias.defined()) return product;
  if (bias.scalar_type() != product.scalar_type()) call.refuse("in mixed dtypes");
  return product + bias;
}

// What contract() and with_bias() would give for a plain layer, in half the time. Else undefined.
at::Tensor dense_layer(OperatorCall& call, const at::Tensor& x, const at::Tensor& weight) {
  Tracer& tracer = call.tracer();
  const at::Tensor bias = call.tensor("bias");
  const auto is_real = [&](const at::Tensor& each, int64_t rank) {
    return !tracer.is_symbol(each) && each.dim() == rank && each.size(0) == weight.size(0) &&
           each.dtype() == x.dtype();
  };
  if (!is_real(weight, 2) || (bias.defined() && !is_real(bias, 1)) || !tracer.is_symbol(x) ||
      !x.is_floating_point() || !tracer.multiplies(x.scalar_type())) {
    return {};
  }
  const Shape& shape = tracer.shape_of(x);
  if (shape.batch.dim == x.dim() - 1 || shape.width() != x.size(-1)) return {};
  const ir::Weight::Block whole{tracer.weight(weight, /*transposed=*/true), 0,
                                static_cast<int>(weight.size(0))};
  ir::Expr value = call.builder().product(
      tracer.read(x), {.rows = static_cast<int>(x.size(-1)), .blocks = {whole}});
  if (bias.defined()) value = value + tracer.table(bias);
  return tracer.make(value, shape.resized(x.dim() - 1, whole.columns), x.scalar_type());
}

IValue linear(OperatorCall& call) {
  const at::Tensor& x = call.self();
  const at::Tensor weight = call.tensor("weight");
  expect_depth(call, x, -1, weight, -1);
  if (at::Tensor y = dense_layer(call, x, weight); y.defined()) return y;
  if (weight.dim() != 2) return with_bias(call, matmul(call, x, weight.t()));
  return with_bias(call, contract(call, x, leading(x.dim() - 1, {kDepth}), weight,
                                  {kColumn, kDepth}, leading(x.dim() - 1, {kColumn})));
}

IValue bilinear(OperatorCall& call) {
  const at::Tensor& first = call.self();
  const at::Tensor second = call.tensor("input2");
  const at::Tensor weight = call.tensor("weight");
  const int64_t rank = first.dim() - 1;
  if (weight.dim() != 3 || first.dim() != second.dim()) call.refuse("with these ranks");
  expect_depth(call, first, -1, weight, 1);
  expect_depth(call, second, -1, weight, 2);
  const Labels between = leading(rank, {kColumn, kOtherDepth});
  const at::Tensor half = contract(call, first, leading(rank, {kDepth}), weight,
                                   {kColumn, kDepth, kOtherDepth}, between);
  return with_bias(call, contract(call, half, between, second, leading(rank, {kOtherDepth}),
                                  leading(rank, {kColumn})));
}

// beta * self + alpha * product
IValue add_product(OperatorCall& call) {
  const at::Tensor& a = call.arguments()[1].toTensor();
  const at::Tensor& b = call.arguments()[2].toTensor();
  at::Tensor product = call.name() == "addr" ? at::outer(a, b) : matmul(call, a, b);
  const at::Scalar alpha = call["alpha"].toScalar();
  const at::Scalar beta = call["beta"].toScalar();
  if (call.self().scalar_type() != product.scalar_type()) call.refuse("in mixed dtypes");
  if (!alpha.equal(1)) product = product * alpha;
  if (!beta.equal(0)) return at::add(product, call.self(), beta);
  // Not even a NaN in the addend counts, and its gradient is zero.
  return at::where(at::zeros_like(product, at::kBool), call.self(), product);
}

struct Equation {
  std::vector<Labels> operands;
  Labels result;
};

Labels parse_term(OperatorCall& call, std::string_view term, int64_t dots_rank) {
  const size_t dots = term.find("...");
  Labels labels;
  for (size_t i = 0; i < term.size(); ++i) {
    if (i == dots) {
      labels.append(leading(dots_rank));
      i += 2;
    } else if (std::isalpha(static_cast<unsigned char>(term[i])) != 0) {
      labels.push_back(term[i]);
    } else {
      call.refuse("with this equation");
    }
  }
  return labels;
}

Equation parse_equation(OperatorCall& call, std::string text, const Tensors& tensors) {
  std::erase(text, ' ');
  const size_t arrow = text.find("->");
  const std::vector<std::string> terms = absl::StrSplit(text.substr(0, arrow), ',');
  if (terms.size() != tensors.size()) call.refuse("with this equation");
  Equation equation;
  std::map<int, int> counts;
  int64_t widest = 0;
  for (size_t i = 0; i < terms.size(); ++i) {
    const int64_t dots_rank = tensors[i].dim() - std::ssize(terms[i]) + 3;
    if (absl::StrContains(terms[i], "...")) widest = std::max(widest, dots_rank);
    const Labels& labels = equation.operands.emplace_back(parse_term(call, terms[i], dots_rank));
    if (std::ssize(labels) != tensors[i].dim()) call.refuse("with this equation");
    for (const int label : labels) ++counts[label];
  }
  if (arrow == std::string::npos) {
    for (const auto& [label, count] : counts) {
      if (label < 0 || count == 1) equation.result.push_back(label);
    }
    return equation;
  }
  equation.result = parse_term(call, std::string_view(text).substr(arrow + 2), widest);
  for (const int label : equation.result) {
    if (counts.erase(label) == 0) call.refuse("with this equation");
  }
  return equation;
}

// Else LibTorch multiplies the two element by element.
bool sums_over_both(const at::Tensor& a, const Labels& a_labels, const at::Tensor& b,
                    const Labels& b_labels, const Labels& kept) {
  for (int64_t i = 0; i < a.dim(); ++i) {
    const auto* const in_b = std::ranges::find(b_labels, a_labels[i]);
    if (in_b != b_labels.end() && std::ranges::count(kept, a_labels[i]) == 0 && a.size(i) != 1 &&
        b.size(in_b - b_labels.begin()) != 1) {
      return true;
    }
  }
  return false;
}

// From left to right, as LibTorch does without a path.
IValue einsum(OperatorCall& call) {
  const Tensors tensors = call["tensors"].toTensorVector();
  const auto [operands, result] = parse_equation(call, call["equation"].toStringRef(), tensors);
  // The order decides which products autocast reaches, and so the dtype.
  if (call.autocast() && tensors.size() > 2 && !call["path"].isNone())
    call.refuse("with a path under autocast");
  at::Tensor product = tensors[0];
  Labels labels = operands[0];
  if (tensors.size() == 1) {
    product = contract(call, product, labels, at::ones({}, product.options()), {}, result);
  }
  for (size_t i = 1; i < tensors.size(); ++i) {
    const auto is_needed = [&](int label) {
      const auto names_it = [&](const Labels& later) {
        return std::ranges::count(later, label) > 0;
      };
      return names_it(result) || std::any_of(operands.begin() + i + 1, operands.end(), names_it);
    };
    Labels kept;
    for (const Labels* side : {&std::as_const(labels), &operands[i]}) {
      for (const int label : *side) {
        if (is_needed(label) && std::ranges::count(kept, label) == 0) kept.push_back(label);
      }
    }
    if (i + 1 == tensors.size()) kept = result;
    at::ScalarType dtype = at::promoteTypes(product.scalar_type(), tensors[i].scalar_type());
    if (call.autocast() && c10::isFloatingType(dtype) && dtype != at::kDouble &&
        sums_over_both(product, labels, tensors[i], operands[i], kept)) {
      dtype = *call.autocast();
    }
    product = contract(call, product.to(dtype), labels, tensors[i].to(dtype), operands[i], kept);
    labels = kept;
  }
  Symbols& symbols = call.tracer().symbols();
  symbols.doubt_layout(product);
  if (tensors.size() == 1) {  // LibTorch may give a view.
    for (const at::Tensor& each : {product, tensors[0]})
      symbols.forbid_writes(each, Symbols::kUnknownLayout);
  }
  return product;
}

}  // namespace

void add_product_rules(Rules& rules) {
  add_rule(rules, {"matmul", "mm", "bmm", "mv", "dot"}, [](OperatorCall& call) {
    return matmul(call, call.self(), call.arguments()[1].toTensor());
  });
  add_rule(rules, {"addmm", "addmv", "baddbmm", "addr"}, add_product);
  rules["linear"] = linear;
  rules["bilinear"] = bilinear;
  rules["einsum"] = einsum;
}

}  // namespace tenter::record
