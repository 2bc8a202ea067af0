#pragma once

#include <cstdint>
#include <limits>
#include <vector>

namespace tenter::passes {

class FlowNetwork {
 public:
  static constexpr int64_t kUnlimited = std::numeric_limits<int64_t>::max() / 2;

  explicit FlowNetwork(int vertices) : edges_at_(vertices) {}

  void connect(int from, int to, int64_t capacity);

  // The vertices on the sink's side of the minimum cut that lies nearest to the sink.
  std::vector<bool> min_cut(int source, int sink) &&;

 private:
  // Edges come in pairs: number e ^ 1 is the reverse of number e.
  struct Edge {
    int to;
    int64_t spare;
  };

  // In edges that have capacity to spare.
  std::vector<int> distances_to(int sink) const;
  void fill_downhill_paths(int source, int sink, const std::vector<int>& distances);

  std::vector<Edge> edges_;
  std::vector<std::vector<int>> edges_at_;
};

}  // namespace tenter::passes
