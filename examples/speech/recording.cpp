#include "examples/speech/recording.h"

#include <sndfile.hh>

#include <cmath>
#include <numeric>
#include <stdexcept>

std::vector<float> read_recording(const std::string& path) {
  const auto fail = [&](const std::string& cause) {
    throw std::runtime_error("cannot use " + path + ": " + cause);
  };
  SndfileHandle file(path);
  if (file.error() != SF_ERR_NO_ERROR) fail(file.strError());
  if (file.samplerate() != kSampleRate) {
    fail("expected 16000 samples a second, but it has " + std::to_string(file.samplerate()) +
         ". Resample it first, for example with `sox in.wav -r 16000 out.wav`.");
  }
  // Block by block, because a header may claim any length.
  constexpr sf_count_t kBlock = 4096;
  const int channels = file.channels();
  std::vector<float> block(kBlock * channels);
  std::vector<float> samples;
  while (const sf_count_t count = file.readf(block.data(), kBlock)) {
    for (auto frame = block.begin(); frame != block.begin() + count * channels; frame += channels) {
      samples.push_back(std::accumulate(frame, frame + channels, 0.0F) /
                        static_cast<float>(channels));
      if (!std::isfinite(samples.back())) {
        fail("sample " + std::to_string(samples.size()) + " is not a finite number.");
      }
    }
  }
  if (file.error() != SF_ERR_NO_ERROR) fail(file.strError());
  return samples;
}
