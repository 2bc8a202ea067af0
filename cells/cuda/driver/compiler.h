// From generated source to what the driver loads. Every function throws Unavailable.
#pragma once

#include <tenter/export.h>

#include <string>

namespace tenter::cuda {

struct Compiled {
  // Machine code, or for a card that is newer than NVRTC, PTX for the driver to finish.
  std::string image;
  std::string log;  // For machine code, with each kernel's registers and spills.
};

TENTER_API Compiled compile(const std::string& source, int capability);

// All that the result of compile() depends on.
std::string compilation_key(const std::string& source, int capability);

// As "NVRTC 12.4".
std::string compiler_name();

}  // namespace tenter::cuda
