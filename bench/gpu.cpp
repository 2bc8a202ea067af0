// On a GPU: LSTM and GRU against cuDNN, at the same precision and with both at their defaults, and
// other cells and scans against the loop.
#include <ATen/Context.h>
#include <ATen/ops/cudnn_is_acceptable.h>
#include <ATen/ops/empty.h>
#include <torch/cuda.h>

#include "bench/comparison.h"
#include "bench/jobs.h"
#include "bench/scan_runs.h"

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
  MakeScan make;
  testing::ScanShape shape;
  bool is_chaotic = false;
};

Comparison compare(const ScanMatch& match, const Precision& precision, bool train) {
  const auto prepare = [&](ScanWay output_of) {
    return with_tf32(precision, scanned(output_of, match.make, match.shape, train,
                                        at::device(at::kCUDA).dtype(precision.dtype)));
  };
  const Contest contest(
      c10::str("gpu/scan/", match.name, "/", precision.name, train ? "/train" : "/forward"),
      tolerance_of(precision, match.is_chaotic));
  return {.title = contest.title(),
          .ours = contest.time("tenter", 1, prepare(output_of_scan)),
          .peers = {contest.time("loop", 1, prepare(output_of_loop))},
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
