// A card that compiles what it is given with NVRTC, and runs nothing.
#pragma once

#include <gmock/gmock.h>

#include <regex>
#include <string>
#include <vector>

#include "cells/cuda/device.h"
#include "cells/cuda/driver/compiler.h"

namespace tenter::testing {

class CompilingCard final : public cuda::Device, cuda::Kernels {
 public:
  explicit CompilingCard(const cuda::Properties& properties) : properties_(properties) {}

  const cuda::Properties& properties() const override { return properties_; }
  cuda::Kernels& load(const std::string& source) override {
    const cuda::Compiled compiled = cuda::compile(source, properties_.capability);
    EXPECT_THAT(compiled.image, ::testing::StartsWith("\177ELF"));
    EXPECT_THAT(compiled.log, ::testing::Not(::testing::HasSubstr("warning")));
    const std::regex spill("(\\d+) bytes spill stores");
    std::sregex_iterator match(compiled.log.begin(), compiled.log.end(), spill);
    EXPECT_NE(match, std::sregex_iterator()) << compiled.log;
    for (; match != std::sregex_iterator(); ++match) spilled += std::stoi((*match)[1]);
    images.push_back(compiled.image);
    return *this;
  }
  void multiply_in_tf32(const cuda::Gemm&) override { FAIL(); }
  bool is_capturing() override { return false; }
  void beside_captures(absl::FunctionRef<void()> work) override { work(); }

  void launch(const std::string&, const cuda::LaunchShape&, std::span<const std::byte>) override {
    FAIL();
  }
  int capacity(const std::string&, const cuda::LaunchShape&) override {
    return properties_.multiprocessors;
  }
  cuda::Fault check(absl::FunctionRef<cuda::Trial()>) override { return std::nullopt; }

  std::vector<std::string> images;
  int spilled = 0;  // In bytes.

 private:
  cuda::Properties properties_;
};

}  // namespace tenter::testing
