// The loop of a step without products. Threads own channels, and no block waits for another.
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include <algorithm>

#include "cells/cuda/kernels/arguments.h"
#include "cells/cuda/loop_kernel.h"
#include "cells/cuda/thread_source.h"
#include "cells/ir/arithmetic.h"

namespace tenter::cuda {
namespace {

// Small, so that a small state still reaches all multiprocessors.
constexpr int kBlockThreads = 2 * kWarpSize;
// Each step that is loaded ahead costs registers, and a copy of the step's code. The first-use
// check has to have more steps than this.
constexpr int kMaxAhead = 4;
constexpr int kRegistersAhead = 48;
constexpr int kValuesAhead = 400;

constexpr int64_t kCyclesPerValue = 3;
constexpr int64_t kSchedulers = 4;

class ChannelKernel final : public LoopKernel {
 public:
  ChannelKernel(const Program& program, Format product, const Properties& device)
      : program_(program), real_bytes_(bytes_of(real_format(product))), device_(device) {}

  int threads() const override { return kBlockThreads; }

  std::string source() const override {
    std::string text;
    std::vector<std::string> calls;
    for (const ThreadProgram& thread : program_.registers->threads) {
      const std::string name = absl::StrCat("Thread", calls.size());
      text += thread_struct(name, thread, program_, steps_ahead(thread));
      calls.push_back(absl::StrCat("run_channels<", name, ">(p, block)"));
    }
    return absl::StrFormat(
        "%s\nTENTER_KERNEL(loop, kLoopThreads) {\n  long long block = block_index();\n  %s;\n}\n",
        text, absl::StrJoin(calls, " || "));
  }

  std::vector<LaunchShape> shapes() const override { return {}; }

  std::optional<LoopLaunch> launch(int64_t batch, const Capacity& /*capacity*/) const override {
    LoopLaunch launch{.shape = {.blocks = 0, .threads = kBlockThreads}, .rereads_state = true};
    for (const ThreadProgram& thread : program_.registers->threads) {
      const int64_t blocks = ir::divide_up(batch * thread.threads, kBlockThreads);
      const int64_t turns =
          ir::divide_up(blocks * kBlockThreads / kWarpSize, device_.multiprocessors * kSchedulers);
      launch.shape.blocks += blocks;
      launch.cycles += turns * std::ssize(thread.values) * kCyclesPerValue;
    }
    return launch;
  }

  std::vector<LoopLaunch> trial_launches(int64_t batch, const Capacity& capacity) const override {
    return {*launch(batch, capacity), *launch(batch, capacity)};
  }

 private:
  int steps_ahead(const ThreadProgram& thread) const {
    const int by_registers = kRegistersAhead / std::max(1, thread.inputs * real_bytes_ / 4);
    const int by_code = kValuesAhead / static_cast<int>(thread.values.size());
    return std::clamp(std::min(by_registers, by_code), 1, kMaxAhead);
  }

  const Program& program_;
  int real_bytes_;
  Properties device_;
};

}  // namespace

std::unique_ptr<LoopKernel> make_channel_kernel(const Program& program, Format product,
                                                const Properties& device) {
  return std::make_unique<ChannelKernel>(program, product, device);
}

}  // namespace tenter::cuda
