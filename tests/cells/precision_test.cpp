// In float32, functions, reductions and products have at most a few times ATen's own error.
#include <torch/torch.h>

#include "tests/support/cells.h"
#include "tests/support/plain_loop.h"

namespace tenter::testing {
namespace {

using Function = std::function<Tensor(const Tensor&)>;

constexpr double kMultiple = 4;
constexpr double kEpsilon = std::numeric_limits<float>::epsilon();

Tensor fused_map(const Function& f, const Tensor& x) {
  // The logarithm keeps denormals from being flushed.
  Recurrent rnn(cell_of([&](const Tensor& z, const Tensor& s) { return Step{f(z), {s.log()}}; }),
                {.fusion = Fusion::kRequired});
  return std::get<0>(rnn(x.unsqueeze(0)))[0];
}

// The worst error in each row, as a share of `unit`.
void expect_as_precise(const Tensor& fused, const Tensor& aten, const Tensor& exact,
                       const Tensor& unit) {
  const auto error = [&](const Tensor& actual) {
    const Tensor agrees = actual.eq(exact.to(torch::kFloat)) | (actual.isnan() & exact.isnan());
    return ((actual - exact).abs() / unit).masked_fill(agrees, 0).nan_to_num(INFINITY).amax(1);
  };
  const Tensor excess = error(fused) / error(aten).clamp_min(kEpsilon);
  EXPECT_LE(excess.max().item<double>(), kMultiple) << "in row " << excess.argmax().item<int64_t>();
}

TEST(Precision, OfEachFunctionAtEachMagnitude) {
  // A row for each third of a decade.
  const Tensor sizes =
      torch::logspace(-37, 38, int64_t{225} * 256, 10, torch::kDouble).view({-1, 256});
  const Tensor x = torch::cat({sizes, -sizes}).to(torch::kFloat);
  const std::vector<std::pair<const char*, Function>> functions{
      {"exp", at::exp},
      {"log", at::log},
      {"tanh", at::tanh},
      {"sigmoid", at::sigmoid},
      {"erf", at::erf},
      {"sqrt", at::sqrt},
      {"rsqrt", at::rsqrt},
      {"silu", at::silu},
      {"reciprocal", at::reciprocal},
      {"softplus", [](const Tensor& z) { return at::softplus(z); }},
      {"gelu", [](const Tensor& z) { return at::gelu(z); }},
      {"gelu by tanh", [](const Tensor& z) { return at::gelu(z, "tanh"); }},
      {"pow", [](const Tensor& z) { return z.pow(1.25); }},
      {"odd pow", [](const Tensor& z) { return z.pow(-5); }},
      {"pow of a number", [](const Tensor& z) { return at::pow(1.5, z); }},
  };
  for_each_instruction_set([&] {
    for (const auto& [name, f] : functions) {
      SCOPED_TRACE(name);
      const Tensor exact = f(x.to(torch::kDouble));
      expect_as_precise(fused_map(f, x), f(x), exact,
                        exact.abs().clamp_min(std::numeric_limits<float>::min()));
    }
  });
}

TEST(Precision, OfEachReductionAtAnyWidth) {
  torch::manual_seed(1);
  const std::vector<std::pair<const char*, Function>> reductions{
      {"sum", [](const Tensor& z) { return z.sum(1, true); }},
      {"mean", [](const Tensor& z) { return z.mean(1, true); }},
      {"var", [](const Tensor& z) { return z.var(at::IntArrayRef(1), true, true); }},
      {"std", [](const Tensor& z) { return z.std(at::IntArrayRef(1), true, true); }},
      {"layer_norm", [](const Tensor& z) { return at::layer_norm(z, {z.size(1)}, {}, {}, 1e-12); }},
      {"product",
       [](const Tensor& z) { return z.mm(torch::full({z.size(1), 16}, 0.375, z.options())); }},
  };
  for (const int64_t width : {100, 3000, 1 << 17}) {
    for (const double spread : {1.0, 1e-3}) {
      const Tensor x = 10.1 + (spread * torch::randn({16, width}));
      for (const auto& [name, f] : reductions) {
        SCOPED_TRACE(c10::str(name, ", ", width, ", ", spread));
        const Tensor exact = f(x.to(torch::kDouble)).view({1, -1});
        expect_as_precise(fused_map(f, x).view({1, -1}), f(x).view({1, -1}), exact,
                          exact.abs().max());
      }
    }
  }
}

TEST(Precision, AConstantRowHasNoVarianceAndAnExtremeOneItsDeviation) {
  const Function norm = [](const Tensor& z) { return at::layer_norm(z, {100}, {}, {}, 1e-12); };
  EXPECT_FALSE(fused_map(norm, torch::full({1, 100}, 10.1)).any().item<bool>());
  const Function deviation = [](const Tensor& z) { return z.std(at::IntArrayRef(1), true, true); };
  for (const double size : {1e-25, 1e25}) {
    EXPECT_NEAR(fused_map(deviation, torch::tensor({{1.0, 2.0, 3.0}}) * size).item<double>() / size,
                1, 4 * kEpsilon);
  }
}

TEST(Precision, AResidualStateGathersNoMoreErrorThanInTheLoop) {
  torch::manual_seed(1);
  const std::vector<LambdaCell::Body> steps{
      [](const Tensor&, const State& s, const auto& p) {
        return Step{s[0], {s[0] + s[0].tanh().mm(p[0] * 1e-4)}};
      },
      [](const Tensor& x, const State& s, const auto& p) {
        return Step{
            s[0],
            {s[0] + (torch::linear(s[0].tanh(), p[0] * 1e-4, p[1] * 1e-4) + x.mm(p[0] * 1e-4))}};
      }};
  for (const LambdaCell::Body& step : steps) {
    const torch::NoGradGuard no_grad;
    Recurrent rnn(
        std::make_shared<LambdaCell>(std::vector<int64_t>{128},
                                     std::vector<std::vector<int64_t>>{{128, 128}, {128}}, step),
        {.fusion = Fusion::kRequired});
    const Tensor x = torch::randn({200, 8, 128});
    const Tensor first = torch::randn({8, 128});
    const Tensor fused = std::get<1>(rnn(x, {first}))[0];
    const Tensor loop = std::get<1>(plain_loop(rnn->cell(), x, {first}))[0];
    rnn->to(torch::kDouble);
    const Tensor exact =
        std::get<1>(plain_loop(rnn->cell(), x.to(torch::kDouble), {first.to(torch::kDouble)}))[0];
    EXPECT_LT((fused - exact).norm().item<double>(), 1.2 * (loop - exact).norm().item<double>());
  }
}

}  // namespace
}  // namespace tenter::testing
