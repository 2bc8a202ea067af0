// Launches the kernels of one program on the tensors of one chunk.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "cells/cuda/executable.h"
#include "cells/cuda/kernels/arguments.h"
#include "cells/loops/strided.h"

namespace tenter::cuda {

class Launcher {
 public:
  Launcher(Kernels& kernels, const Call& call, std::span<const loops::Strided> views,
           std::span<const double> scalars);

  // A change applies to the launches after it.
  Call& call() { return call_; }

  void launch(const std::string& kernel, const LaunchShape& shape);
  // On the whole batch, at `steps` steps. Does nothing for an empty program.
  void launch_rows(const std::string& kernel, const RowProgram& rows, int steps = 1);

 private:
  Kernels& kernels_;
  Call call_;
  std::vector<std::byte> parameter_;
};

}  // namespace tenter::cuda
