// How a state dict fits a model, found without touching the model.
#pragma once

#include "module/io/model_tree.h"

namespace tenter::io {

struct Match {
  bool is_exact() const {
    return misfits.empty() && keys.missing_keys.empty() && keys.unexpected_keys.empty();
  }

  StateDict tensors;  // As the load pre-hooks have left them.
  size_t shared_keys = 0;
  IncompatibleKeys keys;
  std::vector<std::string> misfits;  // One sentence for each tensor that cannot be copied.
};

// Runs the load pre-hooks of `places`. In `expected`, a tensor that is yet to be made is on the
// meta device.
Match match(const Places& places, const StateDict& expected, StateDict given);

}  // namespace tenter::io
