#include "module/io/formats/json.h"

#include "module/io/formats/contents.h"

namespace tenter::io {

// Before parsing, because each level costs the parser far more memory than the byte that opens it.
void check_nesting(std::string_view json) {
  int depth = 0;
  bool in_string = false;
  for (size_t i = 0; i < json.size(); ++i) {
    const char letter = json[i];
    if (letter == '"') {
      in_string = !in_string;
    } else if (in_string) {
      if (letter == '\\') ++i;
    } else if (letter == ']' || letter == '}') {
      --depth;
    } else if ((letter == '[' || letter == '{') && ++depth > kMaxNesting) {
      refuse("expected at most ", kMaxNesting, " levels of nesting, but its JSON has more.");
    }
  }
}

std::string write_json(const Json& json) {
  try {
    return json.dump();
  } catch (const Json::type_error& error) {
    refuse(
        "expected the names of modules, tensors, hook types and their keys to be UTF-8, but one "
        "is not: ",
        quote(error.what()), ". Rename it.");
  }
}

}  // namespace tenter::io
