#include "module/io/formats/pickled_tensor.h"

#include "module/io/formats/contents.h"

namespace tenter::io {
namespace {

StorageId storage_of_class(std::string_view class_name, std::string_view key) {
  if (class_name.starts_with('Q')) {
    return {key, nullptr, class_name == "QInt32Storage" ? 4 : 1};
  }
  const bool untyped = class_name.ends_with("UntypedStorage");
  const Dtype* const dtype =
      find_dtype(&Dtype::storage_class, untyped ? "ByteStorage" : class_name);
  return {key, dtype, dtype != nullptr ? dtype->size : 0};
}

// Protocol 0 has only the id's repr(): ('storage', <class 'torch.FloatStorage'>, '0', 'cpu', 6)
std::optional<StorageId> storage_of_repr(std::string_view text) {
  constexpr size_t kLongest = 200;
  if (!text.starts_with("('storage', ") || text.size() > kLongest) return std::nullopt;
  std::array<std::string_view, 6> between_quotes;
  for (std::string_view& part : between_quotes) {
    part = text.substr(0, text.find('\''));
    text.remove_prefix(std::min(text.size(), part.size() + 1));
  }
  const std::string_view full_name = between_quotes[3];
  return storage_of_class(full_name.substr(full_name.rfind('.') + 1), between_quotes[5]);
}

// The arguments of one rebuilding call.
class Arguments {
 public:
  Arguments(const PickleValue& tuple, std::string_view name) : tuple_(tuple), name_(name) {}

  const PickleValue& operator[](size_t index) const {
    if (tuple_.kind != PickleValue::Kind::kSequence || index >= tuple_.items.size()) fail();
    return *tuple_.items[index];
  }

  int64_t integer(size_t index) const {
    if ((*this)[index].kind != PickleValue::Kind::kInteger) fail();
    return (*this)[index].number;
  }

  std::vector<int64_t> integers(size_t index) const {
    const PickleValue& list = (*this)[index];
    if (list.kind != PickleValue::Kind::kSequence) fail();
    std::vector<int64_t> values;
    values.reserve(list.items.size());
    for (size_t i = 0; i < list.items.size(); ++i) {
      values.push_back(Arguments(list, name_).integer(i));
    }
    return values;
  }

  // From an optional dict of bools.
  bool flag(size_t index, std::string_view key) const {
    if (index >= tuple_.items.size()) return false;
    constexpr size_t kMostItems = 32;
    const auto& items = tuple_.items[index]->items;
    if (items.size() > kMostItems) fail();
    for (size_t i = 0; i + 1 < items.size(); i += 2) {
      if (items[i]->text == key) return items[i + 1]->number != 0;
    }
    return false;
  }

  [[noreturn]] void fail() const {
    refuse_as_damaged("the description of ", quote(name_), " is broken");
  }

 private:
  const PickleValue& tuple_;
  std::string_view name_;
};

// (storage, offset, sizes, strides, requires_grad, hooks, [dtype], [flags])
std::optional<StoredTensor> rebuild(const Arguments& arguments, bool names_dtype,
                                    FindStorage find_storage, std::string_view name) {
  const auto storage = as_storage(arguments[0]);
  if (!storage) arguments.fail();
  StoredTensor tensor;
  tensor.dtype = names_dtype ? find_dtype(&Dtype::python, arguments[6].text) : storage->dtype;
  if (tensor.dtype == nullptr) return std::nullopt;
  tensor.offset = arguments.integer(1);
  tensor.sizes = arguments.integers(2);
  tensor.strides = arguments.integers(3);
  tensor.conjugated = arguments.flag(names_dtype ? 7 : 6, "conj");
  tensor.negated = arguments.flag(names_dtype ? 7 : 6, "neg");
  tensor.storage = find_storage(storage->key);
  check_bounds(tensor, name);
  return tensor;
}

}  // namespace

// ("storage", class, key, device, size), and in the older format a view of it.
std::optional<StorageId> as_storage(const PickleValue& value) {
  if (value.kind != PickleValue::Kind::kPersistent) return std::nullopt;
  if (value.origin->kind == PickleValue::Kind::kString) return storage_of_repr(value.origin->text);
  const auto& id = value.origin->items;
  if (id.size() < 5 || id[0]->text != "storage") return std::nullopt;
  if (id.size() > 5 && id[5]->kind == PickleValue::Kind::kSequence) {
    refuse(
        "it has a view of a storage, as only the earliest releases of PyTorch wrote. Load it in "
        "Python and save it again.");
  }
  return storage_of_class(id[1]->text, id[2]->text);
}

std::optional<StoredTensor> as_tensor(const PickleValue& value, FindStorage find_storage,
                                      std::string_view name) {
  const PickleValue* function = value.origin;
  const PickleValue* tuple = value.arguments;
  for (int depth = 0; tuple != nullptr && depth < kMaxNesting; ++depth) {
    const Arguments arguments(*tuple, name);
    const auto is = [&](const char* utility) {
      return function->is_global("torch._utils", utility);
    };
    if (is("_rebuild_tensor") || is("_rebuild_tensor_v2") || is("_rebuild_tensor_v3")) {
      return rebuild(arguments, is("_rebuild_tensor_v3"), find_storage, name);
    }
    if (is("_rebuild_parameter") || is("_rebuild_parameter_with_state") ||
        is("_rebuild_device_tensor_from_cpu_tensor")) {
      function = arguments[0].origin;
      tuple = arguments[0].arguments;
    } else if (function->is_global("torch._tensor", "_rebuild_from_type_v2")) {
      function = &arguments[0];
      tuple = &arguments[2];
    } else {
      break;
    }
  }
  return std::nullopt;
}

}  // namespace tenter::io
