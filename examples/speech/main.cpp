// Prints where there is speech in a recording, by Silero VAD with the makers' own weights.
#include <tenter/checkpoint.h>

#include <cstdio>
#include <iostream>

#include "examples/speech/recording.h"
#include "examples/speech/silero_vad.h"

int main(int argc, char** argv) try {
  if (argc != 3) {
    throw std::runtime_error("expected the paths of silero_vad_16k.safetensors and of a WAV file.");
  }
  SileroVad model;
  tenter::load(*model, argv[1]);
  model->eval();
  const std::vector<float> samples = read_recording(argv[2]);

  // A minute at a time, so that the network's memory does not grow with the recording.
  constexpr int64_t kFramesAtOnce = 1875;
  const torch::NoGradGuard no_grad;
  tenter::Stream stream = model->lstm->stream();
  std::vector<torch::Tensor> probabilities;
  for (const torch::Tensor& frames : cut_into_frames(samples).split(kFramesAtOnce)) {
    const torch::Tensor features = model->encode(frames);
    stream.process(features, features);
    probabilities.push_back(model->decide(features));
  }

  const std::vector<Segment> segments = find_speech(torch::cat(probabilities));
  const auto seconds = [&](int64_t frame) {
    return static_cast<double>(std::min(frame * kFrameStep, std::ssize(samples))) / kSampleRate;
  };
  for (const Segment& segment : segments) {
    std::printf("speech from %7.2f s to %7.2f s\n", seconds(segment.first), seconds(segment.end));
  }
  if (segments.empty()) std::puts("no speech");
} catch (const c10::Error& error) {
  std::cerr << "speech: " << error.what_without_backtrace() << '\n';
  return 1;
} catch (const std::exception& error) {
  std::cerr << "speech: " << error.what() << '\n';
  return 1;
}
