// A forward or backward graph, and its programs. Each is built on first use, by any thread.
#pragma once

#include <mutex>
#include <optional>
#include <utility>

#include "cells/cpu/programs.h"
#include "cells/cuda/executable.h"
#include "cells/passes/simplify.h"

namespace tenter::runtime {

class Pass {
 public:
  Pass(ir::Graph graph, const ir::Signature& signature, std::atomic<size_t>& bytes)
      : graph_(std::move(graph)), valid_slot_(signature.valid()), cpu_(graph_, &bytes) {}

  const ir::Graph& graph() const { return graph_; }

  cpu::Programs& on_cpu() const { return cpu_; }

  // The CPU leaves padded rows out. A GPU has threads to spare, and masks them. Throws TooLarge.
  cuda::Executable& on_gpu(bool padded) const {
    const std::scoped_lock lock(mutex_);
    std::optional<cuda::Executable>& gpu = padded ? padded_gpu_ : gpu_;
    return gpu ? *gpu : gpu.emplace(padded ? passes::skip_padding(graph_, valid_slot_) : graph_);
  }

 private:
  ir::Graph graph_;
  int valid_slot_;
  mutable std::mutex mutex_;
  mutable cpu::Programs cpu_;
  mutable std::optional<cuda::Executable> gpu_, padded_gpu_;
};

}  // namespace tenter::runtime
