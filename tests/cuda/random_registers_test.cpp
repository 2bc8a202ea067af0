// Random steps on the kernels that keep the state in registers, against the plain loop.
#include <torch/torch.h>

#include "tests/cuda/fixture.h"
#include "tests/cuda/random_register_steps.h"
#include "tests/support/hookable_gru.h"
#include "tests/support/random_cell.h"
#include "tests/support/random_scan.h"
#include "tests/support/varied_calls.h"

namespace tenter::testing {
namespace {

using cuda::Format;

// A card, or else the real GPU, on which such a step gets a certain kind of loop.
struct RegisterKind {
  const char* name;
  const char* marker;
  Schedule schedule;
  std::optional<cuda::Properties> card;
  std::vector<int64_t> units;  // Empty for channels.
};

std::ostream& operator<<(std::ostream& stream, const RegisterKind& kind) {
  return stream << kind.name;
}

// The results, and then the gradients of a loss that does not depend on the dtype.
Tensors results_with_gradients(const ScanRun& run) {
  Tensors all = run.results.state;
  all.insert(all.end(), run.results.outputs.begin(), run.results.outputs.end());
  Tensor loss = torch::zeros({}, torch::kDouble);
  for (const Tensor& result : all) {
    loss =
        loss + (result.cpu().flatten() * torch::arange(result.numel(), torch::kDouble).cos()).sum();
  }
  if (!loss.requires_grad()) return all;
  Tensors leaves = run.leaves;
  std::erase_if(leaves, [](const Tensor& leaf) { return !leaf.requires_grad(); });
  const Tensors gradients =
      torch::autograd::grad({loss}, leaves, {}, false, false, /*allow_unused=*/true);
  for (size_t i = 0; i < leaves.size(); ++i) {
    all.push_back(gradients[i].defined() ? gradients[i] : torch::zeros_like(leaves[i]));
  }
  return all;
}

double epsilon_of(Format format) {
  if (format == Format::kFloat) return 0x1p-23;
  return format == Format::kBFloat ? 0x1p-7 : 0x1p-10;
}

// Against the loop in float64. Each tensor may have eight times the error of the loop in its own
// dtype, or four roundings to `format`, since that loop has no TF32 and may be lucky.
void expect_as_exact_as_the_loop(const ScanCase& scanned, const ScanCase& in_double,
                                 Format format) {
  const double epsilon = epsilon_of(format);
  const Tensors exact = results_with_gradients(run_loop(in_double));
  const Tensors loop = results_with_gradients(run_loop(scanned));
  const Tensors fused = results_with_gradients(run_scan(scanned));
  ASSERT_EQ(fused.size(), exact.size());
  const auto norm = [](const Tensor& x) { return x.norm().item<double>(); };
  for (size_t i = 0; i < exact.size(); ++i) {
    EXPECT_EQ(fused[i].scalar_type(), loop[i].scalar_type()) << i;
    EXPECT_LE(norm(fused[i] - exact[i]),
              std::max(8 * norm(loop[i] - exact[i]), 4 * epsilon * std::max(1.0, norm(exact[i]))))
        << "tensor " << i << " of " << exact.size() << ", " << exact[i].sizes();
  }
}

class RandomRegisters : public ::testing::TestWithParam<RegisterKind> {
 protected:
  static ScanCase draw(const RegisterStepRequest& request) {
    const std::vector<int64_t>& units = GetParam().units;
    return units.empty() ? draw_channel_scan(request)
                         : draw_unit_scan(request, units[request.seed % units.size()]);
  }

  // Returns whether some pass had the kind of loop. One that does not is tested all the same.
  static bool check(unsigned seed) {
    constexpr std::array kFormats{Format::kDouble, Format::kHalf,   Format::kDouble, Format::kTf32,
                                  Format::kDouble, Format::kBFloat, Format::kFloat};
    const Format format = kFormats[seed % kFormats.size()];
    const torch::Dtype dtype = cuda::dtype_of(format);
    const AllowTf32 tf32(format == Format::kTf32);
    std::optional<Emulation> emulation;
    if (const auto& card = GetParam().card) {
      emulation.emplace(*card, /*chunk_bytes=*/seed % 5 == 0 ? 4000 : 1 << 20);
      (*emulation)->checks_kernels = seed % 4 == 0;
    }
    const at::TensorOptions on_device = torch::device(emulation ? torch::kCPU : torch::kCUDA);
    const Warnings warnings;
    ScanCase scanned = draw({seed, on_device.dtype(dtype), dtype});
    scanned.options.schedule = GetParam().schedule;
    std::string code;
    try {
      code = explain(scanned.step, scanned.state, scanned.inputs, scanned.options).code;
    } catch (const c10::ValueError& error) {
      EXPECT_THAT(error.msg(), ::testing::HasSubstr("cannot hold"));
      scanned.options.schedule = Schedule::kPerStep;
    }
    if (format == Format::kDouble) {
      EXPECT_TRUE(scan_equals_loop(scanned));
    } else {
      expect_as_exact_as_the_loop(scanned, draw({seed, on_device.dtype(torch::kDouble), dtype}),
                                  format);
    }
    EXPECT_THAT(warnings.messages, ::testing::IsEmpty());
    return absl::StrContains(code, GetParam().marker);
  }
};

constexpr cuda::Properties kTightHopper{90, 8, 40 << 10, true};
INSTANTIATE_TEST_SUITE_P(
    Cuda, RandomRegisters,
    ::testing::Values(
        RegisterKind{"Channels", kChannels, Schedule::kResident, kSmallHopper},
        RegisterKind{"OneBlock", "BlockTeam", Schedule::kResident, kRtx4090, {3, 8, 21}},
        RegisterKind{"Cluster", "ClusterTeam", Schedule::kResident, kH100, {150, 201}},
        RegisterKind{"Grid", "GridUnitTeam", Schedule::kGrid, kTightHopper, {5, 19, 40}}),
    ::testing::PrintToStringParamName());

// ./run gpu picks tests by these names.
INSTANTIATE_TEST_SUITE_P(
    CudaUnits, RandomRegisters,
    ::testing::Values(RegisterKind{"Gpu_resident", kUnits, Schedule::kResident, {}, {8, 21, 70}},
                      RegisterKind{"Gpu_grid", kUnits, Schedule::kGrid, {}, {19, 150, 330}}),
    ::testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(CudaChannels, RandomRegisters,
                         ::testing::Values(RegisterKind{"Gpu_resident", kChannels,
                                                        Schedule::kResident}),
                         ::testing::PrintToStringParamName());

TEST_P(RandomRegisters, EqualTheLoop) {
  if (!GetParam().card && !torch::cuda::is_available()) GTEST_SKIP() << "no GPU";
  const unsigned count = random_cell_count(280) / 40;
  unsigned of_this_kind = 0;
  for (unsigned seed = first_random_seed(); seed < first_random_seed() + count; ++seed) {
    SCOPED_TRACE(c10::str("TENTER_RANDOM_SEED=", seed));
    of_this_kind += check(seed) ? 1 : 0;
  }
  RecordProperty("of_this_kind", static_cast<int>(of_this_kind));
  EXPECT_GE(of_this_kind, count / 2);
}

// A tapped gate, a steered state, and a gradient that is clipped and gets something for nothing.
void expect_hooks_act_as_stepwise(Recurrent& rnn, Hookable& hooked, const std::string& tapped,
                                  const Tensor& vector, const std::string& marker) {
  hooked.register_forward_hook([&](Call& call) { call.outputs[0] = call.outputs[0] + vector; },
                               {.traced = true});
  hooked.register_full_backward_pre_hook(
      [](BackwardCall& call) {
        Tensor& gradient = call.grad_outputs[0];
        if (gradient.defined()) gradient = gradient.clamp(-0.2, 0.2) + 0.1;
      },
      {.traced = true});
  const unsigned end = first_random_seed() + (random_cell_count(280) / 80);
  for (unsigned seed = first_random_seed(); seed < end; ++seed) {
    SCOPED_TRACE(c10::str("TENTER_RANDOM_SEED=", seed));
    const VariedCall call(rnn, seed);
    const auto run = [&](Fusion fusion) {
      rnn->options.fusion = fusion;
      const Capture capture(*rnn, {tapped});
      Tensors all = call.run(rnn, {vector});
      all.push_back(capture.steps(tapped));
      return all;
    };
    const Tensors stepwise = run(Fusion::kOff);
    EXPECT_TRUE(all_close(run(Fusion::kRequired), stepwise));
    EXPECT_TRUE(all_loops_have(rnn->explain(call.x, call.state, call.extra), marker));
  }
}

// Each of five modes of each feature decays at its own rate.
struct HookableModes : Cell {
  HookableModes()
      : Cell({VariedCall::kFeatures * 5}),
        rates(register_parameter("rates", torch::randn({VariedCall::kFeatures, 5}))),
        next(register_module("next", nn::HookPoint())) {}

  Step step(const Tensor& x, const State& state) override {
    const Tensor h = next(rates.sigmoid() * state[0].view({-1, x.size(1), 5}) + x.unsqueeze(2));
    return {h.sum(2), {h.flatten(1)}};
  }

  Tensor rates;
  nn::HookPoint next;
};

TEST_P(RandomRegisters, WithTracedHooksEqualStepwise) {
  const RegisterKind& kind = GetParam();
  if (!kind.card) GTEST_SKIP() << "its calls are drawn on the CPU";
  const Emulation emulation(*kind.card);
  emulation->checks_kernels = false;
  torch::manual_seed(0);
  const auto run = [&](const auto& cell, const std::string& tapped, int64_t width) {
    const Tensor vector = torch::randn({width}, torch::kDouble).requires_grad_();
    Recurrent rnn = scheduled(cell, kind.schedule, vector);
    expect_hooks_act_as_stepwise(rnn, *cell->next, tapped, vector, kind.marker);
  };
  if (kind.units.empty()) return run(std::make_shared<HookableModes>(), "cell.next", 5);
  const int64_t units = kind.units[kind.units.size() - 2];
  run(std::make_shared<HookableGru>(VariedCall::kFeatures, units), "cell.gate", units);
}

}  // namespace
}  // namespace tenter::testing
