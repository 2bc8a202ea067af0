// Steps that random ones seldom resemble.
#include <gtest/gtest.h>

#include "tests/kernels/comparison.h"

namespace tenter::testing {
namespace {

void expect_right_as_machine_code(const Step& step, Call call) {
  const MachineCodeAllowed allowed(true);
  Dice dice(0);
  call = with_arrays(call, step, dice);
  std::atomic<size_t> code_bytes = 0;
  cpu::Programs programs(step.graph, &code_bytes);
  EXPECT_TRUE(gives_plain_result<float>(programs, step, call, dice));
  EXPECT_TRUE(gives_plain_result<double>(programs, step, call, dice));
  EXPECT_EQ(code_bytes.load() > 0, has_avx2());
}

// Each line is one number in all lanes, but the vector of their results is not.
TEST(RareSteps, SpreadTheSumsOfRepeatedNumbers) {
  for (const int lines : {2, 4, 8, 16}) {
    for (const int length : {8, 16, 24, 32}) {
      StepBuilder builder;
      const auto spread = [&](ir::Expr each) {
        return builder.view(each, {0, {{lines, 1}, {length, 0}}});
      };
      const ir::Expr state = builder.state(lines);
      const ir::Expr sums = builder.sum(spread(state), {length, 1});
      builder.next(state, Tanh(builder.input(lines)));
      builder.store(spread(sums * sums));
      expect_right_as_machine_code(builder.finish(), {.steps = 3, .batch = 2});
    }
  }
}

}  // namespace
}  // namespace tenter::testing
