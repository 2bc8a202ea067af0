#pragma once

#include <cstring>

#include "module/io/formats/file_error.h"
#include "module/io/formats/stored_tensor.h"

namespace tenter::io {

// Reads bytes from front to back, and throws rather than pass their end.
class Cursor {
 public:
  explicit Cursor(Bytes bytes) : rest_(bytes) {}

  Bytes take(uint64_t count) {
    if (count > rest_.size()) {
      refuse_as_damaged("expected ", count, " more bytes, but only ", rest_.size(), " are left");
    }
    const Bytes taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }

  // Little-endian.
  template <class T>
  T take() {
    T value;
    std::memcpy(&value, take(sizeof(T)).data(), sizeof(T));  // NOLINT(*-data-usage)
    return value;
  }

  template <class Length>
  Bytes take_counted() {
    return take(take<Length>());
  }

  // Without its line feed.
  Bytes take_line() {
    const Bytes line = take(rest_.substr(0, rest_.find('\n')).size());
    take(1);
    return line;
  }

  Bytes rest() const { return rest_; }

 private:
  Bytes rest_;
};

}  // namespace tenter::io
