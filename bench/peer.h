// Inference in another library. A peer's file is built only where that library is found.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "bench/shapes.h"

namespace tenter::bench {

struct Problem {
  bool is_lstm;  // Else a GRU.
  Shape shape;
  int64_t block;  // The steps of one call. If fewer than all, the state is carried over.
  int threads;
  // As LibTorch lays them out.
  std::span<const float> weight_ih, weight_hh, bias_ih, bias_hh;
  std::span<float> x, y;
};

struct Peer {
  const char* name;
  // Sets up once, and returns what fills y. Only x and y outlive the call.
  std::function<void()> (*prepare)(const Problem&);
};

// What each peer's plug-in defines.
extern "C" const Peer tenter_peer;

const std::vector<Peer>& peers();

inline std::vector<float> reorder_gates(std::span<const float> values,
                                        const std::vector<int>& order) {
  const size_t size = values.size() / order.size();
  std::vector<float> reordered;
  for (const int gate : order) {
    const auto part = values.subspan(gate * size, size);
    reordered.insert(reordered.end(), part.begin(), part.end());
  }
  return reordered;
}

}  // namespace tenter::bench
