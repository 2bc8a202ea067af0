// Custom autograd::Functions in a step.
#include <torch/torch.h>

#include "tests/support/custom_functions.h"
#include "tests/support/expect.h"
#include "tests/support/plain_loop.h"
#include "tests/support/scan_loop.h"

namespace tenter::testing {
namespace {

using torch::Tensor;
using torch::autograd::AutogradContext;

// Gives `forward` of its arguments, and saves those and the result for `backward`.
struct Lambdas : torch::autograd::Function<Lambdas> {
  using Forward = std::function<Tensor(const Tensor& a, const Tensor& b)>;
  using Backward = std::function<Tensors(const Tensor& gradient, const Tensors& saved)>;
  struct Held : torch::CustomClassHolder {
    explicit Held(Backward backward) : backward(std::move(backward)) {}
    Backward backward;
  };

  static Tensor forward(AutogradContext* context, const Tensor& a, const Tensor& b,
                        const Forward& forward, const Backward& backward) {
    Tensor y = forward(a, b);
    context->save_for_backward({a, b, y});
    context->saved_data["backward"] =
        c10::IValue::make_capsule(c10::make_intrusive<Held>(backward));
    return y;
  }

  static Tensors backward(AutogradContext* context, const Tensors& gradients) {
    const auto held =
        c10::static_intrusive_pointer_cast<Held>(context->saved_data["backward"].toCapsule());
    Tensors found = held->backward(gradients[0], context->get_saved_variables());
    found.resize(4);
    return found;
  }
};

class CustomFunctions : public ::testing::Test {
 protected:
  using Body = std::function<Tensor(const Tensor&)>;

  CustomFunctions() { torch::manual_seed(15); }

  static Tensor leaf(at::IntArrayRef sizes) {
    return torch::randn(sizes, torch::kDouble).requires_grad_();
  }

  ScanCase around(const Body& body, Fusion fusion = Fusion::kRequired) const {
    const auto step = [body, this](const Tensors& state, const Tensors& x) -> Scanned {
      const Tensor h = (body(state[0].mm(matrix) + x[0]) + x[0]).tanh();
      return {{h}, {h}};
    };
    return {step, {leaf({4, 4})}, {leaf({4, 4, 4})}, {matrix, vector}, {.fusion = fusion}};
  }

  void expect_stepwise(const Body& body, const std::string& reason) const {
    const ScanCase scanned = around(body, Fusion::kAuto);
    EXPECT_THAT(explain(scanned.step, scanned.state, scanned.inputs).reason,
                ::testing::HasSubstr(reason));
    EXPECT_TRUE(scan_equals_loop(scanned)) << reason;
  }

  static Tensor product(const Tensor& a, const Tensor& b) { return a * b; }

  Warnings warnings;
  Tensor matrix = leaf({4, 4});
  Tensor vector = leaf({4});
};

TEST_F(CustomFunctions, FuseWithTheirOwnBackward) {
  const std::vector<Body> bodies{
      [](const Tensor& z) { return SurrogateSpike::apply(z); },
      [](const Tensor& z) { return RoundStraightThrough::apply(z); },
      [](const Tensor& z) { return ClampedGradient::apply(z, 0.1); },
      [](const Tensor& z) { return ClampedGradient::apply(SurrogateSpike::apply(z), 0.1) * z; },
      [](const Tensor& z) {
        return ClampedGradient::apply(z.view({-1, 2}).t(), 0.1).t().reshape({-1, 4});
      },
      [](const Tensor& z) { return GatedPair::apply(z, z.sin())[0]; },
      [](const Tensor& z) { return GatedPair::apply(z, z)[1]; },
      [](const Tensor& z) { return SurrogateSpike::apply(z), z; },
      [](const Tensor& z) { return SurrogateSpike::apply(z).mul_(z); },
      [](const Tensor& z) {
        const Tensor rounded = RoundStraightThrough::apply(z);
        return z.mul_(3) + rounded;
      }};
  for (size_t i = 0; i < bodies.size(); ++i) {
    ScanCase scanned = around(bodies[i]);
    EXPECT_TRUE(scan_equals_loop(scanned)) << i;
    scanned.options.lengths = torch::tensor({4, 0, 1, 3});
    scanned.options.segment_steps = 2;
    EXPECT_TRUE(scan_equals_loop(scanned)) << i;
  }
}

TEST_F(CustomFunctions, MayTakeAWeightAndMultiplyByOne) {
  const Lambdas::Backward clipped = [&](const Tensor& g, const Tensors& saved) -> Tensors {
    return {g.clone().clamp_(-0.2, 0.2).mm(matrix.detach()) * saved[2], g.tanh() * saved[0]};
  };
  EXPECT_TRUE(scan_equals_loop(
      around([&](const Tensor& z) { return Lambdas::apply(z, vector, product, clipped); })));
  EXPECT_TRUE(scan_equals_loop(
      around([&](const Tensor& z) { return Lambdas::apply(z, vector.exp(), product, clipped); })));
}

// A product, whose first gradient is `factor` times as large if the second one is needed.
struct SkipsGradients : torch::autograd::Function<SkipsGradients> {
  static Tensor forward(AutogradContext* context, const Tensor& a, const Tensor& b, double factor) {
    context->save_for_backward({a, b});
    context->saved_data["factor"] = factor;
    return a * b;
  }

  static Tensors backward(AutogradContext* context, const Tensors& gradients) {
    const Tensors saved = context->get_saved_variables();
    Tensors found(3);
    double factor = 1;
    if (context->needs_input_grad(1)) {
      found[1] = gradients[0] * saved[0] * 1.0;
      factor = context->saved_data["factor"].toDouble();
    }
    if (context->needs_input_grad(0)) found[0] = factor * gradients[0] * saved[1];
    return found;
  }
};

TEST_F(CustomFunctions, MaySkipOnlyTheGradientThatIsNotNeeded) {
  const auto scanned = [&](double factor, Fusion fusion) {
    const auto step = [factor](const Tensors& state, const Tensors& x) -> Scanned {
      const Tensor h = SkipsGradients::apply(state[0], x[0], factor).tanh();
      return {{h}, {h}};
    };
    const Tensor first = leaf({2, 3});
    const Tensor x = torch::randn({4, 2, 3}, torch::kDouble);
    Tensor h = first;
    for (const Tensor& each : x.unbind()) h = (h * each).tanh();
    const Tensor last = scan(step, {first}, {x}, {.fusion = fusion}).state[0];
    EXPECT_TRUE(torch::allclose(torch::autograd::grad({last.sum()}, {first})[0],
                                torch::autograd::grad({h.sum()}, {first})[0]));
    return explain(step, {first}, {x}).reason;
  };
  EXPECT_EQ(scanned(1, Fusion::kRequired), "");
  EXPECT_THAT(scanned(2, Fusion::kAuto), ::testing::HasSubstr("whether another one is needed"));
}

TEST_F(CustomFunctions, MayGiveNoGradient) {
  const Lambdas::Backward second_only = [](const Tensor& g, const Tensors&) -> Tensors {
    return {Tensor(), g};
  };
  EXPECT_TRUE(scan_equals_loop(
      around([&](const Tensor& z) { return Lambdas::apply(z.cos(), z, product, second_only); })));
}

TEST_F(CustomFunctions, SeeTheGradModeOffInBackward) {
  const Lambdas::Backward asks = [](const Tensor& g, const Tensors&) -> Tensors {
    return {g * (at::GradMode::is_enabled() ? 2 : 1)};
  };
  EXPECT_TRUE(scan_equals_loop(
      around([&](const Tensor& z) { return Lambdas::apply(z, z, product, asks); })));
}

TEST_F(CustomFunctions, OnWeightsAloneFuseIfTheirBackwardIsLinear) {
  EXPECT_TRUE(scan_equals_loop(
      around([&](const Tensor& z) { return z.mm(SurrogateSpike::apply(matrix * 2)); })));
  EXPECT_TRUE(scan_equals_loop(
      around([&](const Tensor& z) { return z * RoundStraightThrough::apply(vector).exp(); })));
  expect_stepwise([&](const Tensor& z) { return z * ClampedGradient::apply(vector, 0.1); },
                  "may not be linear");
  expect_stepwise(
      [&](const Tensor& z) { return z * ClampedGradient::apply(vector * 2, 0.1).exp(); },
      "may not be linear");
}

TEST_F(CustomFunctions, RunStepwiseIfTheirBackwardReadsDataMixesRowsOrHasEffects) {
  const auto with = [&](const Lambdas::Backward& backward) {
    return
        [backward, this](const Tensor& z) { return Lambdas::apply(z, vector, product, backward); };
  };
  expect_stepwise(with([](const Tensor& g, const Tensors&) -> Tensors {
                    return {g * *g.contiguous().data_ptr<double>()};
                  }),
                  "backward of a custom autograd::Function threw");
  expect_stepwise(with([](const Tensor& g, const Tensors&) -> Tensors { return {g / g.norm()}; }),
                  "along the batch");
  const Tensor calls = torch::zeros({});
  expect_stepwise(
      with([&](const Tensor& g, const Tensors&) -> Tensors { return calls.add_(1), Tensors{g}; }),
      "writes to a tensor that the step did not make");
  Tensor last;
  expect_stepwise(with([&](const Tensor& g, const Tensors&) -> Tensors { return {last = g * 2}; }),
                  "keeps a tensor");
  EXPECT_TRUE(last.has_storage());
}

// As an activity penalty does.
Tensors adds_sign(const Tensor& g, const Tensors& saved) { return {g + saved[0].sign()}; }
Tensors normalises(const Tensor& g, const Tensors& /*saved*/) {
  return {g / g.square().sum(1, /*keepdim=*/true).sqrt()};
}

TEST_F(CustomFunctions, GetNothingFromThePadding) {
  const std::vector<int64_t> lengths{4, 0, 1, 3};
  for (const Lambdas::Backward& backward : std::vector<Lambdas::Backward>{adds_sign, normalises}) {
    const ScanCase scanned =
        around([&](const Tensor& z) { return Lambdas::apply(z, vector, product, backward); });
    const auto gradient = [&](const Tensor& first, const Tensor& x, const ScanOptions& options) {
      const Tensor y = scan(scanned.step, {first}, {x}, options).outputs[0];
      return torch::autograd::grad({y.sum()}, {matrix})[0];
    };
    for (const bool reverse : {false, true}) {
      Tensor alone = torch::zeros_like(matrix);
      for (const int64_t row : {0, 2, 3}) {
        alone += gradient(scanned.state[0].narrow(0, row, 1),
                          scanned.inputs[0].narrow(1, row, 1).narrow(0, 0, lengths[row]),
                          {.fusion = Fusion::kOff, .reverse = reverse});
      }
      for (const Fusion fusion : {Fusion::kRequired, Fusion::kOff}) {
        EXPECT_TRUE(is_close(
            gradient(scanned.state[0], scanned.inputs[0],
                     {.fusion = fusion, .reverse = reverse, .lengths = torch::tensor(lengths)}),
            alone));
      }
    }
  }
}

// The batch is as large as the weight, and as each axis of the transposed rows.
TEST_F(CustomFunctions, KeepTheGradientsOfWeightsAndOfTransposedRowsBesidePadding) {
  const Lambdas::Forward multiplies = [](const Tensor& a, const Tensor& b) { return a.t().mm(b); };
  const Lambdas::Backward its_derivative = [](const Tensor& g, const Tensors& saved) -> Tensors {
    return {saved[1].mm(g.t()), saved[0].mm(g)};
  };
  ScanCase scanned = around(
      [&](const Tensor& z) {
        return Lambdas::apply(z.t(), matrix * 2, multiplies, its_derivative);
      },
      Fusion::kOff);
  scanned.options.lengths = torch::tensor({4, 2, 1, 3});
  EXPECT_TRUE(scan_equals_loop(scanned));
}

TEST_F(CustomFunctions, GetNothingFromThePaddingOnAnyAxisOrBesideAnInputWithoutAGradient) {
  const Lambdas::Forward sum = [](const Tensor& a, const Tensor& b) { return a + b; };
  const Lambdas::Backward plus_one = [](const Tensor& g, const Tensors&) -> Tensors {
    return {g + 1, g + 1};
  };
  const Tensor x = leaf({4, 4, 4}).detach();
  for (const bool transposes : {false, true}) {
    const ScanStep step = [&](const Tensors& state, const Tensors& input) -> Scanned {
      const auto turn = [&](const Tensor& z) { return transposes ? z.t() : z; };
      const Tensor h =
          turn(Lambdas::apply(turn(input[0] * vector), turn(state[0].mm(matrix)), sum, plus_one))
              .tanh();
      return {{h}, {h}};
    };
    const auto gradient = [&](Fusion fusion) {
      const ScanOptions options{
          .fusion = fusion, .reverse = true, .lengths = torch::tensor({4, 2, 1, 3})};
      const Tensor y = scan(step, {x[0]}, {x}, options).outputs[0];
      return torch::cat({torch::autograd::grad({y.sum()}, {matrix}, {}, true)[0].flatten(),
                         torch::autograd::grad({y.sum()}, {vector})[0]});
    };
    EXPECT_TRUE(is_close(gradient(Fusion::kOff), gradient(Fusion::kRequired))) << transposes;
  }
}

TEST_F(CustomFunctions, LeaveAWeightItsGradientWhereTheyHaveTakenTheSameViewOfIt) {
  const Lambdas::Forward multiplies = [](const Tensor& a, const Tensor& b) { return a.mm(b.t()); };
  const Lambdas::Backward passes_on = [](const Tensor& g, const Tensors&) -> Tensors {
    return {g};
  };
  EXPECT_TRUE(scan_equals_loop(around([&](const Tensor& z) {
    const Tensor first = Lambdas::apply(z, matrix, multiplies, passes_on);
    return first + z.mm(matrix.t());
  })));
  EXPECT_TRUE(scan_equals_loop(around([&](const Tensor& z) {
    Tensor first;
    {
      const torch::NoGradGuard no_grad;
      first = z.mm(matrix.t()) + z.mm(matrix.slice(1, 0, 2)).repeat({1, 2});
    }
    return first + z.mm(matrix.t()) + z.mm(matrix.slice(1, 0, 2)).repeat({1, 2});
  })));
}

TEST_F(CustomFunctions, ThatFeedOnlyTheStateGetZerosWhereTheStepwiseLoopGivesThem) {
  for (const Lambdas::Backward& backward : std::vector<Lambdas::Backward>{adds_sign, normalises}) {
    const ScanStep step = [&](const Tensors& state, const Tensors& x) -> Scanned {
      const Tensor h = (state[0].mm(matrix) + x[0]).tanh();
      return {{Lambdas::apply(h, vector, product, backward)}, {h}};
    };
    const Tensor x = leaf({6, 4, 4});
    for (int draw = 0; draw < 24; ++draw) {
      ScanOptions options{.reverse = draw % 2 == 1, .segment_steps = draw % 3};
      if (draw % 8 < 6) options.lengths = torch::randint(draw % 4, 7, {4});
      if (draw % 8 > 3) options.resets = torch::rand({6, 4}) < 0.3;
      const auto gradient = [&](Fusion fusion) {
        options.fusion = fusion;
        const Scanned all = scan(step, {torch::ones({4, 4}, torch::kDouble)}, {x}, options);
        return torch::autograd::grad({all.outputs[0].sum()}, {x})[0];
      };
      const Tensor expected = gradient(Fusion::kOff);
      EXPECT_TRUE(expected.isfinite().all().item<bool>()) << draw;
      EXPECT_TRUE(is_close(gradient(Fusion::kRequired), expected)) << draw;
    }
  }
}

struct TellsAbsentFromZero : torch::autograd::Function<TellsAbsentFromZero> {
  static Tensors forward(AutogradContext* context, const Tensor& x) {
    context->set_materialize_grads(false);
    return {x.sin(), x.cos()};
  }
  static Tensors backward(AutogradContext* /*context*/, const Tensors& gradients) {
    return {gradients[1].defined() ? gradients[1] : gradients[0]};
  }
};

TEST_F(CustomFunctions, RunStepwiseIfTheyCanTellAnAbsentGradientFromZeros) {
  expect_stepwise([](const Tensor& z) { return TellsAbsentFromZero::apply(z)[0]; },
                  "set_materialize_grads(false)");
}

TEST_F(CustomFunctions, HaveASecondDerivativeIfTheirBackwardIsLinear) {
  const Lambdas::Forward exponential = [](const Tensor& a, const Tensor& b) {
    return (a * b).sigmoid();
  };
  bool is_linear = true;
  const Lambdas::Backward from_result = [&](const Tensor& g, const Tensors& saved) -> Tensors {
    return {(is_linear ? g : g.tanh()) * saved[2] * saved[1], g * saved[0]};
  };
  const ScanCase scanned =
      around([&](const Tensor& z) { return Lambdas::apply(z, vector, exponential, from_result); });
  const auto second = [&](Fusion fusion) {
    const Tensor loss = scan(scanned.step, scanned.state, scanned.inputs, {.fusion = fusion})
                            .outputs[0]
                            .square()
                            .sum();
    const Tensor g = torch::autograd::grad({loss}, scanned.inputs, {}, true, true)[0];
    return torch::autograd::grad({g.square().sum()}, {matrix, vector});
  };
  const Tensors expected = second(Fusion::kOff);
  for (size_t i = 0; const Tensor& actual : second(Fusion::kRequired))
    EXPECT_TRUE(is_close(actual, expected[i++]));
  is_linear = false;
  EXPECT_THAT([&] { second(Fusion::kRequired); }, fails_with("not linear", "Fusion::kOff"));
}

}  // namespace
}  // namespace tenter::testing
