#include <gmock/gmock.h>
#include <sndfile.hh>
#include <tenter/checkpoint.h>
#include <torch/torch.h>

#include "examples/speech/recording.h"
#include "examples/speech/silero_vad.h"
#include "tests/support/scratch_folder.h"

namespace tenter::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;
using torch::Tensor;

TEST(Speech, SileroVadGivesTheExpectedProbabilitiesInOneCallAndFrameByFrame) {
  const char* const setting = std::getenv("TENTER_SILERO_VAD");
  if (setting == nullptr || *setting == '\0') {
    GTEST_SKIP() << "Set TENTER_SILERO_VAD to a folder with silero_vad_16k.safetensors, speech.wav "
                    "and expected.txt.";
  }
  const std::filesystem::path folder = setting;
  std::ifstream text(folder / "expected.txt");
  const Tensor expected =
      torch::tensor(std::vector<double>(std::istream_iterator<double>(text), {}));
  const torch::NoGradGuard no_grad;
  SileroVad model;
  load(*model, folder / "silero_vad_16k.safetensors");
  model->lstm->set_fusion(Fusion::kRequired);
  const Tensor frames = cut_into_frames(read_recording(folder / "speech.wav"));
  ASSERT_EQ(frames.size(0), expected.size(0));

  Stream stream = model->lstm->stream({.max_steps = 1});
  std::vector<Tensor> streamed;
  const Tensor hidden = torch::empty({1, 1, 128});
  for (const Tensor& frame : frames.split(1)) {
    stream.process(model->encode(frame), hidden);
    streamed.push_back(model->decide(hidden));
  }
  for (const auto& [way, result] :
       {std::pair("whole", model(frames)), std::pair("streamed", torch::cat(streamed))}) {
    const auto error = (result - expected).abs().max().item<double>();
    RecordProperty(way, c10::str(error));
    EXPECT_LE(error, 1e-4) << way;
  }
}

TEST(Speech, ChannelsAreMixedAndOtherRatesAreRefusedByName) {
  const ScratchFolder folder;
  const auto recording = [&](int format, int channels, int rate,
                             const std::vector<float>& samples) {
    const std::string path = folder / "sound.wav";
    SndfileHandle(path, SFM_WRITE, format + SF_FORMAT_WAV, channels, rate)
        .write(samples.data(), std::ssize(samples));
    return [path] { return read_recording(path); };
  };
  const auto fails = [](const char* words) {
    return ThrowsMessage<std::runtime_error>(HasSubstr(words));
  };
  EXPECT_THAT(recording(SF_FORMAT_FLOAT, 2, 16000, {0.5, 0, -1, 0.5})(), ElementsAre(0.25, -0.25));
  EXPECT_THAT(recording(SF_FORMAT_PCM_24, 1, 16000, {0.5})(),
              ElementsAre(::testing::FloatNear(0.5, 1e-6)));
  EXPECT_EQ(cut_into_frames(recording(SF_FORMAT_PCM_16, 1, 16000, {})()).size(0), 1);
  EXPECT_THAT(recording(SF_FORMAT_PCM_16, 1, 44100, {0}), fails("has 44100"));
  EXPECT_THAT(recording(SF_FORMAT_FLOAT, 1, 16000, {NAN}), fails("not a finite number"));
  write_file(folder / "notes.wav", "This is not sound.");
  EXPECT_THAT([&] { read_recording(folder / "notes.wav"); }, fails("notes.wav"));
}

TEST(Speech, SegmentsBridgeShortPausesAndLeaveOutShortSounds) {
  const Tensor levels = torch::tensor({0.4, 0.9, 0.0, 0.4, 0.0, 0.9, 0.0, 0.9});
  const Tensor lengths = torch::tensor({2, 5, 3, 5, 4, 7, 4, 8});
  EXPECT_THAT(find_speech(levels.repeat_interleave(lengths)),
              ElementsAre(Segment{2, 15}, Segment{30, 38}));
}

}  // namespace
}  // namespace tenter::testing
