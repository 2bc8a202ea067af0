// Finds the state dict in a file that is meant for the model.
#pragma once

#include <tenter/checkpoint.h>

#include "module/io/hook_loader.h"
#include "module/io/match.h"
#include "module/io/opened_file.h"

namespace tenter::io {

// One way to take a file's tensors for the model's.
struct Reading {
  std::string key;
  std::unique_ptr<HookLoader> hooks;  // Only for tenter's own files.
  Match match;
};

// The one that fits, or else the nearest, for the error. Throws if several fit.
Reading choose_reading(torch::nn::Module& root, const Places& places, const OpenedFile& file,
                       const LoadOptions& options);

}  // namespace tenter::io
