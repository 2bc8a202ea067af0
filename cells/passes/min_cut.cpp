#include "cells/passes/min_cut.h"

#include <algorithm>

namespace tenter::passes {
namespace {
constexpr int kUnreached = -1;
}  // namespace

void FlowNetwork::connect(int from, int to, int64_t capacity) {
  edges_at_[from].push_back(static_cast<int>(edges_.size()));
  edges_.push_back({to, capacity});
  edges_at_[to].push_back(static_cast<int>(edges_.size()));
  edges_.push_back({from, 0});
}

std::vector<int> FlowNetwork::distances_to(int sink) const {
  std::vector<int> distances(edges_at_.size(), kUnreached);
  std::vector<int> queue{sink};
  distances[sink] = 0;
  for (size_t next = 0; next < queue.size(); ++next) {
    for (const int edge : edges_at_[queue[next]]) {
      const int from = edges_[edge].to;
      if (distances[from] != kUnreached || edges_[edge ^ 1].spare == 0) continue;
      distances[from] = distances[queue[next]] + 1;
      queue.push_back(from);
    }
  }
  return distances;
}

// An edge that has led nowhere is not tried again, so all the paths together cost about one search.
void FlowNetwork::fill_downhill_paths(int source, int sink, const std::vector<int>& distances) {
  std::vector<size_t> tried(edges_at_.size());
  std::vector<int> path;
  while (true) {
    const int at = path.empty() ? source : edges_[path.back()].to;
    if (at == sink) {
      int64_t flow = kUnlimited;
      for (const int edge : path) flow = std::min(flow, edges_[edge].spare);
      for (const int edge : path) {
        edges_[edge].spare -= flow;
        edges_[edge ^ 1].spare += flow;
      }
      path.clear();
    } else if (tried[at] < edges_at_[at].size()) {
      const int edge = edges_at_[at][tried[at]];
      const int next = distances[edges_[edge].to];
      const bool downhill = next != kUnreached && (at == source || next == distances[at] - 1);
      if (downhill && edges_[edge].spare > 0 && edges_[edge].to != source) {
        path.push_back(edge);
      } else {
        ++tried[at];
      }
    } else if (path.empty()) {
      return;
    } else {
      ++tried[edges_[path.back() ^ 1].to];
      path.pop_back();
    }
  }
}

// Dinic's algorithm, but paths of every length leave the source in each round. The search from the
// sink that no longer finds the source is the cut.
std::vector<bool> FlowNetwork::min_cut(int source, int sink) && {
  std::vector<int> distances = distances_to(sink);
  for (; distances[source] != kUnreached; distances = distances_to(sink)) {
    fill_downhill_paths(source, sink, distances);
  }
  std::vector<bool> reaches_sink(distances.size());
  for (size_t i = 0; i < distances.size(); ++i) reaches_sink[i] = distances[i] != kUnreached;
  return reaches_sink;
}

}  // namespace tenter::passes
