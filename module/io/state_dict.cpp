#include <tenter/state_dict.h>

#include "module/io/apply_match.h"
#include "module/io/assigned_members.h"

namespace tenter {

StateDict state_dict(const torch::nn::Module& root) {
  IncompatibleKeys no_keys;
  StateDict tensors;
  io::run_state_dict_hooks(io::tenter_modules(root), detail::Role::kStateDictPre, tensors, no_keys);
  tensors.merge(io::tensors_in_use(root));
  for (auto& [key, tensor] : tensors) tensor = tensor.detach();
  io::run_state_dict_hooks(io::tenter_modules(root), detail::Role::kStateDictPost, tensors,
                           no_keys);
  return tensors;
}

IncompatibleKeys load_state_dict(torch::nn::Module& root, StateDict tensors, bool strict) {
  const io::Places places = io::tenter_modules(root);
  io::Match match = io::match(places, io::model_tensors(root), std::move(tensors));
  LoadResult result =
      io::apply_match(root, places, std::move(match), strict, nullptr, "the state dict", {});
  return {std::move(result.missing_keys), std::move(result.unexpected_keys)};
}

}  // namespace tenter
