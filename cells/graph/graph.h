// One step of a recurrence, forward or backward, as a graph. Free of LibTorch.
//
// A value is a row of `width` numbers for each step and batch row. Rows never mix, except in the
// sinks that sum gradients. A graph refers to memory by slot number and holds no batch size, length
// or run-time scalar, so one graph serves every call that records the same step.
#pragma once

#include <absl/container/inlined_vector.h>

#include <cstdint>
#include <utility>
#include <vector>

namespace tenter::graph {

enum class Op : uint8_t {
  // Sources. `index` is a slot, unless stated.
  kInput,     // [steps, batch, width]
  kConstant,  // [batch, width], the same at every step
  kVector,    // [width]
  kState,     // the state before this step; the slot holds the first one
  kScalar,    // `index` counts the call's scalars
  kLiteral,

  kProduct,  // inputs[0] times weight number `index`, plus inputs[1] if there is one
  kSlice,    // from column `index`
  kDetach,   // the same value, with no gradient
  kCat,
  kBroadcast,  // from width 1
  kRowSum,     // to width 1

  // Sinks, which give no value. They write inputs[0] to slot `index`, unless stated.
  kNext,          // the next value of state inputs[1]; the slot gets the last one
  kStore,         // [steps, batch, width]
  kAddOverSteps,  // adds to [batch, width]
  kAddOverRows,   // adds to [width]
  kAddOuter,      // adds transpose(inputs[0]) * inputs[1] to weight number `index`

#define TENTER_OP(Name, ...) k##Name,
#include "cells/graph/ops.def"
  kCount,
};

constexpr bool is_sink(Op op) { return op >= Op::kNext && op <= Op::kAddOuter; }
constexpr bool is_elementwise(Op op) { return op > Op::kAddOuter; }
constexpr bool is_comparison(Op op) { return op >= Op::kEq && op <= Op::kGe; }
// Whether it only renames columns of its input.
constexpr bool is_alias(Op op) { return op == Op::kSlice || op == Op::kDetach; }

// What a value varies with.
enum class Level : uint8_t {
  kUniform,    // nothing: one row serves the whole call
  kHoisted,    // step or batch row, but not the state, so many steps can be computed at once
  kRecurrent,  // the state
};

using NodeId = int;
inline constexpr NodeId kNoNode = -1;

struct Node {
  Op op{};
  int width = 0;
  absl::InlinedVector<NodeId, 4> inputs;
  int index = 0;
  double literal = 0;
  Level level = Level::kUniform;  // Set by Builder.

  bool operator==(const Node&) const = default;
  template <class Hash>
  friend Hash AbslHashValue(Hash hash, const Node& node) {
    return Hash::combine(std::move(hash), node.op, node.width, node.inputs, node.index,
                         node.literal);
  }
};

// The right operand of a product: bands of rows of one or more matrices, side by side.
struct Weight {
  struct Block {
    int slot;
    int first_row;
    int columns;

    bool operator==(const Block&) const = default;
    template <class Hash>
    friend Hash AbslHashValue(Hash hash, const Block& block) {
      return Hash::combine(std::move(hash), block.slot, block.first_row, block.columns);
    }
  };

  int rows = 0;
  std::vector<Block> blocks;
  bool transposed = false;

  int columns() const {
    int total = 0;
    for (const Block& block : blocks) total += block.columns;
    return total;
  }
  int width_in() const { return transposed ? columns() : rows; }
  int width_out() const { return transposed ? rows : columns(); }

  bool operator==(const Weight&) const = default;
  template <class Hash>
  friend Hash AbslHashValue(Hash hash, const Weight& weight) {
    return Hash::combine(std::move(hash), weight.rows, weight.blocks, weight.transposed);
  }
};

struct Graph {
  std::vector<Node> nodes;  // Inputs come before their users.
  std::vector<Weight> weights;

  NodeId size() const { return static_cast<NodeId>(nodes.size()); }
  const Node& operator[](NodeId id) const { return nodes[id]; }

  bool operator==(const Graph&) const = default;
  template <class Hash>
  friend Hash AbslHashValue(Hash hash, const Graph& graph) {
    return Hash::combine(std::move(hash), graph.nodes, graph.weights);
  }
};

// How a call numbers its memory: results, arguments, the gradients of both, then saved values.
struct Slots {
  int states = 0;
  int captured = 0;  // Tensors that the step reads besides its arguments: mostly parameters.

  static constexpr int output() { return 0; }
  static constexpr int last_state(int state) { return 1 + state; }
  int results() const { return 1 + states; }

  int input() const { return results(); }
  int first_state(int state) const { return input() + 1 + state; }
  int capture(int index) const { return first_state(states) + index; }
  int end_of_arguments() const { return capture(captured); }

  int gradient(int slot) const { return end_of_arguments() + slot; }
  int valid() const { return 2 * end_of_arguments(); }  // [steps, batch, 1]: 0 in the padding.
  int saved(int index) const { return valid() + 1 + index; }

  bool operator==(const Slots&) const = default;
};

}  // namespace tenter::graph
