// A prepared run, given its signal in blocks as a stream gives it.
#include "cells/cpu/prepared_run.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "tests/kernels/comparison.h"
#include "tests/kernels/plain_evaluation.h"

namespace tenter::testing {
namespace {

constexpr int kIn = 0;
constexpr int kFirstState = 1;
constexpr int kOut = 2;
constexpr int kLastState = 3;

// Its output is ready before the input has been read for the last time.
Step late_reader(int width) {
  StepBuilder builder;
  const ir::Expr input = builder.input(width);
  const ir::Expr state = builder.state(width);
  builder.store(Tanh(state));
  builder.next(state, Sigmoid(state) * builder.view(input, {width - 1, {{width, -1}}}) + input);
  return builder.finish();
}

template <class T>
void expect_blocks_give_one_call(int width, int64_t batch, bool is_in_place, Dice& dice) {
  Step step = late_reader(width);
  step.slots[kIn].is_written = step.slots[kFirstState].is_written = true;
  const Call call = with_arrays(
      {.steps = 200, .batch = batch, .has_strided_columns = dice.one_in(2)}, step, dice);
  GuardedCall<T> guarded(step, call, dice);
  std::vector<loops::Strided>& slots = guarded.slots();
  const loops::Strided in = slots[kIn];
  const loops::Strided out = slots[is_in_place ? kIn : kOut];
  slots[kIn] = slots[kOut] = {};
  slots[kLastState] = slots[kFirstState];

  std::atomic<size_t> code_bytes = 0;
  cpu::Programs programs(step.graph, &code_bytes);
  const auto prepared = cpu::PreparedRun::prepare<T>(programs, guarded.arguments());
  EXPECT_EQ(code_bytes.load() > 0, cpu::uses_machine_code());
  for (int64_t done = 0, steps = 0; done < call.steps; done += steps) {
    const auto from_here = [&](loops::Strided sequence) {
      sequence.data = static_cast<T*>(sequence.data) + (done * sequence.step);
      return sequence;
    };
    slots[kIn] = from_here(in);
    slots[kOut] = from_here(out);
    steps = std::min<int64_t>(call.steps - done, dice.pick({1, 1, 2, 7, 70}));
    prepared->run(steps);
  }
  prepared->store_states();

  std::vector<Array> plain = evaluate_plainly(step, call);
  std::vector<Array> expected = call.arrays;
  for (int64_t row = 0; row < batch; ++row) {
    for (int column = 0; column < width; ++column) {
      expected[kFirstState].at(0, row, column) = plain[kLastState].at(0, row, column);
      for (int64_t time = 0; time < call.steps; ++time)
        expected[is_in_place ? kIn : kOut].at(time, row, column) =
            plain[kOut].at(time, row, column);
    }
  }
  EXPECT_TRUE(arrays_agree(guarded.arrays(), expected, kTolerance<T>))
      << batch << " rows of " << width << (is_in_place ? ", in place" : "");
}

TEST(PreparedRun, GivesInBlocksWhatOneCallGives) {
  Dice dice(0);
  for (const bool compiled : {false, true}) {
    const MachineCodeAllowed allowed(compiled);
    for (const int width : {1, 3, 8, 21, 140}) {
      for (const int64_t batch : {1, 3}) {
        for (const bool is_in_place : {false, true}) {
          expect_blocks_give_one_call<float>(width, batch, is_in_place, dice);
          expect_blocks_give_one_call<double>(width, batch, is_in_place, dice);
        }
      }
    }
  }
}

}  // namespace
}  // namespace tenter::testing
