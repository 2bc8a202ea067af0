// The state_dict() of a torch.optim optimizer, anywhere in a checkpoint.
#pragma once

#include "module/io/formats/contents.h"

namespace tenter::io {

struct PythonOptimizer {
  // Its parameters go by their numbers, and its tensors by their paths in the checkpoint.
  StoredOptimizer numbered;
  // By number, if the optimizer was made from named_parameters().
  std::map<std::string, std::string> names;
};

// By the path of their dict.
std::map<std::string, PythonOptimizer> find_python_optimizers(const Contents& contents);

}  // namespace tenter::io
