// Well-known cells, fused, against the plain loop.
#include "tests/support/cells.h"

#include <torch/torch.h>

#include <limits>
#include <thread>

#include "tests/support/expect.h"
#include "tests/support/plain_loop.h"

namespace tenter::testing {
namespace {

struct StockLstmCell : Cell {
  StockLstmCell(int64_t in, int64_t hidden)
      : Cell({hidden, hidden}), cell(register_module("cell", torch::nn::LSTMCell(in, hidden))) {}
  torch::nn::LSTMCell cell;

  Step step(const Tensor& x, const State& state) override {
    const auto [h, c] = cell(x, std::tuple(state[0], state[1]));
    return {h, {h, c}};
  }
};

template <class Stock>
struct StockCell : Cell {
  StockCell(int64_t in, int64_t hidden)
      : Cell({hidden}), cell(register_module("cell", Stock(in, hidden))) {}
  Stock cell;

  Step step(const Tensor& x, const State& state) override {
    const Tensor h = cell(x, state[0]);
    return {h, {h}};
  }
};

// Sets LibTorch's thread count while it lives.
class Threads {
 public:
  explicit Threads(int count) { torch::set_num_threads(count); }
  Threads(const Threads&) = delete;
  Threads& operator=(const Threads&) = delete;
  ~Threads() { torch::set_num_threads(before_); }

 private:
  int before_ = torch::get_num_threads();
};

template <class AnyCell>
class KnownCell : public ::testing::Test {
 protected:
  KnownCell() { torch::manual_seed(1); }

  static void check(int64_t steps, int64_t batch, int64_t in, int64_t hidden, torch::Dtype dtype) {
    SCOPED_TRACE(c10::str(steps, " x ", batch, " x ", in, " to ", hidden, ", ", dtype));
    expect_fused_equals_plain_loop(std::make_shared<AnyCell>(in, hidden),
                                   torch::randn({steps, batch, in}, dtype));
  }
};

using KnownCells =
    ::testing::Types<StarCell, LstmCell, GruCell, LayerNormLstmCell, StockLstmCell,
                     StockCell<Hooked<torch::nn::GRUCell>>, StockCell<torch::nn::RNNCell>>;
TYPED_TEST_SUITE(KnownCell, KnownCells);

TYPED_TEST(KnownCell, MatchesOnOddSizesAndEveryInstructionSet) {
  for_each_instruction_set([] {
    for (const torch::Dtype dtype : {torch::kFloat, torch::kDouble}) {
      TestFixture::check(1, 1, 2, 5, dtype);
      TestFixture::check(5, 7, 3, 37, dtype);
      TestFixture::check(3, 13, 19, 32, dtype);
    }
  });
}

TYPED_TEST(KnownCell, MatchesAcrossChunksBandsAndThreads) {
  for (const int count : {1, 3}) {
    const Threads threads(count);
    TestFixture::check(9, 203, 5, 24, torch::kDouble);
    TestFixture::check(3, 9, 70, 530, torch::kDouble);  // Too large for each thread's cache.
    TestFixture::check(4, 1, 300, 400, torch::kFloat);
  }
}

TYPED_TEST(KnownCell, TakesStridedInputAndAnExpandedState) {
  const auto cell = std::make_shared<TypeParam>(6, 9);
  const Tensor batch_first =
      torch::randn({5, 4, 13}, torch::kDouble).slice(2, 1, 13, 2).transpose(0, 1);
  const Tensor features_first = torch::randn({6, 4, 5}, torch::kDouble).permute({1, 2, 0});
  const Tensor repeated = torch::randn({1, 1, 6}, torch::kDouble).expand({4, 5, 6});
  std::vector<Tensor> state{torch::randn({9}, torch::kDouble).expand({5, 9}),
                            torch::randn({9, 5}, torch::kDouble).t()};
  state.resize(cell->state_widths().size());
  for (const Tensor& x : {batch_first, features_first, repeated}) {
    expect_fused_equals_plain_loop(cell, x, State(state));
  }
}

TYPED_TEST(KnownCell, SpreadsNanAndInfinityAsTheLoopDoes) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  for (const torch::Dtype dtype : {torch::kFloat, torch::kDouble}) {
    for (const double poison : {std::numeric_limits<double>::quiet_NaN(), kInfinity, -kInfinity}) {
      SCOPED_TRACE(poison);
      const Tensor x = torch::randn({5, 4, 3}, dtype);
      x[2][1][0] = poison;
      expect_fused_equals_plain_loop(std::make_shared<TypeParam>(3, 21), x);
    }
  }
}

// The batch picks a tile's height, and the state's width how wide the last strip is.
TEST(Products, MatchInEveryShapeOfTile) {
  torch::manual_seed(1);
  for_each_instruction_set([] {
    for (const torch::Dtype dtype : {torch::kFloat, torch::kDouble}) {
      for (const int64_t batch : {1, 2, 3, 4, 5, 6, 7, 11}) {
        for (int64_t hidden = 1; hidden < 150; hidden += 1 + (hidden / 6)) {
          SCOPED_TRACE(c10::str("batch ", batch, ", width ", hidden, ", ", dtype));
          expect_fused_equals_plain_loop(std::make_shared<StockCell<torch::nn::RNNCell>>(5, hidden),
                                         torch::randn({2, batch, 5}, dtype));
        }
      }
    }
  });
}

TEST(Products, LeaveThePiecesOfTheirAddendToOtherReaders) {
  struct Widening : Cell {
    Widening()
        : Cell({32}),
          fc(register_module("fc", nn::Linear(torch::nn::LinearOptions(32, 64).bias(false)))) {}
    nn::Linear fc;

    Step step(const Tensor& x, const State& state) override {
      const Tensor read_later = x.tanh() * state[0];
      const Tensor operand = x - state[0];
      const Tensor y = torch::cat({read_later, operand}, 1) + fc(operand);
      return {y, {(y.narrow(1, 0, 32) * read_later).tanh()}};
    }
  };
  torch::manual_seed(1);
  for (const int64_t batch : {1, 16}) {
    expect_fused_equals_plain_loop(std::make_shared<Widening>(),
                                   torch::randn({3, batch, 32}, torch::kDouble));
  }
}

TEST(Sequence, LongerThanAChunkAtBatchOne) {
  torch::manual_seed(1);
  expect_fused_equals_plain_loop(std::make_shared<StarCell>(1, 32), torch::randn({1500, 1, 1}));
}

TEST(Sequence, AnEmptyBatch) {
  Recurrent rnn(std::make_shared<LstmCell>(2, 3), {.fusion = Fusion::kRequired});
  const Tensor x = torch::randn({4, 0, 2});
  EXPECT_EQ(rnn->explain(x).reason, "the batch is empty");
  expect_equals_plain_loop(rnn, x, random_state(rnn->cell(), x));
}

TEST(Sequence, StartsFromZerosAndContinuesFromItsLastState) {
  Recurrent rnn(std::make_shared<LstmCell>(2, 3), {.fusion = Fusion::kRequired});
  const Tensor x = torch::randn({6, 2, 2});
  const auto [head, middle] = rnn(x.slice(0, 0, 4));
  const auto [tail, last] = rnn(x.slice(0, 4), middle);
  const auto [expected, expected_last] =
      plain_loop(rnn->cell(), x, rnn->cell().zero_state(2, x.options()));
  EXPECT_TRUE(is_close(torch::cat({head, tail}), expected));
  EXPECT_TRUE(is_close(last[1], expected_last[1]));
}

TEST(Sequence, SeesEveryChangeToTheWeightsAndTheCell) {
  double factor = 2;
  bool rectify = false;
  const auto cell =
      cell_around(5, [&](const Tensor& z) { return (rectify ? z.relu() : z) * factor; });
  Recurrent rnn(cell, {.fusion = Fusion::kRequired});
  const Tensor x = torch::randn({3, 2, 5});
  const auto check = [&] { expect_equals_plain_loop(rnn, x, random_state(*cell, x)); };
  check();
  cell->p[1].data().mul_(2);
  check();
  cell->p[1].data_ptr<float>()[3] = 1;
  check();
  factor = 0.5;
  check();
  rectify = true;
  check();
  cell->p[0] = torch::randn({5, 5});
  check();
}

TEST(Sequence, FusesUnderInferenceMode) {
  Recurrent rnn(std::make_shared<StarCell>(2, 3), {.fusion = Fusion::kRequired});
  const c10::InferenceMode inference;
  const Tensor x = torch::randn({4, 2, 2});
  const State state = random_state(rnn->cell(), x);
  EXPECT_TRUE(is_close(std::get<0>(rnn(x, state)), std::get<0>(plain_loop(rnn->cell(), x, state))));
}

TEST(Sequence, RunsOnSeveralThreadsAtOnceAndInsideAParallelRegion) {
  Recurrent rnn(std::make_shared<GruCell>(8, 64), {.fusion = Fusion::kRequired});
  const Tensor x = torch::randn({20, 12, 8});
  const auto run = [&] { return std::get<0>(rnn(x)); };
  const Tensor expected = run();
  const auto repeat = [&] {
    for (int i = 0; i < 20; ++i) EXPECT_TRUE(run().equal(expected));
  };
  {
    const std::jthread first(repeat);
    const std::jthread second(repeat);
  }
  at::parallel_for(0, 2, 1, [&](int64_t, int64_t) { EXPECT_TRUE(is_close(run(), expected)); });
}

}  // namespace
}  // namespace tenter::testing
