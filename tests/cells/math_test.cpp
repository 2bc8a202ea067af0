// Holds each approximation in cells/cpu/math-inl.h to its stated error.
#include <torch/torch.h>

#include <cmath>
#include <limits>
#include <numbers>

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

// Evenly spaced numbers across exp's range and near zero, numbers of every magnitude, the zeros of
// sine and cosine, ties, and what is not finite.
template <class T>
Tensor sample_points() {
  using Limits = std::numeric_limits<T>;
  const double edge = std::log(Limits::max()) * 1.2;
  const Tensor magnitudes = torch::logspace(std::log10(Limits::denorm_min()),
                                            std::log10(Limits::max()), 4000, 10, torch::kDouble);
  return torch::cat({torch::linspace(-edge, edge, 8000, torch::kDouble),
                     torch::linspace(-6, 6, 16000, torch::kDouble), magnitudes, -magnitudes,
                     torch::arange(4096, torch::kDouble) * (std::numbers::pi / 2),
                     torch::arange(-30, 31, torch::kDouble) / 2,
                     torch::tensor({INFINITY, -INFINITY, NAN}, torch::kDouble)})
      .to(c10::CppTypeToScalarType<T>())
      .view({1, -1, 64});
}

Tensor run_fused(Tensor (*function)(const Tensor&), const Tensor& input) {
  // The logarithm keeps denormals from being flushed.
  Recurrent rnn(
      cell_of([&](const Tensor& x, const Tensor& s) { return Step{function(x), {s.log()}}; }),
      {.fusion = Fusion::kRequired});
  return std::get<0>(rnn(input));
}

template <class T>
void check(const Approximation& function) {
  using Limits = std::numeric_limits<T>;
  const Tensor x = sample_points<T>();
  const Tensor y = run_fused(function.fused, x);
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

TEST(Math, Expm1) { check_everywhere({at::expm1, expm1l, 3}); }
TEST(Math, Log1p) { check_everywhere({at::log1p, log1pl, 4}); }
TEST(Math, Log2) { check_everywhere({at::log2, log2l, 2}); }
TEST(Math, Log10) { check_everywhere({at::log10, log10l, 2}); }
TEST(Math, Erfc) { check_everywhere({at::erfc, erfcl, 4}); }
TEST(Math, Sin) { check_everywhere({at::sin, sinl, 2}); }
TEST(Math, Cos) { check_everywhere({at::cos, cosl, 2}); }
TEST(Math, Tan) { check_everywhere({at::tan, tanl, 2}); }
TEST(Math, Asin) { check_everywhere({at::asin, asinl, 2}); }
TEST(Math, Acos) { check_everywhere({at::acos, acosl, 2}); }
TEST(Math, Atan) { check_everywhere({at::atan, atanl, 2}); }
TEST(Math, Sinh) { check_everywhere({at::sinh, sinhl, 2}); }
TEST(Math, Cosh) { check_everywhere({at::cosh, coshl, 2}); }
TEST(Math, Asinh) { check_everywhere({at::asinh, asinhl, 2}); }
TEST(Math, Acosh) { check_everywhere({at::acosh, acoshl, 2}); }
TEST(Math, Atanh) { check_everywhere({at::atanh, atanhl, 2}); }
TEST(Math, Floor) { check_everywhere({at::floor, floorl, 0}); }
TEST(Math, Trunc) { check_everywhere({at::trunc, truncl, 0}); }
TEST(Math, Round) { check_everywhere({at::round, nearbyintl, 0}); }

TEST(Math, Atan2) {
  check_everywhere({[](const Tensor& x) { return at::atan2(x, at::full_like(x, -3)); },
                    [](Exact x) { return std::atan2(x, -3.0L); }, 2});
}

TEST(Math, Hypot) {
  check_everywhere({[](const Tensor& x) { return at::hypot(x, at::full_like(x, 3)); },
                    [](Exact x) { return std::hypot(x, 3.0L); }, 2});
}

TEST(Math, Fmod) {
  check_everywhere({[](const Tensor& x) { return x.fmod(-0.75); },
                    [](Exact x) { return std::fmod(x, -0.75L); }, 0});
}

TEST(Math, CopySign) {
  check_everywhere(
      {[](const Tensor& x) { return at::copysign(x, -x); }, [](Exact x) { return -x; }, 0});
}

TEST(Math, ToFloat) {
  const Tensor x = sample_points<double>();
  const auto narrowed = [](const Tensor& z) { return z.to(torch::kFloat).to(torch::kDouble); };
  for_each_instruction_set(
      [&] { EXPECT_TRUE(run_fused(narrowed, x).allclose(narrowed(x), 0, 0, /*equal_nan=*/true)); });
}

TEST(Math, LogarithmsAreExactAtPowersOfTheirBase) {
  for (const torch::Dtype dtype : {torch::kFloat, torch::kDouble}) {
    const Tensor exponents = torch::arange(11, torch::kLong).view({1, 1, -1});
    for_each_instruction_set([&] {
      EXPECT_TRUE(run_fused(at::log2, at::pow(2, exponents).to(dtype)).equal(exponents.to(dtype)));
      EXPECT_TRUE(
          run_fused(at::log10, at::pow(10, exponents).to(dtype)).equal(exponents.to(dtype)));
    });
  }
}

}  // namespace
}  // namespace tenter::testing
