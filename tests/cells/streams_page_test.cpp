// Runs the code of docs/streams.md.
#include <tenter/tenter.h>
#include <torch/torch.h>

#include "tests/module/python_files.h"
#include "tests/support/allocations.h"
#include "tests/support/plain_loop.h"

namespace tenter::testing {
namespace {

namespace page {
using torch::Tensor;
#include <streams_page.h>
}  // namespace page

TEST(StreamsPage, TheWholeModelGivesPythonsResult) {
  const std::filesystem::path file = python_file("amplifier.pt");
  const auto run = read_checkpoint(python_file("amplifier_run.pt")).tensors("run");
  const torch::Tensor samples = run.at("x").clone();
  Stream stream = page::open_amplifier(file, 12);
  auto* const data = samples.data_ptr<float>();
  const int64_t before = allocation_count();
  stream.process(data, data, 1);
  stream.process(data + 1, data + 1, samples.numel() - 1);
  EXPECT_EQ(allocation_count(), before);
  EXPECT_TRUE(is_close(samples, run.at("y")));
}

TEST(StreamsPage, TheEchoRepeatsAnImpulse) {
  Stream stream = Recurrent(std::make_shared<page::Echo>(1000))->stream({.features = 1});
  const torch::Tensor x = torch::zeros({2500, 1, 1});
  x[0] = 1;
  const torch::Tensor expected = x.clone();
  expected[1000] = 0.5;
  expected[2000] = 0.25;
  stream.process(x, x);
  EXPECT_TRUE(x.equal(expected));
}

TEST(StreamsPage, TheStockLayersEqualTheirCalls) {
  const torch::Tensor x = torch::randn({9, 1, 2});
  const torch::Tensor y = torch::empty({9, 1, 6});
  nn::LSTM lstm(2, 6);
  page::Effect(lstm).on_audio(x.data_ptr<float>(), y.data_ptr<float>(), 9);
  EXPECT_TRUE(is_close(y, std::get<0>(lstm(x))));
  nn::GRU gru(torch::nn::GRUOptions(2, 3).bidirectional(true));
  page::across_bands(gru, 9).process(x, y);
  EXPECT_TRUE(is_close(y, std::get<0>(gru(x))));
}

}  // namespace
}  // namespace tenter::testing
