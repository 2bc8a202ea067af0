// The first-use check, on the emulator: it catches planted faults, and passes right kernels.
#include <absl/strings/str_replace.h>
#include <torch/torch.h>

#include "tests/cuda/fixture.h"
#include "tests/cuda/shaped_steps.h"
#include "tests/support/cells.h"
#include "tests/support/random_cell.h"

namespace tenter::testing {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

struct PlantedFault {
  const char* from;
  const char* to;
};

// Only in the sources that have `marker`.
void plant(const Emulation& emulation, const PlantedFault& fault, const std::string& marker) {
  emulation->tamper = [=](const std::string& source) {
    return source.find(marker) == std::string::npos
               ? source
               : absl::StrReplaceAll(source, {{fault.from, fault.to}});
  };
}

constexpr PlantedFault kWrongGate{"return Sigmoid(a);", "return Sigmoid(a * K(1.25));"};
constexpr PlantedFault kWrongGradient{"return a * (K(1) - b * b);", "return a * (K(1) - b);"};

TEST(CudaFirstUse, CatchesPlantedFaultsInStages) {
  for (const torch::Dtype dtype : {torch::kFloat, torch::kBFloat16}) {
    for (const PlantedFault& fault : {
             PlantedFault{"    team.sync_rows();\n  }", "  }"},
             {"p.call.resumes ? run_resume(p, at) : run_start(p, at)", "run_start(p, at)"},
             {"  run_leave(", "  if (team.at(0).rows != 1) run_leave("},
             {".multiply(team, step);", ".multiply(team, team.size() == 4 ? 0 : step);"},
         }) {
      SCOPED_TRACE(c10::str(dtype, ": ", fault.to));
      const Emulation emulation;
      plant(emulation, fault, kOneKernel);
      const Tensor x = torch::zeros({3, 2, 5}, dtype);
      Recurrent rnn = scheduled(std::make_shared<FlippedLstmCell>(5, 17), Schedule::kAuto, x);
      EXPECT_EQ(rnn->explain(x).schedule, Schedule::kPerStep);
    }
  }
}

// No number keeps a bound through its three norms.
TEST(CudaFirstUse, JudgesALayerNormLstmInBfloat16) {
  for (const bool has_fault : {false, true}) {
    const Emulation emulation;
    if (has_fault) plant(emulation, {"return Sigmoid(a);", "return Sigmoid(-a);"}, "");
    const torch::NoGradGuard no_grad;
    const Tensor x = torch::zeros({3, 2, 256}, torch::kBFloat16);
    Recurrent rnn = scheduled(std::make_shared<LayerNormLstmCell>(256, 256), Schedule::kPerStep, x);
    EXPECT_EQ(rnn->explain(x).fused, !has_fault);
  }
}

TEST(CudaFirstUse, CatchesPlantedFaultsAmongUnits) {
  for (const auto& [dtype, fault] : std::initializer_list<std::pair<torch::Dtype, PlantedFault>>{
           {torch::kFloat, kWrongGate},
           {torch::kFloat, kWrongGradient},
           {torch::kBFloat16, kWrongGate},
           {torch::kBFloat16, kWrongGradient},
           {torch::kBFloat16, {"team.wait<0>(step);", ""}},
           {torch::kFloat, {"p.call.resumes ?", "false ?"}},
           {torch::kFloat, {"own[tile].leave(", "if (team.rows() != 1) own[tile].leave("}},
           {torch::kFloat, {"own[tile].leave(", "if (team.rows() != 2) own[tile].leave("}},
       }) {
    SCOPED_TRACE(c10::str(dtype, ": ", fault.to));
    const Emulation emulation;
    plant(emulation, fault, kUnits);
    const Tensor x = torch::zeros({3, 2, 5}, dtype);
    Recurrent rnn = scheduled(std::make_shared<LstmCell>(5, 17), Schedule::kAuto, x);
    EXPECT_EQ(rnn->explain(x).schedule, Schedule::kPerStep);
  }
}

TEST(CudaFirstUse, CatchesPlantedFaultsAmongChannels) {
  for (const PlantedFault& fault : {PlantedFault{"if (more)", "if (false)"},
                                    {"warp_sum<7>", "warp_sum<3>"},
                                    {" += v", " = v"},
                                    {"p.call.resumes ?", "false ?"}}) {
    const Emulation emulation;
    plant(emulation, fault, kChannels);
    const ScanCase scanned = trained(mamba_scan({2, 2, 4}, torch::kFloat));
    EXPECT_EQ(explain(scanned.step, scanned.state, scanned.inputs).schedule, Schedule::kPerStep)
        << fault.to;
  }
}

TEST(CudaFirstUse, CatchesPlantedFaultsInEachKindOfLoop) {
  using Make = ScanCase (*)(const at::TensorOptions&);
  for (const auto& [make, fault] : std::initializer_list<std::pair<Make, PlantedFault>>{
           {reductions_along_axes, {"for (int r = 0;", "for (int r = 1;"}},
           {reductions_along_axes, {"total = warp_sum(", "total = ("}},
           {reductions_along_axes, {"total = larger(total, ", "total = (total, "}},
           {cumulates_and_cats, {"total = r == 0 ?", "total = r <= 1 ?"}},
           {lookups_by_index, {"place_of(v", "place_of(-1 + v"}},
           {lookups_by_index, {"::add(at,", "::write(at,"}},
           {reductions_along_axes, {"= digit(c + 0,", "= digit(c + 1,"}},
           {states_that_only_move, {"c * 4 + ", "c * 3 + "}},
           {math_functions, {"return Round(a);", "return Floor(a);"}},
       }) {
    const Emulation emulation;
    plant(emulation, fault, "");
    ScanCase scanned = make(torch::kFloat);
    scanned.options.schedule = Schedule::kPerStep;
    EXPECT_THAT(explain(scanned.step, scanned.state, scanned.inputs, scanned.options).reason,
                HasSubstr("failed their first-use check"))
        << fault.to;
  }
}

TEST(CudaFirstUse, AWrongBackwardKernelIsKnownBeforeTheFirstForward) {
  const Emulation emulation;
  plant(emulation, kWrongGradient, kOneKernel);
  const Warnings warnings;
  const Tensor x = torch::randn({4, 3, 5});
  Recurrent rnn = scheduled(std::make_shared<LstmCell>(5, 9), Schedule::kAuto, x);
  rnn(x);
  EXPECT_THAT(warnings.messages,
              ElementsAre(AllOf(HasSubstr("runs per step"), HasSubstr("resident kernels failed"),
                                HasSubstr(" instead of "), HasSubstr("report"))));
  const size_t launches = emulation->loop_launches.size();
  expect_equals_rows_alone(rnn, x, {});
  const torch::NoGradGuard no_grad;
  EXPECT_EQ(rnn->explain(x).schedule, Schedule::kResident);
  EXPECT_GT(emulation->loop_launches.size(), launches);
}

TEST(CudaFirstUse, WithEveryKernelWrongAllLayersRunStepwiseAfterOneWarning) {
  const Emulation emulation;
  plant(emulation, kWrongGate, "");
  const Warnings warnings;
  const auto options = torch::nn::GRUOptions(6, 6).num_layers(3);
  nn::GRU ours(options);
  torch::nn::GRU stock(options);
  ours->to(torch::kDouble);
  stock->to(torch::kDouble);
  for (size_t i = 0; i < ours->parameters().size(); ++i) {
    stock->parameters()[i].detach().copy_(ours->parameters()[i].detach());
  }
  const Tensor x = torch::randn({4, 3, 6}, torch::kDouble).requires_grad_();
  EXPECT_THAT(ours->explain(x).reason,
              AllOf(HasSubstr("resident kernels failed"), HasSubstr("per step kernels failed")));
  for (int call = 0; call < 2; ++call) {
    EXPECT_TRUE(is_close(first_gradient(ours, x), first_gradient(stock, x)));
  }
  EXPECT_THAT(warnings.messages, ElementsAre(HasSubstr("runs stepwise")));
  ours->set_fusion(Fusion::kRequired);
  EXPECT_THAT([&] { ours(x); }, fails_with("kRequired", "first-use check"));
}

// A loss on the last state alone needs another backward kernel than the one that the plan checks.
TEST(CudaFirstUse, AKernelThatOnlyBackwardAsksForIsCheckedToo) {
  for (const std::string marker : {kOneKernel, ""}) {
    const Emulation emulation;
    const Warnings warnings;
    const Tensor x = torch::randn({4, 3, 5});
    Recurrent rnn(std::make_shared<LstmCell>(5, 9));
    const State state = rnn->cell().zero_state(3, x.options());
    const auto gradient = [&](const Result& result) {
      return torch::autograd::grad({std::get<1>(result)[0].sum()}, rnn->parameters())[0];
    };
    const Result fused = rnn(x);
    plant(emulation, kWrongGradient, marker);
    EXPECT_TRUE(is_close(gradient(fused), gradient(plain_loop(rnn->cell(), x, state))));
    EXPECT_THAT(warnings.messages,
                ElementsAre(AllOf(HasSubstr("backward pass"),
                                  HasSubstr(marker.empty() ? "runs stepwise" : "runs per step"))));
    if (!marker.empty()) continue;
    rnn->options.fusion = Fusion::kRequired;
    EXPECT_THAT([&] { gradient(rnn(x)); }, fails_with("kRequired", "backward"));
  }
}

TEST(CudaFirstUse, LeavesTheUsersGeneratorAlone) {
  const Emulation emulation;
  const Tensor x = torch::randn({4, 3, 8});
  Recurrent rnn =
      scheduled(cell_around(8, [](const Tensor& z) { return torch::dropout(z, 0.5, true); }),
                Schedule::kAuto, x);
  const auto seeded = [&] {
    torch::manual_seed(7);
    return torch::cat({first_gradient(rnn, x).flatten(), torch::rand(3)});
  };
  const Tensor with_check = seeded();
  EXPECT_TRUE(seeded().equal(with_check));
}

TEST(CudaFirstUse, PassesTiesAndNarrowDomainsAndStillCatchesFaultsThere) {
  using Body = std::function<Tensor(const Tensor& x, const Tensor& z)>;
  const std::vector<Body> bodies{
      [](const Tensor& x, const Tensor& z) { return z.sigmoid().gt(0.6).to(x.dtype()) + z * 0.1; },
      [](const Tensor& x, const Tensor& z) {
        return torch::where(z.mean(1, true) > 0, x, z.sigmoid());
      },
      [](const Tensor& x, const Tensor& z) { return (x.log() + z).sigmoid(); },
      [](const Tensor& x, const Tensor& z) { return ((x - 5).sqrt() * 0.1 + z).sigmoid(); },
      [](const Tensor& x, const Tensor& z) { return (x / z).sigmoid(); },
  };
  for (size_t i = 0; i < bodies.size(); ++i) {
    for (const bool faulty : {false, true}) {
      SCOPED_TRACE(c10::str(i, faulty ? ", faulty" : ""));
      const Emulation emulation({.capability = 80, .multiprocessors = 4, .shared_bytes = 48 << 10});
      if (faulty) plant(emulation, kWrongGate, "");
      const auto cell = std::make_shared<LambdaCell>(
          std::vector<int64_t>{64}, std::vector<std::vector<int64_t>>{{64, 64}},
          [&](const Tensor& x, const State& state, const LambdaCell::Parameters& p) {
            const Tensor h = bodies[i](x, state[0].mm(p[0]));
            return Step{h, {h}};
          });
      Recurrent rnn(cell);
      rnn->to(torch::kBFloat16);
      const Plan plan = rnn->explain(torch::zeros({2, 2, 64}, torch::kBFloat16));
      EXPECT_EQ(plan.schedule, faulty ? std::nullopt : std::optional(Schedule::kResident)) << plan;
    }
  }
}

// The other formats meet the check in Kernels.RandomCells.
TEST(CudaFirstUse, PassesRandomCellsIn16Bits) {
  const Emulation emulation({.capability = 80, .multiprocessors = 4, .shared_bytes = 200 << 10});
  const Warnings warnings;
  for (unsigned seed = 0; seed < random_cell_count(400) / 40; ++seed) {
    const RandomCase drawn =
        draw_random_case(seed, seed % 2 == 0 ? torch::kHalf : torch::kBFloat16, 19);
    Recurrent(drawn.cell)(drawn.x.requires_grad_(), {}, drawn.extra);
    ASSERT_THAT(warnings.messages, ::testing::IsEmpty()) << seed;
  }
}

}  // namespace
}  // namespace tenter::testing
