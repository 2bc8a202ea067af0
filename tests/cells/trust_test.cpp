// Steps that are not the same each time, or that go round the dispatcher: right, or refused.
#include "cells/runtime/trust.h"

#include <ATen/CPUGeneratorImpl.h>
#include <torch/torch.h>

#include <sstream>

#include "tests/support/cells.h"
#include "tests/support/expect.h"
#include "tests/support/plain_loop.h"

namespace tenter::testing {
namespace {

using ::testing::HasSubstr;

// Trust goes by type and graph, so each test has a width of its own.
class Trust : public ::testing::Test {
 protected:
  static Recurrent mapping(const std::function<Tensor(const Tensor&)>& f,
                           Fusion fusion = Fusion::kAuto) {
    return {cell_of([=](const Tensor& z, const Tensor& s) { return Step{f(z), {s}}; }),
            {.fusion = fusion}};
  }
  void expect_refused(const std::function<Tensor(const Tensor&)>& f) {
    EXPECT_THAT([&] { mapping(f)(x); }, fails_with("called again", "Fusion::kOff"));
  }
  void expect_stepwise(const std::function<Tensor(const Tensor&)>& f, const char* reason) {
    EXPECT_THAT(mapping(f)->explain(x).reason, HasSubstr(reason));
    EXPECT_TRUE(std::get<0>(mapping(f)(x)).equal(std::get<0>(mapping(f, Fusion::kOff)(x))));
  }

  static inline int64_t next_width = 501;
  Warnings warnings;
  int64_t width = next_width++;
  Tensor x = torch::randn({50, 2, width});
};

TEST_F(Trust, IsNotGivenToAStepThatDiffersOnlyNowAndThen) {
  int calls = 0;
  const Tensor a = torch::zeros({width}, torch::requires_grad());
  const Tensor b = torch::zeros({width}, torch::requires_grad());
  const Tensor counted = torch::zeros({width});
  const auto is_rare = [&] { return ++calls % 40 == 0; };
  expect_refused([&](const Tensor& z) { return is_rare() ? z : -z; });
  expect_refused([&](const Tensor& z) { return z * (is_rare() ? 1 : 2); });
  expect_refused([&](const Tensor& z) { return is_rare() ? z.sin() : z.tanh(); });
  expect_refused([&](const Tensor& z) { return z + (is_rare() ? a : b); });
  expect_refused([&](const Tensor& z) { return z - (is_rare() ? a.detach() : a); });
  expect_refused([&](const Tensor& z) { return z * (is_rare() ? a.tanh() : a.relu()); });
  expect_refused(
      [&](const Tensor& z) { return torch::empty_like(z).bernoulli_(is_rare() ? 0.1 : 0.2); });
  expect_refused([&](const Tensor& z) { return ++*counted.data_ptr<float>(), z / counted; });
}

TEST_F(Trust, IsEarnedOnceForATypeAndGraphAndNotForScalars) {
  int calls = 0;
  double factor = 2;
  const auto scale = [&](const Tensor& z) { return ++calls, z * factor; };
  for (int64_t call = 0; call < 10; ++call, factor += 1) {
    calls = 0;
    EXPECT_TRUE(std::get<0>(mapping(scale, Fusion::kRequired)(x)).equal(x * factor));
    EXPECT_EQ(calls, std::clamp<int64_t>(runtime::kAgreementsForTrust + 1 - (49 * call), 1, 50));
  }
  calls = 0;
  mapping([&](const Tensor& z) { return scale(z).tanh(); })(x);
  EXPECT_EQ(calls, 50);
}

TEST_F(Trust, IsAskedOfAStreamToo) {
  int calls = 0;
  EXPECT_THAT(
      [&] {
        mapping([&](const Tensor& z) {
          return ++calls < 100 ? z : -z;
        })->stream({.features = width});
      },
      fails_with("called again"));
}

TEST_F(Trust, SetDataCountsEachStep) {
  const Tensor count = torch::zeros({});
  Recurrent rnn = mapping([&](const Tensor& z) { return count.set_data(count + 1), z; });
  EXPECT_THAT(rnn->explain(x).reason, HasSubstr("set_data"));
  rnn(x);
  EXPECT_EQ(count.item<int>(), 50);
}

TEST_F(Trust, AGeneratorSeededInsideTheStepRepeatsItsDraw) {
  at::Generator own = at::make_generator<at::CPUGeneratorImpl>();
  const auto noise = [](const Tensor& z, const at::Generator& generator) {
    return torch::rand(z.sizes(), generator, z.options());
  };
  torch::manual_seed(1);
  expect_stepwise([](const Tensor& z) { return torch::manual_seed(1), torch::randn_like(z); },
                  "generator");
  expect_stepwise(
      [&](const Tensor& z) { return noise(z, at::make_generator<at::CPUGeneratorImpl>(3)); },
      "generator");
  expect_stepwise([&](const Tensor& z) { return own.set_current_seed(2), noise(z, own); },
                  "generator");
  expect_stepwise(
      [&, state = own.get_state()](const Tensor& z) { return own.set_state(state), noise(z, own); },
      "generator");
  const auto twice_the_same = [&](const Tensor& z) {
    const Tensor state = own.get_state();
    const Tensor first = noise(z, own);
    own.set_state(state);
    return first - noise(z, own);
  };
  expect_stepwise(twice_the_same, "generator");
  EXPECT_TRUE(mapping([&](const Tensor& z) { return noise(z, own); })->explain(x).fused);
}

TEST_F(Trust, AutogradInsideTheStepRunsStepwise) {
  const auto slope = [](const Tensor& z, bool allow_unused) {
    const Tensor leaf = z.detach().requires_grad_();
    const Tensor energy = leaf * leaf;
    const Tensor found =
        torch::autograd::grad({energy}, {leaf}, {torch::ones_like(z)}, true, true, allow_unused)[0];
    return found.defined() ? found : z;
  };
  expect_stepwise([&](const Tensor& z) { return slope(z, true); }, "autograd::grad");
  expect_stepwise([&](const Tensor& z) { return slope(z, false); }, "");

  const Tensor w = torch::ones({}, torch::requires_grad());
  mapping([&](const Tensor& z) { return (w * 2).backward({}, true, /*create_graph=*/true), z; })(x);
  EXPECT_EQ(w.grad().item<int>(), 100);
  w.mutable_grad().reset();
}

TEST_F(Trust, MemoryThatTheStepOnlyLendsIsCopied) {
  const auto scale = [&](const Tensor& z) {
    std::vector<float> local(width, 2);
    const Tensor doubled = z * torch::from_blob(local.data(), {width});
    std::ranges::fill(local, 3);
    Tensor result = doubled + torch::from_blob(local.data(), {1, width});
    std::ranges::fill(local, NAN);
    return result;
  };
  EXPECT_TRUE(is_close(std::get<0>(mapping(scale, Fusion::kRequired)(x)), x * 2 + 3));
}

TEST_F(Trust, SoIsATemporaryThatItWritesToByAPointer) {
  const auto add_twice = [&](const Tensor& z) {
    const Tensor ones = torch::ones({width});
    const Tensor once = 0 * z + ones;
    *ones.data_ptr<float>() = 2;
    return once + ones;
  };
  EXPECT_EQ(std::get<0>(mapping(add_twice, Fusion::kRequired)(x))[0][0][0].item<int>(), 3);
}

TEST_F(Trust, UninitialisedMemoryIsNoDifference) {
  const auto step = [](const Tensor& z, const State& s, const LambdaCell::Parameters&) {
    return Step{torch::dropout(s.constant(0), 0.2, true) + 0 * z, s};
  };
  Recurrent rnn(std::make_shared<LambdaCell>(std::vector<int64_t>{1},
                                             std::vector<std::vector<int64_t>>{}, step),
                {.fusion = Fusion::kRequired});
  const Tensor y = std::get<0>(rnn(x, {}, {.constants = {torch::ones_like(x[0])}}));
  EXPECT_NEAR(y.eq(0).to(torch::kFloat).mean().item<double>(), 0.2, 0.01);
  EXPECT_FALSE(y[0].equal(y[1]));
}

TEST_F(Trust, ALayerCalledOnWeightsInsideTheStepIsWorkOnWeights) {
  nn::GRU inner(3, 3);
  const Tensor memory = torch::randn({4, 1, 3});
  const auto cell =
      cell_around(3, [&](const Tensor& z) { return z * std::get<1>(inner(memory)).view({3}); });
  cell->register_module("inner", inner);
  expect_fused_equals_plain_loop(cell, torch::randn({5, 2, 3}));
  EXPECT_THAT(warnings.messages, ::testing::IsEmpty());
}

TEST_F(Trust, NoUseOfASymbolCrashes) {
  const Tensor real = torch::zeros({2, width});
  const std::vector<std::function<void(const Tensor&)>> uses{
      [](const Tensor& z) { z.storage().nbytes(); },
      [](const Tensor& z) { z.storage().data_ptr(); },
      [](const Tensor& z) { z.const_data_ptr(); },
      [](const Tensor& z) { z.accessor<float, 2>(); },
      [&](const Tensor& z) { real.is_alias_of(z); },
      [&](const Tensor& z) { z.is_set_to(real); },
      [&](const Tensor& z) { real.clone().set_data(z.detach()); },
      [&](const Tensor& z) { real.clone().set_(z.detach()); },
      [](const Tensor& z) { std::ostringstream() << z; },
      [](const Tensor& z) { torch::pickle_save(z); },
      [](const Tensor& z) { c10::IValue(z).deepcopy(); },
      [](const Tensor& z) { z.tensor_data().variable_data().storage().nbytes(); },
      [](const Tensor& z) { z._lazy_clone(); },
      [](const Tensor& z) { z.as_strided({1}, {1}); },
      [](const Tensor& z) { (torch::zeros(z.sizes()) += z).storage().nbytes(); },
      [](const Tensor& z) {
        std::ostringstream file;
        torch::save(z, file);
      },
  };
  for (size_t i = 0; i < uses.size(); ++i) {
    const Tensor y =
        std::get<0>(mapping([&](const Tensor& z) { return uses[i](z), -z; })(x.slice(0, 0, 2)));
    EXPECT_TRUE(y.equal(-x.slice(0, 0, 2))) << i;
  }
}

}  // namespace
}  // namespace tenter::testing
