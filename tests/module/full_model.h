// The model of the sample files, and its hooks.
#pragma once

#include <gtest/gtest.h>
#include <tenter/checkpoint.h>
#include <tenter/nn.h>
#include <tenter/parametrize.h>
#include <torch/torch.h>

#include <bit>

#include "tests/support/modules.h"

namespace tenter::testing {

struct Scale {
  double factor = 1;
  void operator()(Call& call) const {
    at::Tensor& tensor = call.outputs.empty() ? call.inputs[0] : call.outputs[0];
    tensor = tensor * factor;
  }
  void operator()(BackwardCall& call) const {
    at::Tensor& tensor = call.grad_inputs.empty() ? call.grad_outputs[0] : call.grad_inputs[0];
    tensor = tensor * factor;
  }
  void save(HookState& state) const { state.set("factor", factor); }
  void load(const HookState& state) { factor = state.get<double>("factor"); }
};
TENTER_REGISTER_HOOK(Scale, "test.Scale");

struct AddOne {
  void operator()(Call& call) const { call.outputs[0] = call.outputs[0] + 1; }
};
TENTER_REGISTER_HOOK(AddOne, "test.AddOne");

// Holds any state, and shows it when it runs.
struct Keeper {
  static inline HookState shown;
  HookState kept;
  void operator()(Call& /*call*/) const { shown = kept; }
  void save(HookState& state) const { state = kept; }
  void load(const HookState& state) { kept = state; }
};
TENTER_REGISTER_HOOK(Keeper, "test.Keeper");

inline constexpr uint64_t kNanWithPayload = 0x7ff8'0000'dead'beef;
inline constexpr std::string_view kAwkwardText{"\"},\\ \n\0\xff é", 11};

inline nn::Sequential bare_model() {
  nn::Sequential model(Scaler(), nn::Linear(2, 2));
  return model;
}

// What the samples hold. It uses every part of the format.
inline nn::Sequential full_model() {
  nn::Sequential model = bare_model();
  load_state_dict(*model, {{"0.weight", torch::tensor(3.0)},
                           {"1.weight", torch::tensor({{3.0, 4.0}, {0.0, -2.0}})},
                           {"1.bias", torch::tensor({1.0, 0.5})}});
  weight_norm(*model, "1.weight");
  drop_connect(*model, "1.weight", 0.25);
  Hookable& scaler = find(*model, "0");
  scaler.register_forward_pre_hook(Scale{2});
  scaler.register_forward_hook(Scale{10}, {.always_call = true});
  scaler.register_forward_hook(AddOne(), {.prepend = true});
  scaler.register_full_backward_pre_hook(Scale{0.5});
  scaler.register_full_backward_hook(Scale{-1});
  Keeper keeper;
  keeper.kept.set("flag", true);
  keeper.kept.set("lowest", INT64_MIN);
  keeper.kept.set("highest", UINT64_MAX);
  keeper.kept.set("tenth", 0.1F);
  keeper.kept.set("nan", std::bit_cast<double>(kNanWithPayload));
  keeper.kept.set("text", kAwkwardText);
  keeper.kept.set("mask", torch::tensor({true, false, true}));
  keeper.kept.set("trained", leaf(7));
  keeper.kept.set("none", at::Tensor());
  keeper.kept.set("weight", model->parameters()[0]);
  model->register_forward_hook(keeper);
  return model;
}

inline void expect_full_model(nn::Sequential model) {
  model->eval();
  Keeper::shown = {};
  const at::Tensor x = torch::ones(2, torch::requires_grad());
  const at::Tensor y = model(x);
  y.sum().backward();
  EXPECT_TRUE(y.allclose(torch::tensor({491.0, -139.5}))) << y;
  EXPECT_TRUE(x.grad().allclose(torch::tensor({-90.0, -60.0}))) << x.grad();

  const auto hooks = find(*model, "0").hooks();
  ASSERT_EQ(hooks.size(), 5);
  EXPECT_TRUE(hooks[1].options.prepend && !hooks[1].options.always_call);
  EXPECT_TRUE(hooks[2].options.always_call && !hooks[2].options.prepend);
  EXPECT_FALSE(model->call_is_plain());

  const HookState& state = Keeper::shown;
  EXPECT_TRUE(state.get<bool>("flag"));
  EXPECT_EQ(state.get<int64_t>("lowest"), INT64_MIN);
  EXPECT_EQ(state.get<uint64_t>("highest"), UINT64_MAX);
  EXPECT_EQ(state.get<float>("tenth"), 0.1F);
  EXPECT_EQ(std::bit_cast<uint64_t>(state.get<double>("nan")), kNanWithPayload);
  EXPECT_EQ(state.get<std::string>("text"), kAwkwardText);
  EXPECT_TRUE(state.get<at::Tensor>("mask").equal(torch::tensor({true, false, true})));
  EXPECT_TRUE(state.get<at::Tensor>("trained").requires_grad());
  EXPECT_FALSE(state.get<at::Tensor>("none").defined());
  EXPECT_TRUE(state.get<at::Tensor>("weight").is_same(model->parameters()[0]));
  Keeper::shown = {};
}

inline bool same(const StateDict& first, const StateDict& second) {
  return std::ranges::equal(first, second, [](const auto& a, const auto& b) {
    return a.first == b.first && a.second.equal(b.second);
  });
}

}  // namespace tenter::testing
