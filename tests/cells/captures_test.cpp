// Capture and find_nan inside a fused cell, against the same in a stepwise one.
#include <torch/torch.h>

#include <thread>

#include "tests/support/expect.h"
#include "tests/support/hookable_gru.h"
#include "tests/support/varied_calls.h"

namespace tenter::testing {
namespace {

using torch::Tensor;

// Its modules see tensors of many kinds, and one is called twice.
struct ManyTensorsCell : HookableGru {
  ManyTensorsCell() : HookableGru(VariedCall::kFeatures, 4) {
    for (const char* name : {"twice", "moved", "folded", "index", "complex", "weight", "unused"})
      register_module(name, nn::HookPoint());
  }

  Step step(const Tensor& x, const State& state) override {
    const auto point = [&](const char* name, const Tensor& value) {
      return named_children()[name]->as<nn::HookPoint>()->forward(value);
    };
    const Tensor before = point("twice", state[0] * 2);
    const Tensor z = (ih(x) + hh(before)).view({-1, 3, 4});
    const Tensor moved = point("moved", z.permute({1, 0, 2}));
    const Tensor folded = point("folded", z.reshape({-1, 2})).view({-1, 3, 4});
    point("index", z.argmax(2));
    point("complex", torch::complex(z, z.sin()).detach());
    point("weight", hh->weight.detach().sum());
    point("unused", z.cos());
    const Tensor h = (moved[0] + folded.mean(1)).tanh();
    return {h, {point("twice", next(h.sin()))}};
  }
};

class FusedCaptures : public ::testing::Test {
 protected:
  FusedCaptures() { rnn->to(torch::kDouble); }

  // A call that has no gradient at all may have an empty list.
  static Tensors gradients_of(const CapturedCall& call) {
    return call.grad_outputs.empty() ? Tensors(call.outputs.size()) : call.grad_outputs;
  }

  void expect_same_as_stepwise(const std::vector<std::string>& with_steps) {
    for (unsigned seed = 0; seed < 60; ++seed) {
      SCOPED_TRACE(seed);
      const VariedCall call(rnn, seed);
      std::map<std::string, std::vector<CapturedCall>> calls;
      Tensors results;
      for (const Fusion fusion : {Fusion::kOff, Fusion::kRequired}) {
        rnn->options.fusion = fusion;
        const Capture capture(*rnn, {"*"}, {.inputs = true, .gradients = true});
        Tensors all = call.run(rnn);
        for (const std::string& path : with_steps) all.push_back(capture.steps(path));
        if (!capture.calls("cell.hh").empty()) all.push_back(capture.step_gradients("cell.hh"));
        if (fusion == Fusion::kOff) {
          for (const std::string& path : capture.paths()) calls[path] = capture.calls(path);
          results = all;
          continue;
        }
        ASSERT_TRUE(all_close(all, results));
        for (const auto& [path, expected] : calls) {
          const std::vector<CapturedCall> actual = capture.calls(path);
          ASSERT_EQ(actual.size(), expected.size()) << path;
          for (size_t i = 0; i < actual.size(); ++i) {
            ASSERT_TRUE(all_close(actual[i].inputs, expected[i].inputs)) << path << i;
            ASSERT_TRUE(all_close(actual[i].outputs, expected[i].outputs)) << path << i;
            ASSERT_TRUE(all_close(gradients_of(actual[i]), gradients_of(expected[i]))) << path << i;
          }
        }
      }
    }
  }

  std::shared_ptr<HookableGru> cell = std::make_shared<HookableGru>(VariedCall::kFeatures, 4);
  Recurrent rnn{cell, {.fusion = Fusion::kRequired}};
  Tensor x = torch::randn({5, 2, VariedCall::kFeatures}, torch::kDouble);
};

TEST_F(FusedCaptures, GiveTheCallsOfTheStepwiseLoop) {
  expect_same_as_stepwise({"cell", "cell.gate"});
}

TEST_F(FusedCaptures, TakeAnyShapeAndDtype) {
  rnn = Recurrent(std::make_shared<ManyTensorsCell>());
  rnn->to(torch::kDouble);
  expect_same_as_stepwise({"cell.moved", "cell.index", "cell.weight"});
}

TEST_F(FusedCaptures, SeeWhatEarlierHooksHaveLeft) {
  cell->gate->register_forward_hook([](Call& call) { call.outputs[0] = call.outputs[0] / 2; },
                                    {.traced = true});
  cell->gate->register_full_backward_pre_hook(
      [](BackwardCall& call) { call.grad_outputs[0] = call.grad_outputs[0].tanh(); },
      {.traced = true});
  expect_same_as_stepwise({"cell.gate"});
}

TEST_F(FusedCaptures, GiveStepsInTheOrderOfTheInputWithZerosInThePadding) {
  rnn->options.reverse = true;
  const Capture capture(*rnn, {"cell.next"}, {.gradients = true});
  const Tensor y = std::get<0>(rnn(x, {}, {.lengths = torch::tensor({2, 4})}));
  EXPECT_TRUE(capture.steps("cell.next").equal(y));
  EXPECT_FALSE(capture.steps("cell.next").requires_grad());
  EXPECT_THAT([&] { capture.step_gradients("cell.next"); }, fails_with("no gradient"));
  y.sum().backward();
  EXPECT_TRUE(capture.step_gradients("cell.next")[0].eq(1).all().item<bool>());
  EXPECT_TRUE(capture.step_gradients("cell.next").eq(0).equal(y.eq(0)));
}

TEST_F(FusedCaptures, AreCopiesAndWorkWithoutGradients) {
  const c10::InferenceMode inference;
  const Capture capture(*rnn, {"cell.next"}, {.gradients = true});
  EXPECT_TRUE(rnn->explain(x).fused);
  EXPECT_TRUE(capture.calls("cell.next").empty());
  const Tensor y = std::get<0>(rnn(x));
  const Tensor expected = y.clone();
  y.zero_();
  EXPECT_TRUE(capture.steps("cell.next").equal(expected));
}

TEST_F(FusedCaptures, GiveStepsThatTheCallerMayChange) {
  const Capture capture(*rnn, {"cell.next"}, {.gradients = true});
  const Tensor y = std::get<0>(rnn(x));
  y.sum().backward();
  capture.steps("cell.next").zero_();
  capture.step_gradients("cell.next").zero_();
  EXPECT_TRUE(capture.steps("cell.next").equal(y));
  EXPECT_TRUE(capture.step_gradients("cell.next")[-1].eq(1).all().item<bool>());
}

TEST_F(FusedCaptures, FindThePaddingWhereTheBatchIsNotFirst) {
  rnn = Recurrent(std::make_shared<ManyTensorsCell>());
  const Tensor lengths = torch::tensor({4, 1, 2});
  const Tensor padding = torch::arange(4).unsqueeze(1).ge(lengths);
  for (const Fusion fusion : {Fusion::kRequired, Fusion::kOff}) {
    rnn->options.fusion = fusion;
    const Capture capture(*rnn, {"cell.moved", "cell.folded"});
    rnn(torch::randn({4, 3, VariedCall::kFeatures}), {}, {.lengths = lengths});
    EXPECT_TRUE(capture.steps("cell.moved").eq(0).all({1, 3}).equal(padding));
    EXPECT_TRUE(capture.steps("cell.folded").view({4, 3, -1}).eq(0).all(2).equal(padding));
  }
}

TEST_F(FusedCaptures, OfAModuleThatABackwardHookCallsRunStepwise) {
  nn::Tanh inner;
  const Capture capture(*inner, {""});
  cell->gate->register_full_backward_pre_hook(
      [&](BackwardCall& call) { call.grad_outputs[0] = inner(call.grad_outputs[0]); },
      {.traced = true});
  const Warnings warnings;
  rnn->options.fusion = Fusion::kAuto;
  std::get<0>(rnn(x)).sum().backward();
  EXPECT_EQ(capture.calls("").size(), x.size(0));
}

TEST_F(FusedCaptures, SayWhenTheCallsAreNotOneSequence) {
  Capture capture(*rnn, {"cell.gate"});
  EXPECT_THAT([&] { capture.steps("cell.gate"); }, fails_with("has not been called"));
  rnn(x);
  rnn(x);
  EXPECT_EQ(capture.calls("cell.gate").size(), 2 * x.size(0));
  EXPECT_THAT([&] { capture.steps("cell.gate"); }, fails_with("several", "clear()"));
  capture.clear();
  plain_loop(*cell, x, cell->zero_state(2, x.options()));
  EXPECT_EQ(capture.steps("cell.gate").sizes(), at::IntArrayRef({5, 2, 4}));

  rnn = Recurrent(std::make_shared<ManyTensorsCell>(), {.fusion = Fusion::kRequired});
  const Capture twice(*rnn, {"cell.twice"});
  rnn(x.to(torch::kFloat));
  EXPECT_THAT([&] { twice.steps("cell.twice"); }, fails_with("each of 5 steps", "were 10"));
}

TEST_F(FusedCaptures, HaveNoStepsWhereTheSequenceHasNone) {
  const Capture capture(*rnn, {"cell.gate"}, {.gradients = true});
  std::get<0>(rnn(x, {}, {.lengths = torch::tensor({0, 0})})).sum().backward();
  EXPECT_TRUE(capture.calls("cell.gate").empty());
  EXPECT_TRUE(capture.steps("cell.gate").equal(x.new_zeros({5, 2, 4})));
}

TEST_F(FusedCaptures, KeepOnlyTheirOwnThreadAndMayEndBeforeBackward) {
  Tensor y;
  {
    const Capture capture(*rnn, {"cell.gate"}, {.gradients = true});
    std::thread([&] { std::get<0>(rnn(x)).sum().backward(); }).join();
    EXPECT_TRUE(capture.calls("cell.gate").empty());
    y = std::get<0>(rnn(x));
  }
  const Tensor once = cell->hh->weight.grad().clone();
  y.sum().backward();
  EXPECT_TRUE(is_close(cell->hh->weight.grad(), 2 * once));
}

TEST_F(FusedCaptures, HaveTheGradientOfASecondDerivativesPass) {
  x.requires_grad_();
  const auto gradients = [&](Fusion fusion) {
    rnn->options.fusion = fusion;
    const Capture capture(*rnn, {"cell.gate"}, {.gradients = true});
    const Tensor y = std::get<0>(rnn(x));
    torch::autograd::grad({y.square().sum()}, {x}, {}, true, true)[0].square().sum().backward();
    return capture.step_gradients("cell.gate");
  };
  EXPECT_TRUE(is_close(gradients(Fusion::kRequired), gradients(Fusion::kOff)));
}

TEST_F(FusedCaptures, FindNanNamesTheStepAndTheInnerModule) {
  const auto found = [&](Fusion fusion) {
    rnn->options.fusion = fusion;
    const std::optional<NanSource> source = find_nan(*rnn, [&] {
      rnn(x.narrow(0, 0, 2));
      rnn(x, {}, {.lengths = torch::tensor({5, 4})});
    });
    return source ? c10::str(*source) : "none";
  };
  x[4][1].fill_(INFINITY);  // In the padding.
  EXPECT_EQ(found(Fusion::kRequired), "none");
  cell->ih->weight.detach()[0][0] = 0;
  x[3][0][0] = INFINITY;
  EXPECT_THAT(found(Fusion::kRequired),
              ::testing::ContainsRegex("cell.ih.*produced NaN in call 5"));
  for (const bool reverse : {false, true}) {
    rnn->options.reverse = reverse;
    EXPECT_EQ(found(Fusion::kRequired), found(Fusion::kOff));
  }
}

TEST_F(FusedCaptures, OtherObserversStillSeeOneCall) {
  const Capture capture(*rnn, {"cell.gate"});
  EXPECT_EQ(summarize(*rnn, [&] { rnn(x); }).rows.size(), 1);
}

}  // namespace
}  // namespace tenter::testing
