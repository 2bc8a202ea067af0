// On the CPU, bfloat16, float16 and autocast are fused, and computed in float32.
#include <torch/torch.h>

#include <thread>

#include "tests/support/cells.h"
#include "tests/support/cpu_autocast.h"
#include "tests/support/expect.h"
#include "tests/support/hookable_gru.h"
#include "tests/support/plain_loop.h"
#include "tests/support/recurrences.h"

namespace tenter::testing {
namespace {

using ::testing::HasSubstr;

// The results, and then the gradients of a loss whose weights are exact in every dtype.
Tensors with_gradients(Tensors results, const Tensors& sources) {
  Tensors seeds;
  for (const Tensor& result : results) {
    const Tensor numbers = torch::arange(result.numel()).remainder(7).sub(3).div(4);
    seeds.push_back(numbers.view(result.sizes()).to(result.scalar_type()));
  }
  const Tensors gradients = torch::autograd::grad(results, sources, seeds);
  results.insert(results.end(), gradients.begin(), gradients.end());
  return results;
}

template <class Layer>
Tensors trained_once(Layer& rnn, const Tensor& x, const State& first,
                     const SequenceOptions& extra) {
  Tensors sources = rnn.parameters();
  sources.push_back(x.detach().requires_grad_());
  const Tensor input = sources.back();
  const State state = first.detach();
  for (const Tensor& tensor : state) sources.push_back(tensor.requires_grad_());
  const auto [y, last] = rnn.forward(input, state, extra);
  Tensors results(last.begin(), last.end());
  results.push_back(y);
  return with_gradients(results, sources);
}

class SixteenBits : public ::testing::TestWithParam<torch::Dtype> {
 protected:
  SixteenBits() { torch::manual_seed(3); }

  static torch::Dtype dtype() { return GetParam(); }

  // The loop's dtypes, and the values of float32 with so many roundings to 16 bits.
  static void expect_rounded(const Tensors& fused, const Tensors& loop, const Tensors& exact,
                             double roundings) {
    const double unit = dtype() == torch::kHalf ? 0x1p-11 : 0x1p-8;
    ASSERT_EQ(fused.size(), loop.size());
    for (size_t i = 0; i < fused.size(); ++i) {
      EXPECT_EQ(fused[i].scalar_type(), loop[i].scalar_type()) << i;
      ASSERT_EQ(fused[i].sizes(), exact[i].sizes()) << i;
      EXPECT_LE((fused[i].to(torch::kFloat) - exact[i]).abs().max().item<double>(),
                roundings * unit * exact[i].abs().max().item<double>())
          << i;
    }
  }

  // Converts the layer, and leaves it in float32.
  static void check(const Recurrent& layer, const Tensor& x, const State& state,
                    const SequenceOptions& extra = {}, bool autocast = false) {
    RecurrentImpl& rnn = *layer.ptr();
    rnn.to(dtype());  // So that the weights are the same numbers in each dtype.
    if (autocast) rnn.to(torch::kFloat);
    Tensors fused;
    Tensors loop;
    {
      std::optional<CpuAutocast> casting;
      if (autocast) casting.emplace(dtype());
      rnn.options.fusion = Fusion::kRequired;
      fused = trained_once(rnn, x, state, extra);
      EXPECT_THAT(rnn.explain(x, state, extra).code, HasSubstr("is computed in float32"));
      const c10::InferenceMode inference;
      const Tensor y = std::get<0>(rnn.forward(x, state, extra));
      expect_rounded({y}, {fused[state.size()]}, {fused[state.size()].to(torch::kFloat)}, 2);
    }
    rnn.options.fusion = Fusion::kOff;
    {
      std::optional<CpuAutocast> casting;
      if (autocast) casting.emplace(dtype());
      loop = trained_once(rnn, x, state, extra);
    }
    rnn.to(torch::kFloat);
    State wide = state;
    for_each_tensor(wide, [](Tensor& tensor) { tensor = tensor.to(torch::kFloat); });
    expect_rounded(fused, loop, trained_once(rnn, x.to(torch::kFloat), wide, extra), 1.05);
  }

  static Tensor narrow(at::IntArrayRef sizes) { return torch::randn(sizes).to(dtype()); }
};

TEST_P(SixteenBits, ACellIsRoundedOnlyAtItsResults) {
  const Tensor x = narrow({30, 3, 4});
  check(Recurrent(std::make_shared<StarCell>(4, 19)), x, {narrow({3, 19})});
  check(Recurrent(std::make_shared<LstmCell>(4, 9)), x, {narrow({3, 9}), narrow({3, 9})});
}

TEST_P(SixteenBits, SoIsOneUnderAutocast) {
  for (const int64_t steps : {1, 12}) {
    for (const torch::Dtype given : {torch::kFloat, dtype()}) {
      const Tensor x = narrow({steps, 3, 4}).to(given);
      const Tensor h = narrow({3, 9}).to(torch::kFloat);
      check(Recurrent(std::make_shared<StarCell>(4, 9)), x, {h}, {}, /*autocast=*/true);
      check(Recurrent(std::make_shared<LstmCell>(4, 9)), x, {h.to(given), -h}, {}, true);
    }
  }
}

TEST_P(SixteenBits, WorkWithLengthsResetsSegmentsAndTracedHooks) {
  const SequenceOptions extra{.lengths = torch::tensor({9, 0, 4}),
                              .resets = torch::rand({9, 3}) < 0.3};
  for (const bool autocast : {false, true}) {
    for (const bool reverse : {false, true}) {
      const auto cell = std::make_shared<HookableGru>(4, 6);
      cell->gate->register_forward_hook([](Call& call) { call.outputs[0] = call.outputs[0] / 2; },
                                        {.traced = true});
      cell->next->register_full_backward_pre_hook(
          [](BackwardCall& call) { call.grad_outputs[0] = call.grad_outputs[0] * 0.5; },
          {.traced = true});
      check(Recurrent(cell, {.reverse = reverse, .segment_steps = reverse ? 4 : 0}),
            narrow({9, 3, 4}), {narrow({3, 6}).to(autocast ? torch::kFloat : dtype())}, extra,
            autocast);
    }
  }
}

TEST_P(SixteenBits, InputMayLieBesideAFloat32State) {
  const auto step = [](const Tensor& x, const State& state, const LambdaCell::Parameters& p) {
    const Tensor h = 0.99 * state[0] + x.mm(p[0]) + state[0].mm(p[1].to(torch::kFloat)).tanh() / 8;
    return Step{h.to(x.scalar_type()), {h}};
  };
  const Recurrent rnn(std::make_shared<LambdaCell>(
      std::vector<int64_t>{5}, std::vector<std::vector<int64_t>>{{4, 5}, {5, 5}}, step));
  check(rnn, narrow({20, 3, 4}), {torch::randn({3, 5})});

  // With float32 weights too, and the state keeps all its digits.
  const auto wide = [](const Tensor& x, const State& state, const LambdaCell::Parameters& p) {
    const Tensor h = (state[0].mm(p[0]) + x).tanh();
    return Step{h, {h}};
  };
  const auto make = [&](int64_t /*in*/, int64_t hidden) {
    return std::make_shared<LambdaCell>(std::vector{hidden},
                                        std::vector<std::vector<int64_t>>{{hidden, hidden}}, wide);
  };
  Stacked stack(make, {.input_size = 4, .hidden_size = 4, .num_layers = 2});
  const Tensor x = narrow({6, 3, 4});
  const State first{torch::randn({2, 3, 4})};
  stack->set_fusion(Fusion::kRequired);
  const Tensor y = std::get<0>(stack(x, first));
  stack->set_fusion(Fusion::kOff);
  EXPECT_TRUE(is_close(y, std::get<0>(stack(x, first))));
}

TEST_P(SixteenBits, ADropInLayerStillWantsOneDtype) {
  nn::GRU gru(4, 5);
  const Tensor x = narrow({6, 3, 4});
  const Tensor h = torch::zeros({1, 3, 5});
  EXPECT_THAT([&] { gru(x, h); }, fails_with("expected input of dtype Float"));
  gru->to(dtype());
  EXPECT_THAT([&] { gru(x, h); }, fails_with("expected a state of dtype", "got Float"));
}

TEST_P(SixteenBits, AStackedLstmAndItsCloneFuseOnAnyThread) {
  nn::LSTM lstm(torch::nn::LSTMOptions(4, 8).num_layers(2).bidirectional(true));
  lstm->set_fusion(Fusion::kRequired);
  lstm->to(dtype());
  const auto clone = std::dynamic_pointer_cast<nn::LSTMImpl>(lstm->clone());
  lstm->to(torch::kFloat);
  const Tensor x = narrow({7, 3, 4});
  const auto run = [](nn::LSTMImpl& layer, const Tensor& input) {
    const auto [y, last] = layer.forward(input);
    return with_gradients({y, std::get<1>(last)}, layer.parameters());
  };
  Tensors narrow_run;
  Tensors cast_run;
  {
    const std::jthread other([&] { narrow_run = run(*clone, x); });
    const CpuAutocast autocast(dtype());
    cast_run = run(*lstm, x.to(torch::kFloat));
  }
  lstm->set_fusion(Fusion::kOff);
  clone->set_fusion(Fusion::kOff);
  const Tensors exact = run(*lstm, x.to(torch::kFloat));
  // The output of the first layer and its gradient are rounded too.
  expect_rounded(narrow_run, run(*clone, x), exact, 3);
  const CpuAutocast autocast(dtype());
  expect_rounded(cast_run, run(*lstm, x.to(torch::kFloat)), exact, 3);
}

TEST_P(SixteenBits, AHookRunsAtEachStepAndACaptureHasTheLoopsDtypes) {
  const auto cell = std::make_shared<HookableGru>(4, 6);
  cell->to(dtype());
  Recurrent rnn(cell);
  const Tensor x = narrow({5, 3, 4});
  {
    int calls = 0;
    const ScopedHook hook = cell->gate->register_forward_hook([&](Call&) { ++calls; });
    rnn(x);
    EXPECT_EQ(calls, 5);
  }
  const auto captured = [&](Fusion fusion, const Tensor& input) {
    rnn->options.fusion = fusion;
    const Capture capture(*rnn, {"cell.gate"}, {.gradients = true});
    std::get<0>(rnn(input)).sum().backward();
    return Tensors{capture.steps("cell.gate"), capture.step_gradients("cell.gate")};
  };
  const Tensors fused = captured(Fusion::kRequired, x);
  const Tensors loop = captured(Fusion::kOff, x);
  cell->to(torch::kFloat);
  expect_rounded(fused, loop, captured(Fusion::kOff, x.to(torch::kFloat)), 1.05);
}

TEST_P(SixteenBits, HaveASecondDerivative) {
  Recurrent rnn(std::make_shared<StarCell>(4, 5));
  rnn->to(dtype());
  const auto second = [&](Fusion fusion, const Tensor& values) {
    rnn->options.fusion = fusion;
    const Tensor x = values.detach().requires_grad_();
    const Tensor slope = torch::autograd::grad({std::get<0>(rnn(x)).sum()}, {x}, {}, true, true)[0];
    return torch::autograd::grad({slope.sum()}, {x});
  };
  const Tensor x = narrow({4, 3, 4});
  const Tensors fused = second(Fusion::kRequired, x);
  const Tensors loop = second(Fusion::kOff, x);
  rnn->to(torch::kFloat);
  expect_rounded(fused, loop, second(Fusion::kOff, x.to(torch::kFloat)), 1.05);
}

TEST_P(SixteenBits, AComparisonSeesTheNumbersThatTheLoopSees) {
  const Tensor x = torch::tensor({0.1, -99.9, 256.0, 258.0, 2048.0, 0.0, 1.0, 1e38, double{NAN},
                                  double{-INFINITY}})
                       .to(dtype())
                       .view({1, 1, -1});
  const ScanStep step = [](const Tensors& /*state*/, const Tensors& in) {
    const Tensor& v = in[0];
    return Scanned{{},
                   {v == 0.1, v > 0.1, v <= 0.1, v != -99.9, v == 257, v >= 2049, v * 0.1 == 0.1,
                    v.masked_fill(v < 1, -0.3) == -0.3, v == v.clone(), v > 1e4}};
  };
  EXPECT_TRUE(scan_equals_loop({.step = step, .inputs = {x}}));
}

TEST_P(SixteenBits, AnOverflowIsSeenAsInTheLoop) {
  const double most = dtype() == torch::kHalf ? 65504 : 0x1.fep127;
  const Tensor x = torch::tensor({most, -most, most / 2, 1.0}).to(dtype()).view({1, 1, -1});
  const ScanStep step = [](const Tensors& /*state*/, const Tensors& in) {
    const Tensor v = in[0] * 1.003;
    return Scanned{
        {}, {v.isinf(), v.isposinf(), v.isneginf(), v.isfinite(), v.nan_to_num(0, 5, 6) == 5}};
  };
  EXPECT_TRUE(scan_equals_loop({.step = step, .inputs = {x}}));
}

TEST_P(SixteenBits, AutocastReachesAnEinsumOnlyWhereItMultipliesMatrices) {
  const Tensor x = torch::randn({2, 3, 4, 4});
  const CpuAutocast autocast(dtype());
  for (const char* equation : {"bij,bjk->bik", "bij,bkl->bijkl", "bij,bij->bij", "bij,bkl->bik",
                               "bij,bij->b", "bij,bij->bi"}) {
    for (const int64_t depth : {1, 4}) {
      const ScanStep step = [&](const Tensors& /*state*/, const Tensors& in) {
        const Tensor square = in[0].slice(1, 0, depth).slice(2, 0, depth);
        return Scanned{{}, {torch::einsum(equation, {square, square.sin()})}};
      };
      EXPECT_TRUE(scan_equals_loop({.step = step, .inputs = {x}})) << equation << ", " << depth;
    }
  }
}

TEST_P(SixteenBits, AutocastReachesTheProductsOfAStockLayerInAStep) {
  torch::nn::RNN elman(4, 4);
  torch::nn::GRU gru(4, 4);
  torch::nn::LSTM lstm(4, 4);
  const Tensor x = torch::randn({1, 3, 4});
  const CpuAutocast autocast(dtype());
  const auto step_with = [](auto layer) -> ScanStep {
    return [=](const Tensors& /*state*/, const Tensors& in) mutable {
      return Scanned{{}, {std::get<0>(layer(in[0].unsqueeze(0)))[0]}};
    };
  };
  for (const ScanStep& step : {step_with(elman), step_with(gru)}) {
    const ScanCase scanned{.step = step, .inputs = {x}};
    const Tensors loop = run_loop(scanned).results.outputs;
    expect_rounded(run_scan(scanned).results.outputs, loop, {loop[0].to(torch::kFloat)}, 4);
  }
  EXPECT_THAT(explain(step_with(lstm), {}, {x}).reason, HasSubstr("under autocast"));
}

TEST_P(SixteenBits, WithoutStepsTheStateStaysAsItIs) {
  const ScanStep step = [](const Tensors& state, const Tensors& x) {
    const Tensor h = (state[0] + x[0]).to(x[0].scalar_type());
    return Scanned{{h}, {h}};
  };
  const Tensor first = torch::randn({2, 3});
  const Scanned result = scan(step, {first}, {narrow({0, 2, 3})}, {.fusion = Fusion::kRequired});
  EXPECT_EQ(result.outputs[0].scalar_type(), dtype());
  EXPECT_EQ(result.state[0].scalar_type(), torch::kFloat);
  EXPECT_TRUE(result.state[0].equal(first));
}

TEST_P(SixteenBits, AStreamStaysInFloat32UnderAutocast) {
  nn::GRU gru(2, 4);
  const Tensor x = torch::randn({5, 1, 2});
  const Tensor expected = std::get<0>(gru(x));
  const Tensor y = torch::empty_like(expected);
  const CpuAutocast autocast(dtype());
  gru->stream().process(x, y);
  EXPECT_TRUE(is_close(y, expected));
}

TEST_P(SixteenBits, PublishedRecurrencesFuseUnderAutocastWithTheLoopsDtypes) {
  int checked = 0;
  for (const auto group : {linear_recurrences(), nonlinear_recurrences()}) {
    for (const Recurrence& recurrence : group) {
      SCOPED_TRACE(recurrence.name);
      const ScanCase scanned = recurrence.make({.steps = 3}, torch::kFloat);
      const auto results = [&](auto run) {
        auto [all, outputs] = run(scanned).results;
        all.insert(all.end(), outputs.begin(), outputs.end());
        return all;
      };
      const Tensors exact = results(run_loop);
      const CpuAutocast autocast(dtype());
      Tensors loop;
      try {
        loop = results(run_loop);
      } catch (const c10::Error&) {
        continue;  // Such as lerp(), which takes only one dtype.
      }
      ++checked;
      const Tensors fused = results(run_scan);
      for (size_t i = 0; i < exact.size(); ++i) {
        EXPECT_EQ(fused[i].scalar_type(), loop[i].scalar_type()) << i;
        if (!exact[i].is_floating_point() && !exact[i].is_complex()) continue;
        // Autocast rounds each weight, so both ways have an error.
        const auto error = [&](const Tensor& tensor) {
          return (tensor.to(exact[i].scalar_type()) - exact[i]).norm().item<double>();
        };
        EXPECT_LE(error(fused[i]), (2 * error(loop[i])) + (1e-5 * exact[i].norm().item<double>()))
            << i;
      }
    }
  }
  EXPECT_GT(checked, 20);
}

INSTANTIATE_TEST_SUITE_P(, SixteenBits, ::testing::Values(torch::kBFloat16, torch::kHalf),
                         [](const auto& info) { return c10::str(info.param); });

}  // namespace
}  // namespace tenter::testing
