// A stream keeps a state that only shifts in a ring buffer, and still equals the loop.
#include "cells/passes/delay_lines.h"

#include <torch/torch.h>

#include "cells/layers/checks.h"
#include "cells/layers/recurrences.h"
#include "cells/record/recording.h"
#include "tests/support/allocations.h"
#include "tests/support/expect.h"
#include "tests/support/plain_loop.h"

namespace tenter::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;
using torch::Tensor;

constexpr int64_t kChannels = 3;

struct LineCell : Cell {
  using Body = std::function<Step(const Tensor& x, const State& state)>;

  LineCell(StateShapes shapes, Body body) : Cell(std::move(shapes)), body(std::move(body)) {}
  Body body;

  Step step(const Tensor& x, const State& state) override { return body(x, state); }
};

// Along axis 1, with the oldest first.
Tensor pushed_into(const Tensor& line, const Tensor& value) {
  return torch::cat({line.slice(1, 1), value.unsqueeze(1)}, 1);
}

// The lengths of the states that a stream of the cell keeps in rings.
std::vector<int> ring_lengths(Cell& cell, const Tensor& x) {
  const torch::NoGradGuard no_grad;
  detail::CellRecurrence recurrence(cell, {});
  const record::Recording recording =
      record_step(recurrence, detail::check_sequence(cell, {}, x, {}, {}).sequence, {});
  std::vector<int> lengths;
  if (const auto tapped = passes::take_out_delay_lines(recording.graph, recording.signature)) {
    for (const passes::DelayLine& line : tapped->lines) lengths.push_back(line.length);
  }
  return lengths;
}

// In place, in blocks of many sizes, from a first state and from one that reset() is given.
void expect_stream_equals_loop(Recurrent& rnn, const Tensor& x, int64_t max_steps) {
  const auto random_like = [&](State state) {
    for_each_tensor(state, [](Tensor& tensor) { tensor = torch::randn_like(tensor); });
    return state;
  };
  State first = random_like(rnn->cell().zero_state(x.size(1), x.options()));
  Stream stream = rnn->stream(
      {.batch = x.size(1), .max_steps = max_steps, .features = kChannels, .state = first});
  for (int pass = 0; pass < 2; ++pass) {
    const auto [expected, last] = plain_loop(rnn->cell(), x, first);
    const Tensor y = x.clone();
    const Tensors blocks = y.split_with_sizes({1, 0, 7, 1, 33, 2, x.size(0) - 44});
    int64_t before = allocation_count();
    for (const Tensor& block : blocks) stream.process(block, block);
    EXPECT_EQ(allocation_count(), before);
    EXPECT_TRUE(is_close(y, expected));
    for (size_t i = 0; i < last.size(); ++i) EXPECT_TRUE(is_close(stream.state()[i], last[i])) << i;

    first = random_like(first);
    before = allocation_count();
    stream.reset(first);
    EXPECT_EQ(allocation_count(), before);
  }
}

// Returns the lengths of the rings.
std::vector<int> check_lines(StateShapes shapes, const LineCell::Body& body) {
  Recurrent rnn(std::make_shared<LineCell>(std::move(shapes), body));
  const Tensor x = torch::randn({100, 2, kChannels});
  expect_stream_equals_loop(rnn, x, 512);
  expect_stream_equals_loop(rnn, x.narrow(1, 0, 1).to(torch::kDouble), 5);
  return ring_lengths(rnn->cell(), x);
}

TEST(DelayLines, AreFoundHoweverTheShiftIsWritten) {
  const auto echo = [](const Tensor& x, const Tensor& delayed) { return (x + delayed).tanh(); };
  const std::vector<LineCell::Body> along_last_axis{
      [&](const Tensor& x, const State& s) {
        const Tensor y = echo(x, s[0].select(2, 0));
        return Step{y, {torch::cat({s[0].slice(2, 1), y.unsqueeze(2)}, 2)}};
      },
      [&](const Tensor& x, const State& s) {  // The newest first.
        const Tensor y = echo(x, s[0].select(2, -1) * s[0].select(2, 10));
        return Step{y, {torch::cat({y.unsqueeze(2), s[0].slice(2, 0, -1)}, 2)}};
      },
      [&](const Tensor& x, const State& s) {  // A dilated convolution's window.
        const Tensor window = torch::cat({s[0], x.unsqueeze(2)}, 2);
        const Tensor taps = window.slice(2, 0, {}, 12) * torch::arange(1, 4, x.options());
        return Step{taps.sum(2), {window.slice(2, 1)}};
      },
      [&](const Tensor& x, const State& s) {
        const Tensor line = s[0].roll(1, 2);
        line.select(2, 0).copy_(x);
        return Step{echo(x, line.select(2, 17)), {line}};
      },
      [&](const Tensor& x, const State& s) {  // What leaves comes in again.
        return Step{echo(x, s[0].select(2, 5)), {s[0].roll(-1, 2)}};
      },
      [&](const Tensor& x, const State& s) {  // Each channel has a delay of its own.
        const Tensor taps =
            torch::stack({s[0].select(1, 2).select(1, 0), s[0].select(1, 0).select(1, 9),
                          s[0].select(1, 1).select(1, 22)},
                         1);
        return Step{taps, {torch::cat({s[0].slice(2, 1), echo(x, taps).unsqueeze(2)}, 2)}};
      },
  };
  for (int i = 0; const LineCell::Body& body : along_last_axis) {
    SCOPED_TRACE(i++);
    EXPECT_THAT(check_lines({{kChannels, 24}}, body), ElementsAre(24));
  }
}

TEST(DelayLines, MayHaveTapsAtAnyDelays) {
  for (const std::vector<int64_t>& delays :
       {std::vector<int64_t>{}, {1}, {7}, {8}, {40}, {1, 40}, {2, 5, 9, 39}, {7, 8, 9}}) {
    SCOPED_TRACE(::testing::PrintToString(delays));
    const auto comb = [&](const Tensor& x, const State& s) {
      Tensor y = x;
      for (const int64_t delay : delays) y = y.sin() + s[0].select(1, -delay) / 3;
      return Step{y, {pushed_into(s[0], y)}};
    };
    EXPECT_THAT(check_lines({{40, kChannels}}, comb), ElementsAre(40));
  }
}

TEST(DelayLines, FeedOneAnotherBesideOtherStates) {
  const auto cascade = [](const Tensor& x, const State& s) {
    const Tensor h = (0.5 * s[1] + x + s[2].select(1, 0) * s[3].select(1, 0)).tanh();
    return Step{h,
                {pushed_into(s[0], h), h, pushed_into(s[2], s[0].select(1, 0)),
                 pushed_into(s[3], s[2].select(1, -2))}};
  };
  EXPECT_THAT(check_lines({{9, kChannels}, {kChannels}, {31, kChannels}, {2, kChannels}}, cascade),
              ElementsAre(9, 31));
}

TEST(DelayLines, AreReadThroughViewsAndCatsOfAnyForm) {
  const auto windows = [](const Tensor& x, const State& s) {
    const Tensor both = torch::cat({s[0].flatten(1), x}, 1).view({-1, 41, kChannels});
    const Tensor uneven = torch::cat({both.slice(1, 3, 5).flip(1), both.slice(1, 30, {}, 5)}, 1);
    const Tensor spread = uneven.transpose(1, 2).flatten(1).slice(1, 1, 13).unsqueeze(2);
    const Tensor weights = torch::arange(12, x.options()).view({12, 1});
    return Step{(spread * x.unsqueeze(1) * weights).sum(1), {both.slice(1, 1)}};
  };
  EXPECT_THAT(check_lines({{40, kChannels}}, windows), ElementsAre(40));
}

TEST(DelayLines, OtherStatesStayAsTheyAre) {
  const std::vector<LineCell::Body> others{
      [](const Tensor& x, const State& s) { return Step{s[0].sum(1), {pushed_into(s[0], x)}}; },
      [](const Tensor& x, const State& s) {
        return Step{s[0].select(1, 0), {pushed_into(0.9 * s[0], x)}};
      },
      [](const Tensor& x, const State& s) {
        return Step{s[0].select(1, 0), {pushed_into(s[0].flip(2), x)}};
      },
      [](const Tensor& x, const State& s) {  // The last place stays.
        return Step{s[0].select(1, 0),
                    {torch::cat({pushed_into(s[0].slice(1, 0, -1), x), s[0].slice(1, -1)}, 1)}};
      },
      [](const Tensor& x, const State& s) {
        const Tensor place = (x.sigmoid() * 15).to(torch::kLong).unsqueeze(1);
        return Step{s[0].gather(1, place).squeeze(1), {pushed_into(s[0], x)}};
      },
  };
  for (int i = 0; const LineCell::Body& body : others) {
    SCOPED_TRACE(i++);
    EXPECT_THAT(check_lines({{16, kChannels}}, body), IsEmpty());
  }
}

TEST(DelayLines, AFaultInAnyPieceThrowsAfterTheBlock) {
  const Tensor table = torch::arange(4.0F);
  Recurrent rnn(
      std::make_shared<LineCell>(StateShapes{{8, 1}}, [&](const Tensor& x, const State& s) {
        return Step{table.index({s[0].select(1, 0).to(torch::kLong)}), {pushed_into(s[0], x)}};
      }));
  Stream stream = rnn->stream({.features = 1});
  const Tensor x = torch::ones({40, 1, 1});
  x[3] = 9;
  const Tensor y = torch::zeros_like(x);
  EXPECT_THAT([&] { stream.process(x, y); }, fails_with("out of range"));
  EXPECT_EQ(y[-1].item<float>(), 1);
}

struct DilatedCell : Cell {
  DilatedCell(int64_t in, int64_t hidden)
      : Cell(StateShapes{{12, hidden}}),
        taps(register_module("taps", nn::Linear(in + hidden, hidden))),
        pushed(register_module("pushed", nn::HookPoint())) {}
  nn::Linear taps;
  nn::HookPoint pushed;

  Step step(const Tensor& x, const State& state) override {
    const Tensor y = taps(torch::cat({state[0].select(1, 0), x}, 1)).tanh();
    return {y, {pushed_into(state[0], pushed(y))}};
  }
};

TEST(DelayLines, WorkInStacksWithTracedHooksAndInBothDirections) {
  for (const bool bidirectional : {false, true}) {
    Stacked rnn(
        [](int64_t in, int64_t hidden) { return std::make_shared<DilatedCell>(in, hidden); },
        {.input_size = 2,
         .hidden_size = 5,
         .num_layers = 2,
         .bidirectional = bidirectional,
         .batch_first = true});
    rnn->set_fusion(Fusion::kOff);
    find(*rnn, "l1.cell.pushed")
        .register_forward_hook([](Call& call) { call.outputs[0] = call.outputs[0] * -2; },
                               {.traced = true});
    const Tensor x = torch::randn({2, 50, 2});
    EXPECT_THAT(ring_lengths(rnn->layer(0).cell(), x), ElementsAre(12));
    Stream stream = rnn->stream({.batch = 2, .max_steps = 50, .whole_sequences = bidirectional});
    const State first{torch::randn_like(stream.state()[0])};
    const auto [expected, last] = rnn(x, first);
    const Tensor y = torch::empty_like(expected);
    stream.process(x, y);
    stream.reset(first);
    stream.process(x, y);
    EXPECT_TRUE(is_close(y, expected));
    EXPECT_TRUE(is_close(stream.state()[0], last[0]));
  }
}

}  // namespace
}  // namespace tenter::testing
