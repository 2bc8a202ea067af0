// What has to fuse, written as a user writes it, where made-up arguments would not reach it.
#include <torch/torch.h>

#include "tests/support/custom_functions.h"
#include "tests/support/model_parts.h"

namespace tenter::testing {
namespace {

namespace functional = torch::nn::functional;
using torch::Tensor;

class ScanOperations : public ::testing::Test {
 protected:
  static constexpr int64_t kClasses = 4;

  // `a` and `b` are [batch, 4, 4], and `a` depends on the state. `i` is [batch, 4], below kClasses.
  using Expression = std::function<Tensor(const Tensor& a, const Tensor& b, const Tensor& i)>;

  // With a batch of the size of every other axis, a batch of another size, and a batch of one.
  void expect_fuses(const char* text, const Expression& expression) const {
    for (const int64_t batch : {4, 3, 1}) {
      ModelParts parts({.steps = 3, .batch = batch}, torch::kDouble);
      parts.states({{4, 4}});
      parts.inputs({{4, 4}, {4, 4}});
      parts.input(parts.indices(kClasses, {3, batch, 4}));
      ScanCase scanned = parts.with([&](const Tensors& state, const Tensors& x) -> Scanned {
        const Tensor y = expression(state[0] + 2 * x[0], x[1], x[2]);
        const Tensor summary = y.reshape({y.size(0), -1}).to(torch::kDouble).mean(1);
        return {{(state[0] + summary.view({-1, 1, 1})).tanh()}, {y}};
      });
      scanned.captured = captured;
      scanned.rounds_to_float = rounds_to_float;
      scanned.options.lengths = torch::tensor({3, 1, 2, 0}).slice(0, 0, batch);
      const ::testing::AssertionResult result = scan_equals_loop(scanned);
      EXPECT_TRUE(result) << text << " with a batch of " << batch;
      if (!result) return;
    }
  }

  Tensor weight(at::IntArrayRef shape) {
    return captured.emplace_back(torch::randn(shape, torch::kDouble).div(2).requires_grad_());
  }

  template <class Holder>
  Holder layer(Holder module) {
    module->to(torch::kDouble);
    for (const Tensor& parameter : module->parameters()) captured.push_back(parameter);
    return module;
  }

  void SetUp() override { torch::manual_seed(8); }

  Tensors captured;
  bool rounds_to_float = false;
};

#define EXPECT_FUSES(...)                                                              \
  expect_fuses(#__VA_ARGS__,                                                           \
               [&]([[maybe_unused]] const Tensor& a, [[maybe_unused]] const Tensor& b, \
                   [[maybe_unused]] const Tensor& i) -> Tensor { return __VA_ARGS__; })

TEST_F(ScanOperations, EveryActivation) {
  const Tensor slopes = weight({4});
  EXPECT_FUSES(functional::celu(a, functional::CELUFuncOptions().alpha(0.5)));
  EXPECT_FUSES(functional::elu(a, functional::ELUFuncOptions().alpha(0.7)));
  EXPECT_FUSES(functional::elu(a * b, functional::ELUFuncOptions().inplace(true)));
  EXPECT_FUSES(functional::gelu(a));
  EXPECT_FUSES(functional::gelu(a, functional::GELUFuncOptions().approximate("tanh")));
  EXPECT_FUSES(functional::glu(a));
  EXPECT_FUSES(functional::glu(a, functional::GLUFuncOptions(1)));
  EXPECT_FUSES(functional::hardshrink(a));
  EXPECT_FUSES(torch::hardswish(a));
  EXPECT_FUSES(functional::hardtanh(a));
  EXPECT_FUSES(functional::leaky_relu(a));
  EXPECT_FUSES(functional::log_softmax(a, 1));
  EXPECT_FUSES(functional::logsigmoid(a));
  EXPECT_FUSES(functional::mish(a));
  EXPECT_FUSES(functional::prelu(a, slopes));
  EXPECT_FUSES(functional::prelu(a, slopes.narrow(0, 1, 1)));
  EXPECT_FUSES(functional::relu(a));
  EXPECT_FUSES(functional::relu6(3 * a));
  EXPECT_FUSES(functional::rrelu(a));
  EXPECT_FUSES(functional::selu(a));
  EXPECT_FUSES(functional::silu(a));
  EXPECT_FUSES(functional::softmax(a, 2));
  EXPECT_FUSES(functional::softmin(a, 1));
  EXPECT_FUSES(functional::softplus(a));
  EXPECT_FUSES(functional::softplus(a, functional::SoftplusFuncOptions().beta(2).threshold(3)));
  EXPECT_FUSES(functional::softshrink(a));
  EXPECT_FUSES(functional::softsign(a));
  EXPECT_FUSES(functional::tanhshrink(a));
  EXPECT_FUSES(functional::threshold(a, functional::ThresholdFuncOptions(0.2, -1)));
  EXPECT_FUSES(functional::normalize(a));
  rounds_to_float = true;  // LibTorch's backward of this takes its 1 / 6 from float32.
  EXPECT_FUSES(torch::hardsigmoid(a));
}

TEST_F(ScanOperations, TheActivationsThatDraw) {
  const Tensor logits = torch::tensor({0.0, 1.0, -1.0}, torch::kDouble).requires_grad_();
  const auto [last, ys] = scan(
      [&](const Tensors& state, const Tensors& /*x*/) -> Scanned {
        const auto hard = functional::GumbelSoftmaxFuncOptions().hard(true);
        return {state,
                {functional::gumbel_softmax(state[0] + logits, hard),
                 functional::rrelu(state[0] - 1, functional::RReLUFuncOptions().training(true))}};
      },
      {torch::zeros({100, 3}, torch::kDouble)}, {}, {.fusion = Fusion::kRequired, .steps = 100});
  // Both bounds are five standard deviations.
  EXPECT_LT((ys[0].flatten(0, 1).mean(0) - logits.softmax(0)).abs().max().item<double>(), 0.025);
  EXPECT_NEAR(ys[1].mean().item<double>(), -(1.0 / 8 + 1.0 / 3) / 2, 0.002);
  EXPECT_NEAR(ys[1].min().item<double>(), -1.0 / 3, 0.001);
  EXPECT_NEAR(ys[1].max().item<double>(), -1.0 / 8, 0.001);
  EXPECT_GT(torch::autograd::grad({ys[0].select(2, 0).sum()}, {logits})[0][0].item<double>(), 0);
}

TEST_F(ScanOperations, Shapes) {
  using torch::indexing::Ellipsis;
  using torch::indexing::None;
  using torch::indexing::Slice;
  EXPECT_FUSES(a.view({-1, kClasses}).softmax(1).view_as(a));
  EXPECT_FUSES(a.transpose(0, 1).reshape({-1, 4}).cumsum(1).view({4, -1, 4}).transpose(0, 1));
  EXPECT_FUSES(a.flatten().tanh().view({-1, 2, 8}));
  EXPECT_FUSES(a.permute({2, 0, 1}).sum(0));
  EXPECT_FUSES(a.mT().reshape({-1, 16}));
  EXPECT_FUSES(a.sum(1, true).sum(2, true).squeeze(2).squeeze(1));
  EXPECT_FUSES(torch::stack({a, b}).prod(0));
  EXPECT_FUSES(a.repeat({1, 2, 3}));
  EXPECT_FUSES(a.repeat({2, 1, 1, 1}).sum(0));
  EXPECT_FUSES(a.roll({1, -2}, {1, 2}).flip({1, 2}));
  EXPECT_FUSES(a.index({Ellipsis, None, Slice(1, None, 2)}));
  EXPECT_FUSES(functional::pad(a, functional::PadFuncOptions({1, -1, 0, 2}).value(3)));
  EXPECT_FUSES(functional::pad(a, functional::PadFuncOptions({1, 2}).mode(torch::kReflect)));
  EXPECT_FUSES(functional::pad(a, functional::PadFuncOptions({1, 2}).mode(torch::kReplicate)));
  EXPECT_FUSES(functional::pad(a, functional::PadFuncOptions({1, 2}).mode(torch::kCircular)));
  EXPECT_FUSES(
      (a * 2).index_put_({Slice(), 1, Slice(0, None, 2)}, b.index({Slice(), 0, Slice(2)})));
  EXPECT_FUSES((a * 2).index_put_({Ellipsis, 0}, 1.5));
  EXPECT_FUSES(torch::empty_like(a)
                   .index_put_({Slice(), Slice(0, 1)}, a.slice(1, 3))
                   .index_put_({Slice(), Slice(1)}, b.slice(1, 1)));
}

TEST_F(ScanOperations, Products) {
  const Tensor w = weight({4, 4});
  const Tensor heads = weight({4, 4, 4});
  EXPECT_FUSES(a.matmul(w) + w.matmul(b));
  EXPECT_FUSES(a.matmul(w[0]) + w[1].matmul(b));
  EXPECT_FUSES(a.unsqueeze(2).matmul(heads));
  EXPECT_FUSES(a.transpose(0, 1).bmm(heads).transpose(0, 1));
  EXPECT_FUSES(a.bmm(b));
  EXPECT_FUSES(torch::baddbmm(b, a, b.mT(), 0.5, 2));
  EXPECT_FUSES(torch::einsum("bhi,hoi->bho", {a, heads}));
  EXPECT_FUSES(torch::einsum("bij,jk,bik->bi", {a, w, b}));
  EXPECT_FUSES(torch::einsum("bii->b", {a}));
  EXPECT_FUSES(torch::bilinear(a, b, heads, w[0]));
}

TEST_F(ScanOperations, NormsAndReductions) {
  const Tensor gain = weight({4});
  auto group_norm = layer(torch::nn::GroupNorm(2, 4));
  auto batch_norm = layer(torch::nn::BatchNorm1d(4));
  batch_norm(torch::randn({9, 4}, torch::kDouble) + 1);
  batch_norm->eval();
  EXPECT_FUSES(group_norm(a));
  EXPECT_FUSES(batch_norm(a) + batch_norm(b.sum(2)).unsqueeze(1));
  EXPECT_FUSES(torch::layer_norm(a, {4, 4}));
  EXPECT_FUSES(torch::rms_norm(a, {4}, gain));
  EXPECT_FUSES(a.var({1, 2}) + a.std({1, 2}) + a.amax({1, 2}) + a.logsumexp({1, 2}));
  EXPECT_FUSES(torch::linalg_vector_norm(a, INFINITY, 1) + a.norm(1, 2) + a.norm(2.5, 1));
  EXPECT_FUSES(a.relu().prod(1) + a.relu().cumprod(2).sum(1));
  EXPECT_FUSES(a.relu().norm(2, 1));
  // With ties, which the first index wins and amax() shares.
  EXPECT_FUSES(std::get<1>(a.relu().min(1)) + std::get<0>(a.clamp_max(0.1).max(2)).sum(1, true));
  EXPECT_FUSES((a - a.detach() + i.unsqueeze(1)).amax(2));
  EXPECT_FUSES(std::get<0>((a - a.detach() + i.unsqueeze(1)).max(2)));
}

TEST_F(ScanOperations, Indices) {
  const Tensor table = weight({kClasses, 4});
  const Tensor order = torch::tensor({2, 0, 2});
  auto padded =
      layer(torch::nn::Embedding(torch::nn::EmbeddingOptions(kClasses, 4).padding_idx(1)));
  EXPECT_FUSES(a * torch::embedding(table, i));
  EXPECT_FUSES(a * padded(i));
  EXPECT_FUSES(table.index_select(0, a.flatten(1).argmax(1).remainder(kClasses)));
  EXPECT_FUSES(table.index_select(1, i.select(1, 0)).t());
  EXPECT_FUSES(a * table.index({i, a.argmax(2) - kClasses}).unsqueeze(1));
  EXPECT_FUSES(a.index({torch::indexing::Slice(), order, order.flip(0) - 1}));
  EXPECT_FUSES(a.index({torch::arange(a.size(0)), i.select(1, 0)}));
  EXPECT_FUSES(a.index_select(2, order));
  EXPECT_FUSES(a.gather(1, i.unsqueeze(1)));
  EXPECT_FUSES(a.gather(2, i.unsqueeze(2).expand({-1, -1, 6})));
  EXPECT_FUSES(a * torch::one_hot(i, kClasses));
  EXPECT_FUSES(torch::one_hot(a.argmin(2), kClasses));
}

TEST_F(ScanOperations, AColumnOutOfRangeIsAnErrorAndNotTheNextRow) {
  const Tensor table = weight({3, 3});
  const ScanStep step = [&](const Tensors& state, const Tensors& x) -> Scanned {
    return {{state[0] + table.index({x[0], x[1]})}, {}};
  };
  const Tensors state{torch::zeros({2}, torch::kDouble)};
  const Tensor rows = torch::ones({2, 2}, torch::kLong);
  ASSERT_TRUE(explain(step, state, {rows, rows}).fused);
  for (const int64_t column : {3, -4}) {
    EXPECT_THROW(scan(step, state, {rows, rows * column}), c10::IndexError);
  }
}

TEST_F(ScanOperations, Casts) {
  EXPECT_FUSES(a.to(torch::kLong) * i.unsqueeze(1));
  EXPECT_FUSES((3 * a).to(torch::kInt).div(2, "floor"));
  EXPECT_FUSES(a.relu().to(torch::kBool));
  EXPECT_FUSES(a * (b > 0).to(torch::kByte));
  EXPECT_FUSES(a * i.to(torch::kFloat).unsqueeze(2));
}

TEST_F(ScanOperations, OneStepOfAStockLayer) {
  auto gru = layer(torch::nn::GRU(torch::nn::GRUOptions(4, 4).num_layers(4)));
  auto lstm = layer(torch::nn::LSTM(torch::nn::LSTMOptions(4, 4).batch_first(true)));
  EXPECT_FUSES(std::get<1>(gru(b.sum(1).unsqueeze(0), a.transpose(0, 1))).transpose(0, 1));
  EXPECT_FUSES(std::get<0>(lstm(a.slice(1, 0, 1))));
}

TEST_F(ScanOperations, AnyWorkOnWeightsAlone) {
  const Tensor w = weight({4, 4});
  EXPECT_FUSES(a * torch::tensor({1.0, 2.0, 3.0, 4.0}));
  EXPECT_FUSES(a.matmul(torch::linalg_inv(w + 4 * torch::eye(4, w.options()))));
  EXPECT_FUSES(a.matmul(torch::matrix_exp(w - w.t())));
  EXPECT_FUSES(a * std::get<0>(w.sort(1)));
  EXPECT_FUSES(a.matmul(RoundStraightThrough::apply(4 * w)));
}

// The loop clamps the gradient of each step, and not their sum.
TEST_F(ScanOperations, ABackwardThatIsNotLinearOnAWeightEqualsTheLoop) {
  ModelParts parts({}, torch::kDouble);
  parts.states({{4}});
  parts.inputs({{4}});
  const Tensor w = parts.weight({4});
  ScanCase scanned = parts.with([&](const Tensors& state, const Tensors& x) -> Scanned {
    const Tensor h = (state[0] * ClampedGradient::apply(w, 0.1) + x[0]).tanh();
    return {{h}, {h}};
  });
  scanned.options.fusion = Fusion::kAuto;
  EXPECT_TRUE(scan_equals_loop(scanned));
}

#undef EXPECT_FUSES

}  // namespace
}  // namespace tenter::testing
