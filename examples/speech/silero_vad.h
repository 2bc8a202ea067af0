// Silero VAD, the Silero team's voice-activity detector (github.com/snakers4/silero-vad), for the
// weights in their silero_vad_16k.safetensors.
#pragma once

#include <tenter/nn.h>
#include <tenter/rnn.h>

#include <vector>

inline constexpr int64_t kFrameStep = 512;

// [frames, 576]: each has 512 new samples after 64 earlier ones. Zeros pad both ends.
torch::Tensor cut_into_frames(const std::vector<float>& samples);

// Gives the probability of speech in each frame.
struct SileroVadImpl : tenter::Module<torch::Tensor(const torch::Tensor&)> {
  SileroVadImpl();

  // The parts before and after the LSTM, for a caller that streams. Each is [frames, 1, 128] there.
  torch::Tensor encode(const torch::Tensor& frames);
  torch::Tensor decide(const torch::Tensor& hidden);

  tenter::nn::Conv1d stft;
  std::vector<tenter::nn::Conv1d> convolutions;
  tenter::nn::LSTM lstm;
  tenter::nn::Conv1d final_convolution;

 protected:
  torch::Tensor compute(const torch::Tensor& frames) override;
};
TORCH_MODULE(SileroVad);

struct Segment {
  bool operator==(const Segment&) const = default;

  int64_t first, end;  // In frames.
};

// Bridges short pauses, and leaves out short sounds.
std::vector<Segment> find_speech(const torch::Tensor& probabilities);
