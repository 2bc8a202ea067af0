// One step of a recurrence, forward or backward, as a graph. Free of LibTorch.
//
// A value is a row of `width` numbers for each step and batch row: a tensor's elements in row-major
// order. So a reshape is no node, and each node that cares for axes names those that it needs. Rows
// never mix, except in the sinks that sum gradients. A graph refers to memory by the slots of a
// Signature, and holds no batch size, length or run-time scalar, so one graph serves every call
// that records the same step.
#pragma once

#include <absl/container/inlined_vector.h>

#include <cstdint>
#include <utility>
#include <vector>

#include "cells/ir/index_map.h"
#include "cells/ir/op.h"

namespace tenter::ir {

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
  IndexMap map;
  Along along;
  Level level = Level::kUniform;  // Set by Builder.

  bool operator==(const Node&) const = default;
  template <class Hash>
  friend Hash AbslHashValue(Hash hash, const Node& node) {
    return Hash::combine(std::move(hash), node.op, node.width, node.inputs, node.index,
                         node.literal, node.map, node.along);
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

struct CustomBackward;

// NOLINTBEGIN(misc-no-recursion): a backward has no backwards.
struct Graph {
  std::vector<Node> nodes;  // Inputs come before their users.
  std::vector<Weight> weights;
  std::vector<CustomBackward> backwards;

  NodeId size() const { return static_cast<NodeId>(nodes.size()); }
  const Node& operator[](NodeId id) const { return nodes[id]; }

  bool operator==(const Graph&) const;
  template <class Hash>
  friend Hash AbslHashValue(Hash hash, const Graph& graph) {
    return Hash::combine(std::move(hash), graph.nodes, graph.weights);
  }
};

// The gradient of a kCustom node, as a custom autograd::Function or a backward hook gives it. The
// node's inputs are its value, then the arguments that require a gradient, then what else its
// backward reads or gives a gradient to.
struct CustomBackward {
  static constexpr int kOutputGradient = -3;  // What the output of the same `call` has passed on.
  static constexpr int kGradient = -2;
  static constexpr int kResult = -1;

  enum class Kind : uint8_t { kFunction, kHookAtInput, kHookAtOutput };

  int arguments = 0;
  // The index of a kInput is one of the three above, or that of one of the node's inputs. The index
  // of a kStore is that of the input whose gradient it gets.
  Graph graph;
  Kind kind = Kind::kFunction;
  int call = 0;  // Of a hook: the same for all the tensors of one call of a module.

  bool operator==(const CustomBackward&) const = default;
};

inline bool Graph::operator==(const Graph&) const = default;

// NOLINTEND(misc-no-recursion)

}  // namespace tenter::ir
