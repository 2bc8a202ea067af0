#pragma once

#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "module/io/formats/file_error.h"

namespace tenter::io {

// Passes on the result of a system call, or throws the system's reason.
template <class Result>
Result or_refuse(Result result) {
  if (result < 0) refuse(std::generic_category().message(errno), ".");
  return result;
}

class Descriptor {
 public:
  // Takes what open() has returned.
  explicit Descriptor(int number) : number_(or_refuse(number)) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() { close(number_); }

  int get() const { return number_; }

 private:
  int number_;
};

}  // namespace tenter::io
