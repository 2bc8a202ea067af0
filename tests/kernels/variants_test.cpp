// The programs that a pass keeps for the calls that it has met.
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <memory>
#include <set>

#include "tests/kernels/comparison.h"
#include "tests/kernels/plain_evaluation.h"
#include "tests/kernels/power_step.h"

namespace tenter::testing {
namespace {

class Variants : public ::testing::Test {
 protected:
  std::shared_ptr<const cpu::Program> find(std::vector<double> exponents) {
    step_.scalars = std::move(exponents);
    return programs_.find(GuardedCall<float>(step_, call_, dice_).arguments(), sizeof(float));
  }

  void for_each_pair_of_exponents(const auto& visit) {
    constexpr std::array kExponents{1., 2., 3., .5, -.5, -1., -2., 1.5, 0.};
    for (const double first : kExponents) {
      for (const double second : kExponents) visit(std::vector{first, second});
    }
  }

  MachineCodeAllowed allowed_{true};
  Dice dice_{0};
  Step step_ = power_step(19);
  std::atomic<size_t> code_bytes_ = 0;
  cpu::Programs programs_{step_.graph, &code_bytes_};
  Call call_ = with_arrays({.steps = 3, .batch = 2}, step_, dice_);
};

TEST_F(Variants, FollowTheExponentsStridesAndTypeOfEachCall) {
  for_each_pair_of_exponents([&](const std::vector<double>& exponents) {
    step_.scalars = exponents;
    call_.has_strided_columns = dice_.one_in(2);
    call_ = with_arrays(call_, step_, dice_);
    EXPECT_TRUE(gives_plain_result<float>(programs_, step_, call_, dice_));
    EXPECT_TRUE(gives_plain_result<double>(programs_, step_, call_, dice_));
  });
  EXPECT_EQ(code_bytes_.load() > 0, has_avx2());
}

TEST_F(Variants, AreFewAndKeepTheOneInUse) {
  constexpr int kMostKept = 8;
  const auto in_use = find({2, 2});
  std::vector<std::weak_ptr<const void>> code;
  size_t largest = 0;
  for_each_pair_of_exponents([&](const std::vector<double>& exponents) {
    const auto program = find(exponents);
    code.push_back(program->machine_code.memory);
    largest = std::max(largest, program->machine_code.bytes);
    EXPECT_EQ(find({2, 2}), in_use);
  });
  std::set<std::shared_ptr<const void>> alive;
  for (const auto& each : code) alive.insert(each.lock());
  alive.erase(nullptr);
  EXPECT_EQ(alive.size(), has_avx2() ? kMostKept : 0);
  EXPECT_LE(code_bytes_.load(), kMostKept * largest);
}

TEST_F(Variants, StayRunnableForACallerAfterTheyAreDropped) {
  const auto held = find({3, -1});
  for_each_pair_of_exponents([&](const std::vector<double>& exponents) { find(exponents); });
  EXPECT_EQ(find({3, -1}) != held, has_avx2());
  GuardedCall<float> guarded(step_, call_, dice_);
  cpu::run<float>(*held, guarded.arguments());
  EXPECT_TRUE(arrays_agree(guarded.arrays(), evaluate_plainly(step_, call_), kTolerance<float>));
}

}  // namespace
}  // namespace tenter::testing
