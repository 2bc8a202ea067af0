#include "cells/cuda/row_program.h"

#include <algorithm>
#include <map>
#include <set>
#include <string>

#include "cells/cuda/kernels/arguments.h"

namespace tenter::cuda {
namespace {

using ir::Node;
using ir::NodeId;
using ir::Op;

// NVRTC needs many seconds for this many; a layer-norm LSTM's backward has about 500.
constexpr size_t kMaxValues = 20'000;
// Gates side by side are cut apart, so that one thread has all gates of a unit.
constexpr int kMaxGates = 8;

// Columns of a node that lie within one piece of every cat below it.
struct Piece {
  NodeId node;
  int first;
  int width;
  int access;
};

using Demand = std::pair<NodeId, Column>;

class Expander {
 public:
  explicit Expander(const ir::Graph& graph) : graph_(graph), cuts_(graph.size()) {}

  RowProgram run() && {
    RowProgram program;
    std::vector<Piece> stores;
    std::vector<std::vector<Piece>> terms;      // By round.
    std::vector<size_t> rounds(graph_.size());  // How many each node waits for.
    for (NodeId id = 0; id < graph_.size(); ++id) {
      const Node& node = graph_[id];
      find_cuts(id);
      for (const NodeId input : node.inputs) rounds[id] = std::max(rounds[id], rounds[input]);
      if (node.op == Op::kStore) cut(node.inputs[0], node.index, stores);
      if (node.op != Op::kRowSum) continue;
      const size_t round = rounds[id]++;
      terms.resize(std::max(terms.size(), rounds[id]));
      program.sums.resize(terms.size());
      program.sums[round].numbers.push_back(id);
      cut(node.inputs[0], id, terms[round]);
    }
    for (size_t round = 0; round < terms.size(); ++round) {
      program.sums[round].loops = loops_over(terms[round]);
    }
    program.loops = loops_over(stores);
    return program;
  }

 private:
  void count(size_t values) {
    values_ += values;
    if (values_ > kMaxValues) {
      throw TooLarge("a kernel would compute more than " + std::to_string(kMaxValues) + " values");
    }
  }

  void find_cuts(NodeId id) {
    const Node& node = graph_[id];
    if (node.op == Op::kRowSum || is_sink(node.op)) return;
    int shift = node.op == Op::kSlice ? -node.index : 0;
    const auto add = [&](int column) {
      if (column > 0 && column < node.width) cuts_[id].insert(column);
    };
    for (const NodeId input : node.inputs) {
      for (const int column : cuts_[input]) add(column + shift);
      if (node.op == Op::kCat) add(shift += graph_[input].width);
    }
    count(cuts_[id].size());
  }

  void cut(NodeId id, int access, std::vector<Piece>& pieces) const {
    int first = 0;
    for (const int end : cuts_[id]) {
      pieces.push_back({id, first, end - first, access});
      first = end;
    }
    pieces.push_back({id, first, graph_[id].width - first, access});
  }

  std::vector<ColumnLoop> loops_over(std::vector<Piece> pieces) {
    std::ranges::stable_sort(pieces, {}, &Piece::width);
    std::map<int, std::vector<Piece>> by_width;
    for (const Piece& piece : pieces) {
      const auto divisor = std::ranges::find_if(by_width, [&](const auto& group) {
        return piece.width % group.first == 0 && piece.width / group.first <= kMaxGates;
      });
      const int width = divisor == by_width.end() ? piece.width : divisor->first;
      for (int first = piece.first; first < piece.first + piece.width; first += width) {
        by_width[width].push_back({piece.node, first, width, piece.access});
      }
    }
    std::vector<ColumnLoop> loops;
    loops.reserve(by_width.size());
    for (const auto& [width, group] : by_width) loops.push_back(loop_over(width, group));
    return loops;
  }

  // Looks through the nodes that only rename columns.
  Demand resolve(NodeId id, Column column) const {
    for (;;) {
      const Node& node = graph_[id];
      if (is_alias(node.op)) {
        column.first += node.index;
        id = node.inputs[0];
      } else if (node.op == Op::kBroadcast) {
        column = {0, false};
        id = node.inputs[0];
      } else if (node.op == Op::kCat) {
        for (const NodeId piece : node.inputs) {
          id = piece;
          if (column.first < graph_[piece].width) break;
          column.first -= graph_[piece].width;
        }
      } else {
        return {id, column};
      }
    }
  }

  std::vector<Demand> inputs_of(const Demand& demand) const {
    std::vector<Demand> inputs;
    if (!is_elementwise(graph_[demand.first].op)) return inputs;
    for (const NodeId input : graph_[demand.first].inputs) {
      inputs.push_back(resolve(input, demand.second));
    }
    return inputs;
  }

  ColumnLoop loop_over(int width, const std::vector<Piece>& pieces) {
    std::map<Demand, int> numbers;
    for (const Piece& piece : pieces) numbers[resolve(piece.node, {piece.first})];
    // A node's inputs sort before it, so this meets what it adds.
    for (auto demand = numbers.end(); demand != numbers.begin();) {
      count(1);
      for (const Demand& input : inputs_of((--demand)->first)) numbers[input];
    }

    ColumnLoop loop{.width = width};
    for (auto& [demand, number] : numbers) {
      const Node& node = graph_[demand.first];
      Value value{.op = node.op,
                  .index = node.op == Op::kRowSum ? demand.first : node.index,
                  .literal = node.literal,
                  .column = demand.second};
      for (const Demand& input : inputs_of(demand)) value.inputs.push_back(numbers.at(input));
      number = static_cast<int>(loop.values.size());
      loop.values.push_back(std::move(value));
    }
    for (const Piece& piece : pieces) {
      loop.writes.push_back(
          {numbers.at(resolve(piece.node, {piece.first})), piece.access, piece.first});
    }
    return loop;
  }

  const ir::Graph& graph_;
  std::vector<std::set<int>> cuts_;
  size_t values_ = 0;
};

}  // namespace

int RowProgram::parallel_width() const {
  if (empty()) return 0;
  return sums.empty() ? loops.back().width : kWarpSize;
}

RowProgram expand(const ir::Graph& graph) { return Expander(graph).run(); }

}  // namespace tenter::cuda
