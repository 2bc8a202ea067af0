// Steps with shapes in every schedule against the plain loop, on the emulator and on a GPU.
#include <torch/torch.h>

#include "tests/cuda/fixture.h"
#include "tests/cuda/shaped_steps.h"
#include "tests/support/hookable_gru.h"
#include "tests/support/random_cell.h"
#include "tests/support/random_scan.h"
#include "tests/support/recurrences.h"
#include "tests/support/varied_calls.h"

namespace tenter::testing {
namespace {

class ScanKernels : public Kernels {
 protected:
  static ::testing::AssertionResult equals_loop(ScanCase scanned) {
    scanned.options.fusion = Fusion::kRequired;
    scanned.options.schedule = schedule();
    return scan_equals_loop(scanned);
  }
};
INSTANTIATE_TEST_SUITE_P(Cuda, ScanKernels, on_each_schedule({torch::kCPU, torch::kCUDA}),
                         name_of_placement);

ScanCase backwards_with_lengths(ScanCase scanned) {
  scanned.options.reverse = true;
  scanned.options.lengths = torch::tensor({4, 0, 2});
  return scanned;
}

TEST_P(ScanKernels, ReductionsAlongAxes) {
  EXPECT_TRUE(equals_loop(reductions_along_axes(tensors_of(torch::kDouble))));
}

TEST_P(ScanKernels, CumulatesAndCats) {
  EXPECT_TRUE(equals_loop(cumulates_and_cats(tensors_of(torch::kDouble))));
}

TEST_P(ScanKernels, LookupsBackwardsWithLengths) {
  EXPECT_TRUE(equals_loop(backwards_with_lengths(lookups_by_index(tensors_of(torch::kDouble)))));
}

TEST_P(ScanKernels, StatesThatOnlyMove) {
  EXPECT_TRUE(equals_loop(states_that_only_move(tensors_of(torch::kFloat))));
}

TEST_P(ScanKernels, MathFunctionsWithoutAState) {
  const torch::Dtype dtype = schedule() == Schedule::kResident ? torch::kFloat : torch::kDouble;
  EXPECT_TRUE(equals_loop(math_functions(tensors_of(dtype))));
}

TEST_P(ScanKernels, MambaAndMlstm) {
  EXPECT_TRUE(equals_loop(published("Mamba", {.steps = 4}, tensors_of(torch::kFloat))));
  EXPECT_TRUE(equals_loop(
      backwards_with_lengths(published("MLSTM", {.steps = 4}, tensors_of(torch::kDouble)))));
}

TEST_P(ScanKernels, ProductsIn16Bits) {
  const torch::Dtype dtype = schedule() == Schedule::kGrid ? torch::kBFloat16 : torch::kHalf;
  EXPECT_TRUE(equals_loop(cumulates_and_cats(tensors_of(dtype))));
}

TEST_P(ScanKernels, TracedHooksAndCaptures) {
  const auto cell = std::make_shared<HookableGru>(3, 4);
  const torch::Tensor x = random({4, 3, 3});
  const torch::Tensor vector = random({4}).requires_grad_();
  Recurrent rnn = scheduled(cell, schedule(), x);
  cell->next->register_forward_hook([&](Call& call) { call.outputs[0] = call.outputs[0] + vector; },
                                    {.traced = true});
  // It gives something for nothing, which the padding must not get.
  cell->register_full_backward_pre_hook(
      [](BackwardCall& call) {
        torch::Tensor& of_state = call.grad_outputs[1];
        if (of_state.defined()) of_state = of_state.clamp(-0.2, 0.2) + 0.1;
      },
      {.traced = true});
  const auto run = [&](Fusion fusion) {
    rnn->options.fusion = fusion;
    const Capture capture(*rnn, {"cell.gate"}, {.gradients = true});
    const torch::Tensor y = std::get<0>(rnn(x, {}, {.lengths = torch::tensor({3, 1, 2})}));
    Tensors all = torch::autograd::grad({y.sin().sum()}, {vector, cell->hh->weight});
    all.insert(all.end(), {y, capture.steps("cell.gate"), capture.step_gradients("cell.gate")});
    return all;
  };
  EXPECT_TRUE(all_close(run(Fusion::kRequired), run(Fusion::kOff)));
}

TEST_P(ScanKernels, AnIndexOutOfRangeIsAnErrorAndNoStrayRead) {
  if (!emulation) GTEST_SKIP() << "on a GPU the error is an assertion, which ends the process";
  ScanCase scanned = lookups_by_index(tensors_of(torch::kDouble));
  scanned.options.schedule = schedule();
  scanned.inputs[0][1][2] = 1 << 20;
  scanned.inputs[1][2][0][1] = -40;
  const torch::NoGradGuard no_grad;
  EXPECT_THAT([&] { run_scan(scanned); },
              ::testing::ThrowsMessage<c10::Error>(::testing::HasSubstr("range")));
}

// Too many to compile in the time that a GPU's tests have. The schedules take turns at them.
class ManyScans : public ScanKernels {
 protected:
  // The emulated card is small, and a few random steps do not fit it in every schedule.
  static bool holds(ScanCase scanned) try {
    scanned.options.schedule = schedule();
    explain(scanned.step, scanned.state, scanned.inputs, scanned.options);
    return true;
  } catch (const c10::ValueError&) {
    return false;
  }
};
INSTANTIATE_TEST_SUITE_P(Cuda, ManyScans, on_each_schedule({torch::kCPU}), name_of_placement);

TEST_P(ManyScans, PublishedModels) {
  const std::vector<Recurrence> all = recurrences();
  const size_t stride = random_cell_count(400) > 400 ? 1 : 3;  // A longer run takes them all.
  for (size_t i = first_turn() * stride; i < all.size(); i += kSchedules.size() * stride) {
    EXPECT_TRUE(equals_loop(all[i].make({.steps = 3}, tensors_of(torch::kDouble)))) << all[i].name;
  }
}

TEST_P(ManyScans, RandomScans) {
  const unsigned end = first_random_seed() + (random_cell_count(400) / 40);
  for (unsigned seed = first_random_seed() + first_turn(); seed < end; seed += kSchedules.size()) {
    ScanCase scanned = draw_random_scan(seed, device());
    scanned.options.fusion = Fusion::kRequired;
    scanned.options.schedule = holds(scanned) ? schedule() : Schedule::kAuto;
    EXPECT_TRUE(scan_equals_loop(scanned)) << "seed " << seed;
  }
}

}  // namespace
}  // namespace tenter::testing
