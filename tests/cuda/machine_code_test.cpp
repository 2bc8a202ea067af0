// What the loops of the benchmark's kernels hold on sm_90. These are counts, not speeds.
#include "tests/cuda/machine_code.h"

#include <torch/torch.h>

#include <iostream>

#include "tests/cuda/compiling_card.h"
#include "tests/cuda/fixture.h"
#include "tests/cuda/shaped_steps.h"

namespace tenter::testing {
namespace {

class CudaMachineCode : public ::testing::Test {
 protected:
  using Format = cuda::Format;

  void SetUp() override {
    if (!can_disassemble()) GTEST_SKIP() << "the build has found no nvdisasm";
  }
  void TearDown() override { at::globalContext().setAllowTF32CuDNN(true); }

  // The loops of both passes of the training call that `explain` is about, after the checks for
  // all.
  static std::vector<LoopCounts> check(const std::string& name, absl::FunctionRef<Plan()> explain) {
    SCOPED_TRACE(name);
    const auto card = std::make_shared<CompilingCard>(kH100);
    const cuda::StandIn stand_in({.device = card});
    EXPECT_EQ(explain().schedule, Schedule::kResident);
    EXPECT_EQ(card->images.size(), 2);
    EXPECT_EQ(card->spilled, 0);
    std::vector<LoopCounts> all;
    for (const std::string& image : card->images) {
      const char* pass = all.empty() ? ", forward: " : ", backward: ";
      for (const LoopCounts& loop : count_step_loops(image)) {
        std::cout << name << pass << loop.instructions << " instructions, "
                  << loop.integer_instructions << " on integers, " << loop.barriers
                  << " barriers\n";
        EXPECT_EQ(loop.spills, 0);
        EXPECT_GT(loop.global_loads, 0);
        EXPECT_EQ(loop.invariant_loads, 0);
        EXPECT_EQ(loop.gpu_fences, 0);
        EXPECT_LT(3 * loop.integer_instructions, loop.instructions);
        all.push_back(loop);
      }
    }
    return all;
  }

  template <class Layer>
  static std::vector<LoopCounts> check_layer(const char* name,
                                             std::array<int64_t, 3> batch_in_hidden,
                                             Format format) {
    const auto [batch, in, hidden] = batch_in_hidden;
    at::globalContext().setAllowTF32CuDNN(format == Format::kTf32);
    Layer layer(in, hidden);
    layer->to(cuda::dtype_of(format));
    const torch::Tensor x = torch::zeros({2, batch, in}, cuda::dtype_of(format));
    const std::vector<LoopCounts> loops =
        check(c10::str(name, format == Format::kTf32 ? ", TF32" : c10::str(", ", x.scalar_type())),
              [&] { return layer->explain(x); });
    for (const LoopCounts& loop : loops) EXPECT_EQ(loop.barriers, 1);
    return loops;
  }

  // The loops of `stream` and `pixel` are alike, so they share out the formats.
  template <class Layer>
  static void check_small_shapes() {
    check_layer<Layer>("stream", {1, 128, 128}, Format::kTf32);
    check_layer<Layer>("stream", {1, 128, 128}, Format::kHalf);
    check_layer<Layer>("pixel", {100, 1, 128}, Format::kFloat);
    check_layer<Layer>("pixel", {100, 1, 128}, Format::kBFloat);
  }

  template <class Layer>
  static void check_mid() {
    for (const Format format : {Format::kFloat, Format::kTf32, Format::kHalf}) {
      for (const LoopCounts& loop : check_layer<Layer>("mid", {32, 256, 256}, format)) {
        EXPECT_GT(loop.wide_sends, 0);
      }
    }
  }

  static void check_scan(const char* name, const ScanCase& scanned) {
    const auto plan = [&] { return explain(scanned.step, scanned.state, scanned.inputs); };
    for (const LoopCounts& loop :
         check(c10::str(name, ", ", scanned.state[0].scalar_type()), plan)) {
      EXPECT_EQ(loop.barriers, 0);
    }
  }
};

TEST_F(CudaMachineCode, LstmOf128Units) { check_small_shapes<nn::LSTM>(); }
TEST_F(CudaMachineCode, GruOf128Units) { check_small_shapes<nn::GRU>(); }
TEST_F(CudaMachineCode, LstmOf256Units) { check_mid<nn::LSTM>(); }
TEST_F(CudaMachineCode, GruOf256Units) { check_mid<nn::GRU>(); }

TEST_F(CudaMachineCode, MambaAndMlstm) {
  for (const torch::Dtype dtype : {torch::kFloat, torch::kHalf}) {
    check_scan("mamba", trained(mamba_scan(kMambaShape, dtype)));
    check_scan("mlstm", trained(mlstm_scan(kMlstmShape, dtype)));
  }
}

TEST_F(CudaMachineCode, TheCountsFindWhatTheyLookFor) {
  const cuda::Compiled planted = cuda::compile(R"(
    extern "C" __global__ void tenter_loop(float* x, const float* bias, int steps) {
      float table[64];
      for (int i = 0; i < 64; ++i) table[i] = bias[i];
      #pragma unroll 1
      for (int step = 0; step < steps; ++step) {
        float* own = x + step * 1024 + threadIdx.x;
        *own = *own * table[step % 64] * bias[threadIdx.x];
        __threadfence();
        __syncthreads();
      }
    })",
                                               90);
  const LoopCounts loop = count_step_loops(planted.image).at(0);
  EXPECT_EQ(loop.global_loads, 2);
  EXPECT_EQ(loop.invariant_loads, 1);
  EXPECT_EQ(loop.gpu_fences, 1);
  EXPECT_EQ(loop.barriers, 1);
  EXPECT_EQ(loop.spills, 1);
  EXPECT_GT(3 * loop.integer_instructions, loop.instructions);
}

}  // namespace
}  // namespace tenter::testing
