#include "cells/graph/min_cut.h"

#include <algorithm>

namespace tenter::graph {

void FlowNetwork::connect(int from, int to, int64_t capacity) {
  edges_at_[from].push_back(static_cast<int>(edges_.size()));
  edges_.push_back({to, capacity});
  edges_at_[to].push_back(static_cast<int>(edges_.size()));
  edges_.push_back({from, 0});
}

// Shortest augmenting paths, searched backwards from the sink. The search that fails is the cut.
std::vector<bool> FlowNetwork::min_cut(int source, int sink) && {
  std::vector<int> edge_to_sink(edges_at_.size());
  while (true) {
    std::vector<bool> reaches_sink(edges_at_.size());
    std::vector<int> queue{sink};
    reaches_sink[sink] = true;
    for (size_t next = 0; next < queue.size() && !reaches_sink[source]; ++next) {
      for (const int edge : edges_at_[queue[next]]) {
        const int from = edges_[edge].to;
        if (reaches_sink[from] || edges_[edge ^ 1].spare == 0) continue;
        reaches_sink[from] = true;
        edge_to_sink[from] = edge ^ 1;
        queue.push_back(from);
      }
    }
    if (!reaches_sink[source]) return reaches_sink;

    int64_t flow = kUnlimited;
    for (int at = source; at != sink; at = edges_[edge_to_sink[at]].to) {
      flow = std::min(flow, edges_[edge_to_sink[at]].spare);
    }
    for (int at = source; at != sink; at = edges_[edge_to_sink[at]].to) {
      edges_[edge_to_sink[at]].spare -= flow;
      edges_[edge_to_sink[at] ^ 1].spare += flow;
    }
  }
}

}  // namespace tenter::graph
