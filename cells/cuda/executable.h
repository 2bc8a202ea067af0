// A program and its compiled variants. Any thread may use it.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <utility>

#include "cells/cuda/loop_layout.h"

namespace tenter::cuda {

class Executable {
 public:
  struct Loaded {
    Kernels* kernels;
    LoopLayout layout;
    std::map<int, int> capacity;  // See LoopLayout::launch.
  };

  // Throws TooLarge.
  explicit Executable(const graph::Graph& graph) : program_(lower(graph)) {}

  const Program& program() const { return program_; }
  // Compiles on first use.
  const Loaded& load(const std::shared_ptr<Device>& device, const Variant& variant);

 private:
  Program program_;
  std::mutex mutex_;
  std::map<std::pair<std::shared_ptr<Device>, Variant>, Loaded> loaded_;
};

// The schedule for all of `programs`: `wanted`, unless that is kAuto. Nothing if it does not fit.
std::optional<Schedule> choose_schedule(std::span<const Program* const> programs, Schedule wanted,
                                        Format product, const Properties& device, int64_t batch);

}  // namespace tenter::cuda
