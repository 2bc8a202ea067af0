// Published recurrences fuse as their papers write them, and equal the loop.
#include <torch/torch.h>

#include "tests/support/recurrences.h"

namespace tenter::testing {
namespace {

using torch::Tensor;

class Models : public ::testing::TestWithParam<Recurrence> {
 protected:
  static ScanCase model(const ModelSizes& sizes, torch::Dtype dtype = torch::kDouble) {
    torch::manual_seed(5);
    return GetParam().make(sizes, dtype);
  }
};

TEST_P(Models, FuseAndEqualTheLoop) {
  const ScanCase scanned = model({});
  const Plan plan = explain(scanned.step, scanned.state, scanned.inputs, scanned.options);
  ASSERT_TRUE(plan.fused) << plan;
  EXPECT_TRUE(scan_equals_loop(scanned));
  EXPECT_TRUE(scan_equals_loop(model({}, torch::kFloat))) << "in float32";
}

TEST_P(Models, EqualItAtSizesThatCollideAndThatFitNoVector) {
  for (const ModelSizes& sizes : {ModelSizes{4, 4, 4, 4, 4}, ModelSizes{3, 3, 9, 3, 3},
                                  ModelSizes{3, 1, 6, 1, 2}, ModelSizes{3, 13, 38, 2, 17}}) {
    EXPECT_TRUE(scan_equals_loop(model(sizes))) << "batch " << sizes.batch;
  }
}

TEST_P(Models, EqualItWithLengthsResetsAndSegments) {
  for (const bool reverse : {false, true}) {
    ScanCase scanned = model({.steps = 7, .batch = 4});
    scanned.options.reverse = reverse;
    scanned.options.lengths = torch::tensor({5, 7, 0, 2});
    scanned.options.resets = torch::rand({7, 4}) < 0.3;
    for (const Tensor& first : scanned.state) {
      scanned.options.reset_to.push_back(
          first[0].detach().clone().set_requires_grad(first.requires_grad()));
    }
    for (const int32_t segment_steps : {0, 3}) {
      scanned.options.segment_steps = segment_steps;
      EXPECT_TRUE(scan_equals_loop(scanned))
          << "reverse " << reverse << ", segment_steps " << segment_steps;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Published, Models, ::testing::ValuesIn(recurrences()),
                         [](const auto& model) { return model.param.name; });

TEST(Dreamer, EqualsTheLoopThatIsGivenItsDraws) {
  for (const ModelSizes& sizes :
       {ModelSizes{}, ModelSizes{4, 4, 4, 4, 4}, ModelSizes{.batch = 1}}) {
    for (const int32_t segment_steps : {0, 2}) {
      torch::manual_seed(6);
      ScanCase sampling = dreamer(sizes, torch::kDouble);
      sampling.options.segment_steps = segment_steps;
      const ScanRun actual = run_scan(sampling);

      torch::manual_seed(6);
      const Tensor draws = actual.results.outputs.back();
      ScanRun expected = run_loop(dreamer_with_draws(sizes, torch::kDouble, draws));
      std::erase_if(expected.leaves, [](const Tensor& leaf) { return !leaf.is_floating_point(); });
      EXPECT_TRUE(runs_agree(actual, expected, sampling))
          << "batch " << sizes.batch << ", segment_steps " << segment_steps;
    }
  }
}

TEST(Dreamer, DrawsEachLatentFromItsOwnPosterior) {
  torch::manual_seed(7);
  const ModelSizes sizes{.steps = 100, .batch = 200};
  const torch::NoGradGuard no_grad;
  const Tensors outputs = run_scan(dreamer(sizes, torch::kDouble)).results.outputs;
  const Tensor& p = outputs[2];
  const Tensor surprise = torch::one_hot(outputs[3], sizes.inner) - p;

  // Each sum has terms of mean 0 that are not correlated, so this is a normal deviate.
  const auto deviate = [](const Tensor& terms) {
    return (terms.sum() / terms.square().sum().sqrt()).abs().item<double>();
  };
  for (const Tensor& of_class : surprise.unbind(-1)) EXPECT_LT(deviate(of_class), 5);
  EXPECT_LT(deviate((surprise * p).sum(-1)), 5) << "likely classes are drawn at the wrong rate";
  for (const int64_t axis : {0, 1, 2}) {
    const Tensor agreement = (surprise.slice(axis, 1) * surprise.slice(axis, 0, -1)).sum(-1);
    EXPECT_LT(deviate(agreement), 5) << "neighbours along axis " << axis << " share their draws";
  }
}

}  // namespace
}  // namespace tenter::testing
