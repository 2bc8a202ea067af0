// What the passes leave inside the loop and save for backward.
#include <torch/torch.h>

#include "cells/layers/checks.h"
#include "cells/layers/recurrences.h"
#include "cells/record/recording.h"
#include "cells/runtime/step_cache.h"
#include "tests/support/cells.h"
#include "tests/support/custom_functions.h"
#include "tests/support/expect.h"

namespace tenter::testing {
namespace {

using passes::Phase;
using runtime::CompiledStep;
using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::Pair;

constexpr int kIn = 24;
constexpr int kHidden = 32;

template <class AnyCell>
std::shared_ptr<CompiledStep> compile(const std::shared_ptr<AnyCell>& cell, int64_t steps = 3,
                                      int64_t batch = 2, int64_t in = kIn) {
  const Recurrent rnn(cell);
  const Tensor x = torch::zeros({steps, batch, in});
  detail::CellRecurrence recurrence(*cell, {});
  const record::Recording recording =
      record_step(recurrence, detail::check_sequence(*cell, {}, x, {}, {}).sequence, {});
  return runtime::find_compiled_step(recording.graph, recording.signature);
}

passes::SlotSet all_arguments(const CompiledStep& step, bool wanted) {
  passes::SlotSet slots(step.signature().size());
  for (const int slot : step.signature().arguments()) slots[slot] = wanted;
  return slots;
}

// The widths going into and out of each product of a phase.
std::vector<std::pair<int, int>> products(const cpu::Program& program, Phase phase) {
  std::vector<std::pair<int, int>> shapes;
  for (const cpu::Stage& stage : program.stages(phase)) {
    if (stage.instructions[0].op != ir::Op::kProduct) continue;
    const ir::Weight& weight = program.weights[stage.instructions[0].index].weight;
    shapes.emplace_back(weight.width_in(), weight.width_out());
  }
  return shapes;
}

int saved_width(CompiledStep& step) {
  int width = 0;
  for (const passes::SavedValue& value : step.forward(all_arguments(step, true)).saved) {
    width += step.optimized()[value.node].width;
  }
  return width;
}

TEST(Passes, SplitsAProductOfInputAndState) {
  const auto step = compile(std::make_shared<LstmCell>(kIn, kHidden));
  const cpu::Program program = cpu::lower(step->forward(all_arguments(*step, false)).pass.graph());
  EXPECT_THAT(products(program, Phase::kBefore), ElementsAre(Pair(kIn, 4 * kHidden)));
  EXPECT_THAT(products(program, Phase::kLoop), ElementsAre(Pair(kHidden, 4 * kHidden)));
  EXPECT_EQ(program.stages(Phase::kLoop).size(), 2);
}

TEST(Passes, MergesProductsWithACommonOperand) {
  const auto step = compile(std::make_shared<StarCell>(kIn, kHidden));
  const cpu::Program program = cpu::lower(step->forward(all_arguments(*step, false)).pass.graph());
  EXPECT_THAT(products(program, Phase::kBefore), ElementsAre(Pair(kIn, 2 * kHidden)));
}

TEST(Passes, JoinsEachGateWithWhatItMultiplies) {
  using enum ir::Op;
  const auto step = compile(std::make_shared<LstmCell>(kIn, kHidden));
  const cpu::Program program = cpu::lower(step->forward(all_arguments(*step, false)).pass.graph());
  std::vector<ir::Op> operations;
  for (const cpu::Instruction& each : program.stages(Phase::kLoop).back().instructions) {
    operations.push_back(each.op);
  }
  EXPECT_THAT(operations, ::testing::UnorderedElementsAre(kTanh, kGate, kGateAdd, kTanh, kGate));
}

TEST(Passes, BackwardLoopsOnlyOverTheStatesGradient) {
  const auto step = compile(std::make_shared<LstmCell>(kIn, kHidden));
  const cpu::Program program =
      cpu::lower(step->backward(all_arguments(*step, true), step->every_result()).pass.graph());
  EXPECT_THAT(products(program, Phase::kBefore), IsEmpty());
  EXPECT_THAT(products(program, Phase::kLoop), ElementsAre(Pair(4 * kHidden, kHidden)));
  EXPECT_THAT(products(program, Phase::kAfter), ElementsAre(Pair(4 * kHidden, kIn)));
  EXPECT_EQ(program.stages(Phase::kLoop).size(), 2);
}

TEST(Passes, InferenceSavesNothingAndTrainingLittle) {
  const auto gru = compile(std::make_shared<GruCell>(kIn, kHidden));
  EXPECT_THAT(gru->forward(all_arguments(*gru, false)).saved, IsEmpty());
  EXPECT_EQ(saved_width(*gru), 5 * kHidden);
  EXPECT_EQ(saved_width(*compile(std::make_shared<StarCell>(1, kHidden), 3, 2, 1)), 2 * kHidden);
}

TEST(Passes, ASpikingNeuronSavesItsPotentialAndReadsNoInput) {
  const auto step = compile(cell_of([](const Tensor& x, const Tensor& v) {
                              const Tensor u = 0.9 * v + x;
                              const Tensor spike = SurrogateSpike::apply(u - 1);
                              return Step{spike, {u * (1 - spike)}};
                            }),
                            3, 2, /*in=*/1);
  EXPECT_EQ(saved_width(*step), 1);
  EXPECT_FALSE(step->forward(all_arguments(*step, true)).read_in_backward[0]);
}

TEST(Passes, DependsOnNeitherLengthNorBatchNorScalars) {
  const auto scaled_by = [](double factor) {
    return cell_around(kIn, [=](const Tensor& z) { return z.pow(factor) * factor; });
  };
  EXPECT_EQ(compile(scaled_by(2), 3, 1), compile(scaled_by(3), 50, kIn));
}

}  // namespace
}  // namespace tenter::testing
