#include "module/io/reading.h"

#include <absl/strings/str_replace.h>

#include <algorithm>
#include <set>

#include "hooks/paths.h"
#include "module/io/formats/text.h"
#include "module/io/wording.h"

namespace tenter::io {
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

// torch.compile may have wrapped any module in the model.
std::string without_compiled(const std::string& key) {
  std::string path = '.' + key;
  for (int i = 0; i < kMaxNesting && absl::StrReplaceAll({{"._orig_mod.", "."}}, &path) != 0; ++i) {
  }
  return path.substr(1);
}

// Those whose keys begin with `prefix`, without it. Empty if two would get one name.
StateDict behind_prefix(const StateDict& tensors, const std::string& prefix) {
  StateDict part;
  for (auto next = tensors.lower_bound(prefix);
       next != tensors.end() && next->first.starts_with(prefix); ++next) {
    if (!part.emplace(without_compiled(next->first.substr(prefix.size())), next->second).second)
      return {};
  }
  return part;
}

// What stands before one of the model's keys in some key, or before all keys. Each ends in a dot.
std::set<std::string> find_prefixes(const StateDict& tensors, const StateDict& expected) {
  std::set<std::string> prefixes{""};
  for (const auto& [key, tensor] : tensors) {
    size_t end = 0;
    for (int depth = 0; depth < kMaxNesting && (end = key.find('.', end) + 1) != 0; ++depth) {
      const std::string prefix = key.substr(0, end);
      if (('.' + prefix).ends_with("._orig_mod.")) continue;
      const bool is_uniform =
          tensors.begin()->first.starts_with(prefix) && tensors.rbegin()->first.starts_with(prefix);
      if (is_uniform || expected.contains(without_compiled(key.substr(end))))
        prefixes.insert(prefix);
    }
  }
  return prefixes;
}

bool has_key_under(const auto& map, const std::string& path) {
  const auto next = map.lower_bound(prefix_of(path));
  return next != map.end() && next->first.starts_with(prefix_of(path));
}

class Reader {
 public:
  Reader(torch::nn::Module& root, const Places& places, const OpenedFile& file,
         const LoadOptions& options)
      : root_(root),
        places_(places),
        file_(file),
        options_(options),
        expected_(model_tensors(root)),
        dicts_(file.views()) {
    if (options.key)
      dicts_ = {{*options.key, tensors_under(dicts_, *options.key, file.contents().skipped)}};
    if (dicts_.empty()) dicts_.try_emplace("");
  }

  Reading choose() {
    std::vector<Reading> plain = plain_readings();
    Reading& nearest = best_of(plain);
    if (fit_of(nearest) != Fit::kNone) return the_only_fit(plain);
    // A post-hook may yet excuse its keys.
    if (nearest.match.shared_keys != 0 && nearest.match.misfits.empty() &&
        has_state_dict_hooks(places_, detail::Role::kLoadPost)) {
      return std::move(nearest);
    }
    std::vector<Reading> prefixed = prefixed_readings();
    if (!prefixed.empty()) {
      Reading& other = best_of(prefixed);
      if (fit_of(other) != Fit::kNone) return the_only_fit(prefixed);
      if (other.match.shared_keys > nearest.match.shared_keys) return std::move(other);
    }
    if (!options_.strict && nearest.match.shared_keys == 0 && !expected_.empty()) {
      nearest.match.misfits.push_back("It has none of the model's keys, but " +
                                      list_names(nearest.match.keys.unexpected_keys) + ".");
    }
    return std::move(nearest);
  }

 private:
  enum class Fit : uint8_t { kNone, kPartial, kExact };

  Fit fit_of(const Reading& reading) const {
    const Match& match = reading.match;
    if (match.is_exact()) return Fit::kExact;
    return !options_.strict && match.misfits.empty() && match.shared_keys != 0 ? Fit::kPartial
                                                                               : Fit::kNone;
  }

  Reading& best_of(std::vector<Reading>& readings) const {
    return *std::ranges::max_element(readings, {}, [&](const Reading& reading) {
      return std::pair(fit_of(reading), reading.match.shared_keys);
    });
  }

  Reading the_only_fit(std::vector<Reading>& readings) const {
    Reading& best = best_of(readings);
    std::vector<std::string> fitting;
    for (const Reading& reading : readings) {
      if (fit_of(reading) == fit_of(best)) fitting.push_back(reading.key);
    }
    TORCH_CHECK(fitting.size() == 1, "tenter: several state dicts in ", file_.name(),
                " fit the model: ", list_names(fitting),
                ". Choose one with {.key = ", quote(fitting[0]), "}.");
    TORCH_CHECK(!parts_.contains(best.key), "tenter: ", file_.name(),
                " holds more than this model. To take the part that fits, pass {.key = ",
                quote(best.key), "}.");
    return std::move(best);
  }

  // Each dict as it is, but for the prefix of DataParallel or torch.compile.
  std::vector<Reading> plain_readings() {
    Dicts dicts = dicts_;
    // An own file's hooks go by the paths that it has.
    if (!file_.contents().modules) {
      for (auto& [key, tensors] : dicts) tensors = without_wrappers(std::move(tensors), expected_);
      const auto is_foreign = [&](const auto& item) {
        return count_shared_keys(item.second, expected_) == 0;
      };
      if (!std::ranges::all_of(dicts, is_foreign)) std::erase_if(dicts, is_foreign);
    }
    std::vector<Reading> readings;
    for (auto& [key, tensors] : dicts) readings.push_back(read(key, std::move(tensors)));
    return readings;
  }

  std::vector<Reading> prefixed_readings() {
    std::vector<Reading> readings;
    const auto is_compiled = [](const auto& item) {
      return without_compiled(item.first) != item.first;
    };
    for (const auto& [dict, tensors] : dicts_) {
      for (const std::string& prefix : find_prefixes(tensors, expected_)) {
        if (prefix.empty() && std::ranges::none_of(tensors, is_compiled)) continue;
        StateDict part = behind_prefix(tensors, prefix);
        const std::string key = join_path(dict, prefix.substr(0, prefix.size() - 1));
        // A LightningModule may hold a loss or a metric beside its model.
        const bool is_whole = part.size() == tensors.size() || key == "state_dict.model";
        // Far too few to fit, even with ties. A large file has many such parts.
        if (part.empty() || (!is_whole && 4 * part.size() < expected_.size())) continue;
        Reading reading = read(key, std::move(part));
        if (!is_whole && !reading.match.is_exact()) continue;
        if (!is_whole) parts_.insert(key);
        readings.push_back(std::move(reading));
      }
    }
    return readings;
  }

  Reading read(const std::string& key, StateDict tensors) {
    Reading reading{.key = key};
    std::vector<std::string> unplaced;
    if (const auto& all = file_.contents().modules) {
      StoredModules modules = modules_under(*all, key);
      if (!options_.strict) unplaced = drop_unplaced(modules);
      const Places places = places_in_file(modules, tensors);
      reading.hooks = std::make_unique<HookLoader>(
          root_, places, std::move(modules), std::bind_front(&OpenedFile::extra_tensor, &file_));
    }
    reading.match =
        match(places_, reading.hooks ? reading.hooks->expected() : expected_, std::move(tensors));
    std::ranges::move(unplaced, std::back_inserter(reading.match.keys.unexpected_keys));
    return reading;
  }

  // The hooks of a module that the model lacks are as unexpected as its tensors. Returns the paths.
  std::vector<std::string> drop_unplaced(StoredModules& modules) const {
    std::set<std::string> paths;
    detail::for_each_path(
        root_, [&](const std::string& path, torch::nn::Module& /*module*/) { paths.insert(path); });
    std::vector<std::string> dropped;
    std::erase_if(modules, [&](const auto& item) {
      if (!paths.contains(item.first) && !item.second.hooks.empty()) dropped.push_back(item.first);
      return !paths.contains(item.first);
    });
    return dropped;
  }

  // The others keep their hooks. So does one of which the file has only a part, and no hooks.
  Places places_in_file(const StoredModules& modules, const StateDict& tensors) const {
    StateDict missing = options_.strict ? StateDict() : expected_;
    std::erase_if(missing, [&](const auto& item) { return tensors.contains(item.first); });
    Places places = places_;
    std::erase_if(places, [&](const Place& place) {
      const auto stored = modules.find(place.path);
      if (stored != modules.end() && stored->second.has_hooks_or_parametrizations()) return false;
      if (has_key_under(missing, place.path)) return true;
      // Version 1 does not list a module that has nothing.
      return stored == modules.end() && (file_.contents().version > 1 ||
                                         !(options_.strict || has_key_under(tensors, place.path)));
    });
    return places;
  }

  torch::nn::Module& root_;
  const Places& places_;
  const OpenedFile& file_;
  const LoadOptions& options_;
  const StateDict expected_;
  Dicts dicts_;
  std::set<std::string> parts_;  // The keys of the readings that leave a part of their dict out.
};

}  // namespace

Reading choose_reading(torch::nn::Module& root, const Places& places, const OpenedFile& file,
                       const LoadOptions& options) {
  return Reader(root, places, file, options).choose();
}

}  // namespace tenter::io
