#pragma once

#include <ATen/core/Generator.h>
#include <tenter/checkpoint.h>

#include "module/io/formats/stored_run.h"
#include "module/io/hook_saver.h"

namespace tenter::io {

// `saver` has described the model's hooks, and names the tensors of the run too.
StoredRun describe_run(const torch::nn::Module& root, const SaveOptions& options, HookSaver& saver);

// The default ones of the CPU and of the model's devices, by device.
std::map<std::string, at::Generator> generators_of(const torch::nn::Module& root);

}  // namespace tenter::io
