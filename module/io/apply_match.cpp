#include "module/io/apply_match.h"

#include <absl/container/flat_hash_set.h>
#include <c10/core/InferenceMode.h>

#include "module/io/load_undo.h"
#include "module/io/opened_file.h"
#include "module/io/wording.h"

namespace tenter::io {
namespace {

std::vector<std::string> describe_keys(const IncompatibleKeys& keys) {
  std::vector<std::string> lines;
  if (!keys.missing_keys.empty()) {
    lines.push_back("Missing keys: " + list_names(keys.missing_keys) + ".");
  }
  if (!keys.unexpected_keys.empty()) {
    lines.push_back("Unexpected keys: " + list_names(keys.unexpected_keys) + ".");
  }
  if (!lines.empty()) {
    lines.emplace_back("To load only the keys that both have, set strict to false.");
  }
  return lines;
}

void copy_into(const StateDict& targets, StateDict sources) {
  // Lets the tensors that were made in that mode be written too.
  const c10::InferenceMode any_tensor;
  // A source in the model's own memory could be overwritten before its turn.
  absl::flat_hash_set<const void*> memory;
  for (const auto& [key, target] : targets) {
    if (target.has_storage()) memory.insert(target.storage().data());
  }
  std::erase_if(sources, [&](const auto& item) { return !targets.contains(item.first); });
  for (auto& [key, source] : sources) {
    if (memory.contains(source.storage().data())) source = source.clone();
  }
  for (const auto& [key, source] : sources) targets.at(key).copy_(aligned(source));
}

}  // namespace

LoadResult apply_match(torch::nn::Module& root, const Places& places, Match match, bool strict,
                       HookLoader* hooks, const std::string& what,
                       const std::vector<std::string>& notes) {
  std::vector<std::string> problems = match.misfits;
  if (hooks != nullptr) {
    problems.insert(problems.end(), hooks->problems().begin(), hooks->problems().end());
  }
  for (const auto& [key, target] : model_tensors(root)) {
    if (target.is_meta()) {
      problems.push_back("The model's " + quote(key) +
                         " is on the meta device, which holds no data.");
    }
  }
  const auto check = [&] {
    std::string text;
    for (const auto& lines :
         {strict ? describe_keys(match.keys) : std::vector<std::string>(), problems}) {
      for (const std::string& line : lines) text += "\n  " + line;
    }
    if (text.empty()) return;
    for (const std::string& note : notes) text += "\n  " + note;
    TORCH_CHECK(false, "tenter: cannot load ", what, " into ", root.name(), ", which is unchanged.",
                text);
  };
  const bool has_post_hooks = has_state_dict_hooks(places, detail::Role::kLoadPost);
  if (!has_post_hooks || !problems.empty()) check();

  LoadResult result;
  const auto carry_out = [&] {
    const Loading loading(root);
    if (hooks != nullptr) hooks->restore_parametrizations();
    copy_into(model_tensors(root), match.tensors);
    if (hooks != nullptr) result.hooks = hooks->restore_hooks();
  };
  if (has_post_hooks) {
    // One may throw, or excuse keys, but it runs only after the copy. So that has to be undoable.
    LoadUndo undo(root);
    for (const auto& [key, target] : model_tensors(root)) {
      if (hooks != nullptr || match.tensors.contains(key)) undo.keep_values(target);
    }
    if (hooks != nullptr) {
      for (const auto& [target, values] : hooks->inherited()) undo.keep_values(target);
    }
    try {
      carry_out();
      for (auto& [key, tensor] : match.tensors)
        tensor = tensor.defined() ? aligned(tensor) : tensor;
      run_state_dict_hooks(places, detail::Role::kLoadPost, match.tensors, match.keys);
      check();
    } catch (...) {
      undo.restore();
      throw;
    }
  } else {
    carry_out();
  }
  static_cast<IncompatibleKeys&>(result) = std::move(match.keys);
  return result;
}

}  // namespace tenter::io
