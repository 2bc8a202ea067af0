#include "module/io/formats/file_error.h"

#include <absl/strings/escaping.h>

namespace tenter::io {

std::string quote(std::string_view text) {
  constexpr size_t kShown = 300;
  return '"' + absl::Utf8SafeCHexEscape(std::string(text.substr(0, kShown))) +
         (text.size() > kShown ? "...\"" : "\"");
}

}  // namespace tenter::io
