// Holds each approximation in cells/cpu/math-inl.h to its stated error.
#include <torch/torch.h>

#include <cmath>
#include <limits>

#include "tests/support/cells.h"
#include "tests/support/plain_loop.h"

namespace tenter::testing {
namespace {

using Exact = long double;

struct Approximation {
  Tensor (*fused)(const Tensor&);
  Exact (*exact)(Exact);
  double epsilons;
};

// Evenly spaced numbers across exp's range and near zero, and numbers of every magnitude.
template <class T>
Tensor sample_points() {
  using Limits = std::numeric_limits<T>;
  const double edge = std::log(Limits::max()) * 1.2;
  const Tensor magnitudes = torch::logspace(std::log10(Limits::denorm_min()),
                                            std::log10(Limits::max()), 4000, 10, torch::kDouble);
  return torch::cat({torch::linspace(-edge, edge, 8000, torch::kDouble),
                     torch::linspace(-6, 6, 16000, torch::kDouble), magnitudes, -magnitudes})
      .to(c10::CppTypeToScalarType<T>())
      .view({1, -1, 64});
}

template <class T>
void check(const Approximation& function) {
  using Limits = std::numeric_limits<T>;
  // The logarithm keeps denormals from being flushed.
  Recurrent rnn(
      cell_of([&](const Tensor& x, const Tensor& s) { return Step{function.fused(x), {s.log()}}; }),
      {.fusion = Fusion::kRequired});
  const Tensor x = sample_points<T>();
  const Tensor y = std::get<0>(rnn(x));
  const T* inputs = x.data_ptr<T>();
  const T* outputs = y.data_ptr<T>();
  for (int64_t i = 0; i < x.numel(); ++i) {
    const Exact exact = function.exact(inputs[i]);
    const T rounded = static_cast<T>(exact);
    if (!std::isfinite(rounded)) {
      ASSERT_TRUE(std::isnan(rounded) ? std::isnan(outputs[i]) : outputs[i] == rounded)
          << inputs[i];
    } else if (std::isnormal(rounded)) {
      const Exact unit = Limits::epsilon() * std::abs(exact);
      ASSERT_LE(std::abs(outputs[i] - exact) / unit, function.epsilons) << "at " << inputs[i];
    } else {
      ASSERT_LE(std::abs(outputs[i]), 2 * Limits::min()) << "at " << inputs[i];
    }
  }
}

void check_everywhere(const Approximation& function) {
  for_each_instruction_set([&] {
    check<float>(function);
    check<double>(function);
  });
}

TEST(Math, Exp) { check_everywhere({at::exp, expl, 2}); }
TEST(Math, Tanh) { check_everywhere({at::tanh, tanhl, 4}); }
TEST(Math, Log) { check_everywhere({at::log, logl, 4}); }
TEST(Math, Erf) { check_everywhere({at::erf, erfl, 2}); }
TEST(Math, Sigmoid) {
  check_everywhere({at::sigmoid, [](Exact x) { return 1 / (1 + std::exp(-x)); }, 3});
}

TEST(Math, Log1pOfExp) {
  check_everywhere({[](const Tensor& x) { return at::softplus(-x.abs()); },
                    [](Exact x) { return std::log1p(std::exp(-std::abs(x))); }, 2 + 4});
}

TEST(Math, Pow) {
  check_everywhere(
      {[](const Tensor& x) { return x.pow(1.25); }, [](Exact x) { return std::pow(x, 1.25L); }, 1});
}

}  // namespace
}  // namespace tenter::testing
