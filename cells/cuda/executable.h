// A program and its compiled variants. Any thread may use it.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <tuple>
#include <utility>
#include <variant>

#include "cells/cuda/loop_kernel.h"

namespace tenter::cuda {

// One variant on one device.
struct Loaded {
  Kernels* kernels;
  Variant variant;
  std::shared_ptr<const LoopKernel> loop;  // Null unless the loop is one kernel.
  Capacity capacity;

  std::optional<LoopLaunch> launch(int64_t batch) const {
    return loop ? loop->launch(batch, capacity) : std::nullopt;
  }
};

class Executable {
 public:
  // Throws TooLarge.
  explicit Executable(ir::Graph graph) : graph_(std::move(graph)), program_(lower(graph_)) {}

  const ir::Graph& graph() const { return graph_; }
  const Program& program() const { return program_; }

  // As make_loop_kernel(), which searches for too long to be asked at each call.
  std::shared_ptr<const LoopKernel> loop_kernel(Schedule schedule, Format product,
                                                const Properties& device) const;

  // Compiles and checks on first use. Throws Unavailable unless the kernels have passed.
  std::shared_ptr<const Loaded> load(const std::shared_ptr<Device>& device, const Variant& variant,
                                     absl::FunctionRef<Trial(const Loaded&)> make_trial);
  // Makes every later load() of these kernels throw this.
  void retire(const std::shared_ptr<Device>& device, const Variant& variant,
              const Unavailable& reason);
  // What `time` has answered for these kernels and about this batch. Nothing if it would have to be
  // asked inside a capture.
  std::optional<Schedule> quickest(const std::shared_ptr<Device>& device, const Variant& variant,
                                   int64_t batch, absl::FunctionRef<Schedule()> time);

 private:
  std::shared_ptr<const Loaded> compile(Device& device, const Variant& variant) const;

  ir::Graph graph_;
  Program program_;
  mutable std::mutex kernels_mutex_;
  mutable std::map<std::tuple<Schedule, Format, Properties>, std::shared_ptr<const LoopKernel>>
      loop_kernels_;
  std::mutex mutex_;
  std::map<std::pair<std::shared_ptr<Device>, Variant>,
           std::variant<std::shared_ptr<const Loaded>, Unavailable>>
      loaded_;
  std::map<std::tuple<std::shared_ptr<Device>, Variant, uint64_t>, Schedule> quickest_;
};

}  // namespace tenter::cuda
