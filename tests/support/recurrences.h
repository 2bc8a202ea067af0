// Published recurrences, each written as its paper writes it, with random weights and data.
#pragma once

#include <span>

#include "tests/support/scan_loop.h"

namespace tenter::testing {

struct ModelSizes {
  int64_t steps = 6;
  int64_t batch = 3;
  int64_t width = 10;  // Of the input and of a vector state. The heads divide it.
  int64_t heads = 2;
  int64_t inner = 4;  // Keys, modes, classes, tags or memory slots.
};

struct Recurrence {
  const char* name;
  ScanCase (*make)(const ModelSizes& sizes, const at::TensorOptions& options);
};

// All that draw no random numbers.
std::vector<Recurrence> recurrences();

// The three groups of those: linear in the state, not linear, and with spikes or indices.
std::span<const Recurrence> linear_recurrences();
std::span<const Recurrence> nonlinear_recurrences();
std::span<const Recurrence> discrete_recurrences();

// Dreamer's state-space model, with `heads` latents of `inner` classes. The outputs are the
// features, the prior's and the posterior's probabilities, and the classes that were drawn.
ScanCase dreamer(const ModelSizes& sizes, const at::TensorOptions& options);

// With the same weights and data after the same seed, but taking its classes from `draws`, which
// is the last output of the other.
ScanCase dreamer_with_draws(const ModelSizes& sizes, const at::TensorOptions& options,
                            const at::Tensor& draws);

}  // namespace tenter::testing
