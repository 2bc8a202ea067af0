// Finds the state dict in a file that is meant for the model.
#include <tenter/checkpoint.h>

#include <algorithm>

#include "module/io/apply_match.h"
#include "module/io/opened_file.h"
#include "module/io/wording.h"

namespace tenter {
namespace io {
namespace {

size_t count_shared_keys(const StateDict& given, const StateDict& expected) {
  return std::ranges::count_if(given,
                               [&](const auto& item) { return expected.contains(item.first); });
}

// Empty unless all keys have it from DataParallel or torch.compile.
std::string_view wrapper_prefix(const StateDict& tensors) {
  for (const std::string_view prefix : {"module.", "_orig_mod."}) {
    const auto has_it = [&](const auto& item) { return item.first.starts_with(prefix); };
    if (!tensors.empty() && std::ranges::all_of(tensors, has_it)) return prefix;
  }
  return {};
}

// The model may have a child of such a name itself.
StateDict without_wrappers(StateDict tensors, const StateDict& expected) {
  constexpr int kMostWrappers = 8;
  StateDict best = tensors;
  for (int i = 0; i < kMostWrappers && !wrapper_prefix(tensors).empty(); ++i) {
    const size_t length = wrapper_prefix(tensors).size();
    StateDict shorter;
    for (const auto& [key, tensor] : tensors) shorter.emplace(key.substr(length), tensor);
    tensors = std::move(shorter);
    if (count_shared_keys(tensors, expected) >= count_shared_keys(best, expected)) best = tensors;
  }
  return best;
}

Dicts find_candidates(const OpenedFile& file, const StateDict& expected,
                      const LoadOptions& options) {
  Dicts dicts = file.views();
  if (options.key) {
    dicts = {{*options.key, tensors_under(dicts, *options.key, file.contents().skipped)}};
  }
  if (dicts.empty()) dicts.try_emplace("");
  // An own file's hooks go by the paths that it has.
  if (file.contents().modules) return dicts;
  for (auto& [key, tensors] : dicts) tensors = without_wrappers(std::move(tensors), expected);
  const auto is_foreign = [&](const auto& item) {
    return count_shared_keys(item.second, expected) == 0;
  };
  if (!std::ranges::all_of(dicts, is_foreign)) std::erase_if(dicts, is_foreign);
  return dicts;
}

// The one that fits, or else the nearest, for the error.
std::string choose(const std::map<std::string, Match>& matches, bool strict,
                   const std::string& file) {
  const auto rank = [&](const auto& item) {
    const Match& match = item.second;
    if (match.is_exact()) return 2;
    return !strict && match.misfits.empty() && match.shared_keys != 0 ? 1 : 0;
  };
  const auto& best = *std::ranges::max_element(matches, {}, [&](const auto& item) {
    return std::pair(rank(item), item.second.shared_keys);
  });
  std::vector<std::string> fitting;
  for (const auto& item : matches) {
    if (rank(item) != 0 && rank(item) == rank(best)) fitting.push_back(item.first);
  }
  TORCH_CHECK(fitting.size() <= 1, "tenter: several state dicts in ", file,
              " fit the model: ", list_names(fitting),
              ". Choose one with {.key = ", quote(fitting[0]), "}.");
  return best.first;
}

std::vector<std::string> notes_on(const Contents& contents, const std::string& key,
                                  const Match& match) {
  constexpr size_t kMostNotes = 10;
  std::vector<std::string> notes;
  if (contents.dicts.size() > 1 || !key.empty()) {
    notes.push_back("This is about the state dict under " + quote(key) +
                    ". The file has tensors under " + list_names(keys_of(contents.dicts)) + ".");
  }
  const auto& missing = match.keys.missing_keys;
  for (const auto& [path, description] : contents.skipped) {
    const auto is_it = [&path = path](const std::string& name) { return path.ends_with(name); };
    if (notes.size() < kMostNotes &&
        (match.shared_keys == 0 || std::ranges::any_of(missing, is_it))) {
      notes.push_back(quote(path) + " is " + description + ".");
    }
  }
  return notes;
}

}  // namespace
}  // namespace io

LoadResult load(torch::nn::Module& root, const std::filesystem::path& path,
                const LoadOptions& options) {
  const std::string name = io::quote(path.native());
  const io::OpenedFile file(path);
  const io::Contents& contents = file.contents();
  const io::Places places = io::tenter_modules(root);

  std::optional<io::StoredModules> modules;
  std::optional<io::HookLoader> hooks;
  if (contents.modules) {
    modules = io::modules_under(*contents.modules, options.key.value_or(""));
    hooks.emplace(root, places, *modules, [&](const std::string& tensor) {
      const auto found = contents.hook_tensors.find(tensor);
      return found == contents.hook_tensors.end() ? at::Tensor()
                                                  : io::aligned(file.view(found->second)).clone();
    });
  }
  const StateDict expected = hooks ? hooks->expected() : io::model_tensors(root);

  std::map<std::string, io::Match> matches;
  for (auto& [key, tensors] : io::find_candidates(file, expected, options)) {
    matches.emplace(key, io::match(places, expected, std::move(tensors)));
  }
  const std::string key = io::choose(matches, options.strict, name);
  io::Match& match = matches.at(key);
  if (!options.strict && match.shared_keys == 0 && !expected.empty()) {
    match.misfits.push_back("It has none of the model's keys, but " +
                            io::list_names(match.keys.unexpected_keys) + ".");
  }
  const std::vector<std::string> notes = io::notes_on(contents, key, match);
  return io::apply_match(root, places, std::move(match), options.strict, hooks ? &*hooks : nullptr,
                         name, notes);
}

}  // namespace tenter
