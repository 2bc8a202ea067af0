#include "examples/speech/silero_vad.h"

using torch::Tensor;

namespace {

constexpr int64_t kContext = 64;
constexpr int64_t kWidth = 128;

tenter::nn::Conv1d convolution(int64_t in, int64_t out, int64_t stride) {
  tenter::nn::Conv1d layer(torch::nn::Conv1dOptions(in, out, 3).padding(1).stride(stride));
  return layer;
}

}  // namespace

Tensor cut_into_frames(const std::vector<float>& samples) {
  const int64_t count = std::ssize(samples);
  const int64_t frames = std::max<int64_t>(1, (count + kFrameStep - 1) / kFrameStep);
  const Tensor padded = torch::zeros({kContext + frames * kFrameStep});
  std::ranges::copy(samples, padded.data_ptr<float>() + kContext);
  return padded.unfold(0, kContext + kFrameStep, kFrameStep);
}

SileroVadImpl::SileroVadImpl()
    : stft(torch::nn::Conv1dOptions(1, 258, 256).stride(128).bias(false)),
      convolutions{convolution(129, 128, 1), convolution(128, 64, 2), convolution(64, 64, 2),
                   convolution(64, kWidth, 1)},
      lstm(kWidth, kWidth),
      final_convolution(kWidth, 1, 1) {
  register_module("stft_conv", stft);
  for (size_t i = 0; i < convolutions.size(); ++i) {
    register_module("conv" + std::to_string(i + 1), convolutions[i]);
  }
  register_module("lstm_cell", lstm);
  register_module("final_conv", final_convolution);

  // The makers saved an LSTMCell, whose names have no layer number.
  lstm->register_load_state_dict_pre_hook([](tenter::StateDictCall& call) {
    for (const char* name : {"weight_ih", "weight_hh", "bias_ih", "bias_hh"}) {
      if (auto entry = call.tensors.extract(call.prefix + name)) {
        call.tensors[entry.key() + "_l0"] = entry.mapped();
      }
    }
  });
}

Tensor SileroVadImpl::encode(const Tensor& frames) {
  const auto parts = stft(torch::reflection_pad1d(frames.unsqueeze(1), {0, kContext})).chunk(2, 1);
  Tensor x = torch::hypot(parts[0], parts[1]);
  for (auto& layer : convolutions) x = layer(x).relu();
  return x.view({-1, 1, kWidth});
}

Tensor SileroVadImpl::decide(const Tensor& hidden) {
  return final_convolution(hidden.relu().view({-1, kWidth, 1})).sigmoid().flatten();
}

Tensor SileroVadImpl::compute(const Tensor& frames) {
  return decide(std::get<0>(lstm(encode(frames))));
}

std::vector<Segment> find_speech(const Tensor& probabilities) {
  constexpr double kBegins = 0.5;
  constexpr double kGoesOn = 0.35;
  constexpr int64_t kShortestPause = 4;   // 128 ms
  constexpr int64_t kShortestSpeech = 8;  // 256 ms
  const auto values = probabilities.accessor<float, 1>();
  std::vector<Segment> segments;
  for (int64_t frame = 0; frame < values.size(0); ++frame) {
    const bool speaking = !segments.empty() && frame - segments.back().end < kShortestPause;
    if (values[frame] < (speaking ? kGoesOn : kBegins)) continue;
    if (!speaking) segments.push_back({frame, frame});
    segments.back().end = frame + 1;
  }
  std::erase_if(segments, [](const Segment& segment) {
    return segment.end - segment.first < kShortestSpeech;
  });
  return segments;
}
