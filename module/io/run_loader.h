#pragma once

#include <ATen/core/Generator.h>

#include "module/io/optimizer_loader.h"
#include "module/io/reading.h"

namespace tenter::io {

// Restores an optimizer from one of tenter's files or Python's, and with it the random generators.
// The constructor touches neither.
class RunLoader {
 public:
  RunLoader(torch::nn::Module& root, const OpenedFile& file, Reading& reading,
            const LoadOptions& options);

  // Go on only if there are none.
  const std::vector<std::string>& problems() const { return problems_; }

  // After the model's load. Adds what does not match to `keys`.
  void commit(IncompatibleKeys& keys);

 private:
  void plan_own(const OpenedFile& file, Reading& reading, const LoadOptions& options);
  void plan_pythons(const OpenedFile& file, const Reading& reading, const LoadOptions& options);

  torch::nn::Module& root_;
  std::vector<std::string> problems_;
  std::optional<OptimizerLoader> optimizer_;
  std::vector<std::pair<at::Generator, at::Tensor>> generators_;
};

}  // namespace tenter::io
