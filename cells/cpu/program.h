// A graph lowered for the CPU: instructions on columns of a few scratch matrices. It does not
// depend on dtype, instruction set, batch size or length.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "cells/ir/arithmetic.h"
#include "cells/passes/phases.h"

namespace tenter::cpu {

// Values start on a multiple of this many elements and are padded to one. It is a whole number of
// vectors on every instruction set, so kernels have no remainder loops. Padding holds garbage.
inline constexpr int kColumnAlignment = 16;

using ir::divide_up;
using ir::round_up;

// A scratch matrix, named for the rows that it has.
enum class Scope : uint8_t {
  kUniform,  // one
  kTile,     // a few, sized for the L1 cache: values that never leave a row-wise program
  kStep,     // one step's: values that never leave the loop
  kChunk,    // those of a chunk of steps, and of one step more
  kNext,     // kChunk, one step on: writing here sets the next state
};
inline constexpr size_t kScopes = 5;

struct Place {
  Scope scope = Scope::kUniform;
  // A broadcast that only element-wise operations read may be stored as a single vector.
  bool splat = false;
  int column = 0;
};

// What a node's Op means here, with one addition: kCat copies one piece, exactly.
struct Instruction {
  ir::Op op{};
  bool reads_splat = false;
  int width = 0;
  int inputs = 0;
  Place out;
  std::array<Place, 3> in;
  int index = 0;
  double literal = 0;
};

struct Stage {
  bool row_wise;
  std::vector<Instruction> instructions;  // Just one, unless row-wise.
};

struct StateColumns {
  int column;
  int width;
  int first_slot;
  int last_slot;
};

struct Program {
  std::array<std::vector<Stage>, passes::kPhases> phases;
  std::array<int64_t, kScopes> columns{};
  std::vector<StateColumns> states;
  // Products index `weights`. kAddOuter and kAddOverRows index `sums`; the latter's has one row.
  std::vector<ir::Weight> weights;
  std::vector<ir::Weight> sums;

  const std::vector<Stage>& stages(passes::Phase phase) const {
    return phases[static_cast<size_t>(phase)];
  }
  int64_t width(Scope scope) const { return columns[static_cast<size_t>(scope)]; }
};

Program lower(const ir::Graph& pass);

}  // namespace tenter::cpu
