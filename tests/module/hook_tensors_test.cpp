#include <gmock/gmock.h>
#include <tenter/checkpoint.h>
#include <tenter/nn.h>
#include <torch/torch.h>

#include <sstream>

#include "tests/support/expect.h"
#include "tests/support/modules.h"
#include "tests/support/saved_hooks.h"
#include "tests/support/scratch_folder.h"

namespace tenter::testing {
namespace {

using torch::Tensor;

// Calibrates for quantization, on outputs or on their gradients.
struct PeakMeter {
  Tensor peak = torch::zeros({});
  int64_t calls = 0;

  void note(const Tensor& x) {
    peak = torch::maximum(peak, x.detach().abs().max());
    ++calls;
  }
  void operator()(Call& call) { note(call.outputs[0]); }
  void operator()(BackwardCall& call) { note(call.grad_outputs[0]); }
  void save(HookState& state) const {
    state.set("peak", peak);
    state.set("calls", calls);
  }
  void load(const HookState& state) {
    peak = state.get<Tensor>("peak");
    calls = state.get<int64_t>("calls");
  }
};
TENTER_REGISTER_HOOK(PeakMeter, "test.PeakMeter");

TEST(HookTensors, StateIsReadBackAfterCallsLoadsAndClones) {
  const auto make = [] { return nn::Sequential(nn::ReLU(), nn::Identity()); };
  nn::Sequential model = make();
  find(*model, "1").register_forward_hook(PeakMeter());
  find(*model, "1").register_forward_hook([](Call&) {}, {.transient = true});
  for (const double x : {3.0, 7.0, -9.0}) model(torch::tensor({x}));

  const ScratchFolder folder;
  save(*model, folder / "model");
  nn::Sequential loaded = make();
  load(*loaded, folder / "model");
  std::stringstream archive;
  torch::save(model, archive);
  nn::Sequential from_archive = make();
  torch::load(from_archive, archive);
  for (const auto& each : {model.ptr(), loaded.ptr(), from_archive.ptr(), clone(*model)}) {
    const auto meter = find(*each, "1").hook<PeakMeter>();
    EXPECT_EQ(number(meter.peak), 7);
    EXPECT_EQ(meter.calls, 3);
  }
}

TEST(HookTensors, HooksOfOneTypeAreListedByKindAndOneIsAskedForStrictly) {
  Doubler module;
  EXPECT_THAT([&] { module->hook<PeakMeter>(); }, fails_with("PeakMeter", "has 0"));
  module->register_full_backward_hook(PeakMeter());
  module->register_forward_hook(PeakMeter());
  module->register_forward_hook(Gain{torch::tensor(1.0)});
  (5 * module(leaf(3))).backward();
  const std::vector<PeakMeter> meters = module->hooks<PeakMeter>();
  ASSERT_EQ(meters.size(), 2);
  EXPECT_EQ(number(meters[0].peak), 6);
  EXPECT_EQ(number(meters[1].peak), 5);
  EXPECT_THAT([&] { module->hook<PeakMeter>(); }, fails_with("has 2", "hooks<T>()"));
}

TEST(HookTensors, TheyFollowToUnderAStockParentAndStayInTheirOptimizer) {
  nn::Linear fc(1, 1);
  const Tensor adapter = torch::ones(2, torch::requires_grad());
  torch::optim::SGD sgd({adapter}, 1);
  const HookHandle handle = fc->register_forward_hook(Gain{adapter}, {.transient = true});
  fc->register_full_backward_hook(PeakMeter());
  torch::nn::Sequential model(fc);
  model->to(torch::kDouble);
  EXPECT_TRUE(fc->hook<Gain>().held.is_same(adapter));
  EXPECT_EQ(adapter.scalar_type(), torch::kDouble);
  EXPECT_EQ(fc->hook<PeakMeter>().peak.scalar_type(), torch::kDouble);

  const Tensor y = model->forward(torch::ones(1, torch::kDouble));
  y.backward();
  sgd.step();
  EXPECT_TRUE(adapter.allclose(1 - y / 2));
  handle.remove();
  EXPECT_TRUE(fc->hooks<Gain>().empty());
}

TEST(HookTensors, AParameterThatAHookHoldsStaysTheModels) {
  nn::Linear first(1, 1);
  nn::Linear second(1, 1);
  first->register_forward_hook(Gain{second->weight});
  second->register_forward_hook(Gain{first->bias});
  torch::nn::Sequential model(first, second);
  model->to(torch::kCPU, torch::kDouble);
  EXPECT_TRUE(first->hook<Gain>().held.is_same(second->weight));
  EXPECT_TRUE(second->hook<Gain>().held.is_same(first->bias));

  model->forward(torch::zeros(1, torch::kDouble)).backward();
  const double w = number(second->weight);
  const double b = number(first->bias);
  EXPECT_NEAR(number(second->weight.grad()), 2 * w * b * b, 1e-15);
}

TEST(HookTensors, IndicesKeepTheirDtypeAndComplexNumbersTheirPhase) {
  Doubler module;
  const Tensor phase = torch::tensor({c10::complex<float>(0, 1)});
  const Tensor row = torch::arange(6.0).view({2, 3})[1];
  const Tensor inferred = [] {
    const c10::InferenceMode inference;
    return torch::ones(1);
  }();
  for (const Tensor& held :
       {torch::tensor({1}), torch::tensor({true}), phase, row, inferred, Tensor()})
    module->register_forward_hook(Gain{held});
  module->to(torch::kDouble);
  const std::vector<Gain> gains = module->hooks<Gain>();
  EXPECT_EQ(gains[0].held.scalar_type(), torch::kLong);
  EXPECT_EQ(gains[1].held.scalar_type(), torch::kBool);
  EXPECT_EQ(gains[2].held.scalar_type(), torch::kComplexDouble);
  EXPECT_EQ(number(torch::imag(gains[2].held)), 1);
  EXPECT_EQ(gains[3].held.scalar_type(), torch::kDouble);
  EXPECT_EQ(number(gains[3].held.sum()), 12);
  EXPECT_EQ(gains[4].held.scalar_type(), torch::kDouble);
}

TEST(HookTensors, AViewOfTheModelsTensorIsRefusedBeforeAnythingChanges) {
  nn::Linear first(2, 2);
  nn::Linear second(2, 2);
  nn::Sequential model(first, second);
  for (const Tensor& view : {first->weight.t(), first->weight.detach()}) {
    const ScopedHook hook = second->register_forward_hook(Gain{view});
    model->to(torch::kCPU, torch::kFloat);
    EXPECT_THAT([&] { model->to(torch::kDouble); }, fails_with("\"held\" is a view", "hold that"));
    EXPECT_EQ(first->weight.scalar_type(), torch::kFloat);
  }
  second->register_forward_hook(Gain{first->weight[0]});
  EXPECT_THAT([&] { second->to(torch::kDouble); }, fails_with("is a view"));
}

}  // namespace
}  // namespace tenter::testing
