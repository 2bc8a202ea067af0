#include "cells/cuda/launcher.h"

#include <algorithm>
#include <cstring>

#include "cells/ir/arithmetic.h"

namespace tenter::cuda {
namespace {

// Many times what a GPU runs at once. Beyond it the threads loop, which also keeps a launch within
// CUDA's 65,535 layers.
constexpr int64_t kMaxBlocks = 16'384;

}  // namespace

Launcher::Launcher(Kernels& kernels, const Call& call, std::span<const loops::Strided> views,
                   std::span<const double> scalars)
    : kernels_(kernels), call_(call), parameter_(sizeof(Call)) {
  const auto append = [&](const auto& value) {
    std::ranges::copy(std::as_bytes(std::span(&value, 1)), std::back_inserter(parameter_));
  };
  // Each array has one more element than it needs, as in the source.
  for (const loops::Strided& view : views) {
    append(View{view.data, view.step, view.row, view.column});
  }
  append(View{});
  std::ranges::for_each(scalars, append);
  append(0.0);
}

void Launcher::launch(const std::string& kernel, const LaunchShape& shape) {
  std::memcpy(parameter_.data(), &call_, sizeof(Call));
  kernels_.launch(kernel, shape, parameter_);
}

void Launcher::launch_rows(const std::string& kernel, const RowProgram& rows, int steps) {
  if (rows.empty()) return;
  const int64_t blocks =
      std::min(ir::divide_up(call_.batch * rows.parallel_width(), kRowThreads), kMaxBlocks);
  launch(kernel, {.blocks = blocks,
                  .layers = static_cast<int>(std::min<int64_t>(steps, kMaxBlocks / blocks)),
                  .threads = kRowThreads});
}

}  // namespace tenter::cuda
