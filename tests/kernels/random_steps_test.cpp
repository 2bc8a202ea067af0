// Random steps as machine code and interpreted, in both types, against their plain evaluation.
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <string>

#include "tests/kernels/comparison.h"
#include "tests/kernels/features.h"
#include "tests/kernels/plain_evaluation.h"
#include "tests/kernels/random_step.h"

namespace tenter::testing {
namespace {

unsigned setting(const char* name, unsigned usual) {
  const char* value = std::getenv(name);
  return value == nullptr ? usual : std::stoul(value);
}

int64_t work_of(const ir::Graph& graph) {
  int64_t work = 0;
  for (const ir::Node& node : graph.nodes) work += node.width;
  for (const ir::Weight& weight : graph.weights) work += weight.rows * weight.columns() / 4;
  return work;
}

class RandomSteps : public ::testing::Test {
 protected:
  // `share` is a percentage of TENTER_RANDOM_CELLS.
  void for_each_seed(unsigned share, const auto& check) {
    const unsigned first = setting("TENTER_RANDOM_SEED", 0);
    const unsigned count = ir::divide_up(int64_t{share} * setting("TENTER_RANDOM_CELLS", 300), 100);
    for (unsigned seed = first; seed < first + count && !HasFailure(); ++seed) {
      SCOPED_TRACE("TENTER_RANDOM_SEED=" + std::to_string(seed));
      dice_ = Dice(seed);
      check();
    }
  }

  void draw_step(const StepRecipe& recipe) {
    step_ = random_step(recipe, dice_);
    pass_ = optimized(step_.graph);
  }

  Call any_call() {
    constexpr int64_t kMostWork = 200'000;
    Call call{.steps = dice_.pick({1, 2, 3, 5, 9, 20, 70, 150}),
              .batch = dice_.pick({1, 1, 1, 2, 3, 4, 7, 19}),
              .threads = dice_.pick({1, 2, 3}),
              .has_strided_columns = dice_.one_in(4),
              .has_nan = dice_.one_in(8)};
    const int64_t rows = std::max<int64_t>(2, kMostWork / work_of(step_.graph));
    call.batch = std::min(call.batch, rows / 2);
    call.steps = std::min(call.steps, rows / call.batch);
    if (!dice_.one_in(4)) return call;
    call.padding_first = dice_.one_in(2);
    for (int64_t row = 0; row < call.batch; ++row)
      call.lengths.push_back(dice_.one_in(3) ? call.steps : dice_.below(call.steps + 1));
    return call;
  }

  // Shortens the call until rounding errors stay far below the tolerance. Few steps are so
  // sensitive that it gives up on them.
  bool set_call(Call call) {
    for (; call.steps > 0; call.steps /= 2) {
      for (int64_t& length : call.lengths) length = std::min(length, call.steps);
      call_ = with_arrays(call, step_, dice_);
      expected_ = evaluate_plainly(step_, call_);
      if (arrays_agree(evaluate_plainly(step_, call_, /*adds_errors=*/true), expected_,
                       kTolerance<float> / 50)) {
        ++compared_;
        return true;
      }
    }
    ++given_up_;
    return false;
  }

  // `find(arguments)` gives the program.
  template <class T>
  void compare(const auto& find) {
    if (HasFailure()) return;
    GuardedCall<T> guarded(step_, call_, dice_);
    const std::shared_ptr<const cpu::Program> program = find(guarded.arguments());
    EXPECT_TRUE(cpu::uses_machine_code() || program->machine_code.bytes == 0);
    add_features(*program, guarded.arguments(), features_);
    cpu::run<T>(*program, guarded.arguments());
    EXPECT_TRUE(arrays_agree(guarded.arrays(), expected_, kTolerance<T>))
        << "\nfloat" << 8 * sizeof(T) << ", " << name_of_target(program->target) << ", "
        << call_.steps << " steps of " << call_.batch << " rows\n"
        << cpu::code_of(pass_);
  }

  void compare_as_the_runtime_calls() {
    cpu::Programs programs(pass_);
    for (const bool compiled : {false, true}) {
      if (compiled && !has_avx2()) return;
      const MachineCodeAllowed allowed(compiled);
      compare<float>([&](const auto& call) { return programs.find(call, sizeof(float)); });
      compare<double>([&](const auto& call) { return programs.find(call, sizeof(double)); });
    }
  }

  template <class T>
  void compare_for_each_target(cpu::Variant variant) {
    for (const cpu::CodeTarget& target : targets_for(sizeof(T))) {
      const MachineCodeAllowed allowed(target.set != cpu::InstructionSet::kNone);
      variant.target = target;
      compare<T>([&](const auto& /*call*/) {
        return std::make_shared<const cpu::Program>(cpu::lower(pass_, variant));
      });
      if (cpu::uses_machine_code())
        add_code_features(pass_, variant, code_features_[name_of_target(target)]);
    }
  }

  // The runtime would need a long call to choose some variants, and a plain evaluation is slow.
  void compare_in_variant(const cpu::Variant& variant) {
    compare_for_each_target<float>(variant);
    compare_for_each_target<double>(variant);
  }

  void expect_reached_for_each_target(const Features& expected) {
    if (HasFailure()) return;
    EXPECT_EQ(code_features_.size(), targets_for(sizeof(float)).size() - 1);
    for (const auto& [target, reached] : code_features_) {
      for (const std::string& name : expected)
        EXPECT_TRUE(reached.contains(name)) << name << " with " << target;
    }
  }

  void expect_reached(const Features& anywhere, const Features& with_avx2) {
    if (HasFailure()) return;
    EXPECT_GE(compared_, 10 * given_up_);
    for (const std::string& name : anywhere) EXPECT_TRUE(features_.contains(name)) << name;
    for (const std::string& name : with_avx2)
      EXPECT_EQ(features_.contains(name), has_avx2()) << name;
  }

  std::array<int, 3> short_sizes() {
    return {dice_.pick({1, 1, 1, 2, 3}), dice_.pick({1, 1, 2, 3, 4, 8}),
            dice_.pick({1, 2, 3, 4, 5, 7, 8, 9, 12, 15, 16, 17, 24, 33})};
  }

  std::array<int, 3> matrix_sizes() {
    if (dice_.one_in(5)) return {1, 1, dice_.pick({129, 255, 300, 515, 1024, 1031, 4100})};
    return {dice_.pick({1, 1, 2, 3, 4, 8}), dice_.pick({2, 3, 4, 5, 8, 12, 16, 17, 32, 40}),
            dice_.pick({4, 7, 8, 8, 12, 16, 16, 24, 32, 40, 64, 72, 136})};
  }

  Dice dice_{0};
  Step step_;
  ir::Graph pass_;
  Call call_;
  std::vector<Array> expected_;
  Features features_;
  std::map<std::string, Features> code_features_;  // By target.
  int compared_ = 0;
  int given_up_ = 0;
};

TEST_F(RandomSteps, WithProducts) {
  for_each_seed(100, [&] {
    draw_step({short_sizes(), dice_.pick({2, 5, 10, 20, 40}), /*has_products=*/true});
    if (set_call(any_call())) compare_as_the_runtime_calls();
  });
  expect_reached({"packed products", "unpacked products", "AddOuter", "AddAtIndex"},
                 {"machine code", "states in place"});
}

TEST_F(RandomSteps, WithMatrixStates) {
  for_each_seed(50, [&] {
    draw_step({matrix_sizes(), dice_.pick({1, 3, 6, 12}), /*has_products=*/dice_.one_in(4)});
    if (set_call(any_call())) compare_as_the_runtime_calls();
  });
  expect_reached({"states in place"}, {"machine code"});
  if (has_avx512()) expect_reached({"AVX-512 with 32 bytes", "AVX-512 with 64 bytes"}, {});
}

TEST_F(RandomSteps, ReachAllOfTheEmitter) {
  for_each_seed(50, [&] {
    const bool is_short = dice_.one_in(2);
    draw_step({is_short ? short_sizes() : matrix_sizes(),
               is_short ? dice_.pick({10, 30, 80}) : dice_.pick({2, 6, 20}), is_short});
    Call call = any_call();
    call.has_strided_columns = false;
    if (set_call(call)) compare_in_variant({.few_rows = dice_.one_in(2)});
  });
  expect_reached({}, {"machine code"});
  expect_reached_for_each_target(
      {"a loop", "nested loops", "a remainder after a loop", "spills", "cursors on the stack",
       "partial loads", "partial stores", "Sum across", "Sum along", "Max across", "Max along",
       "whole Cat", "whole Product", "dot Product", "compiled Product", "compiled PowNumber",
       "compiled Store", "compiled AddOverRows", "compiled AddOverSteps"});
}

TEST_F(RandomSteps, InParts) {
  for_each_seed(70, [&] {
    std::array sizes = dice_.one_in(3) ? matrix_sizes() : short_sizes();
    sizes[0] = dice_.pick({2, 3, 4, 6, 8});
    // The others must be found out, and left whole.
    const bool keeps_heads_apart = !dice_.one_in(4);
    draw_step({sizes, dice_.pick({1, 2, 4, 8}), dice_.one_in(8), keeps_heads_apart});
    Call call = any_call();
    call.has_strided_columns = false;
    if (set_call(call)) compare_in_variant({.parts = dice_.pick({2, 3, 4, 8})});
  });
  expect_reached({"parts", "summed terms"}, {"machine code"});
}

TEST_F(RandomSteps, AreCutIntoPartsIfWideOrLong) {
  for_each_seed(4, [&] {
    const bool is_wide = dice_.one_in(2);
    const std::array sizes{dice_.pick({6, 8}), is_wide ? 96 : 8, is_wide ? 128 : 24};
    draw_step({sizes, dice_.pick({1, 2, 3}), /*has_products=*/false, /*keeps_heads_apart=*/true});
    if (set_call({.steps = is_wide ? 2 : 100,
                  .threads = dice_.pick({2, 3}),
                  .has_strided_columns = dice_.one_in(2)})) {
      compare_as_the_runtime_calls();
    }
  });
  expect_reached({"parts"}, {"machine code"});
}

}  // namespace
}  // namespace tenter::testing
