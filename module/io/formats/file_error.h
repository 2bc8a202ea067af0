#pragma once

#include <sstream>
#include <stdexcept>
#include <string>
#include <string_view>

namespace tenter::io {

// Its text completes "cannot read <file>: ". This folder does not see LibTorch, nor its errors.
class FileError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

[[noreturn]] void refuse(const auto&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  throw FileError(text.str());
}

[[noreturn]] void refuse_as_damaged(const auto&... parts) {
  refuse(parts..., ". The file is damaged or incomplete: get another copy.");
}

// For a message: in quotes, not too long, and with nothing that a terminal would act on.
std::string quote(std::string_view text);

}  // namespace tenter::io
