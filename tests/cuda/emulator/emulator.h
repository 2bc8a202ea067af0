// A GPU made of the host's compiler and fibers. It runs the generated source on CPU tensors,
// through the same launch code as a real one.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <random>
#include <string>
#include <vector>

#include "cells/cuda/device.h"

namespace tenter::testing {

// Small, so that small cells need clusters and several waves.
inline constexpr cuda::Properties kSmallHopper{
    .capability = 90, .multiprocessors = 4, .shared_bytes = 48 << 10, .cooperative = true};

class Emulator final : public cuda::Device {
 public:
  explicit Emulator(const cuda::Properties& properties = kSmallHopper)
      : usable_multiprocessors(properties.multiprocessors), properties_(properties) {}

  const cuda::Properties& properties() const override { return properties_; }
  cuda::Kernels& load(const std::string& source) override;
  void multiply_in_tf32(const cuda::Gemm& gemm) override;
  bool is_capturing() override { return false; }
  void beside_captures(absl::FunctionRef<void()> work) override { work(); }

  size_t sources_loaded() const { return modules_.size(); }

  // Changes each source before it is compiled, to plant a fault.
  std::function<std::string(std::string)> tamper = [](std::string source) { return source; };
  bool checks_kernels = true;  // If not, all pass their first-use check without one.
  bool runs_kernels = true;    // If not, launches are only noted.
  int usable_multiprocessors;
  // The launches of the resident and grid kernels so far.
  std::vector<cuda::LaunchShape> loop_launches;

 private:
  class Module;

  cuda::Properties properties_;
  std::mt19937 random_{1};  // NOLINT(*-random-generator-seed): a test has to repeat.
  std::map<std::string, std::shared_ptr<cuda::Kernels>> modules_;
};

}  // namespace tenter::testing
