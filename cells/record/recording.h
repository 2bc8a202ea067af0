// Turns a cell's step into a graph by calling it on tensors that hold no data.
#pragma once

#include <ATen/core/Generator.h>
#include <tenter/cell.h>

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "cells/ir/graph.h"
#include "cells/record/sequence.h"

namespace tenter::record {

// Why a step has to run stepwise.
struct Obstacle {
  std::string reason;
  bool expected = false;  // The user asked for it, by a hook or an option.
};

inline constexpr const char* kSideEffectRemedy =
    " A fused sequence does not call step() at each step. Carry such values in the state, read "
    "them with a hook, or construct the Recurrent with {.fusion = tenter::Fusion::kOff}.";

// A captured tensor that is still to be drawn, as [steps, batch, width].
struct Noise {
  using Fill = std::function<void(const at::Tensor&)>;

  int capture;
  int width;
  Fill fill;
  at::Generator generator;  // The one that `fill` draws from.
  uint64_t seed;            // Its seed, as the step had left it.
};

struct Recording {
  std::optional<Obstacle> obstacle;  // If there is one, the rest is empty.
  ir::Graph graph;
  ir::Slots slots;
  // With their autograd history: work on weights alone has already been done, by LibTorch.
  std::vector<at::Tensor> captured;
  std::vector<Noise> noise;
  std::vector<double> scalars;
  // A hash of the operators, numbers and tensors that went into the captured tensors and the noise.
  size_t real_work = 0;
  std::vector<at::ScalarType> result_dtypes;  // The output's, then the last state's.
};

// Is called where the step would draw.
using OnDraw = std::function<void(const at::Generator&)>;

// For products in `dtype`. Runs no hook. Throws if the step has side effects or cannot take the
// sequence.
Recording record_step(Cell& cell, const detail::Sequence& sequence, at::ScalarType dtype,
                      const OnDraw& on_draw = {});

struct Fit {
  std::optional<Obstacle> obstacle;
  int64_t shortfall = 0;  // How many more features the first product that failed would need.
};

// Tries the step on input that may have the wrong width.
Fit try_input(Cell& cell, const detail::Sequence& sequence);

// The reason for a call that has to run the cell's own hooks or global ones, if it has to.
std::optional<Obstacle> hooks_on(const Cell& cell);

// Whether a tensor is just numbers at data_ptr(): strided, and with no lazy negation or wrapper.
bool is_strided(const at::Tensor& tensor);
// Whether it also has no forward gradient.
bool is_plain(const at::Tensor& tensor);

}  // namespace tenter::record
