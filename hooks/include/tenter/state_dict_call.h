// What the four state-dict hooks receive.
//
//   module->register_load_state_dict_pre_hook([](tenter::StateDictCall& call) {
//     call.tensors.erase(call.prefix + "obsolete");
//   });
//
// These hooks take no part in a call, so has_hooks(), guards and seals ignore them. A copy of the
// module gets them. They describe how to read and write files, and are not stored in one.
#pragma once

#include <ATen/core/Tensor.h>
#include <tenter/export.h>

#include <functional>
#include <map>
#include <string>
#include <vector>

namespace tenter {

class Hookable;

using StateDict = std::map<std::string, at::Tensor>;

struct TENTER_API IncompatibleKeys {
  std::vector<std::string> missing_keys, unexpected_keys;
};

struct TENTER_API StateDictCall {
  Hookable& module;
  // What the module's keys start with: "encoder.fc.", or nothing for the root.
  const std::string& prefix;
  // The whole model's. A state-dict post-hook or a load pre-hook may edit it.
  StateDict& tensors;
  // A load post-hook may edit these, and a strict load fails only for those that are left.
  IncompatibleKeys& keys;
};

using StateDictHook = std::function<void(StateDictCall&)>;

}  // namespace tenter
