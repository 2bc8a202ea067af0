#include "cells/record/same_work.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <bit>

#include "cells/cuda/target.h"
#include "cells/record/symbolic_tensor.h"

namespace tenter::record {

bool compute_the_same(const ir::Graph& first, ir::Graph second, const Recording& recording) {
  if (first.size() != second.size() || first.weights.size() != second.weights.size()) return false;
  const Unrecorded unrecorded;
  const auto is_same_tensor = [&](int slot, int other) {
    const at::Tensor& a = recording.captured[slot];
    const at::Tensor& b = recording.captured[other];
    // A capture allows no look at them, but the call before it has had one.
    return recording.signature[slot] == recording.signature[other] &&
           (a.is_same(b) || cuda::is_capturing(a.device()) || a.equal(b));
  };
  for (ir::NodeId id = 0; id < first.size(); ++id) {
    ir::Node& node = second.nodes[id];
    const int index = first[id].index;
    if (node.op != first[id].op) return false;
    const bool is_number = node.op == ir::Op::kScalar;
    const bool is_tensor = node.op == ir::Op::kVector || node.op == ir::Op::kConstant;
    if ((is_number && std::bit_cast<uint64_t>(recording.scalars[index]) ==
                          std::bit_cast<uint64_t>(recording.scalars[node.index])) ||
        (is_tensor && is_same_tensor(index, node.index))) {
      node.index = index;
    }
  }
  for (size_t i = 0; i < first.weights.size(); ++i) {
    int& slot = second.weights[i].blocks[0].slot;
    const int other = first.weights[i].blocks[0].slot;
    if (is_same_tensor(slot, other)) slot = other;
  }
  return first == second;
}

ir::Graph work_behind(ir::Expr value, ir::NodeId first_node) {
  const ir::Graph& step = value.builder->graph();
  ir::Builder builder;
  absl::flat_hash_map<ir::NodeId, ir::NodeId> copies;
  const auto is_copied = [&](ir::NodeId id) { return copies.contains(id); };
  for (std::vector pending{value.id}; !pending.empty();) {
    const ir::NodeId id = pending.back();
    const ir::Node& node = step[id];
    const auto* const missing = std::ranges::find_if_not(node.inputs, is_copied);
    if (id >= first_node && missing != node.inputs.end()) {
      pending.push_back(*missing);
      continue;
    }
    const ir::Expr copy =
        id < first_node ? builder.source(ir::Op::kInput, node.width, id)
                        : builder.copy(step, id, [&](ir::NodeId input) { return copies[input]; });
    copies[id] = copy.id;
    pending.pop_back();
  }
  builder.sink(ir::Op::kStore, {builder[copies[value.id]]}, 0);
  return builder.graph();
}

}  // namespace tenter::record
