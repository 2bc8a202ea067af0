#include <malloc.h>
#include <torch/torch.h>

#include <thread>

#include "tests/support/allocations.h"
#include "tests/support/cells.h"
#include "tests/support/expect.h"
#include "tests/support/plain_loop.h"

namespace tenter::testing {
namespace {

// In blocks of the given sizes, through pointers.
template <class T>
Tensor in_blocks(Stream& stream, const Tensor& x, const std::vector<int64_t>& sizes) {
  const Tensor y = x.new_empty({x.size(0), x.size(1), stream.output_features()});
  for (int64_t first = 0; const int64_t size : sizes) {
    stream.process(x.data_ptr<T>() + (first * x.stride(0)), y.data_ptr<T>() + (first * y.stride(0)),
                   size);
    first += size;
  }
  return y;
}

TEST(Stream, AnySplitGivesTheResultOfOneCall) {
  Recurrent rnn(std::make_shared<MaskedLstmCell>(3, 21), {.fusion = Fusion::kRequired});
  rnn->to(torch::kDouble);
  const Tensor x = torch::randn({40, 2, 3}, torch::kDouble);
  const State first = random_state(rnn->cell(), x);
  const std::vector<Tensor> constants{torch::rand({2, 21}, torch::kDouble)};
  const auto [expected, last] = rnn(x, first, {.constants = constants});

  Stream stream = rnn->stream({.batch = 2, .max_steps = 8, .state = first, .constants = constants});
  EXPECT_EQ(stream.features(), 3);
  for (const auto& sizes :
       {std::vector<int64_t>{40}, {1, 0, 8, 9, 22}, std::vector<int64_t>(40, 1)}) {
    EXPECT_TRUE(is_close(in_blocks<double>(stream, x, sizes), expected));
    EXPECT_TRUE(is_close(stream.state()[1], last[1]));
    stream.reset();
  }
}

TEST(Stream, RunsTheDropInLayersOnTensorsOfAnyStride) {
  nn::LSTM lstm(
      torch::nn::LSTMOptions(3, 8).num_layers(3).proj_size(5).batch_first(true).dropout(0.5));
  EXPECT_THAT([&] { lstm->stream(); }, fails_with("dropout", "eval()"));
  lstm->eval();
  const Tensor x = torch::randn({2, 30, 3});
  const State first{torch::randn({3, 2, 5}), torch::randn({3, 2, 8})};
  const auto [expected, last] = lstm(x, std::tuple(first[0], first[1]));

  Stream stream = lstm->stream({.batch = 2, .max_steps = 7, .state = first});
  const Tensor y = torch::empty({5, 30, 2}).permute({2, 1, 0});
  stream.process(x.slice(1, 0, 11), y.slice(1, 0, 11));
  stream.process(x.slice(1, 11), y.slice(1, 11));
  EXPECT_TRUE(is_close(y, expected));
  EXPECT_TRUE(is_close(stream.state()[1], std::get<1>(last)));

  stream.reset();
  const Tensor dense = torch::empty({2, 30, 5});
  stream.process(x.data_ptr<float>(), dense.data_ptr<float>(), 30);
  EXPECT_TRUE(is_close(dense, expected));
}

TEST(Stream, NeverAllocates) {
  nn::GRU gru(torch::nn::GRUOptions(4, 600).num_layers(2));  // A call would use threads for this.
  Stream stream = gru->stream({.batch = 3, .max_steps = 16});
  const Tensor x = torch::randn({40, 3, 4});
  const Tensor y = torch::empty({40, 3, 600});
  const int64_t before = allocation_count();
  stream.process(x, y);
  stream.reset();
  stream.process(x.data_ptr<float>(), y.data_ptr<float>(), 40);
  EXPECT_EQ(allocation_count(), before);
  EXPECT_TRUE(is_close(y, std::get<0>(gru(x))));
}

TEST(Stream, KeepsItsSnapshotAndOutlivesItsLayer) {
  Recurrent rnn(std::make_shared<StarCell>(4, 4));
  const Tensor x = torch::randn({9, 1, 4});
  const Tensor expected = std::get<0>(rnn(x));
  Stream stream = rnn->stream();
  for (const Tensor& parameter : rnn->parameters()) parameter.detach().fill_(NAN);
  rnn = nullptr;
  stream.process(x, x);
  EXPECT_TRUE(is_close(x, expected));
}

TEST(Stream, RefusesHooksThatItWouldSkip) {
  nn::Tanh unregistered;
  Recurrent rnn(cell_around(4, [&](const Tensor& z) { return unregistered(z); }));
  const auto nothing = [](Call&) {};
  {
    const Stream stream = rnn->stream();
    for (Hookable* module : std::array<Hookable*, 3>{rnn.get(), &rnn->cell(), unregistered.get()}) {
      EXPECT_THAT([&] { module->register_forward_hook(nothing); }, fails_with("sealed"));
    }
    EXPECT_THAT([&] { register_module_forward_hook(nothing); }, fails_with("sealed"));
  }
  const HookHandle handle = unregistered->register_forward_hook(nothing);
  EXPECT_THAT([&] { rnn->stream(); }, fails_with("has hooks"));
  handle.remove();
  rnn->register_forward_hook(nothing);
  EXPECT_THAT([&] { rnn->stream(); }, fails_with("hook"));
}

TEST(Stream, AsksForTheWidthThatTheStepLeavesOpen) {
  const auto step = [](const Tensor& x, const State& state, const LambdaCell::Parameters& p) {
    const Tensor h = x + state[0].mm(p[0]);
    return Step{h, {h}};
  };
  Recurrent rnn(std::make_shared<LambdaCell>(std::vector<int64_t>{2},
                                             std::vector<std::vector<int64_t>>{{2, 2}}, step));
  EXPECT_THAT([&] { rnn->stream(); }, fails_with(".features"));
  Stream stream = rnn->stream({.features = 2});
  const Tensor x = torch::randn({5, 1, 2});
  EXPECT_TRUE(is_close(in_blocks<float>(stream, x, {5}), std::get<0>(rnn(x))));
  EXPECT_EQ(Recurrent(std::make_shared<StarCell>(1, 4))->stream().features(), 1);
}

TEST(Stream, NamesWhatItCannotDo) {
  EXPECT_THAT([] { nn::GRU(torch::nn::GRUOptions(2, 3).bidirectional(true))->stream(); },
              fails_with("bidirectional"));
  EXPECT_THAT(
      [] { Recurrent(cell_around(4, [](const Tensor& z) { return z.lgamma(); }))->stream(); },
      fails_with("lgamma"));
  EXPECT_THAT(
      [] {
        Recurrent(cell_around(4, [](const Tensor& z) {
          return torch::dropout(z, 0.5, true);
        }))->stream();
      },
      fails_with("random numbers", "eval()"));
  nn::GRU gru(2, 3);
  EXPECT_THAT([&] { gru->stream({.max_steps = 0}); }, fails_with("positive"));

  Stream stream = gru->stream();
  const Tensor y = torch::zeros({4, 1, 3});
  EXPECT_THAT([&] { stream.process(torch::zeros({5, 1, 2}), y); },
              fails_with("output", "[4, 1, 3]"));
  EXPECT_THAT([&] { stream.process(torch::zeros({4, 1, 2}, torch::kDouble), y); },
              fails_with("Float", "Double"));
  EXPECT_THAT([&] { stream.process(y.data_ptr<float>(), y.data_ptr<float>(), 4); },
              fails_with("overlaps"));
  EXPECT_THAT([&] { stream.process(nullptr, y.data_ptr<float>(), 4); }, fails_with("two buffers"));
  EXPECT_TRUE(stream.state()[0].equal(torch::zeros({1, 1, 3})));
}

TEST(Stream, ANewThreadsFirstBlockOfViewsAllocatesNothing) {
  Stream stream = nn::LSTM(3, 4)->stream();
  const Tensor in = torch::randn({8, 1, 3}).slice(0, 2);
  const Tensor out = torch::zeros({8, 1, 4}).slice(0, 2);
  std::jthread([&] {
    const int64_t before = allocated_bytes();
    const size_t from_malloc = mallinfo2().uordblks;
    stream.process(in, out);
    EXPECT_EQ(allocated_bytes(), before);
    EXPECT_EQ(mallinfo2().uordblks, from_malloc);
  }).join();
}

TEST(Stream, FindsTheWidthThatAStockCellInsideTakes) {
  for (const bool joins_the_state : {false, true}) {
    nn::GRUCell inner(joins_the_state ? 12 : 7, 5);
    const auto cell = std::make_shared<LambdaCell>(
        std::vector<int64_t>{5}, std::vector<std::vector<int64_t>>{},
        [&](const Tensor& x, const State& s, const auto&) {
          const Tensor h = inner(joins_the_state ? torch::cat({x, s[0]}, 1) : x, s[0]);
          return Step{h, {h}};
        });
    cell->register_module("inner", inner);
    EXPECT_EQ(Recurrent(cell)->stream().features(), 7);
  }
}

TEST(Stream, WithoutParametersTakesEitherDtypeUntilItHasRun) {
  Stream stream = Recurrent(cell_of([](const Tensor& x, const Tensor& s) {
                    return Step{s + x, {s + x}};
                  }))->stream({.features = 1});
  std::array wide{1.0, 1e-12};
  std::array narrow{1.0F, 2.0F};
  stream.process(wide.data(), wide.data(), 2);
  EXPECT_EQ(wide[1], 1 + 1e-12);
  EXPECT_EQ(stream.state()[0].item<double>(), 1 + 1e-12);
  EXPECT_THAT([&] { stream.process(narrow.data(), narrow.data(), 2); },
              fails_with("expected Double", "reset"));
  stream.reset();
  stream.process(narrow.data(), narrow.data(), 2);
  EXPECT_EQ(narrow[1], 3);
}

}  // namespace
}  // namespace tenter::testing
