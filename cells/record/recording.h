// Turns a cell's step into a graph by calling it on tensors that hold no data.
#pragma once

#include <tenter/cell.h>

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "cells/graph/graph.h"
#include "cells/sequence.h"

namespace tenter::record {

// Why a step has to run stepwise.
struct Obstacle {
  std::string reason;
  bool expected = false;  // The user asked for it, by a hook or an option.
};

// A captured tensor that is still to be drawn, as [steps, batch, width].
struct Noise {
  using Fill = std::function<void(const at::Tensor&)>;

  int capture;
  int width;
  Fill fill;
};

struct Recording {
  std::optional<Obstacle> obstacle;  // If there is one, the rest is empty.
  graph::Graph graph;
  graph::Slots slots;
  // With their autograd history: work on weights alone has already been done, by LibTorch.
  std::vector<at::Tensor> captured;
  std::vector<Noise> noise;
  std::vector<double> scalars;
  std::vector<double> real_arguments;  // The numbers that went into the work on weights alone.
  std::vector<at::ScalarType> result_dtypes;  // The output's, then the last state's.

  // Covers the graph and the scalars.
  size_t hash() const;
};

// For products in `dtype`. Runs no hook. Throws if the step has side effects or cannot take the
// sequence.
Recording record_step(Cell& cell, const detail::Sequence& sequence, at::ScalarType dtype);

struct Fit {
  std::optional<Obstacle> obstacle;
  int64_t shortfall = 0;  // How many more features the first product that failed would need.
};

// Tries the step on input that may have the wrong width.
Fit try_input(Cell& cell, const detail::Sequence& sequence);

// The reason for a call that has to run the cell's own hooks or global ones, if it has to.
std::optional<Obstacle> hooks_on(const Cell& cell);

// Throws unless two recordings of one step agree.
void check_repeats(const Cell& cell, const Recording& first, const Recording& second);

// Whether a tensor is just numbers at data_ptr(): strided, and with no lazy negation,
// forward gradient or wrapper.
bool is_plain(const at::Tensor& tensor);

}  // namespace tenter::record
