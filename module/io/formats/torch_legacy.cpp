#include "module/io/formats/torch_legacy.h"

#include "module/io/formats/pickled_contents.h"

namespace tenter::io {
namespace {

void check_byte_order(const PickleValue& system) {
  for (size_t i = 0; i + 1 < system.items.size(); i += 2) {
    if (system.items[i]->text == "little_endian" && system.items[i + 1]->number == 0) {
      refuse("it was saved on a big-endian machine. Load it in Python and save it again.");
    }
  }
}

}  // namespace

// The first pickle is the number 0x1950a86a20f9469cfc6c, in binary or in decimal.
bool is_torch_legacy(Bytes file) {
  const Bytes start = file.substr(0, 32);
  return start.find("\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19") != Bytes::npos ||
         start.find("119547037146038801333356") != Bytes::npos;
}

Contents read_torch_legacy(Bytes file) {
  constexpr int64_t kProtocolVersion = 1001;
  Cursor cursor(file);
  read_pickle(cursor);
  if (const int64_t version = read_pickle(cursor).root->number; version != kProtocolVersion) {
    refuse_as_damaged("expected torch.save's version ", kProtocolVersion, ", but got ", version);
  }
  check_byte_order(*read_pickle(cursor).root);
  const Pickle saved = read_pickle(cursor);
  const Pickle keys = read_pickle(cursor);

  // A storage's length is in elements, so even those of skipped objects have to be known.
  std::map<std::string_view, int64_t> element_sizes;
  for (const PickleValue& value : saved.values) {
    if (const auto storage = as_storage(value)) {
      element_sizes.emplace(storage->key, storage->element_size);
    }
  }
  std::map<std::string_view, Bytes> storages;
  for (const PickleValue* key : keys.root->items) {
    const auto size = element_sizes.find(key->text);
    uint64_t bytes = 0;
    if (size == element_sizes.end() || size->second == 0 ||
        __builtin_mul_overflow(cursor.take<uint64_t>(), size->second, &bytes)) {
      refuse_as_damaged("the storage ", quote(key->text), " has no possible size");
    }
    storages.emplace(key->text, cursor.take(bytes));
  }
  return collect_contents(saved, [&](std::string_view key) {
    if (!storages.contains(key)) refuse_as_damaged("it lacks the storage ", quote(key));
    return storages.at(key);
  });
}

}  // namespace tenter::io
