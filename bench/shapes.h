// The sizes that the benchmark measures, each of one layer.
#pragma once

#include <cstdint>

namespace tenter::bench {

struct Shape {
  const char* name;
  int64_t steps, batch, in, hidden;
};

inline constexpr Shape kAudio{"audio", 2048, 1, 1, 32};
inline constexpr Shape kStream{"stream", 200, 1, 128, 128};
inline constexpr Shape kPixel{"pixel", 784, 100, 1, 128};
inline constexpr Shape kMid{"mid", 100, 32, 256, 256};
inline constexpr Shape kFastRnns{"fastrnns", 100, 64, 512, 512};
inline constexpr Shape kLarge{"large", 100, 64, 1024, 1024};
inline constexpr Shape kLong{"long", 1024, 16, 768, 768};

}  // namespace tenter::bench
