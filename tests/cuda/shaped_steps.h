// Small calls of scan() that between them need each kind of loop that a kernel can have. The first
// five have 4 steps and 3 rows.
#pragma once

#include <string_view>

#include "tests/cuda/benchmark_scans.h"
#include "tests/support/recurrences.h"

namespace tenter::testing {

// Transposed, flipped and broadcast loads. Sums, contractions and maxima by a thread and by a warp.
ScanCase reductions_along_axes(const at::TensorOptions& options);
// Cumulates, cats of blocks, and cats that are read through strides.
ScanCase cumulates_and_cats(const at::TensorOptions& options);
// An embedding, gathers with repeated indices, argmax and one_hot. Their gradients scatter.
ScanCase lookups_by_index(const at::TensorOptions& options);
// No input. States that trade places, one that nobody reads, and an output that never changes.
ScanCase states_that_only_move(const at::TensorOptions& options);
// Each function that the kernels take from the math library.
ScanCase math_functions(const at::TensorOptions& options);

// With a random first state, and gradients for all.
ScanCase trained(const BenchmarkScan& model);

// One of recurrences().
ScanCase published(std::string_view name, const ModelSizes& sizes,
                   const at::TensorOptions& options);

}  // namespace tenter::testing
