// On a GPU: LSTM and GRU against cuDNN, at the same precision and with both at their defaults, and
// other cells and scans against the loop.
#include <ATen/Context.h>
#include <ATen/ops/cudnn_is_acceptable.h>
#include <ATen/ops/empty.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/cuda.h>
#include <torch/utils.h>

#include "bench/comparison.h"
#include "bench/jobs.h"
#include "tests/cuda/benchmark_scans.h"

namespace tenter::bench {
namespace {

struct Precision {
  const char* name;
  at::ScalarType dtype;
  bool rnn_tf32, matmul_tf32;
  double tolerance;
};

constexpr Precision kDefaults{"defaults", at::kFloat, true, false, 1e-2};
constexpr Precision kFloat32{"float32", at::kFloat, false, false, 1e-3};
constexpr Precision kTf32{"tf32", at::kFloat, true, true, 1e-2};
constexpr Precision kFloat16{"float16", at::kHalf, false, false, 2e-2};
constexpr Precision kBFloat16{"bfloat16", at::kBFloat16, false, false, 1e-1};

std::function<Run()> with_tf32(const Precision& precision, const std::function<Run()>& prepare) {
  return [=]() -> Run {
    return [precision, run = prepare()] {
      at::globalContext().setAllowTF32CuDNN(precision.rnn_tf32);
      at::globalContext().setAllowTF32CuBLAS(precision.matmul_tf32);
      return run();
    };
  };
}

// For a dtype that cuDNN does not take, the stock layer is LibTorch's own loop.
const char* name_of_rival(Way rival, const Job& job) {
  if (rival != Way::kStock) return rival == Way::kLoop ? "loop" : "ready-made";
  return at::cudnn_is_acceptable(at::empty({1}, job.options)) ? "cuDNN" : "LibTorch";
}

struct Match {
  Kind kind;
  Shape shape;
  Precision precision;
  double bar = 0;
  Way rival = Way::kStock;
  Way way = Way::kFused;
  bool is_chaotic = false;  // Then only float32 can be compared with the rival's results.
};

std::optional<double> tolerance_of(const Precision& precision, bool is_chaotic) {
  if (is_chaotic && (precision.dtype != at::kFloat || precision.matmul_tf32)) return std::nullopt;
  return precision.tolerance;
}

Comparison compare(const Match& match, bool train) {
  const Precision& precision = match.precision;
  const Job job{match.kind, match.shape, train, at::device(at::kCUDA).dtype(precision.dtype)};
  const Contest contest(
      c10::str("gpu/", match.way == Way::kUserCell ? "own_" : "", name_of(job.kind), "/",
               job.shape.name, "/", precision.name, train ? "/train" : "/forward"),
      tolerance_of(precision, match.is_chaotic));
  return {.title = contest.title(),
          .ours = contest.time("tenter", 1, with_tf32(precision, network(match.way, job))),
          .peers = {contest.time(name_of_rival(match.rival, job), 1,
                                 with_tf32(precision, network(match.rival, job)))},
          .min_speedup = match.bar};
}

struct ScanMatch {
  const char* name;
  testing::BenchmarkScan (*make)(const testing::ScanShape&, const at::TensorOptions&);
  testing::ScanShape shape;
  bool is_chaotic = false;
};

at::Tensor fused_scan(const testing::BenchmarkScan& model) {
  return scan(model.step, model.state, model.inputs, {.fusion = Fusion::kRequired}).outputs[0];
}

at::Tensor looped_scan(const testing::BenchmarkScan& model) {
  // By unbind(), since the backward of each select() would fill a whole sequence.
  std::vector<Tensors> steps(model.inputs[0].size(0));
  for (const at::Tensor& input : model.inputs) {
    for (size_t step = 0; at::Tensor& x : input.unbind()) steps[step++].push_back(std::move(x));
  }
  Scanned last{.state = model.state};
  Tensors outputs;
  for (const Tensors& x : steps) {
    last = model.step(last.state, x);
    outputs.push_back(last.outputs[0]);
  }
  return torch::stack(outputs);
}

Comparison compare(const ScanMatch& match, const Precision& precision, bool train) {
  const auto prepare = [&](at::Tensor (*output_of)(const testing::BenchmarkScan&)) {
    return with_tf32(precision, [=]() -> Run {
      torch::manual_seed(0);
      const auto model = match.make(match.shape, at::device(at::kCUDA).dtype(precision.dtype));
      if (!train) {
        return [=] {
          const c10::InferenceMode inference;
          return output_of(model);
        };
      }
      Tensors sources = model.inputs;
      sources.insert(sources.end(), model.weights.begin(), model.weights.end());
      for (const at::Tensor& source : sources) source.requires_grad_();
      return [=, gradient = torch::randn_like(model.inputs[0])] {
        return torch::autograd::grad({output_of(model)}, sources, {gradient})[0];
      };
    });
  };
  const Contest contest(
      c10::str("gpu/scan/", match.name, "/", precision.name, train ? "/train" : "/forward"),
      tolerance_of(precision, match.is_chaotic));
  return {.title = contest.title(),
          .ours = contest.time("tenter", 1, prepare(fused_scan)),
          .peers = {contest.time("loop", 1, prepare(looped_scan))},
          .min_speedup = 30};
}

void add_against_loop(std::vector<Comparison>& all, const Precision& precision, bool train) {
  all.push_back(compare({Kind::kStar, kPixel, precision, 20, Way::kLoop}, train));
  all.push_back(compare({.kind = Kind::kLayerNormLstm,
                         .shape = kMid,
                         .precision = precision,
                         .bar = 5,
                         .rival = Way::kLoop,
                         .is_chaotic = true},
                        train));
  for (const ScanMatch& match :
       {ScanMatch{"mamba", testing::mamba_scan, testing::kMambaShape},
        {"mlstm", testing::mlstm_scan, testing::kMlstmShape, /*is_chaotic=*/true},
        {"lif", testing::lif_scan, testing::kLifShape, /*is_chaotic=*/true}}) {
    all.push_back(compare(match, precision, train));
  }
}

}  // namespace

std::vector<Comparison> register_gpu_benchmarks() {
  std::vector<Comparison> all;
  if (!torch::cuda::is_available()) return all;
  for (const bool train : {false, true}) {
    for (const Kind kind : {Kind::kLstm, Kind::kGru}) {
      for (const Precision& precision : {kDefaults, kFloat32, kTf32, kFloat16, kBFloat16}) {
        const std::string setting = c10::str("/", precision.name, train ? "/train" : "/forward");
        for (const Shape& shape : {kStream, kPixel, kMid}) {
          Comparison& added = all.emplace_back(compare({kind, shape, precision, 1}, train));
          added.group = "gpu/stream, pixel and mid" + setting;
          added.min_group_speedup = 2;
        }
        for (const Shape& shape : {kFastRnns, kLarge}) {
          Comparison& added = all.emplace_back(compare({kind, shape, precision, 1}, train));
          added.group = "gpu/fastrnns and large" + setting;
          added.min_group_speedup = 1.2;
        }
      }
    }
    for (const Precision& precision : {kFloat32, kTf32, kFloat16, kBFloat16}) {
      add_against_loop(all, precision, train);
    }
    for (const Match& match :
         {Match{Kind::kGru, kMid, kFloat32, 1 / 1.05, Way::kFused, Way::kUserCell},
          Match{Kind::kLstm, kLong, kFloat16}}) {
      all.push_back(compare(match, train));
    }
  }
  return all;
}

}  // namespace tenter::bench
