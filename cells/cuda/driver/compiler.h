// NVRTC. It needs neither a GPU nor any file of the toolkit's but its own libraries.
#pragma once

#include <string>

namespace tenter::cuda {

struct Compiled {
  std::string cubin;
  std::string log;  // With each kernel's registers and spills.
};

// Throws with the compiler's messages.
Compiled compile(const std::string& source, int capability);

// All that the result of compile() depends on.
std::string compilation_key(const std::string& source, int capability);

}  // namespace tenter::cuda
