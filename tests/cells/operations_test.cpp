// Each fused operation on its own, inside a recurrence and on special values.
#include <torch/torch.h>

#include <limits>

#include "tests/support/cells.h"
#include "tests/support/plain_loop.h"

namespace tenter::testing {
namespace {

namespace F = torch::nn::functional;  // NOLINT(readability-identifier-naming)

constexpr int64_t kBatch = 4;
constexpr int64_t kWidth = 18;

// a and b depend on the state; w is a matrix, v a vector and s a single number, all parameters.
struct Operands {
  Tensor a, b, w, v, s;
};

struct Case {
  const char* text;
  Tensor (*apply)(const Operands&);
};

#define CASE(...)                                              \
  Case {                                                       \
    #__VA_ARGS__, [](const Operands& operands) -> Tensor {     \
      [[maybe_unused]] const auto& [a, b, w, v, s] = operands; \
      return __VA_ARGS__;                                      \
    }                                                          \
  }

void check_in_recurrence(std::initializer_list<Case> cases) {
  for (const Case& test : cases) {
    SCOPED_TRACE(test.text);
    const auto body = [&](const Tensor& x, const State& state, const LambdaCell::Parameters& p) {
      const Tensor a = x + state[0].mm(p[0]);
      const Tensor output = test.apply({a, x.mm(p[0]) - state[0], p[1], p[2], p[3]});
      return Step{output, {(a + output.mean(1, true)).tanh()}};
    };
    for (const torch::Dtype dtype : {torch::kDouble, torch::kFloat}) {
      for (const int64_t batch : {int64_t{1}, kBatch, kWidth}) {
        torch::manual_seed(2);
        const std::vector<std::vector<int64_t>> shapes{
            {kWidth, kWidth}, {kWidth, kWidth}, {kWidth}, {}};
        expect_fused_equals_plain_loop(
            std::make_shared<LambdaCell>(std::vector{kWidth}, shapes, body),
            torch::randn({3, batch, kWidth}, dtype));
      }
    }
  }
}

TEST(Operations, Products) {
  check_in_recurrence({
      CASE(torch::linear(a, w, v)),
      CASE(torch::linear(a, w)),
      CASE(a.mm(w)),
      CASE(a.matmul(w.t())),
      CASE(torch::addmm(b, a, w)),
      CASE(torch::addmm(v, a, w, 0.5, -2)),
      CASE(torch::addmm(b + NAN, a, w, 0)),
      CASE(a.matmul(v).unsqueeze(1)),
      CASE(a.mm(w.slice(1, 3, 4))),
      CASE(a.mm(w).relu().mm(w.t()) + a.mm(w)),
      CASE(torch::cat({a, v.expand_as(a), b}, 1).mm(torch::cat({w, w * 2, w.t()}))),
      CASE(torch::ones_like(a).mm(w) * a),
      CASE(b.clone().addmm_(a, w)),
      CASE(torch::addmm(a, torch::ones({a.size(0), kWidth}, a.options()), w)),
  });
}

TEST(Operations, Arithmetic) {
  check_in_recurrence({
      CASE(a + b),
      CASE(a - b),
      CASE(a * b),
      CASE(a / (b * b + 1)),
      CASE(-a),
      CASE(a * v + s),
      CASE(v - a),
      CASE(s * a),
      CASE(1 - a),
      CASE(2 / (a * a + 1)),
      CASE(3 * a + 1),
      CASE(a / 4 - 2),
      CASE(a.add(b, 3)),
      CASE(a.sub(v, -0.5)),
      CASE(torch::rsub(a, 2, 3)),
      CASE(a * v.unsqueeze(0)),
      CASE(a.slice(1, 0, 1) * v),
      CASE((a * a + 1).reciprocal()),
      CASE(torch::addcmul(v, a, b, 0.3)),
      CASE(a * torch::arange(kWidth)),
      CASE(a * torch::scalar_tensor(0.1, torch::kDouble)),
      CASE(torch::lerp(a, b, 0.3)),
      CASE(torch::lerp(a, b, a.sigmoid())),
      CASE(torch::lerp(v, b, v)),
  });
}

TEST(Operations, Functions) {
  check_in_recurrence({
      CASE(a.sigmoid()),
      CASE(a.tanh()),
      CASE(a.relu()),
      CASE(a.exp()),
      CASE((a * a + 0.1).log()),
      CASE(torch::softplus(a)),
      CASE(torch::softplus(a, 3, 2)),
      CASE(torch::silu(a)),
      CASE(torch::gelu(a)),
      CASE(torch::gelu(a, "tanh")),
      CASE((a * a + 0.1).sqrt()),
      CASE((a * a + 0.1).rsqrt()),
      CASE(a.abs()),
      CASE(a.erf()),
      CASE(a.square()),
      CASE(a.pow(3)),
      CASE(a.pow(4)),
      CASE(a.pow(0)),
      CASE((a.abs() + 1).pow(-1.7)),
      CASE((a.abs() + 0.5).pow(b.tanh())),
      CASE(torch::pow(2, a)),
      CASE((a.abs() + 0.5).pow(s)),
      CASE(F::leaky_relu(a)),
      CASE(F::hardtanh(a)),
      CASE(F::relu6(a * 5)),
  });
}

TEST(Operations, BoundsAndMasks) {
  check_in_recurrence({
      CASE(a.clamp(-0.5, 0.7)),
      CASE(a.clamp_min(0.1)),
      CASE(a.clamp_max(v)),
      CASE(a.clamp(b, v)),
      CASE(a.clip(0)),
      CASE(torch::minimum(a, b)),
      CASE(torch::maximum(a, v)),
      CASE(torch::max(a, b)),
      CASE(torch::where(a > b, a, b * 2)),
      CASE(torch::where(a <= 0, 0.5, b)),
      CASE(torch::where(v < 0, a, s)),
      CASE(a * (b >= v)),
      CASE(a * (0 < b)),
      CASE((a.relu() == 0).to(a.dtype()) + b),
      CASE((a.relu() != 0).type_as(a) * b),
      CASE(a.masked_fill(b > 0, -1)),
      CASE(a * ((a > 0) & ~(b > 0))),
      CASE(a * (a > 0).logical_or(b > 0)),
      CASE(a * a.relu().to(torch::kBool)),
      CASE((a > 0) + a - a.detach()),
      CASE(a * b.data()),
  });
}

TEST(Operations, Columns) {
  check_in_recurrence({
      CASE(a.chunk(4, 1)[3]),
      CASE(a.split(5, -1)[1] * b.split(5, 1)[2]),
      CASE(a.split({1, 16, 1}, 1)[1]),
      CASE(a.narrow(1, 3, 7)),
      CASE(a.slice(1, -5) + a.slice(1, 10, 15)),
      CASE(torch::cat({a, b.slice(1, 2), a}, -1)),
      CASE(torch::cat({a.slice(1, 9), a.slice(1, 0, 9)}, 1) * b),
      CASE(torch::cat({a, b}, 1).slice(1, 7, 29)),
      CASE(a.select(1, -2).unsqueeze(1) * b),
      CASE(a.index({torch::indexing::Slice(), torch::indexing::Slice(2, 9)})),
      CASE(a.reshape({-1, kWidth}).contiguous().view_as(b)),
      CASE(a.slice(1, 0, 1).expand_as(b).slice(1, 3) * 2),
      CASE(torch::cat({a, a.new_zeros({a.size(0), 3}), torch::full_like(b, 2)}, 1)),
  });
}

TEST(Operations, Rows) {
  check_in_recurrence({
      CASE(a.sum(1, true)),
      CASE(b - a.mean(-1, true)),
      CASE(a * (a * b).sum(1).tanh().unsqueeze(-1)),
      CASE(a.exp() / a.exp().sum(1, true)),
      CASE(torch::layer_norm(a, {kWidth})),
      CASE(torch::layer_norm(a, {kWidth}, v, v * 2)),
      CASE((a - a.mean(1, true)) / a.std(1, true, true)),
      CASE(a.var(1, false, true) * b),
      CASE(a.sum(1, true).squeeze(1).view({-1, 1})),
  });
}

Tensor write_through_views(const Operands& operands) {
  const Tensor gates = operands.a * 1;
  const Tensor overlap = gates.slice(1, 4, 12);
  gates.slice(1, 0, 8).add_(operands.b.slice(1, 0, 8));
  overlap.mul_(3);
  gates.slice(1, 10).contiguous().zero_();  // A copy, unless the batch has one row.
  gates.slice(1, 16).copy_(overlap.slice(1, 0, 2).clone());
  return gates;
}

Tensor accumulate(const Operands& operands, Tensor sum) {
  sum += operands.a;
  sum -= operands.b;
  return sum;
}

TEST(Operations, InPlaceOnTemporaries) {
  check_in_recurrence({
      CASE((a + b).sigmoid_()),
      CASE(a.mm(w).add_(v).mul_(2).relu_()),
      CASE((a * 2).clamp_(0, 1)),
      CASE(a.clone().fill_(2) * a),
      CASE(write_through_views(operands)),
      CASE(accumulate(operands, torch::zeros_like(a))),
      CASE(accumulate(operands, torch::ones(a.sizes(), a.dtype()))),
      CASE(accumulate(operands, a.new_ones(a.sizes()))),
      CASE(accumulate(operands, v.repeat({a.size(0), 1}) * 2)),
  });
}

TEST(Operations, AnyWorkOnWeightsAlone) {
  check_in_recurrence({
      CASE(a.mm(w.tril().softmax(0))),
      CASE(a.mm(w / w.norm())),
      CASE(a * (1 - v.sigmoid())),
      CASE(a * v.cumsum(0).sin()),
      CASE(a * v.detach().max().item<double>()),
      CASE(a.mm(w - w.t() - 0.1 * torch::eye(kWidth, w.dtype()))),
      CASE(torch::dropout(a, 0.5, false).mm(torch::dropout(w, 0.5, false))),
  });
}

// Every combination of three special values, one to a row, so that none hides another.
void check_on_special_values(std::initializer_list<Case> cases) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const Tensor special = torch::tensor({-kInfinity, -2.0, -0.0, 0.0, 0.5, 1.0, 3.0, kInfinity,
                                        std::numeric_limits<double>::quiet_NaN()});
  const Tensor rows = torch::cartesian_prod({special, special, special}).unsqueeze(0);
  for (const Case& test : cases) {
    SCOPED_TRACE(test.text);
    const auto body = [&](const Tensor& x, const State&, const LambdaCell::Parameters&) {
      const auto columns = x.chunk(3, 1);
      return Step{test.apply({.a = columns[0], .b = columns[1], .v = columns[2]}), {}};
    };
    const auto cell = std::make_shared<LambdaCell>(std::vector<int64_t>{},
                                                   std::vector<std::vector<int64_t>>{}, body);
    for_each_instruction_set([&] {
      expect_fused_equals_plain_loop(cell, rows.to(torch::kFloat));
      expect_fused_equals_plain_loop(cell, rows.to(torch::kDouble));
    });
  }
}

TEST(Operations, ValuesAndGradientsAtKinksInfinitiesAndNan) {
  check_on_special_values({
      CASE(a * b),
      CASE(a / b),
      CASE(a * b + v),
      CASE(-a),
      CASE(a.sigmoid()),
      CASE(a.tanh()),
      CASE(a.relu()),
      CASE(a.exp()),
      CASE(a.log()),
      CASE(torch::softplus(a)),
      CASE(torch::silu(a)),
      CASE(torch::gelu(a)),
      CASE(a.sqrt()),
      CASE(a.rsqrt()),
      CASE(a.abs()),
      CASE(a.erf()),
      CASE(a.pow(2)),
      CASE(a.pow(0.5)),
      CASE(a.pow(0)),
      CASE(a.pow(-3)),
      CASE(a.pow(b)),
      CASE(a.clamp(0, 1)),
      CASE(a.clamp(1, 1)),
      CASE(a.clamp_min(0)),
      CASE(a.clamp_max(1)),
      CASE(a.clamp_min(b)),
      CASE(a.clamp_max(b)),
      CASE(a.clamp(b, v)),
      CASE(torch::minimum(a, b)),
      CASE(torch::maximum(a, b)),
      CASE(torch::where(a > b, a, v)),
      CASE(torch::where(a != b, a, v)),
      CASE(torch::where(a <= b, a, v)),
      CASE(torch::lerp(a, b, v)),
      CASE(F::leaky_relu(a)),
      CASE(torch::cat({a, b, v}, 1).sum(1, true)),
  });
}

}  // namespace
}  // namespace tenter::testing
