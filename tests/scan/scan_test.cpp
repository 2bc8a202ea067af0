// The call itself: its options, errors and faults, and what it does together with hooks and layers.
#include <tenter/cells.h>
#include <torch/torch.h>

#include <thread>

#include "tests/support/allocations.h"
#include "tests/support/expect.h"
#include "tests/support/plain_loop.h"
#include "tests/support/scan_loop.h"

namespace tenter::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using torch::Tensor;

class Scan : public ::testing::Test {
 protected:
  Scan() { torch::manual_seed(15); }

  static Tensor leaf(at::IntArrayRef sizes) {
    return (torch::randn(sizes, torch::kDouble) / 2).requires_grad_();
  }

  static Scanned attend(const Tensors& state, const Tensors& x) {
    const Tensor m = 0.9 * state[0] + x[0].unsqueeze(2) * x[1].unsqueeze(1);
    return {{m}, {(x[0].unsqueeze(2) * m).sum(1)}};
  }

  const ScanOptions required{.fusion = Fusion::kRequired};
  Warnings warnings;
};

TEST_F(Scan, GivesTheValuesWorkedOutByHand) {
  const auto step = [](const Tensors& state, const Tensors& x) -> Scanned {
    return {{2 * state[0] + x[0], state[1] + 1}, {state[0].gt(1), state[1]}};
  };
  const Tensor x = torch::tensor({{1.0F, 0.0F}, {1.0F, 1.0F}, {0.0F, 5.0F}});
  const auto [last, ys] = scan(step, {torch::zeros({2}), torch::tensor({0, 10})}, {x}, required);
  EXPECT_TRUE(last[0].equal(torch::tensor({6.0F, 7.0F})));
  EXPECT_TRUE(last[1].equal(torch::tensor({3, 13})));
  EXPECT_TRUE(ys[0].equal(torch::tensor({{false, false}, {false, false}, {true, false}})));
  EXPECT_TRUE(ys[1].equal(torch::tensor({{0, 10}, {1, 11}, {2, 12}})));
}

TEST_F(Scan, NeedsNoInputNoStateNoOutputAndNoSteps) {
  const Tensor w = leaf({3});
  const ScanStep no_input = [&](const Tensors& state, const Tensors&) -> Scanned {
    return {{(state[0] * w).sin()}, {state[0]}};
  };
  for (const int64_t steps : {1, 4}) {
    EXPECT_TRUE(scan_equals_loop(
        {no_input, {leaf({2, 3})}, {}, {w}, {.fusion = Fusion::kRequired, .steps = steps}}));
  }
  EXPECT_TRUE(scan_equals_loop(
      {[&](const Tensors&, const Tensors& x) -> Scanned { return {{}, {x[0] * w}}; },
       {},
       {leaf({4, 2, 3})},
       {w}}));
  EXPECT_TRUE(scan_equals_loop({[&](const Tensors& state, const Tensors& x) -> Scanned {
                                  return {{state[0] * w + x[0]}, {}};
                                },
                                {leaf({2, 3})},
                                {leaf({4, 2, 3})},
                                {w}}));

  for (const Fusion fusion : {Fusion::kRequired, Fusion::kOff}) {
    const Tensor first = leaf({2, 3});
    const auto [last, ys] = scan(no_input, {first}, {}, {.fusion = fusion, .steps = 0});
    EXPECT_TRUE(last[0].equal(first));
    EXPECT_THAT(ys[0].sizes(), ElementsAre(0, 2, 3));
    EXPECT_THAT(
        scan(no_input, {leaf({0, 3})}, {}, {.fusion = fusion, .steps = 2}).outputs[0].sizes(),
        ElementsAre(2, 0, 3));
  }
}

TEST_F(Scan, RefusesArgumentsThatDoNotFit) {
  const Tensor m = leaf({2, 3, 3});
  const Tensor x = leaf({4, 2, 3});
  EXPECT_THAT([&] { scan(attend, {m}, {}); }, fails_with("an input or a number of steps"));
  EXPECT_THAT([&] { scan(attend, {m}, {x, x.slice(0, 1)}); },
              fails_with("input 1", "[4, 2]", "[3, 2, 3]"));
  EXPECT_THAT([&] { scan(attend, {m[0]}, {x, x}); }, fails_with("the batch's 2 rows", "[3, 3]"));
  EXPECT_THAT([&] { scan(attend, {m}, {x, x}, {.steps = 5}); },
              fails_with("the input's 4", "got 5"));
  EXPECT_THAT([&] { scan(attend, {m}, {x, Tensor()}); }, fails_with("an undefined tensor"));
  EXPECT_THAT([&] { scan(attend, {m}, {x, x}, {.reset_to = {m}}); },
              fails_with("resets beside reset_to"));
  EXPECT_THAT(
      ([&] { scan(attend, {m}, {x, x}, {.resets = torch::ones({4, 2}), .reset_to = {x}}); }),
      fails_with("broadcast to the state's [2, 3, 3]"));
  EXPECT_THAT([&] { scan(attend, {m}, {x, x}, {.segment_steps = -1}); },
              fails_with("segment_steps", "-1"));
  EXPECT_THAT([&] { scan(attend, {leaf({2, 1, 3})}, {x, x}); },
              fails_with("keep its shape [2, 1, 3]", "[2, 3, 3]"));
  EXPECT_THAT([&] { scan({}, {m}, {x}); }, fails_with("an empty function"));
}

TEST_F(Scan, RunsEveryHookOfAModuleThatTheStepCalls) {
  nn::Linear fc(3, 3);
  const auto step = [&](const Tensors& state, const Tensors& x) -> Scanned {
    return {{fc(state[0] + x[0]).tanh()}, {}};
  };
  const Tensors state{torch::zeros({2, 3})};
  const Tensors x{torch::randn({4, 2, 3})};
  int calls = 0;
  const Hook count = [&](Call& call) { calls += call.outputs[0].has_storage() ? 1 : 100; };
  for (const bool global : {false, true}) {
    const HookHandle handle =
        global ? register_module_forward_hook(count) : fc->register_forward_hook(count);
    EXPECT_THAT(explain(step, state, x).reason,
                HasSubstr(global ? "global hook" : "LinearImpl in the step has hooks"));
    const Tensor hooked = scan(step, state, x).state[0];
    EXPECT_EQ(std::exchange(calls, 0), 4);
    handle.remove();
    EXPECT_TRUE(is_close(scan(step, state, x, required).state[0], hooked));
  }
  EXPECT_THAT(warnings.messages, ::testing::IsEmpty());
}

TEST_F(Scan, RefusesAStepWithSideEffects) {
  const Tensors x{leaf({4, 2, 3})};
  Tensor kept;
  EXPECT_THAT(
      ([&] {
        scan([&](const Tensors&, const Tensors& in) -> Scanned { return {{}, {kept = in[0] * 2}}; },
             {}, x);
      }),
      fails_with("keeps one of its tensors"));
  const auto counting = [count = 0](const Tensors&, const Tensors& in) mutable -> Scanned {
    return {{}, {in[0] * ++count}};
  };
  EXPECT_THAT([&] { scan(counting, {}, x); },
              fails_with("does something else when it is called again"));
}

TEST_F(Scan, ExplainPrintsTheGraphAndTheCode) {
  const Tensor x = leaf({4, 2, 3});
  const Plan plan = explain(attend, {leaf({2, 3, 3})}, {x, x});
  EXPECT_EQ(c10::str(plan), "fused");
  EXPECT_THAT(plan.graph,
              ::testing::AllOf(HasSubstr("slot 2 [9]: first state"), HasSubstr("[3] = Sum")));
  EXPECT_THAT(plan.code, ::testing::AllOf(HasSubstr("// forward"), HasSubstr("(reduced)"),
                                          HasSubstr("// backward")));
}

TEST_F(Scan, AnIndexOutOfRangeIsAnErrorExceptInThePadding) {
  const Tensor table = leaf({5, 3});
  const std::vector<std::function<Tensor(const Tensor&, const Tensor&)>> lookups{
      [&](const Tensor&, const Tensor& i) { return torch::embedding(table, i); },
      [&](const Tensor&, const Tensor& i) { return table.index_select(0, i); },
      [&](const Tensor&, const Tensor& i) { return torch::one_hot(i, 5).narrow(1, 0, 3); },
      [&](const Tensor& h, const Tensor& i) {
        return torch::cat({h, h}, 1).narrow(1, 0, 5).gather(1, i.unsqueeze(1));
      }};
  for (const auto& look_up : lookups) {
    const auto step = [&](const Tensors& state, const Tensors& x) -> Scanned {
      return {{state[0] + look_up(state[0], x[0])}, {}};
    };
    for (const int64_t bad : {5, -1}) {
      const Tensors tokens{torch::tensor({{0L, 4L}, {1L, bad}})};
      EXPECT_THAT([&] { scan(step, {leaf({2, 3})}, tokens, required); },
                  fails_with("row 1", "out of range"));
      EXPECT_NO_THROW(scan(step, {leaf({2, 3})}, tokens,
                           {.fusion = Fusion::kRequired, .lengths = torch::tensor({2, 1})}));
    }
  }
  const auto sample = [](const Tensors&, const Tensors& x) -> Scanned {
    return {{}, {x[0].multinomial(1)}};
  };
  EXPECT_THAT([&] { scan(sample, {}, {-torch::ones({2, 2, 3})}, required); },
              fails_with("probabilities"));
}

TEST_F(Scan, IntegersThatAKernelCannotHoldRunStepwise) {
  const auto hash = [](const Tensors& state, const Tensors& x) -> Scanned {
    return {{(state[0] * 48271 + 11).remainder(2147483647)}, {x[0]}};
  };
  const Tensors x{torch::zeros({3, 1})};
  const Tensor first = torch::tensor({1L});
  const int64_t third = ((((48282L * 48271) + 11) % 2147483647 * 48271) + 11) % 2147483647;
  EXPECT_EQ(scan(hash, {first}, x).state[0].item<int64_t>(), third);
  EXPECT_THAT(warnings.messages, ElementsAre(HasSubstr("too large for the kernel")));
  EXPECT_EQ(scan(hash, {first}, {x[0].to(torch::kDouble)}, required).state[0].item<int64_t>(),
            third);

  const auto wrap = [](const Tensors& state, const Tensors&) -> Scanned {
    return {{state[0] + 100}, {}};
  };
  EXPECT_EQ(scan(wrap, {torch::zeros({2}, torch::kByte)}, {}, {.steps = 3}).state[0][1].item<int>(),
            44);
}

TEST_F(Scan, ViewsSeeWritesAndWritesSeeViews) {
  const Tensor w = leaf({4});
  const std::vector<std::function<Tensor(const Tensor&)>> bodies{
      [&](const Tensor& h) {
        const Tensor row = torch::zeros({h.size(0), 2, 4}, h.options());
        const Tensor seen_later = row.select(1, 1);
        row.slice(2, 1, 4, 2).copy_(h.view({-1, 2, 2}));
        row.select(1, 0).add_(w);
        return seen_later + row.sum(1);
      },
      [](const Tensor& h) {
        const Tensor square = (h * 2).view({-1, 2, 2});
        square.diagonal(0, 1, 2).mul_(3);
        square.transpose(1, 2).reshape({-1, 4}).zero_();  // A copy.
        return square.flatten(1);
      },
      [](const Tensor& h) {
        Tensor sum = torch::einsum("bi,bj->bij", {h, h});
        sum += 1;
        return sum.mean(1);
      }};
  for (const int64_t batch : {1, 4}) {
    for (const auto& body : bodies) {
      EXPECT_TRUE(scan_equals_loop({[&](const Tensors& state, const Tensors& x) -> Scanned {
                                      return {{body(state[0] + x[0]).tanh()}, {}};
                                    },
                                    {leaf({batch, 4})},
                                    {leaf({4, batch, 4})},
                                    {w}}));
    }
  }
}

TEST_F(Scan, AWriteThatDependsOnTheLayoutOfAnArgumentEqualsTheLoop) {
  for (const bool turns_state : {false, true}) {
    for (const bool turns_input : {false, true}) {
      const auto step = [&](const Tensors& state, const Tensors& x) -> Scanned {
        const Tensor sum = state[0] * 0.5;
        const Tensor doubled = x[0] * 2;
        sum.reshape({-1, 4}).add_(1);
        doubled.contiguous().add_(1);
        return {{turns_state ? sum.transpose(1, 2) : sum}, {doubled}};
      };
      const Tensor x = torch::randn({3, 2, 2, 2});
      const Tensors state{torch::zeros({2, 2, 2})};
      const Tensors inputs{turns_input ? x.transpose(2, 3) : x};
      EXPECT_EQ(explain(step, state, inputs).fused, !turns_state && !turns_input);
      const Scanned actual = scan(step, state, inputs);
      const Scanned expected = scan(step, state, inputs, {.fusion = Fusion::kOff});
      EXPECT_TRUE(is_close(actual.state[0], expected.state[0]));
      EXPECT_TRUE(is_close(actual.outputs[0], expected.outputs[0]));
    }
  }
}

TEST_F(Scan, Float32RoundsAsItselfBesideFloat64) {
  const auto step = [](const Tensors& state, const Tensors& x) -> Scanned {
    return {state, {(x[0] * 10).to(torch::kLong), x[0].to(torch::kDouble)}};
  };
  for (const torch::Dtype dtype : {torch::kFloat, torch::kDouble}) {
    const Scanned scanned =
        scan(step, {torch::zeros({2}, dtype)}, {torch::tensor({{0.7F, 0.9F}})}, required);
    EXPECT_TRUE(scanned.outputs[0].equal(torch::tensor({{7, 9}})));
  }
}

TEST_F(Scan, WritesInPlaceToAComplexTemporary) {
  const auto step = [](const Tensors& state, const Tensors& x) -> Scanned {
    Tensor z = 1 - torch::complex(state[0], x[0]);
    z *= 1 / (z + 5);
    return {{torch::real(z)}, {z}};
  };
  EXPECT_TRUE(scan_equals_loop({step, {leaf({2, 3})}, {leaf({4, 2, 3})}}));
}

// Backward finds the largest term by comparing, so both must come from one computation.
TEST_F(Scan, AMaximumThatIsTheNextStateHasItsGradient) {
  const Tensor w = leaf({4, 4});
  const auto step = [&](const Tensors& state, const Tensors& x) -> Scanned {
    return {{(state[0].unsqueeze(2) * w + x[0].unsqueeze(1)).amax(1)}, {}};
  };
  EXPECT_TRUE(scan_equals_loop({step, {leaf({4, 4})}, {leaf({9, 4, 4})}, {w}}));
}

TEST_F(Scan, TakesAnyWorkOnWeightsAlone) {
  const Tensor w = leaf({3, 3});
  const auto step = [&](const Tensors& state, const Tensors& x) -> Scanned {
    Tensor scale;
    {
      const torch::NoGradGuard no_grad;
      scale = w.norm() + state[0].abs();
    }
    const Tensor turn = torch::matrix_exp(w - w.t());
    return {{state[0].mm(turn) / scale + x[0] * torch::tensor({1.0, 2.0, 3.0})}, {}};
  };
  EXPECT_TRUE(scan_equals_loop({step, {leaf({3, 3})}, {leaf({3, 3, 3})}, {w}}));
}

TEST_F(Scan, FusesAOneStepCallOfARecurrentLayer) {
  const auto check = [&](auto layer, auto call) {
    layer->to(torch::kDouble);
    EXPECT_TRUE(scan_equals_loop({[&](const Tensors& state, const Tensors& x) {
                                    return call(layer, state, x[0].unsqueeze(0));
                                  },
                                  {leaf({2, 2, 4}), leaf({2, 2, 4})},
                                  {leaf({3, 2, 3})},
                                  layer->parameters()}));
  };
  const auto gru = [](auto& layer, const Tensors& state, const Tensor& x) -> Scanned {
    const auto [y, h] = layer(x, state[0].transpose(0, 1));
    return {{h.transpose(0, 1), state[1]}, {y[0]}};
  };
  const auto lstm = [](auto& layer, const Tensors& state, const Tensor& x) -> Scanned {
    const auto [y, last] = layer(x, std::tuple(state[0].transpose(0, 1), state[1].transpose(0, 1)));
    return {{std::get<0>(last).transpose(0, 1), std::get<1>(last).transpose(0, 1)}, {y[0]}};
  };
  check(torch::nn::GRU(torch::nn::GRUOptions(3, 4).num_layers(2)), gru);
  check(nn::GRU(torch::nn::GRUOptions(3, 4).num_layers(2)), gru);
  check(torch::nn::LSTM(torch::nn::LSTMOptions(3, 4).bidirectional(true)), lstm);
  check(nn::LSTM(torch::nn::LSTMOptions(3, 4).num_layers(2)), lstm);
}

TEST_F(Scan, HasASecondDerivativeThroughEveryKindOfNode) {
  const Tensor table = leaf({3, 4});
  const Tensor heads = leaf({2, 16, 16});
  const auto step = [&](const Tensors& state, const Tensors& x) -> Scanned {
    const Tensor m = torch::einsum("bhi,hij->bhj", {state[0], heads}).view({-1, 2, 4, 4});
    const Tensor mixed =
        m.transpose(2, 3).cumprod(2).flip(3) + std::get<0>(m.max(3, true)) + m.amax(1, true);
    return {{(mixed + torch::embedding(table, x[0]).view({-1, 1, 1, 4})).softmax(3).flatten(2)},
            {}};
  };
  const Tensor first = leaf({2, 2, 16});
  const Tensor tokens = torch::randint(3, {3, 2});
  const auto second = [&](Fusion fusion) {
    const Tensors leaves{first, table, heads};
    const Tensor loss = scan(step, {first}, {tokens}, {.fusion = fusion}).state[0].square().sum();
    Tensor size = torch::zeros({}, torch::kDouble);
    for (const Tensor& g : torch::autograd::grad({loss}, leaves, {}, true, true))
      size = size + g.square().sum();
    return torch::autograd::grad({size}, leaves);
  };
  const Tensors expected = second(Fusion::kOff);
  for (size_t i = 0; const Tensor& actual : second(Fusion::kRequired))
    EXPECT_TRUE(is_close(actual, expected[i++]));
}

TEST_F(Scan, GivesTheSameBitsOnSeveralThreads) {
  const Tensor x = torch::randn({20, 3, 16});
  std::array<Tensor, 3> results;
  {
    std::vector<std::jthread> threads;
    threads.reserve(results.size());
    for (Tensor& result : results) {
      threads.emplace_back(
          [&] { result = scan(attend, {torch::zeros({3, 16, 16})}, {x, x}, required).outputs[0]; });
    }
  }
  EXPECT_TRUE(results[0].equal(results[1]) && results[0].equal(results[2]));
}

TEST_F(Scan, AShapedCellIsStackedResetAndStreamed) {
  Stacked layers([](int64_t in, int64_t hidden) { return cells::MLSTM(in, hidden); },
                 {.input_size = 3, .hidden_size = 8, .num_layers = 2});
  layers->to(torch::kDouble);
  layers->set_fusion(Fusion::kRequired);
  const Tensor x = leaf({6, 2, 3});
  const auto [y, middle] = layers(x.slice(0, 0, 3));
  ASSERT_GT(middle[0].dim(), 3);

  // A reset to the state that it has anyway changes nothing.
  const Tensor whole = std::get<0>(layers(x));
  const Tensor resets = torch::zeros({6, 2}).index_fill(0, torch::tensor({3}), 1);
  EXPECT_TRUE(
      is_close(std::get<0>(layers(
                   x, {}, {.resets = resets, .reset_to = Tensors(middle.begin(), middle.end())})),
               whole));

  Stream stream = layers->stream({.batch = 2, .state = middle.detach()});
  const Tensor rest = x.detach().slice(0, 3);
  const Tensor out = torch::empty({3, 2, 8}, torch::kDouble);
  const int64_t allocations = allocation_count();
  stream.process(rest.data_ptr<double>(), out.data_ptr<double>(), 3);
  EXPECT_EQ(allocation_count(), allocations);
  EXPECT_TRUE(is_close(out, whole.slice(0, 3)));
}

TEST(ScanWithDraws, RunsStepwiseIfTheStepSeedsTheGeneratorAndPutsItBack) {
  torch::manual_seed(1);
  const ScanStep step = [](const Tensors& state, const Tensors& /*input*/) -> Scanned {
    at::Generator generator = at::globalContext().defaultGenerator(torch::kCPU);
    const Tensor before = generator.get_state();
    generator.set_current_seed(5);
    const Tensor noise = torch::randn_like(state[0]);
    generator.set_state(before);
    return {state, {noise}};
  };
  const Warnings warnings;
  const Tensor y = scan(step, {torch::zeros({2, 3})}, {}, {.steps = 3}).outputs[0];
  EXPECT_TRUE(y[0].equal(y[2]));
}

TEST(ScanWithViews, GivesEachElementOfAWeightThatOverlapsItselfItsOwnGradient) {
  torch::manual_seed(2);
  const Tensor numbers = torch::rand({7}, torch::kDouble);
  for (const Tensor& w : {numbers.slice(0, 0, 4).expand({4, 4}), numbers.unfold(0, 4, 1)}) {
    w.requires_grad_();
    const ScanStep step = [&](const Tensors& state, const Tensors& input) -> Scanned {
      const Tensor& h = state[0];
      const Tensor first = h.slice(1, 0, 2).mm(w.narrow(0, 1, 2).narrow(1, 0, 3));
      const Tensor second = h.slice(1, 2).mm(w.narrow(0, 0, 2).narrow(1, 1, 3));
      const Tensor third = h.slice(1, 1, 3).mm(w.narrow(0, 2, 2).narrow(1, 0, 3));
      return {{((h.unsqueeze(2) * w.slice(1, 0, 2)).sum(2) + input[0]).tanh()},
              {first, second, third}};
    };
    const Tensor x = torch::randn({3, 2, 4}, torch::kDouble);
    EXPECT_TRUE(scan_equals_loop({step, {x[0]}, {x}, {w}}));
  }
}

TEST(ScanWithLengths, KeepsAZeroGradientZeroThroughAMaximumOfNaN) {
  const Tensor x = torch::full({2, 2, 3}, NAN).requires_grad_();
  const ScanStep step = [](const Tensors& state, const Tensors& input) -> Scanned {
    return {state, {input[0].amax(1)}};
  };
  for (const Fusion fusion : {Fusion::kRequired, Fusion::kOff}) {
    const Tensor y =
        scan(step, {}, {x}, {.fusion = fusion, .lengths = torch::tensor({2, 1})}).outputs[0];
    EXPECT_TRUE(
        torch::autograd::grad({y}, {x}, {torch::zeros_like(y)})[0].eq(0).all().item<bool>());
  }
}

}  // namespace
}  // namespace tenter::testing
