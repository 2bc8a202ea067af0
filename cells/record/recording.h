// Turns a cell's step into a graph by calling it on tensors that hold no data.
#pragma once

#include <tenter/cell.h>

#include <optional>
#include <string>
#include <vector>

#include "cells/graph/graph.h"

namespace tenter::record {

// Why a step has to run stepwise.
struct Obstacle {
  std::string reason;
  bool expected = false;  // The user asked for it, by a hook or an option.
};

struct Recording {
  std::optional<Obstacle> obstacle;  // If there is one, the rest is empty.
  graph::Graph graph;
  graph::Slots slots;
  // With their autograd history: work on weights alone has already been done, by LibTorch.
  std::vector<at::Tensor> captured;
  std::vector<double> scalars;

  // Covers the graph and the scalars.
  size_t hash() const;
};

// `x` is a whole sequence. Runs no hook. Throws if the step has side effects or cannot take `x`.
Recording record_step(Cell& cell, const at::Tensor& x, const State& state);

// Throws unless two recordings of one step agree.
void check_repeats(const Cell& cell, const Recording& first, const Recording& second);

// Whether a tensor is just numbers at data_ptr(): on the CPU, strided, and with no lazy negation,
// forward gradient or wrapper.
bool is_plain(const at::Tensor& tensor);

}  // namespace tenter::record
