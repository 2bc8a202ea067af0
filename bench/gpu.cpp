// On a GPU: LSTM and GRU against cuDNN, at the same precision and with both at their defaults, and
// other cells against the loop.
#include <ATen/Context.h>
#include <ATen/ops/cudnn_is_acceptable.h>
#include <ATen/ops/empty.h>
#include <torch/cuda.h>

#include "bench/comparison.h"
#include "bench/jobs.h"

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
  Schedule schedule = Schedule::kAuto;
};

Comparison compare(const Match& match, bool train) {
  const Precision& precision = match.precision;
  const Job job{match.kind, match.shape, train, at::device(at::kCUDA).dtype(precision.dtype),
                match.schedule};
  const Contest contest(
      c10::str("gpu/", match.schedule == Schedule::kGrid ? "grid/" : "",
               match.way == Way::kUserCell ? "own_" : "", name_of(job.kind), "/", job.shape.name,
               "/", precision.name, train ? "/train" : "/forward"),
      precision.tolerance);
  return {.title = contest.title(),
          .ours = contest.time("tenter", 1, with_tf32(precision, network(match.way, job))),
          .peers = {contest.time(name_of_rival(match.rival, job), 1,
                                 with_tf32(precision, network(match.rival, job)))},
          .min_speedup = match.bar};
}

}  // namespace

std::vector<Comparison> register_gpu_benchmarks() {
  std::vector<Comparison> all;
  if (!torch::cuda::is_available()) return all;
  for (const bool train : {false, true}) {
    for (const Kind kind : {Kind::kLstm, Kind::kGru}) {
      for (const Precision& precision : {kDefaults, kFloat32, kTf32, kFloat16, kBFloat16}) {
        for (const Shape& shape : {kStream, kPixel, kMid}) {
          Comparison& added = all.emplace_back(compare({kind, shape, precision, 1}, train));
          added.group = "gpu/stream, pixel and mid";
          added.min_group_speedup = 1.5;
        }
        for (const Shape& shape : {kFastRnns, kLarge}) {
          all.push_back(compare({kind, shape, precision, 1}, train));
          all.push_back(compare(
              {.kind = kind, .shape = shape, .precision = precision, .schedule = Schedule::kGrid},
              train));
        }
      }
    }
    for (const Match& match :
         {Match{Kind::kGru, kMid, kFloat32, 1 / 1.05, Way::kFused, Way::kUserCell},
          Match{Kind::kStar, kPixel, kFloat32, 20, Way::kLoop},
          Match{Kind::kLayerNormLstm, kMid, kFloat32, 5, Way::kLoop},
          Match{Kind::kLstm, kLong, kFloat16},
          Match{.kind = Kind::kLstm,
                .shape = kLong,
                .precision = kFloat16,
                .schedule = Schedule::kGrid}}) {
      all.push_back(compare(match, train));
    }
  }
  return all;
}

}  // namespace tenter::bench
