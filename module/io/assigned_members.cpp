#include "module/io/assigned_members.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>

#include "hooks/access.h"
#include "hooks/member_bytes.h"
#include "hooks/paths.h"
#include "hooks/tied_weights.h"
#include "module/io/formats/text.h"
#include "module/io/model_tree.h"
#include "module/io/wording.h"

namespace tenter::io {
namespace {

using TensorsByAddress = absl::flat_hash_map<const void*, at::Tensor>;

const at::Tensor* member_for(const torch::nn::Module& module, const std::string& name) {
  auto* const hookable = const_cast<torch::nn::Module&>(module).as<Hookable>();
  return hookable != nullptr ? detail::Access::parameter_member(*hookable, name) : nullptr;
}

// For a module that does not name its members: if none holds `parameter`, the model's tensors of
// that shape that they hold although other modules have registered them.
std::vector<at::Tensor> possible_successors(const torch::nn::Module& module,
                                            const at::Tensor& parameter,
                                            const TensorsByAddress& model) {
  const std::vector<const void*> words = detail::member_words(module);
  if (std::ranges::find(words, parameter.unsafeGetTensorImpl()) != words.end()) return {};
  const std::vector<at::Tensor> own = module.parameters(/*recurse=*/false);
  std::vector<at::Tensor> successors;
  for (const void* word : words) {
    const auto held = model.find(word);
    const auto is_held = [&](const at::Tensor& tensor) { return tensor.is_same(held->second); };
    if (held != model.end() && held->second.sizes() == parameter.sizes() &&
        std::ranges::none_of(own, is_held)) {
      successors.push_back(held->second);
    }
  }
  return successors;
}

void warn_of_assignment(const std::string& key) {
  TORCH_WARN("tenter: the member for ", quote(key),
             " has been assigned another tensor, but the state dict has the parameter that is "
             "registered. Use tenter::tie_weights() to share a weight, copy_() to change its "
             "values, or tenter::parametrize() to compute it.");
}

}  // namespace

detail::TensorDict assigned_members(const Hookable& module) {
  detail::TensorDict assigned;
  for (const auto& own : {module.named_parameters(false), detail::tied_weights(module)}) {
    for (const auto& item : own) {
      const at::Tensor* const read = member_for(module, item.key());
      if (read != nullptr && read->defined() && !read->is_same(*item))
        assigned.insert(item.key(), *read);
    }
  }
  return assigned;
}

StateDict tensors_in_use(const torch::nn::Module& root) {
  StateDict tensors = model_tensors(root);
  TensorsByAddress model;
  for (const auto& [key, tensor] : tensors) model.emplace(tensor.unsafeGetTensorImpl(), tensor);
  const auto visit = [&](const std::string& path, const torch::nn::Module& module) {
    if (const auto* hookable = module.as<Hookable>()) {
      for (const auto& assigned : assigned_members(*hookable)) {
        const std::string key = join_path(path, assigned.key());
        if (model.contains(assigned->unsafeGetTensorImpl()) &&
            assigned->sizes() == tensors[key].sizes()) {
          tensors[key] = *assigned;
        } else {
          warn_of_assignment(key);
        }
      }
    }
    for (const auto& item : module.named_parameters(false)) {
      if (member_for(module, item.key()) != nullptr) continue;
      const std::vector<at::Tensor> successors = possible_successors(module, *item, model);
      // Only LibTorch's layers are known to keep a member for each parameter.
      if (successors.size() == 1 && module.name().starts_with("torch::nn::")) {
        tensors[join_path(path, item.key())] = successors[0];
      } else if (!successors.empty()) {
        warn_of_assignment(join_path(path, item.key()));
      }
    }
  };
  detail::for_each_path(const_cast<torch::nn::Module&>(root), visit);
  return tensors;
}

}  // namespace tenter::io
