// The loop form of a pass, from which each back end makes its code. Free of LibTorch.
//
// Views are gone: each has become the strides of a load. What is left is a list of loop nests, each
// of which gives one row-major value for each step and batch row. A back end decides which of those
// values it stores, and where.
#pragma once

#include <absl/container/inlined_vector.h>
#include <absl/functional/function_ref.h>
#include <tenter/export.h>

#include <string>
#include <vector>

#include "cells/ir/graph.h"
#include "cells/passes/phases.h"

namespace tenter::loops {

using NestId = int;
using Ints = absl::InlinedVector<int, 4>;
using passes::Phase;

// Reads column `offset + sum(position along an axis * its stride)` of an earlier nest's value.
struct Load {
  NestId from = 0;
  int offset = 0;
  int width = 0;  // How many reads that makes for a row.
  // One for each of the nest's axes. Empty if it has none: then the columns are neighbours.
  Ints strides;
};

// `op` means what it does in the graph, with one load for each input. But kView is a plain copy of
// its load, and a kSum with two loads sums their product. No nest is a kDetach or a kCustom.
struct Nest {
  ir::Op op{};
  int width = 0;
  // The sizes of the loops, outermost first. Element-wise operations, kView, kSum and kMax have at
  // least one, and nothing else has any.
  Ints axes;
  // With kSum and kMax, these neighbours among the axes are reduced. The others are parallel.
  int first_reduced = 0;
  int end_reduced = 0;
  absl::InlinedVector<Load, 3> loads;

  // As in ir::Node.
  int index = 0;
  double literal = 0;
  ir::Along along;
  ir::Level level = ir::Level::kUniform;

  Phase phase = Phase::kSetup;
};

inline bool is_reduction(const Nest& nest) {
  return nest.op == ir::Op::kSum || nest.op == ir::Op::kMax;
}

struct Form {
  std::vector<Nest> nests;  // Each reads only earlier ones.
  std::vector<ir::Weight> weights;

  NestId size() const { return static_cast<NestId>(nests.size()); }
  const Nest& operator[](NestId id) const { return nests[id]; }
};

// Whether a back end would do the loads of this nest, which is not a copy, as they are. For each
// that it would not, the nest reads neighbouring columns of a copy instead. `from` gives the value.
using TakesLoad = absl::FunctionRef<bool(const Nest& nest, const Load& load, const Nest& from)>;

// `graph` has been through passes::keep_only_values().
TENTER_API Form make_form(const ir::Graph& graph, TakesLoad takes_load);

// A line for each nest, phase by phase.
TENTER_API std::string print(const Form& form);

}  // namespace tenter::loops
