// Unless a name says "unlike Python", the numbers are those that PyTorch 2.14.1 gives.
#include <tenter/nn.h>
#include <torch/torch.h>

#include "tests/support/expect.h"
#include "tests/support/modules.h"

namespace tenter::testing {
namespace {

using torch::Tensor;

class Backward : public ::testing::Test {
 protected:
  HookHandle log_grad_output() {
    return module->register_full_backward_hook(
        [this](BackwardCall& call) { log.add(c10::str(number(call.grad_outputs[0]))); });
  }

  Log log;
  Scaler module;
  Tensor x = leaf(3);
};

TEST_F(Backward, GlobalHooksOfEachKindRunBeforeLocalOnes) {
  module->register_forward_pre_hook(log.hook("pre"), {.prepend = true});
  module->register_forward_hook(log.hook("post"), {.prepend = true});
  module->register_full_backward_pre_hook(log.backward_hook("backward-pre"), {.prepend = true});
  module->register_full_backward_hook(log.backward_hook("backward"), {.prepend = true});
  const std::array<ScopedHook, 4> global{
      register_module_forward_pre_hook(log.hook("g.pre")),
      register_module_forward_hook(log.hook("g.post")),
      register_module_full_backward_pre_hook(log.backward_hook("g.backward-pre")),
      register_module_full_backward_hook(log.backward_hook("g.backward"))};
  module(x).backward();
  EXPECT_EQ(log.take(), "g.pre pre g.post post g.backward-pre backward-pre g.backward backward");
}

TEST_F(Backward, HooksReplaceGradients) {
  module->register_full_backward_pre_hook(
      [](BackwardCall& call) { call.grad_outputs[0] = call.grad_outputs[0] * 5; });
  module->register_full_backward_hook([&](BackwardCall& call) {
    log.add(c10::str(number(call.grad_outputs[0]), ' ', number(call.grad_inputs[0])));
    EXPECT_EQ(&call.module(), module.get());
    call.grad_inputs[0] = call.grad_inputs[0] + 1;
  });
  module(x).backward();
  EXPECT_EQ(log.take(), "5 10");
  EXPECT_EQ(number(x.grad()), 11);
  EXPECT_EQ(number(module->weight.grad()), 15);
}

TEST_F(Backward, AHookRunsWhenNoInputNeedsAGradient) {
  module->register_full_backward_hook([&](BackwardCall& call) {
    log.add(call.grad_inputs.size() == 1 && !call.grad_inputs[0].defined() ? "undefined" : "other");
  });
  module(x.detach()).backward();
  EXPECT_EQ(log.take(), "undefined");
  EXPECT_EQ(number(module->weight.grad()), 3);
}

TEST_F(Backward, AGraphHasTheHooksOfItsForwardCall) {
  const HookHandle removed = module->register_full_backward_hook(log.backward_hook("removed"));
  const Tensor y = module(x);
  removed.remove();
  module->register_full_backward_hook(log.backward_hook("added"));
  y.backward();
  EXPECT_EQ(log.take(), "removed");
}

TEST_F(Backward, RemoveAndWaitAlsoTakesAHookFromGraphsThatExist) {
  const HookHandle handle = log_grad_output();
  const Tensor y = module(x);
  handle.remove_and_wait();
  y.backward();
  EXPECT_EQ(log.take(), "");
  EXPECT_EQ(number(x.grad()), 2);
}

TEST_F(Backward, AHookRunsForEachPassOverARetainedGraph) {
  log_grad_output();
  const Tensor y = module(x);
  y.backward({}, /*retain_graph=*/true);
  y.backward();
  EXPECT_EQ(log.take(), "1 1");
}

TEST_F(Backward, AHookRunsForEachCall) {
  log_grad_output();
  module(module(x)).backward();
  EXPECT_EQ(log.take(), "1 2");
}

TEST_F(Backward, UnlikePythonTheOutputMayBeChangedInPlace) {
  log_grad_output();
  const Tensor negative = leaf(-3);
  module(negative).relu_().backward();
  module(x).mul_(3).relu_().backward();
  EXPECT_EQ(log.take(), "0 3");
  EXPECT_EQ(number(negative.grad()), 0);
  EXPECT_EQ(number(x.grad()), 6);
  EXPECT_EQ(number(module->weight.grad()), 9);
}

TEST_F(Backward, UnlikePythonTheModuleMayChangeItsInputInPlace) {
  const auto run = [&](bool hooked) {
    nn::ReLU relu(torch::nn::ReLUOptions(/*inplace=*/true));
    if (hooked) relu->register_full_backward_hook(log.backward_hook("ran"));
    const Tensor start = torch::tensor({-1.0, 2.0}, torch::requires_grad());
    const Tensor given = start * 3;
    const Tensor result = relu(given);
    (result + given.square()).sum().backward();
    return torch::cat({given, result, start.grad()});
  };
  EXPECT_TRUE(run(true).equal(run(false)));
  EXPECT_EQ(log.take(), "ran");
}

TEST_F(Backward, AnOutputThatIsAViewOfTheInputSharesItsMemoryAndRefusesToDrift) {
  nn::Flatten flatten;
  flatten->register_full_backward_hook([&](BackwardCall& call) {
    log.add(c10::str(number(call.grad_inputs[0].sum())));
    call.grad_inputs[0] = call.grad_inputs[0] * 2;
  });
  const Tensor given = (x * torch::ones({2, 2, 2})).slice(0, 1);
  flatten(given).sum().backward({}, /*retain_graph=*/true);
  EXPECT_EQ(log.take(), "4");
  EXPECT_EQ(number(x.grad()), 8);
  EXPECT_EQ(flatten(given).data_ptr(), given.data_ptr());
  EXPECT_THAT([&] { flatten(given).mul_(3); }, fails_with("BackwardHookGate", "inplace"));
  const Tensor earlier = flatten(given);
  given.mul_(3);
  EXPECT_THAT([&] { earlier.sum(); }, fails_with("BackwardHookGate", "inplace"));
}

TEST_F(Backward, TwoNamesForOneTensorDoNotDriftApartEither) {
  Lambda<std::pair<Tensor, Tensor>(const Tensor&)> twice([](const Tensor& a) {
    const Tensor result = a * 2;
    return std::pair(result, result);
  });
  Lambda<Tensor(const Tensor&, const Tensor&)> overwrite(
      [](const Tensor& a, const Tensor& b) { return a.mul_(2) + b; });
  twice.register_full_backward_hook(log.backward_hook("ran"));
  overwrite.register_full_backward_hook(log.backward_hook("ran"));
  const auto [first, second] = twice.forward(x);
  (first * second).backward();
  EXPECT_EQ(number(x.grad()), 24);
  EXPECT_THAT([&] { twice.forward(x).first.mul_(3); }, fails_with("inplace"));
  const Tensor same = x * 1;
  EXPECT_THAT([&] { overwrite.forward(same, same); }, fails_with("given twice"));
}

TEST_F(Backward, SecondDerivativesPassThrough) {
  nn::Tanh tanh;
  const auto second = [&] {
    const Tensor first =
        torch::autograd::grad({tanh(x / 4)}, {x}, {}, true, /*create_graph=*/true)[0];
    return number(torch::autograd::grad({first}, {x})[0]);
  };
  const double expected = second();
  tanh->register_full_backward_hook([](BackwardCall&) {});
  EXPECT_FLOAT_EQ(second(), expected);
}

TEST_F(Backward, EachGradientKeepsItsTensorsPlace) {
  using Three = std::tuple<Tensor, Tensor, Tensor>;
  Lambda<Three(const Tensor&, const Tensor&)> mixed([](const Tensor& count, const Tensor& value) {
    return Three{count, value * 7, value * count};
  });
  mixed.register_full_backward_hook([&](BackwardCall& call) {
    for (const auto* tensors : {&call.grad_inputs, &call.grad_outputs}) {
      for (const Tensor& tensor : *tensors) {
        log.add(tensor.defined() ? c10::str(number(tensor)) : "-");
      }
    }
  });
  std::get<2>(mixed.forward(torch::tensor(4), x)).backward();
  EXPECT_EQ(log.take(), "- 4 - - 1");
}

TEST_F(Backward, AReplacementOfTheWrongCountOrKindNamesTheModule) {
  const auto with = [&](const BackwardHook& hook) {
    return [&, hook] {
      const ScopedHook scoped = module->register_full_backward_hook(hook);
      module(x).backward();
    };
  };
  EXPECT_THAT(with([](BackwardCall& call) { call.grad_inputs.clear(); }),
              fails_with("ScalerImpl", "left 0 tensors"));
  EXPECT_THAT(with([](BackwardCall& call) { call.grad_inputs[0] = torch::ones(3); }),
              fails_with("ScalerImpl", "Float[3]", "Float[]"));
  EXPECT_THAT(with([](BackwardCall& call) { call.grad_outputs[0] = torch::ones({}); }),
              fails_with("ScalerImpl", "backward pre-hook"));
}

TEST_F(Backward, AGraphOutlivesItsModule) {
  module->register_full_backward_hook([&](BackwardCall& call) {
    EXPECT_THAT([&] { call.module(); }, fails_with("destroyed"));
    log.add("ran");
  });
  const Tensor y = module(x);
  module = nullptr;
  y.backward();
  EXPECT_EQ(log.take(), "ran");
}

}  // namespace
}  // namespace tenter::testing
