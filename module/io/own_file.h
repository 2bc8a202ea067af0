#pragma once

#include <tenter/checkpoint.h>
#include <tenter/export.h>

#include "module/io/atomic_file.h"
#include "module/io/formats/safetensors.h"

namespace tenter::io {

// What save() writes. The constructor finds everything that could keep a model from being saved.
class TENTER_API OwnFile {
 public:
  explicit OwnFile(const torch::nn::Module& root, const SaveOptions& options = {});

  void write_to(AtomicFile& file);

 private:
  std::vector<at::Tensor> tensors_;
  std::vector<HeaderEntry> entries_;
  std::string modules_, run_;
  size_t header_size_;
};

}  // namespace tenter::io
