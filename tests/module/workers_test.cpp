// A call that hands a parametrized layer to another thread.
#include <tenter/nn.h>
#include <tenter/parametrize.h>
#include <torch/torch.h>

#include <future>

#include "tests/support/modules.h"

namespace tenter::testing {
namespace {

using torch::Tensor;

// Calls its layer twice, the second time on a thread of its own if it `delegates`.
struct DelegatorImpl : Module<Tensor(const Tensor&)> {
  explicit DelegatorImpl(bool delegates) : delegates(delegates) {}
  Tensor compute(const Tensor& x) override {
    const Tensor here = fc(x);
    const auto policy = delegates ? std::launch::async : std::launch::deferred;
    return torch::stack({here, std::async(policy, [&] { return fc(x); }).get()});
  }

  bool delegates;
  nn::Linear fc = register_module("fc", nn::Linear(16, 16));
};

struct WeightNoise : Parametrization {
  Tensor forward(at::TensorList originals) override {
    return originals[0] * torch::rand_like(originals[0]);
  }
  std::shared_ptr<Parametrization> rebuild() const override {
    return std::make_shared<WeightNoise>();
  }
};

TEST(Workers, GetTheValueAndTheGradientsThatOneThreadWould) {
  const std::vector<std::function<void(DelegatorImpl&)>> ways{
      [](auto& model) { drop_connect(model, "fc.weight", 0.5); },
      [](auto& model) { spectral_norm(model, "fc.weight"); },
      [](auto& model) {
        weight_norm(model, "fc.weight");
        drop_connect(model, "fc.weight", 0.25);
        drop_connect(model, "fc.weight", 0.5);
        drop_connect(model, "fc.bias", 0.5);
      },
      [](auto& model) { parametrize(model, "fc.weight", std::make_shared<WeightNoise>()); }};
  for (const auto& way : ways) {
    const auto run = [&](bool delegates) {
      torch::manual_seed(1);
      DelegatorImpl model(delegates);
      model.to(torch::kDouble);
      way(model);
      const Tensor y = model.forward(torch::ones({16}, torch::kDouble));
      EXPECT_TRUE(y[0].equal(y[1]));
      std::vector<Tensor> results = torch::autograd::grad({y.sum()}, model.parameters());
      results.push_back(y);
      std::ranges::copy(model.buffers(), std::back_inserter(results));
      return results;
    };
    // Two histories add their gradients up in another order.
    const auto close = [](const Tensor& a, const Tensor& b) { return a.allclose(b, 0, 1e-13); };
    EXPECT_TRUE(std::ranges::equal(run(true), run(false), close));
  }
}

TEST(Workers, EachMayRunItsOwnBackwardPassThroughOneMask) {
  nn::Sequential model(nn::Linear(torch::nn::LinearOptions(16, 16).bias(false)));
  drop_connect(*model, "0.weight", 0.5);
  const CachedParametrizations cache(*model);
  const auto gradient = [&] {
    return torch::autograd::grad({model(torch::ones({16})).sum()}, model->parameters())[0];
  };
  const Tensor expected = gradient();
  for (int i = 0; i < 2; ++i) {
    EXPECT_TRUE(std::async(std::launch::async, gradient).get().equal(expected));
  }
}

TEST(Workers, DropConnectDrawsWhatDropoutDoes) {
  nn::Linear fc(16, 16);
  const Tensor weight = fc->weight.detach().clone();
  drop_connect(*fc, "weight", 0.3);
  torch::manual_seed(2);
  const Tensor value = parametrized_value(*fc, "weight");
  torch::manual_seed(2);
  EXPECT_TRUE(value.equal(torch::dropout(weight, 0.3, /*train=*/true)));
}

}  // namespace
}  // namespace tenter::testing
