// Builds graphs. Equal values are built once, and views and concatenations cancel where they can.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/functional/function_ref.h>
#include <tenter/export.h>

#include <initializer_list>
#include <span>
#include <vector>

#include "cells/ir/graph.h"

namespace tenter::ir {

class Builder;

// A value under construction, so that equations read as equations. Empty by default.
struct Expr {
  Builder* builder = nullptr;
  NodeId id = kNoNode;

  explicit operator bool() const { return builder != nullptr; }
  // Valid until the next node is built.
  const Node& node() const;
  int width() const { return node().width; }
};

class TENTER_API Builder {
 public:
  Builder() = default;
  // Continues `graph`, whose nodes keep their numbers.
  explicit Builder(Graph graph);

  Expr source(Op op, int width, int index);
  Expr literal(double value);
  Expr elementwise(Op op, std::initializer_list<Expr> inputs);
  Expr product(Expr rows, const Weight& weight, Expr addend = {});
  Expr iota(int width);
  Expr view(Expr value, const IndexMap& map);
  // NOLINTNEXTLINE(misc-no-recursion): as view().
  Expr slice(Expr value, int first, int width) { return view(value, {first, {{width, 1}}}); }
  // From width 1, unless it has that width already.
  Expr broadcast(Expr value, int width);
  Expr cat(std::span<const Expr> pieces, int blocks = 1);
  // kSum or kMax.
  Expr reduce(Op op, Expr value, Along along);
  Expr sum(Expr value, Along along) { return reduce(Op::kSum, value, along); }
  Expr cumulate(Expr terms, Expr factors, Along along);
  Expr gather(Expr source, Expr index, Along along);
  Expr scatter(Expr values, Expr index, Along along, int width);
  Expr detach(Expr value);
  // See CustomBackward for the inputs.
  Expr custom(std::span<const Expr> inputs, CustomBackward backward);
  // For a kCustom node whose backward was not yet known.
  CustomBackward& backward_of(Expr custom) { return graph_.backwards[custom.node().index]; }
  void sink(Op op, std::initializer_list<Expr> inputs, int index, Along along = {});
  // Any node whose inputs and weight are this builder's.
  Expr emit(Node node);

  // A copy of a node of `graph` on other inputs.
  Expr copy(const Graph& graph, NodeId id, absl::FunctionRef<NodeId(NodeId)> new_input);

  int intern(const Weight& weight);
  Expr operator[](NodeId id) { return {this, id}; }
  const Graph& graph() const { return graph_; }
  Graph release() && { return std::move(graph_); }
  void reserve(int nodes) {
    graph_.nodes.reserve(nodes);
    known_.reserve(nodes);
  }

 private:
  Expr append(Node node);
  Expr view_of_cat(const Node& cat, const IndexMap& map);

  Graph graph_;
  absl::flat_hash_map<Node, NodeId> known_;
  absl::flat_hash_map<Weight, int> known_weights_;
};

inline const Node& Expr::node() const { return builder->graph()[id]; }

#define TENTER_OP(Name, arity, ...)                                   \
  template <std::same_as<Expr>... Rest>                               \
    requires(1 + sizeof...(Rest) == (arity))                          \
  Expr Name(Expr first, Rest... rest) {                               \
    return first.builder->elementwise(Op::k##Name, {first, rest...}); \
  }
#include "cells/ir/ops.def"

inline Expr operator+(Expr a, Expr b) { return Add(a, b); }
inline Expr operator-(Expr a, Expr b) { return Sub(a, b); }
inline Expr operator*(Expr a, Expr b) { return Mul(a, b); }
inline Expr operator/(Expr a, Expr b) { return Div(a, b); }

// For each node, how many times the sinks and the nodes that they need use it. A sink counts as
// used.
std::vector<int> count_uses(const Graph& graph);

// Copies what the sinks need into a new graph, uniform nodes first and recurrent ones last. Every
// pass goes through here, and its result is verified.
class Rewriter {
 public:
  // Returns what replaces a node, or nothing to copy it.
  using Rule = absl::FunctionRef<Expr(Rewriter&, NodeId)>;
  static Graph run(const Graph& graph, Rule rule);

  Builder& builder() { return builder_; }
  // The new form of an old node that has already been visited.
  Expr operator[](NodeId old) { return builder_[new_ids_[old]]; }

 private:
  Builder builder_;
  std::vector<NodeId> new_ids_;
};

// Drops what no sink needs.
TENTER_API Graph prune(const Graph& graph);

}  // namespace tenter::ir
