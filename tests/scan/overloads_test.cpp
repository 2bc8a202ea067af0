// Every overload of ATen, inside a step: it equals the loop, fused or not.
#include <absl/strings/match.h>
#include <absl/strings/str_split.h>
#include <torch/torch.h>

#include <set>

#include "tests/scan/overload_case.h"
#include "tests/support/cpu_autocast.h"
#include "tests/support/expect.h"
#include "tests/support/step_listing.h"

namespace tenter::testing {
namespace {

// Parts of the names of what makes no sense with made-up arguments, or is not safe with them.
constexpr std::string_view kLeftOut =
    // Not for users.
    "::_ backward _jvp sym_ lift _functional slice_inverse get_gradients linalg__ "
    // Other layouts, number formats and devices.
    "sparse coalesce col_indices row_indices nested padded_tensor smm spmm sspaddmm to_dense "
    "quantize choose_qparams fake_quant fbgemm mkldnn cudnn miopen _overrideable chalf "
    // Uninitialised results.
    "empty "
    // About files, memory or autograd, and not about values.
    "from_file resize ::set as_strided stride storage_offset pin_memory record_stream "
    "is_contiguous "
    "is_set_to is_leaf is_inference is_conj is_neg output_nr requires_grad retain copy_data ::data";

std::vector<c10::OperatorHandle> overloads_to_sweep() {
  std::vector<c10::OperatorName> names = c10::Dispatcher::singleton().getAllOpNames();
  std::vector<std::string> parts = absl::StrSplit(std::string(kLeftOut), ' ');
  if constexpr (TORCH_VERSION_MAJOR == 2 && TORCH_VERSION_MINOR < 14) {
    // LibTorch 2.10 takes weights of any shape for a cell, and its lstsq differs from run to run.
    parts.insert(parts.end(), {"lstm_cell", "gru_cell", "lstsq"});
  }
  std::erase_if(names, [&](const c10::OperatorName& name) {
    const auto is_in_name = [&](const auto& part) { return absl::StrContains(name.name, part); };
    return !name.name.starts_with("aten::") || std::ranges::any_of(parts, is_in_name);
  });
  std::ranges::sort(names, {},
                    [](const auto& name) { return std::tie(name.name, name.overload_name); });
  std::vector<c10::OperatorHandle> overloads;
  for (const c10::OperatorName& name : names) {
    if (const auto found = c10::Dispatcher::singleton().findSchema(name))
      overloads.push_back(*found);
  }
  return overloads;
}

std::vector<ArgumentStyle> argument_styles() {
  using enum Operands;
  return {
      {"a cube", {3, 3, 3}, 1},
      {"a cube, along the batch", {3, 3, 3}, 0, kValues, false, true},
      {"a square, along the batch", {3, 3}, 0, kValues, true},
      {"a square and a matrix", {3, 3}, -1, kMatrix, true, true},
      {"a block and a vector", {3, 2, 4}, -1, kVector, false, true},
      {"one number a row", {3}, -1},
      {"one row", {1, 3, 3}, 1, kValues, true},
      {"float32 and a float64 number", {3, 4}, 1, kNumber, true, false, at::kFloat, at::kDouble},
      {"int64", {3, 2, 4}, 2, kValues, false, true, at::kLong},
      {"int32 and float32", {3, 4}, 1, kValues, true, false, at::kInt, at::kFloat},
      {"bool", {3, 4}, 1, kValues, false, false, at::kBool},
      {"complex", {3, 4}, 1, kValues, false, true, at::kComplexDouble},
  };
}

bool draws_numbers(const c10::OperatorHandle& overload, const ScanCase& scanned) {
  if (!overload.hasTag(at::Tag::nondeterministic_seeded)) return false;
  const at::Generator& generator = at::detail::getDefaultCPUGenerator();
  const at::Tensor before = generator.get_state();
  run_loop(scanned);
  return !generator.get_state().equal(before);
}

// Repeats one step, and compares two bounded moments of each value of each output.
::testing::AssertionResult draws_as_the_loop(ScanCase scanned) {
  constexpr int64_t kRepeats = 150;
  const torch::NoGradGuard no_grad;
  scanned.inputs[0] = scanned.state[0].unsqueeze(0);
  for (at::Tensor& input : scanned.inputs)
    input = input.slice(0, 0, 1).repeat_interleave(kRepeats, 0);
  const Tensors actual = run_scan(scanned).results.outputs;
  const Tensors expected = run_loop(scanned).results.outputs;
  for (size_t i = 0; i < expected.size(); ++i) {
    if (actual[i].sizes() != expected[i].sizes() || actual[i].dtype() != expected[i].dtype()) {
      return ::testing::AssertionFailure() << "output " << i << " has another shape or dtype";
    }
    const auto moments = [](const at::Tensor& y) {
      const at::Tensor bounded = (y.is_complex() ? torch::real(y) : y).to(at::kDouble).tanh();
      return torch::stack({bounded, bounded.square()}, 1).flatten(2);
    };
    const at::Tensor difference = moments(actual[i]) - moments(expected[i]);
    // Each value for itself, and then their sum, which shows a smaller bias.
    const at::Tensor terms = torch::cat({difference, difference.sum(2, true)}, 2);
    if ((terms.sum(0).abs() > 6 * terms.square().sum(0).sqrt() + 1e-3).any().item<bool>()) {
      return ::testing::AssertionFailure() << "output " << i << " has another distribution";
    }
  }
  return ::testing::AssertionSuccess();
}

// Those that must fuse and that take made-up arguments. operations_test.cpp has the others.
constexpr std::string_view kMustFuse =
    "view reshape flatten squeeze unsqueeze transpose permute expand repeat stack cat unbind roll "
    "flip pad constant_pad_nd slice select narrow chunk split clone detach "
    "matmul mm bmm einsum linear "
    "sum mean var std prod max min amax amin any all norm linalg_vector_norm logsumexp softmax "
    "log_softmax cumsum cumprod layer_norm rms_norm "
    "gather index_select argmax argmin multinomial "
    "sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh "
    "exp exp2 expm1 log log2 log10 log1p logaddexp logit "
    "floor ceil round trunc frac sign remainder fmod floor_divide isnan isinf isfinite nan_to_num "
    "add sub mul div neg abs reciprocal sqrt rsqrt square pow erf lerp addcmul addcdiv clamp "
    "maximum minimum where masked_fill eq ne lt le gt ge "
    "logical_and logical_or logical_xor logical_not to type_as "
    "bernoulli dropout rand_like randn_like normal normal_ uniform_ exponential_ "
    "complex real imag conj";

TEST(Overloads, EachEqualsTheLoopFusedOrNot) {
  const Warnings ignored;
  std::set<std::string> tried;
  std::set<std::string> fused;
  std::set<std::string> fused_operators;
  int calls = 0;
  int fused_calls = 0;
  for (const c10::OperatorHandle& overload : overloads_to_sweep()) {
    const std::string name = toString(overload.operator_name());
    torch::manual_seed(0);
    for (const ArgumentStyle& style : argument_styles()) {
      // The result of a negative length is undefined.
      if (style.is_signed && name.starts_with("aten::polar")) continue;
      std::optional<ScanCase> scanned = overload_case(overload, style);
      if (!scanned) continue;
      // LibTorch's backward of these has a float32 constant, in float64 too.
      scanned->rounds_to_float |=
          name.starts_with("aten::celu") || name.starts_with("aten::hardsigmoid");
      SCOPED_TRACE(c10::str(name, " on ", style.name));
      tried.insert(name);
      ++calls;
      Plan plan;
      EXPECT_NO_THROW(plan = explain(scanned->step, scanned->state, scanned->inputs));
      if (plan.fused) {
        fused.insert(name);
        fused_operators.insert(name.substr(0, name.find('.')));
        ++fused_calls;
      }
      // Integers that a kernel cannot hold show only in the call, which then falls back.
      const bool must_fuse = plan.fused && !at::isIntegralType(style.dtype, /*includeBool=*/false);
      scanned->options.fusion = must_fuse ? Fusion::kRequired : Fusion::kAuto;
      if (!draws_numbers(overload, *scanned)) {
        EXPECT_TRUE(scan_equals_loop(*scanned)) << plan << "\n" << listing_of(*scanned);
      } else if (plan.fused) {
        EXPECT_TRUE(draws_as_the_loop(*scanned)) << listing_of(*scanned);
      } else {
        EXPECT_NO_THROW(run_scan(*scanned));
      }
    }
  }
  RecordProperty("overloads", c10::str(fused.size(), " fused of ", tried.size()));
  RecordProperty("calls", c10::str(fused_calls, " fused of ", calls));
  EXPECT_GT(tried.size(), 1200);
  EXPECT_GT(fused.size(), 600);
  for (const auto name : absl::StrSplit(std::string(kMustFuse), ' ')) {
    EXPECT_TRUE(fused_operators.contains(c10::str("aten::", name))) << name << " never fused";
  }
}

// Autocast also reaches the calls that an operator makes, of which a rule knows nothing.
TEST(Overloads, EachThatFusesUnderAutocastGivesTheLoopsResults) {
  using enum Operands;
  const Warnings ignored;
  const torch::NoGradGuard no_grad;
  const CpuAutocast autocast(at::kBFloat16);
  const std::vector<ArgumentStyle> styles{
      {"a cube", {3, 3, 3}, 1, kValues, false, false, at::kFloat},
      {"a cube in bfloat16", {3, 3, 3}, 1, kValues, false, false, at::kBFloat16},
      {"bfloat16 and a float32 matrix", {3, 3}, -1, kMatrix, true, true, at::kBFloat16, at::kFloat},
      {"a square and a vector", {3, 3}, -1, kVector, false, true, at::kFloat},
      {"bfloat16 and a float32 vector",
       {3, 3},
       -1,
       kVector,
       false,
       true,
       at::kBFloat16,
       at::kFloat},
  };
  int fused_calls = 0;
  for (const c10::OperatorHandle& overload : overloads_to_sweep()) {
    torch::manual_seed(0);
    for (const ArgumentStyle& style : styles) {
      const std::optional<ScanCase> scanned = overload_case(overload, style);
      if (!scanned || !explain(scanned->step, scanned->state, scanned->inputs).fused) continue;
      SCOPED_TRACE(c10::str(overload.operator_name(), " on ", style.name));
      ++fused_calls;
      const Tensors actual = run_scan(*scanned).results.outputs;
      const Tensors expected = run_loop(*scanned).results.outputs;
      // The loop rounds that one's dividend, which moves its jumps.
      const bool has_other_values =
          draws_numbers(overload, *scanned) ||
          toString(overload.operator_name()) == "aten::remainder.Scalar_Tensor";
      for (size_t i = 0; i < expected.size(); ++i) {
        EXPECT_EQ(actual[i].scalar_type(), expected[i].scalar_type());
        if (has_other_values) continue;
        EXPECT_TRUE(actual[i]
                        .to(expected[i].scalar_type())
                        .allclose(expected[i], 0x1p-4, 0x1p-4,
                                  /*equal_nan=*/true));
      }
    }
  }
  EXPECT_GT(fused_calls, 1500);
}

}  // namespace
}  // namespace tenter::testing
