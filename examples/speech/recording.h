#pragma once

#include <string>
#include <vector>

inline constexpr int kSampleRate = 16'000;

// The mean of a sound file's channels, from -1 to 1. Throws std::runtime_error for a file that
// cannot be read, that has another rate, or whose samples are not finite.
std::vector<float> read_recording(const std::string& path);
