// Reads a pickle of any protocol as data. Where Python would import or call something, this notes
// what it would have been.
#pragma once

#include <deque>
#include <string>
#include <string_view>
#include <vector>

#include "module/io/formats/cursor.h"

namespace tenter::io {

// Values belong to their Pickle and point at each other, perhaps in cycles.
struct PickleValue {
  enum class Kind : uint8_t {
    kOther,  // None, or nothing that a checkpoint needs.
    kBool,
    kInteger,
    kFloat,  // `number` has its bits.
    kString,
    kSequence,
    kDict,
    kGlobal,      // `text` is its name, and `origin` its module.
    kObject,      // From calling `origin` with `arguments`.
    kPersistent,  // `origin` is its id.
  };

  bool is_global(std::string_view module, std::string_view name) const {
    return kind == Kind::kGlobal && origin->text == module && text == name;
  }

  Kind kind = Kind::kOther;
  int64_t number = 0;
  std::string_view text;
  const PickleValue* origin = nullptr;
  const PickleValue* arguments = nullptr;
  const PickleValue* state = nullptr;
  // A sequence's elements. For a dict or an object, keys and values in turn.
  std::vector<const PickleValue*> items;
};

struct Pickle {
  const PickleValue* root = nullptr;
  size_t bytes = 0;
  std::deque<PickleValue> values;
  std::deque<std::string> decoded_texts;  // Other texts point into the input.
};

// Leaves the cursor after the pickle's end.
Pickle read_pickle(Cursor& cursor);

}  // namespace tenter::io
