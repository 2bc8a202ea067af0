#pragma once

#include <tenter/checkpoint.h>

#include "module/io/hook_loader.h"
#include "module/io/match.h"

namespace tenter::io {

// Carries out a load, or throws with the model as it was. `hooks` may be null. An error begins with
// `what`, such as "a state dict", and has `notes` at its end.
LoadResult apply_match(torch::nn::Module& root, const Places& places, Match match, bool strict,
                       HookLoader* hooks, const std::string& what,
                       const std::vector<std::string>& notes);

}  // namespace tenter::io
