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
              fails_with("bidirectional", "whole_sequences"));
  nn::GRU two_ways(torch::nn::GRUOptions(2, 3).bidirectional(true));
  two_ways->layer(0, /*reverse=*/true).options.reverse = false;
  EXPECT_THAT([&] { two_ways->stream(); }, fails_with("bidirectional", "whole_sequences"));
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

TEST(Stream, EachBlockHasItsOwnStridesAndChecks) {
  for (const bool batch_first : {false, true}) {
    for (const int64_t batch : {1, 2}) {
      nn::GRU gru(torch::nn::GRUOptions(2, 3).batch_first(batch_first));
      Stream stream = gru->stream({.batch = batch, .max_steps = 4});
      Tensor h;
      for (const int64_t steps : {1, 3, -2, 2, 0, 9, 4, -3, 0, 2, 1}) {
        // A negative count stands for tensors with gaps.
        const int64_t count = std::abs(steps);
        const Tensor room =
            torch::randn({batch_first ? batch : count, batch_first ? count : batch, 10});
        Tensor x = room.slice(2, 0, 4, 2);
        Tensor y = torch::zeros_like(room).slice(2, 4, 10, 2);
        if (steps < 0) {
          stream.process(x, y);
        } else {
          x = x.contiguous();
          y = y.contiguous();
          stream.process(x.data_ptr<float>(), y.data_ptr<float>(), steps);
        }
        const auto [expected, last] = gru(x, h);
        EXPECT_TRUE(is_close(y, expected)) << steps;
        h = last;
      }
      std::array<float, 16> floats{};
      std::array<double, 16> doubles{};
      for (const std::function<void()>& refused : std::vector<std::function<void()>>{
               [&] { stream.process(floats.data(), floats.data(), 1); },
               [&] { stream.process(floats.data(), &floats[1], 1); },
               [&] { stream.process(floats.data(), nullptr, 1); },
               [&] { stream.process(floats.data(), &floats[8], -1); },
               [&] { stream.process(doubles.data(), &doubles[8], 1); }}) {
        stream.process(floats.data(), &floats[8], 1);
        EXPECT_THAT(refused, fails_with("tenter: "));
      }
    }
  }
}

TEST(Stream, ResetsToAStateOfAnyStrideWithoutAllocating) {
  nn::LSTM lstm(torch::nn::LSTMOptions(3, 8).num_layers(2).proj_size(5));
  const Tensor x = torch::randn({6, 4, 3});
  const State first{torch::randn({2, 4, 5}), torch::randn({2, 4, 8})};
  Stream stream = lstm->stream({.batch = 4, .state = first});
  const Tensor y = torch::empty({6, 4, 5});
  const auto expect_run_from = [&](const State& state) {
    stream.process(x, y);
    EXPECT_TRUE(is_close(y, std::get<0>(lstm(x, std::tuple(state[0], state[1])))));
  };

  const State other{torch::randn({5, 4, 3}, torch::requires_grad()).permute({2, 1, 0}).slice(0, 1),
                    torch::randn({2, 1, 8}).expand({2, 4, 8})};
  std::jthread([&] {
    const int64_t before = allocation_count();
    const size_t from_malloc = mallinfo2().uordblks;
    stream.reset(other);
    EXPECT_EQ(allocation_count(), before);
    EXPECT_EQ(mallinfo2().uordblks, from_malloc);
  }).join();
  expect_run_from(other);
  stream.reset();
  expect_run_from(first);
  stream.reset({});
  expect_run_from({torch::zeros({2, 4, 5}), torch::zeros({2, 4, 8})});
}

TEST(Stream, ARefusedResetChangesNothing) {
  const State first{torch::randn({2, 1, 4}), torch::randn({2, 1, 4})};
  Stream stream = nn::LSTM(torch::nn::LSTMOptions(3, 4).num_layers(2))->stream({.state = first});
  const Tensor fits = torch::zeros({2, 1, 4});
  const auto resetting = [&](const Tensor& second) {
    return [&stream, state = State{fits, second}] { stream.reset(state); };
  };
  EXPECT_THAT([&] { stream.reset({fits}); }, fails_with("2 tensor(s)", "got 1"));
  EXPECT_THAT(resetting(fits[0]), fails_with("tensor 1", "[2, 1, 4]", "got [1, 4]"));
  EXPECT_THAT(resetting(fits.slice(0, 1)), fails_with("got [1, 1, 4]"));
  EXPECT_THAT(resetting(fits.slice(2, 1)), fails_with("got [2, 1, 3]"));
  EXPECT_THAT(resetting({}), fails_with("an undefined tensor"));
  EXPECT_THAT(resetting(fits.to(torch::kDouble)), fails_with("Float", "Double", "to()"));
  EXPECT_THAT(resetting(fits.to(torch::kMeta)), fails_with("on the CPU"));
  EXPECT_THAT(resetting(torch::_neg_view(fits)), fails_with("plain"));
  EXPECT_TRUE(stream.state()[0].equal(first[0]));
}

TEST(Stream, WithoutParametersTakesTheDtypeOfAGivenState) {
  Stream stream = Recurrent(cell_of([](const Tensor& x, const Tensor& s) {
                    return Step{s + x, {s + x}};
                  }))->stream({.features = 1});
  float narrow = 2;
  double wide = 1e-12;
  stream.process(&narrow, &narrow, 1);
  stream.reset({torch::ones({1, 1}, torch::kDouble)});
  EXPECT_THAT([&] { stream.process(&narrow, &narrow, 1); }, fails_with("expected Double"));
  stream.process(&wide, &wide, 1);
  EXPECT_EQ(wide, 1 + 1e-12);
  stream.reset();
  stream.process(&narrow, &narrow, 1);
  EXPECT_EQ(narrow, 2);
}

TEST(Stream, OnRequestTakesEachBlockAsAWholeSequence) {
  for (const int64_t layers : {1, 3}) {
    for (const bool batch_first : {false, true}) {
      nn::GRU gru(torch::nn::GRUOptions(6, 3).num_layers(layers).bidirectional(true).batch_first(
          batch_first));
      find(*gru, "l0_reverse.cell")
          .register_forward_hook([](Call& call) { call.outputs[0] = call.outputs[0] * 2; },
                                 {.traced = true});
      gru->register_full_backward_hook([](BackwardCall& /*call*/) {}, {.traced = true});
      const Tensor first = torch::randn({2 * layers, 2, 3});
      Stream stream =
          gru->stream({.batch = 2, .max_steps = 9, .state = {first}, .whole_sequences = true});
      const auto expect_calls_from = [&](const Tensor& h) {
        for (const int64_t steps : {9, 1, 0, 4}) {
          const Tensor x = batch_first ? torch::randn({2, steps, 6}) : torch::randn({steps, 2, 6});
          const auto [expected, last] = gru(x, h);
          const Tensor y = torch::empty_like(x);
          const int64_t before = allocation_count();
          stream.process(x, y);
          stream.process(x.data_ptr<float>(), x.data_ptr<float>(), steps);
          EXPECT_EQ(allocation_count(), before);
          EXPECT_TRUE(is_close(y, expected));
          EXPECT_TRUE(is_close(x, expected));
          EXPECT_TRUE(is_close(stream.state()[0], last));
        }
      };
      expect_calls_from(first);
      stream.reset({-first});
      expect_calls_from(-first);
      stream.reset();
      expect_calls_from(first);
    }
  }
}

TEST(Stream, AWholeSequenceMayBeReversedButNotTooLong) {
  for (const bool reverse : {false, true}) {
    Recurrent rnn(std::make_shared<StarCell>(2, 2), {.reverse = reverse});
    Stream stream = rnn->stream({.max_steps = 5, .whole_sequences = true});
    const Tensor x = torch::randn({6, 1, 2});
    const Tensor block = x.slice(0, 1);
    const auto [expected, last] = rnn(block);
    stream.process(block, torch::empty_like(block));
    stream.process(block, block);
    EXPECT_THAT([&] { stream.process(x, x); }, fails_with("at most 5", "got 6", "max_steps"));
    EXPECT_TRUE(is_close(block, expected));
    EXPECT_TRUE(is_close(stream.state()[0], last[0]));
  }
}

}  // namespace
}  // namespace tenter::testing
