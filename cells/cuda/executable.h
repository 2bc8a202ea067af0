// A program and its compiled variants. Any thread may use it.
#pragma once

#include <tenter/export.h>

#include <map>
#include <memory>
#include <mutex>
#include <utility>
#include <variant>

#include "cells/cuda/loop_layout.h"

namespace tenter::cuda {

// One variant on one device.
struct Loaded {
  Kernels* kernels;
  Variant variant;
  LoopLayout layout;
  std::map<int, int> capacity;  // See LoopLayout::launch. Empty unless the loop is one kernel.
};

class Executable {
 public:
  // Throws TooLarge.
  explicit Executable(ir::Graph graph) : graph_(std::move(graph)), program_(lower(graph_)) {}

  const ir::Graph& graph() const { return graph_; }
  const Program& program() const { return program_; }

  // Compiles and checks on first use. Throws Unavailable unless the kernels have passed.
  std::shared_ptr<const Loaded> load(const std::shared_ptr<Device>& device, const Variant& variant,
                                     absl::FunctionRef<Trial(const Loaded&)> make_trial);
  // Makes every later load() of these kernels throw this.
  void retire(const std::shared_ptr<Device>& device, const Variant& variant,
              const Unavailable& reason);

 private:
  std::shared_ptr<const Loaded> compile(Device& device, const Variant& variant) const;

  ir::Graph graph_;
  Program program_;
  std::mutex mutex_;
  std::map<std::pair<std::shared_ptr<Device>, Variant>,
           std::variant<std::shared_ptr<const Loaded>, Unavailable>>
      loaded_;
};

// The schedule for all of `programs`: `wanted`, unless that is kAuto. Nothing if it does not fit.
TENTER_API std::optional<Schedule> choose_schedule(std::span<const Program* const> programs,
                                                   Schedule wanted, Format product,
                                                   const Properties& device, int64_t batch);

}  // namespace tenter::cuda
