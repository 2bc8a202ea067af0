#include "hooks/paths.h"

#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>
#include <tenter/hookable.h>

#include <algorithm>
#include <numeric>

#include "hooks/access.h"
#include "hooks/called_children.h"

namespace tenter {
namespace {

constexpr size_t kMaxPathDepth = 1000;
constexpr size_t kMaxPaths = 1'000'000;

size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);  // NOLINT(modernize-use-ranges): C++23.
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t replaced = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = std::exchange(row[j], std::min({replaced, row[j] + 1, row[j - 1] + 1}));
    }
  }
  return row.back();
}

std::string nearest_names(const std::string& wanted, const std::vector<std::string>& names) {
  constexpr size_t kShown = 5;
  constexpr size_t kLettersCompared = 100;
  std::vector<std::pair<size_t, std::string>> ranked;
  ranked.reserve(names.size());
  for (const std::string& name : names) {
    ranked.emplace_back(
        edit_distance(wanted.substr(0, kLettersCompared), name.substr(0, kLettersCompared)), name);
  }
  std::ranges::sort(ranked);
  ranked.resize(std::min(ranked.size(), kShown));
  return absl::StrJoin(ranked, ", ",
                       [](std::string* out, const auto& item) { *out += item.second; });
}

// A path that leaves out a level is the usual slip, since a Recurrent adds one.
std::string hint_at_deeper(const torch::nn::Module& root, const std::string& name) {
  struct Visit {
    const torch::nn::Module* module;
    size_t parent;
    std::string key;
  };
  std::vector<Visit> visits{{&root, 0, ""}};
  for (size_t next = 0; next < visits.size() && visits.size() < kMaxPaths; ++next) {
    if (next > 0 && visits[next].key == name) {
      std::vector<std::string> keys;
      for (; next > 0; next = visits[next].parent) keys.push_back(visits[next].key);
      return " It has a \"" + absl::StrJoin(keys.rbegin(), keys.rend(), ".") + "\".";
    }
    for (const auto& child : visits[next].module->named_children()) {
      if (*child) visits.push_back({child->get(), next, child.key()});
    }
  }
  return "";
}

}  // namespace

void detail::for_each_path(torch::nn::Module& root,
                           absl::FunctionRef<void(const std::string&, torch::nn::Module&)> visit) {
  struct Place {
    std::string path;
    torch::nn::Module* module;
    size_t depth;
  };
  std::vector<Place> pending{{"", &root, 0}};
  for (size_t count = 1; !pending.empty(); ++count) {
    const Place place = std::move(pending.back());
    pending.pop_back();
    TORCH_CHECK(place.depth <= kMaxPathDepth && count <= kMaxPaths, "tenter: expected at most ",
                kMaxPathDepth, " levels and ", kMaxPaths, " paths under ", root.name(),
                ", but it has more. Pass a part of it.");
    follow_adopted(*place.module);
    visit(place.path, *place.module);
    const auto children = place.module->named_children();
    for (size_t i = children.size(); i-- > 0;) {
      if (!*children[i]) continue;
      pending.push_back({place.path + (place.depth == 0 ? "" : ".") + children[i].key(),
                         children[i]->get(), place.depth + 1});
    }
  }
}

Hookable& find(torch::nn::Module& root, std::string_view path) {
  torch::nn::Module* module = &root;
  const torch::nn::Module* builder = nullptr;
  const std::vector<std::string> names = absl::StrSplit(std::string(path), '.', absl::SkipEmpty());
  for (const std::string& name : names) {
    detail::follow_adopted(*module);
    const auto children = module->named_children();
    TORCH_CHECK(children.contains(name) && children[name], "tenter::find: no module at \"", path,
                "\": ", module->name(), " has no child \"", name, "\". The nearest names are {",
                nearest_names(name, children.keys()), "}.", hint_at_deeper(*module, name));
    const std::string obstacle = detail::why_never_called(*module, name);
    TORCH_CHECK(obstacle.empty(), "tenter::find: a hook at \"", path,
                "\" could never run: ", obstacle);
    if (builder == nullptr && detail::builds_its_own_children(*module)) builder = module;
    module = children[name].get();
  }
  detail::follow_adopted(*module);
  auto* hookable = module->as<Hookable>();
  TORCH_CHECK(hookable, "tenter::find: expected a tenter module at \"", path, "\", but got ",
              module->name(), ", which cannot hold hooks. ",
              builder == nullptr
                  ? "Declare it with its tenter::nn name, or as tenter::Hooked<...>."
                  : c10::str("LibTorch builds it inside ", builder->name(),
                             builder->name().starts_with("torch::nn::Transformer")
                                 ? ": use the tenter::nn class of that name."
                                 : ": hook that as a whole, or write it from tenter::nn layers."));
  return *hookable;
}

}  // namespace tenter
