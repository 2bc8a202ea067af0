// Compares tenter::scan with a plain loop over its step.
#pragma once

#include <gtest/gtest.h>
#include <tenter/scan.h>

#include <vector>

namespace tenter::testing {

// The arguments of one call. Gradients are compared for each tensor that requires one.
struct ScanCase {
  ScanStep step;
  Tensors state;
  Tensors inputs;    // Their padding holds ordinary values.
  Tensors captured;  // The leaves that the step reads.
  ScanOptions options{.fusion = Fusion::kRequired};
  // The results that the loss uses, numbered as {state..., outputs...}. Empty means all.
  std::vector<size_t> results_in_loss;
  // Allows the error of float32 in every tensor, for a float64 step with parts in float32.
  bool rounds_to_float = false;
};

// Every row runs every step, and a mask drops what it gives in its padding.
Scanned scan_loop(const ScanStep& step, const Tensors& state, const Tensors& inputs,
                  const ScanOptions& options);

// One way to run a case: what it gave, and the leaves that it was given.
struct ScanRun {
  Scanned results;
  Tensors leaves;  // {state..., inputs..., reset_to..., captured...}
};

// With NaN, or indices out of range, in the padding.
ScanRun run_scan(const ScanCase& scanned);
ScanRun run_loop(const ScanCase& scanned);

// Dtypes, shapes, values, and the gradients of a random loss. Integers have to be equal, and the
// rest close as for is_close().
::testing::AssertionResult runs_agree(const ScanRun& actual, const ScanRun& expected,
                                      const ScanCase& scanned);

// With grad mode and without.
::testing::AssertionResult scan_equals_loop(const ScanCase& scanned);

}  // namespace tenter::testing
