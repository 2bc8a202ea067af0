// Seeded random calls of scan() against the plain loop.
#include <torch/torch.h>

#include "tests/support/random_cell.h"
#include "tests/support/random_scan.h"

namespace tenter::testing {
namespace {

// Of all the random scans, the first 1 / `share`.
void expect_random_scans_equal_the_loop(Fusion fusion, unsigned share) {
  constexpr int kMostFailures = 5;
  const unsigned first = first_random_seed();
  const unsigned count = std::max(random_cell_count(600) / share, 1U);
  int failures = 0;
  for (unsigned seed = first; seed < first + count && failures < kMostFailures; ++seed) {
    const ::testing::AssertionResult result = random_scan_equals_loop(seed, fusion);
    EXPECT_TRUE(result);
    failures += result ? 0 : 1;
  }
}

// Its next state is an expanded maximum.
TEST(RandomScans, OneThatOnceGaveNaN) {
  EXPECT_TRUE(random_scan_equals_loop(73673, Fusion::kRequired));
}

TEST(RandomScans, FuseAndEqualTheLoop) { expect_random_scans_equal_the_loop(Fusion::kRequired, 1); }

TEST(RandomScans, EqualItStepwiseToo) { expect_random_scans_equal_the_loop(Fusion::kOff, 4); }

TEST(RandomScans, EqualItOnEveryInstructionSet) {
  for_each_instruction_set([] { expect_random_scans_equal_the_loop(Fusion::kRequired, 10); });
}

}  // namespace
}  // namespace tenter::testing
