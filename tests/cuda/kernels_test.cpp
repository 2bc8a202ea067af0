// Every schedule against the plain loop, on the emulator and on a GPU.
#include <ATen/autocast_mode.h>
#include <torch/torch.h>

#include "tests/cuda/fixture.h"
#include "tests/cuda/shaped_steps.h"
#include "tests/support/cells.h"
#include "tests/support/random_cell.h"

namespace tenter::testing {
namespace {

INSTANTIATE_TEST_SUITE_P(Cuda, Kernels, on_each_schedule({torch::kCPU, torch::kCUDA}),
                         name_of_placement);

TEST_P(Kernels, KnownCellsOnOddSizes) {
  check(std::make_shared<StarCell>(3, 37), random({4, 11, 3}));
  check(std::make_shared<LstmCell>(5, 41), random({3, 6, 5}, torch::kFloat));
  check(std::make_shared<GruCell>(19, 21), random({1, 1, 19}, torch::kFloat));
  check(std::make_shared<LayerNormLstmCell>(4, 19), random({3, 9, 4}));
  check(std::make_shared<FlippedLstmCell>(5, 41), random({3, 6, 5}, torch::kFloat));
}

std::shared_ptr<LambdaCell> cell_of_several_products() {
  return std::make_shared<LambdaCell>(
      std::vector<int64_t>{9, 9}, std::vector<std::vector<int64_t>>{{9, 9}, {9, 20}, {20, 9}},
      [](const Tensor& x, const State& state, const LambdaCell::Parameters& p) {
        const Tensor gated = state[0] * (x + state[0].mm(p[0])).sigmoid();
        const Tensor h = (gated.mm(p[1]).tanh().mm(p[2]) + state[1].mm(p[0])).tanh();
        return Step{(h.mm(p[1]) + gated.sum(1, true)).relu(), {h, gated}};
      });
}

TEST_P(Kernels, SeveralProductsAStep) { check(cell_of_several_products(), random({5, 3, 9})); }

TEST_P(Kernels, ALongSequence) { check(std::make_shared<LstmCell>(2, 5), random({61, 2, 2})); }

TEST_P(Kernels, StridedTensorsAndNan) {
  const auto cell = std::make_shared<LstmCell>(6, 9);
  const Tensor x = random({5, 4, 13}).slice(2, 1, 13, 2).transpose(0, 1);
  Recurrent rnn = scheduled(cell, schedule(), x);
  expect_equals_plain_loop(rnn, x, {random({9}).expand({5, 9}), random({9, 5}).t()});
  x[2][1][0] = std::numeric_limits<double>::quiet_NaN();
  x[1][3][2] = std::numeric_limits<double>::infinity();
  check(cell, x);

  // No product stands between this input and the kernels, and its gradient has its strides.
  const auto scale = [](const Tensor& x, const State& state, const LambdaCell::Parameters& p) {
    return Step{x * state[0], {(x * p[0] + state[0]).tanh()}};
  };
  check(std::make_shared<LambdaCell>(std::vector<int64_t>{6},
                                     std::vector<std::vector<int64_t>>{{6}}, scale),
        random({3, 6, 4}).permute({2, 0, 1}));
}

TEST_P(Kernels, LengthsResetsAndConstantsInBothDirections) {
  const Tensor x = random({5, 4, 3});
  for (const bool reverse : {false, true}) {
    Recurrent rnn = scheduled(std::make_shared<MaskedLstmCell>(3, 6), schedule(), x, reverse);
    expect_equals_rows_alone(rnn, x,
                             {.lengths = torch::tensor({3, 0, 5, 1}),
                              .resets = random({5, 4}) > 0.6,
                              .constants = {random({4, 6})}});
  }
}

TEST_P(Kernels, TheDropInLayersEqualTheStockOnes) {
  const auto options = torch::nn::LSTMOptions(3, 9).num_layers(2).bidirectional(true).proj_size(4);
  torch::manual_seed(1);
  nn::LSTM ours(options);
  torch::manual_seed(1);
  torch::nn::LSTM stock(options);
  ours->to(device(), torch::kDouble);
  stock->to(torch::kDouble);
  ours->set_schedule(schedule());
  ours->set_fusion(Fusion::kRequired);
  const Tensor x = random({4, 2, 3});
  EXPECT_EQ(ours->explain(x).schedule, schedule());
  const Tensor y = std::get<0>(ours(x)).cpu();
  const Tensor expected = std::get<0>(stock(x.cpu()));
  (y.square().sum() + expected.square().sum()).backward();
  EXPECT_TRUE(is_close(y, expected));
  for (const auto& weight : stock->named_parameters()) {
    EXPECT_TRUE(is_close(ours->named_parameters()[weight.key()].grad().cpu(), weight->grad()))
        << weight.key();
  }
}

TEST_P(Kernels, DropoutDrawsAnewAtEachStepAndBackwardSeesTheSame) {
  const Tensor x = torch::ones_like(random({6, 8, 16})).requires_grad_();
  const auto step = [](const Tensor& x, const State& state, const LambdaCell::Parameters&) {
    return Step{std::get<0>(torch::native_dropout(x, 0.5, true)), state};
  };
  const Tensor y =
      std::get<0>(scheduled(std::make_shared<LambdaCell>(std::vector<int64_t>{1},
                                                         std::vector<std::vector<int64_t>>{}, step),
                            schedule(), x)(x));
  y.sum().backward();
  EXPECT_NEAR(y.mean().item<double>(), 1, 0.2);
  EXPECT_FALSE(y[0].equal(y[1]));
  EXPECT_TRUE(x.grad().equal(y));
}

TEST_P(Kernels, RandomCells) {
  for (unsigned seed = first_turn(); seed < random_cell_count(400) / 16 && !HasFailure();
       seed += 3) {
    SCOPED_TRACE(seed);
    const RandomCase drawn =
        draw_random_case(seed, tensors_of(seed % 4 == 0 ? torch::kFloat : torch::kDouble), 19);
    // Per step where the device cannot hold the weights.
    try {
      expect_equals_masked_loop(drawn, {.fusion = Fusion::kRequired, .schedule = schedule()});
    } catch (const c10::ValueError& error) {
      EXPECT_THAT(error.msg(), ::testing::HasSubstr("cannot hold"));
      expect_equals_masked_loop(drawn,
                                {.fusion = Fusion::kRequired, .schedule = Schedule::kPerStep});
    }
  }
}

TEST_P(Kernels, TheSameSeedGivesTheSameBits) {
  const Tensor x = random({3, 6, 5}, torch::kFloat);
  Recurrent rnn = scheduled(std::make_shared<LstmCell>(5, 41), schedule(), x);
  const auto run = [&] {
    const Tensor y = std::get<0>(rnn(x));
    return torch::cat(
        {y.flatten(), torch::autograd::grad({y.sum()}, rnn->parameters())[0].flatten()});
  };
  EXPECT_TRUE(run().equal(run()));
}

// The output, the last state, and the gradients of the input and the parameters.
template <class Run>
std::vector<Tensor> results_and_gradients(Recurrent& rnn, const Tensor& input, const Run& run) {
  std::vector<Tensor> sources = rnn->parameters();
  sources.push_back(input.detach().requires_grad_());
  const auto [y, last] = run(sources.back());
  std::vector<Tensor> all = torch::autograd::grad({y.square().sum() + last[0].sum()}, sources);
  all.push_back(y);
  all.insert(all.end(), last.begin(), last.end());
  return all;
}

// Against the plain loop in float64. `epsilon` is that of the products' format.
void expect_close_to_exact(Recurrent& rnn, const Tensor& x, double epsilon) {
  const auto fused = [&](const Tensor& input) { return rnn(input); };
  const auto loop = [&](const Tensor& input) {
    return plain_loop(rnn->cell(), input, rnn->cell().zero_state(input.size(1), input.options()));
  };
  const std::vector<Tensor> actual = results_and_gradients(rnn, x, fused);
  const std::vector<Tensor> stepwise = results_and_gradients(rnn, x, loop);
  at::autocast::clear_cache();
  rnn->to(torch::kDouble);
  const std::vector<Tensor> exact = results_and_gradients(rnn, x.to(torch::kDouble), loop);
  for (size_t i = 0; i < exact.size(); ++i) {
    EXPECT_EQ(actual[i].scalar_type(), stepwise[i].scalar_type()) << i;
    const auto error = (actual[i] - exact[i]).norm().item<double>();
    EXPECT_LE(error, 4 * epsilon * exact[i].norm().item<double>()) << i;
  }
}

// On a GPU, 256 units are too many for one block, so where there are clusters, it takes them.
TEST_P(Kernels, TensorCoreFormats) {
  for (const auto& [dtype, bits] :
       {std::pair(torch::kHalf, 10), {torch::kBFloat16, 7}, {torch::kFloat, 10}}) {
    const AllowTf32 tf32(dtype == torch::kFloat);
    SCOPED_TRACE(dtype);
    const Tensor x = random({3, 10, 7}, dtype);
    Recurrent rnn = emulation ? widest<LstmCell>({67}, x) : widest<LstmCell>({256, 67, 33}, x);
    expect_close_to_exact(rnn, x, std::ldexp(1, -bits));
    if (dtype == torch::kBFloat16) continue;
    Recurrent in_stages = widest<FlippedLstmCell>({67, 33}, x);
    expect_close_to_exact(in_stages, x, std::ldexp(1, -bits));
  }
}

// The widths leave the last blocks without units, and the batches a tile without rows.
TEST_P(Kernels, BlocksThatShareTheDepthOfAProduct) {
  if (schedule() != Schedule::kGrid) GTEST_SKIP() << "only the grid's do";
  // Only so small a card makes an emulated width worth sharing.
  const auto on_card = [&](const cuda::Properties& card, int64_t units, const Tensor& x) {
    if (emulation) emulation.emplace(card)->checks_kernels = false;
    return scheduled(std::make_shared<LstmCell>(3, emulation ? units : 997), schedule(), x);
  };
  const auto is_shared = ::testing::ContainsRegex("= Cut<[248],");
  for (const torch::Dtype dtype : {torch::kHalf, torch::kFloat}) {
    if (emulation && dtype == torch::kFloat) break;
    const AllowTf32 tf32(true);
    const Tensor x = random({emulation ? 3 : 20, emulation ? 9 : 70, 3}, dtype);
    Recurrent rnn = on_card({90, 16, 64 << 10, true}, 251, x);
    EXPECT_THAT(rnn->explain(x).code, is_shared);
    EXPECT_TRUE(emulation || first_gradient(rnn, x).equal(first_gradient(rnn, x)));
    expect_close_to_exact(rnn, x, std::ldexp(1, -10));
  }
  const Tensor x = random({3, 4, 3}, torch::kFloat);
  Recurrent rnn = on_card({90, 32, 227 << 10, true}, 107, x);
  const SequenceOptions ragged{.lengths = torch::tensor({3, 0, 2, 1})};
  EXPECT_THAT(rnn->explain(x, {}, ragged).code, is_shared);
  expect_equals_rows_alone(rnn, x, ragged);
}

// What ./run gpu gives the sanitizers. Its first-use checks add every size of cluster and tile, and
// a second chunk.
TEST_P(Kernels, EveryLaunchPath) {
  const Tensor x = random({7, 19, 9}, torch::kFloat);
  Recurrent stages = scheduled(cell_of_several_products(), schedule(), x, /*reverse=*/true);
  expect_equals_rows_alone(stages, x.narrow(1, 0, 3), {.lengths = torch::tensor({7, 0, 4})});
  const Tensor halves = x.to(torch::kHalf);
  Recurrent tensor_cores = widest<LstmCell>({33}, halves);
  expect_close_to_exact(tensor_cores, halves, std::ldexp(1, -10));
  if (emulation) return;  // Its own tests have the rest.
  Recurrent in_clusters = widest<LstmCell>({256, 9}, halves);
  expect_close_to_exact(in_clusters, halves, std::ldexp(1, -10));
  Recurrent wide = widest<LstmCell>({768, 9}, halves);
  expect_close_to_exact(wide, halves, std::ldexp(1, -10));
  ScanCase channels = trained(mamba_scan({7, 3, 40}, x.options()));
  channels.options.schedule = schedule();
  EXPECT_TRUE(scan_equals_loop(channels));
}

class Autocast {
 public:
  explicit Autocast(c10::DeviceType device) : device_(device) {
    at::autocast::set_autocast_dtype(device, torch::kBFloat16);
    at::autocast::set_autocast_enabled(device, true);
  }
  Autocast(const Autocast&) = delete;
  Autocast& operator=(const Autocast&) = delete;
  ~Autocast() { at::autocast::set_autocast_enabled(device_, false); }

 private:
  c10::DeviceType device_;
};

TEST_P(Kernels, AutocastGivesTheLoopsDtypes) {
  const Autocast autocast(device());
  const auto check_cell = [&](const auto& cell, int64_t steps) {
    const Tensor x = random({steps, 4, 8}, torch::kFloat);
    Recurrent rnn = scheduled(cell, schedule(), x);
    expect_close_to_exact(rnn, x, std::ldexp(1, -7));
  };
  // The first keeps its state in float, and the others move it to 16 bits or mix the two.
  check_cell(std::make_shared<StarCell>(8, 8), 3);
  for (const int64_t steps : {1, 3}) {
    const auto cell = std::make_shared<LambdaCell>(
        std::vector<int64_t>{8, 8}, std::vector<std::vector<int64_t>>{{8, 8}},
        [](const Tensor& x, const State& state, const LambdaCell::Parameters& p) {
          const Tensor h = (x + state[0]).mm(p[0]).tanh();
          return Step{h + state[1], {h, state[0] * h}};
        });
    check_cell(cell, steps);
  }
}

}  // namespace
}  // namespace tenter::testing
