// What LibTorch does differently for CUDA tensors: other operators, autocast and TF32.
#include <ATen/autocast_mode.h>

#include "examples/char_model/model.h"
#include "tests/cuda/driver/fixture.h"
#include "tests/support/saved_hooks.h"

namespace tenter::testing {
namespace {

TEST_F(CudaDriver, TheCharacterModelTrainsFusedWithTheCpusLosses) {
  Text text{.alphabet = {"a", "b", "c", "d", "e", "f", "g"}};
  for (int64_t i = 0; i < 25; ++i) text.characters.push_back(i * i % 7);
  const auto losses = [&](torch::Device device) {
    char_model::Trainer trainer(text, device);
    trainer.model()->rnn->options.fusion = Fusion::kRequired;
    return torch::tensor({trainer.train_batch(), trainer.train_batch(), trainer.train_batch()});
  };
  const Tensor expected = losses(torch::kCPU);
  EXPECT_LT(expected[2].item<double>(), 0.9 * expected[0].item<double>());
  EXPECT_TRUE(is_close(losses(plug_in()), expected));
  EXPECT_GE(launches_of("loop"), 6);
  EXPECT_THAT(warnings.messages, IsEmpty());
}

// On CUDA, the first two leave their gates to operators of their own, and dropout is another too.
struct StockCells : Cell {
  StockCells() : Cell({6, 6}) {}
  nn::LSTMCell lstm = register_module("lstm", nn::LSTMCell(5, 6));
  nn::GRUCell gru = register_module("gru", nn::GRUCell(6, 6));
  nn::RNNCell elman = register_module("elman", nn::RNNCell(6, 6));
  nn::LayerNorm norm = register_module("norm", nn::LayerNorm(torch::nn::LayerNormOptions({6})));

  Step step(const Tensor& x, const State& state) override {
    const auto [h, c] = lstm(x, std::tuple(state[0], state[1]));
    const Tensor next = elman(gru(norm(h), state[0]), h);
    return {torch::dropout(next, 0.5, is_training()), {next, c}};
  }
};

TEST_F(CudaDriver, StockCellsAndDropoutRecordThroughTheirCudaBranches) {
  Recurrent rnn(std::make_shared<StockCells>(), {.fusion = Fusion::kOff});
  rnn->eval();
  const Tensor x = torch::randn({8, 6, 5});
  const Tensor expected = first_gradient(rnn, x);
  const Tensor whole = std::get<0>(rnn(x)).detach();

  const torch::Device device = plug_in();
  rnn->to(device);
  rnn->options.fusion = Fusion::kRequired;
  EXPECT_TRUE(is_close(first_gradient(rnn, x.to(device)).cpu(), expected));
  rnn->train();
  const Tensor dropped = std::get<0>(rnn(x.to(device))).cpu();
  EXPECT_TRUE(is_close(dropped, whole * 2 * dropped.ne(0)));
  EXPECT_NEAR(dropped.ne(0).to(torch::kFloat).mean().item<double>(), 0.5, 0.15);
  EXPECT_THAT(warnings.messages, IsEmpty());
}

TEST_F(CudaDriver, AutocastOnCudaIsFusedWithTheLoopsDtypes) {
  const torch::Device device = plug_in();
  Recurrent rnn(std::make_shared<LayerNormLstmCell>(5, 8));
  rnn->to(device);
  const Tensor x = torch::randn({2, 3, 5}, device);
  at::autocast::set_autocast_enabled(torch::kCUDA, true);
  std::vector<Tensor> outputs;
  for (const Fusion fusion : {Fusion::kRequired, Fusion::kOff}) {
    rnn->options.fusion = fusion;
    outputs.push_back(std::get<0>(rnn(x)).cpu());
  }
  at::autocast::set_autocast_enabled(torch::kCUDA, false);
  at::autocast::clear_cache();
  EXPECT_EQ(outputs[0].dtype(), outputs[1].dtype());
  EXPECT_TRUE(outputs[0].allclose(outputs[1], 0, 0.01));
}

TEST_F(CudaDriver, ExplainPlansEveryLayerAsTheCallWill) {
  const torch::Device device = plug_in();
  nn::GRU gru(torch::nn::GRUOptions(5, 6).num_layers(2));
  gru->to(device);
  const Tensor x = torch::randn({2, 3, 5}, device);
  EXPECT_TRUE(gru->explain(x).fused);
  log().compilations.clear();
  std::get<0>(gru(x)).sum().backward();
  EXPECT_THAT(log().compilations, IsEmpty());
}

class Tf32Settings {
 public:
  Tf32Settings(bool rnn, bool matmul) : matmul_(matmul) {
    at::globalContext().setAllowTF32CuDNN(rnn);
  }
  Tf32Settings(const Tf32Settings&) = delete;
  Tf32Settings& operator=(const Tf32Settings&) = delete;
  ~Tf32Settings() { at::globalContext().setAllowTF32CuDNN(true); }

 private:
  AllowTf32 matmul_;
};

// Whether all of cuBLAS's products in `work` are in TF32, or none.
void expect_tf32(bool expected, const std::function<void()>& work) {
  work();  // Leaves the first-use checks behind.
  log().tf32_products = log().float32_products = 0;
  work();
  EXPECT_GT(expected ? log().tf32_products : log().float32_products, 0);
  EXPECT_EQ(expected ? log().float32_products : log().tf32_products, 0);
}

TEST_F(CudaDriver, DropInLayersFollowTheTf32SettingForRnnsAndOwnCellsThatForMatmul) {
  const torch::Device device = plug_in(stand_in::kA100);
  nn::LSTM lstm(torch::nn::LSTMOptions(5, 9).proj_size(4));
  const Tensor x = torch::randn({4, 3, 5});
  const auto second_derivative = [&](const Tensor& input) {
    const Tensor loss = std::get<0>(lstm(input)).square().sum();
    const Tensor slope = torch::autograd::grad({loss}, lstm->parameters(), {}, true, true)[1];
    return torch::autograd::grad({slope.square().sum()}, lstm->parameters())[0].cpu();
  };
  const Tensor first = first_gradient(lstm, x);
  const Tensor second = second_derivative(x);
  lstm->to(device);
  Twins own(device, {.fusion = Fusion::kRequired});

  for (const bool rnn : {true, false}) {
    const Tf32Settings tf32(rnn, /*matmul=*/!rnn);
    const auto expect_near = [&](const Tensor& actual, const Tensor& exact) {
      const auto error = ((actual - exact).norm() / exact.norm()).item<double>();
      EXPECT_TRUE(rnn ? error > 1e-5 && error < 4e-3 : error < 1e-5) << error;
    };
    for (const auto& [fusion, schedule] : {std::pair(Fusion::kRequired, Schedule::kResident),
                                           {Fusion::kRequired, Schedule::kPerStep},
                                           {Fusion::kOff, Schedule::kAuto}}) {
      SCOPED_TRACE(c10::str(rnn, ", ", schedule));
      lstm->set_fusion(fusion);
      lstm->set_schedule(schedule);
      expect_tf32(rnn, [&] { expect_near(first_gradient(lstm, x.to(device)).cpu(), first); });
      expect_tf32(rnn, [&] { expect_near(second_derivative(x.to(device)), second); });
    }
    expect_tf32(!rnn, [&] { first_gradient(own.rnn, own.x); });
  }

  at::globalContext().setUserEnabledCuDNN(false);
  expect_tf32(false, [&] { first_gradient(lstm, x.to(device)); });
  at::globalContext().setUserEnabledCuDNN(true);
  EXPECT_THAT(warnings.messages, IsEmpty());
}

TEST_F(CudaDriver, AWrongTf32ProductIsNeverUsedNotEvenStepwise) {
  settings().cublas_is_wrong = true;
  nn::GRU gru(5, 9);
  gru->set_fusion(Fusion::kOff);
  const Tensor x = torch::randn({4, 3, 5});
  const Tensor expected = first_gradient(gru, x);
  const torch::Device device = plug_in();
  gru->to(device);
  EXPECT_TRUE(is_close(first_gradient(gru, x.to(device)).cpu(), expected));
  EXPECT_THAT(warnings.messages, ElementsAre(HasSubstr("full float32")));
}

TEST_F(CudaDriver, Tf32ReturnsOnceCublasHasItsHandle) {
  const torch::Device device = plug_in();
  nn::GRU gru(5, 9);
  gru->set_fusion(Fusion::kOff);
  gru->to(device);
  const Tensor x = torch::randn({4, 3, 5}, device);
  settings().cublas_has_no_handle = true;
  first_gradient(gru, x);
  EXPECT_EQ(log().tf32_products, 0);
  settings().cublas_has_no_handle = false;
  first_gradient(gru, x);
  EXPECT_GT(log().tf32_products, 0);
  EXPECT_THAT(warnings.messages, IsEmpty());
}

TEST_F(CudaDriver, TheTensorsOfHooksFollowTheDeviceAndStayTied) {
  nn::Linear fc(2, 2);
  for (const Tensor& held : {torch::tensor({3}), torch::ones(1), fc->bias})
    fc->register_forward_hook(Gain{held});
  const torch::Device device = plug_in();
  fc->to(device, torch::kDouble);
  const std::vector<Gain> gains = fc->hooks<Gain>();
  for (const Gain& gain : gains) EXPECT_EQ(gain.held.device(), device);
  EXPECT_EQ(gains[0].held.scalar_type(), torch::kLong);
  EXPECT_EQ(gains[1].held.scalar_type(), torch::kDouble);
  EXPECT_TRUE(gains[2].held.is_same(fc->bias));
}

}  // namespace
}  // namespace tenter::testing
