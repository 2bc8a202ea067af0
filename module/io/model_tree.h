// A model's modules and tensors by path, as a state dict sees them.
#pragma once

#include <tenter/hookable.h>

#include <string>
#include <vector>

#include "hooks/hook_entry.h"

namespace tenter::io {

struct Place {
  std::string path;
  Hookable* module;
};
using Places = std::vector<Place>;

// Parents first. A shared module comes once for each path.
Places tenter_modules(const torch::nn::Module& root);

// The parameters and buffers themselves, not aliases. A tied weight is there under each key.
StateDict model_tensors(const torch::nn::Module& root);

bool has_state_dict_hooks(const Places& places, detail::Role role);
void run_state_dict_hooks(const Places& places, detail::Role role, StateDict& tensors,
                          IncompatibleKeys& keys);

}  // namespace tenter::io
