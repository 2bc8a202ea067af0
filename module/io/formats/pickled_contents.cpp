#include "module/io/formats/pickled_contents.h"

#include <algorithm>
#include <unordered_set>

#include "module/io/formats/text.h"

namespace tenter::io {
namespace {

constexpr const char* kWholeModule =
    "a whole pickled module, which only Python can rebuild. There, call "
    "torch.save(model.state_dict(), path)";

std::string describe_object(const PickleValue& object) {
  if (object.state != nullptr && object.state->kind == PickleValue::Kind::kDict) {
    // Among the first attributes that nn.Module's constructor sets.
    const auto& items = object.state->items;
    const auto end = items.begin() + std::min<size_t>(items.size(), 200);
    const auto is_key = [](const PickleValue* item) { return item->text == "_modules"; };
    if (std::any_of(items.begin(), end, is_key)) return kWholeModule;
  }
  const PickleValue& maker = *object.origin;
  if (maker.kind != PickleValue::Kind::kGlobal) return "a Python object";
  return "a Python object from " + quote(join_path(maker.origin->text, maker.text)) +
         ", which tenter does not read";
}

// Keys and values in turn. Empty unless `value` is some kind of dict.
std::vector<const PickleValue*> entries_of(const PickleValue& value) {
  if (value.kind != PickleValue::Kind::kObject || !value.items.empty()) return value.items;
  const auto& arguments = value.arguments->items;
  // A subclass of dict, before protocol 2.
  if (value.origin->text == "_reconstructor" && arguments.size() == 3 &&
      arguments[2]->kind == PickleValue::Kind::kDict) {
    return arguments[2]->items;
  }
  // From Python 2: a list of pairs.
  std::vector<const PickleValue*> entries;
  if (value.origin->is_global("collections", "OrderedDict") && arguments.size() == 1) {
    for (const PickleValue* pair : arguments[0]->items) {
      if (pair->items.size() != 2) refuse_as_damaged("the pickle has a broken OrderedDict");
      entries.insert(entries.end(), pair->items.begin(), pair->items.end());
    }
  }
  return entries;
}

// LibTorch's pickler wraps a dict or a list in a call that gives it its TorchScript type.
const PickleValue& without_type_tags(const PickleValue& tagged) {
  const PickleValue* value = &tagged;
  for (int i = 0; i < 2 && value->kind == PickleValue::Kind::kObject; ++i) {
    const PickleValue& function = *value->origin;
    if (function.kind != PickleValue::Kind::kGlobal ||
        function.origin->text != "torch.jit._pickle" || value->arguments->items.empty()) {
      break;
    }
    value = value->arguments->items[0];
  }
  return *value;
}

// Other lists of numbers, such as a history of losses, can be long, and are of no use.
bool is_list_of_an_optimizer(std::string_view path) {
  return (path.ends_with(".params") || path.ends_with(".param_names") ||
          path.ends_with(".betas")) &&
         path.substr(path.size() - std::min<size_t>(path.size(), 50)).find("param_groups.") !=
             std::string_view::npos;
}

class Collector {
 public:
  Collector(const Pickle& pickle, FindStorage find_storage)
      : find_storage_(find_storage), budget_((16U << 20U) + 100 * pickle.bytes) {}

  // `value` is under `key` in the container at `parent`.
  // NOLINTNEXTLINE(misc-no-recursion): no deeper than kMaxNesting.
  void visit(const PickleValue& tagged, const std::string& parent, std::string_view key,
             bool in_dict, int depth) {
    using enum PickleValue::Kind;
    const PickleValue& value = without_type_tags(tagged);
    spend(16);
    const bool is_container =
        value.kind == kSequence || value.kind == kDict || value.kind == kObject;
    if (!is_container && !in_dict && !is_list_of_an_optimizer(parent)) return;
    spend(parent.size() + key.size());
    const std::string path = join_path(parent, key);
    if (!is_container) return keep_scalar(value, path);
    if (auto tensor = as_tensor(value, find_storage_, path)) {
      spend(sizeof(StoredTensor) + 16 * tensor->sizes.size());
      tensor->place = kept_++;
      if (contents.dicts[parent].emplace(key, *std::move(tensor)).second) return;
      refuse("two tensors in it have the name ", quote(path), ". Save them under different keys.");
    }

    if (!not_to_enter_.insert(&value).second) return;
    if (depth == kMaxNesting) {
      refuse("expected at most ", kMaxNesting, " levels of nesting, but ", quote(path),
             " is deeper. Save the state dict alone.");
    }
    const size_t kept_before = kept_;
    const auto items = entries_of(value);
    spend(items.size());
    for (size_t i = 0; value.kind == kSequence && i < items.size(); ++i) {
      visit(*items[i], path, std::to_string(i), /*in_dict=*/false, depth + 1);
    }
    for (size_t i = 0; value.kind != kSequence && i < items.size(); i += 2) {
      const PickleValue& name = *items[i];
      if (name.kind != kString && name.kind != kInteger) continue;
      const std::string number = std::to_string(name.number);
      visit(*items[i + 1], path, name.kind == kString ? name.text : number, /*in_dict=*/true,
            depth + 1);
    }
    if (value.kind == kObject && items.empty()) keep_skipped(value, path, in_dict);
    if (kept_ != kept_before) not_to_enter_.erase(&value);
  }

  Contents contents;

 private:
  void keep_scalar(const PickleValue& value, const std::string& path) {
    using enum PickleValue::Kind;
    spend(100 + value.text.size());
    ++kept_;
    if (value.kind == kBool) contents.values.emplace(path, value.number != 0);
    if (value.kind == kInteger) contents.values.emplace(path, value.number);
    if (value.kind == kFloat) {
      contents.values.emplace(path, FloatBits{std::bit_cast<uint64_t>(value.number)});
    }
    if (value.kind == kString) contents.values.emplace(path, std::string(value.text));
  }

  void keep_skipped(const PickleValue& object, const std::string& path, bool in_dict) {
    if (object.origin->is_global("collections", "OrderedDict")) return;
    if (object.origin->kind == PickleValue::Kind::kGlobal) {
      spend(object.origin->text.size() + object.origin->origin->text.size());
    }
    std::string description = describe_object(object);
    if (!in_dict && description != kWholeModule) return;
    spend(100 + description.size());
    ++kept_;
    contents.skipped.emplace(path, std::move(description));
  }

  // A few bytes of references to references could otherwise unfold into more than fits in memory.
  void spend(size_t bytes) {
    if (bytes > budget_) {
      refuse(
          "its references unfold to over 100 times the size of its pickle. Save the state dict "
          "alone.");
    }
    budget_ -= bytes;
  }

  FindStorage find_storage_;
  size_t budget_;
  size_t kept_ = 0;
  // The containers around the current one, and those that have turned out to hold nothing.
  std::unordered_set<const PickleValue*> not_to_enter_;
};

}  // namespace

Contents collect_contents(const Pickle& pickle, FindStorage find_storage) {
  Collector collector(pickle, find_storage);
  collector.visit(*pickle.root, "", "", /*in_dict=*/true, 0);
  const auto& skipped = collector.contents.skipped;
  if (collector.contents.dicts.empty()) {
    if (skipped.contains("")) refuse("it holds ", skipped.at(""), ".");
    for (const auto& [path, description] : skipped) {
      if (description == kWholeModule) refuse(quote(path), " is ", description, ".");
    }
  }
  return std::move(collector.contents);
}

}  // namespace tenter::io
