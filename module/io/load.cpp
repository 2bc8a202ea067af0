#include <tenter/checkpoint.h>

#include <algorithm>

#include "module/io/apply_match.h"
#include "module/io/reading.h"
#include "module/io/run_loader.h"
#include "module/io/wording.h"

namespace tenter {
namespace io {
namespace {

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
  const io::OpenedFile file(path);
  const io::Places places = io::tenter_modules(root);
  io::Reading reading = io::choose_reading(root, places, file, options);
  const std::vector<std::string> notes = io::notes_on(file.contents(), reading.key, reading.match);

  std::optional<io::RunLoader> run;
  if (options.optimizer != nullptr) {
    run.emplace(root, file, reading, options);
    std::ranges::copy(run->problems(), std::back_inserter(reading.match.misfits));
  }
  HookState values = file.values();
  LoadResult result = io::apply_match(root, places, std::move(reading.match), options.strict,
                                      reading.hooks.get(), file.name(), notes);
  if (run) run->commit(result);
  result.values = std::move(values);
  return result;
}

}  // namespace tenter
