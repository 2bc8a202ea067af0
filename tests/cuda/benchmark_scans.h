// The benchmark's recurrences without a weight product, on any device and in any dtype.
#pragma once

#include <tenter/scan.h>
#include <torch/types.h>

#include "tests/support/custom_functions.h"

namespace tenter::testing {

struct ScanShape {
  int64_t steps, batch;
  int64_t units;  // Neurons, channels or heads.
};

inline constexpr ScanShape kLifShape{256, 32, 512};
inline constexpr ScanShape kMambaShape{512, 8, 256};
inline constexpr ScanShape kMlstmShape{256, 8, 4};

// Its one output has the sizes of its first input.
struct BenchmarkScan {
  ScanStep step;
  Tensors state, inputs, weights;
};

inline BenchmarkScan lif_scan(const ScanShape& n, const at::TensorOptions& options) {
  return {.step = [](const Tensors& state, const Tensors& x) -> Scanned {
            const at::Tensor v = 0.9 * state[0] + x[0];
            const at::Tensor spike = SurrogateSpike::apply(v - 1);
            return {{v * (1 - spike)}, {spike}};
          },
          .state = {torch::zeros({n.batch, n.units}, options)},
          .inputs = {torch::randn({n.steps, n.batch, n.units}, options)}};
}

inline BenchmarkScan mamba_scan(const ScanShape& n, const at::TensorOptions& options) {
  constexpr int64_t kModes = 16;
  const at::Tensor a = -torch::rand({n.units, kModes}, options) - 0.1;
  const at::Tensor d = torch::randn({n.units}, options);
  const auto input = [&](int64_t width) {
    return torch::randn({n.steps, n.batch, width}, options);
  };
  return {.step = [=](const Tensors& state, const Tensors& x) -> Scanned {
            const at::Tensor& u = x[0];
            const at::Tensor dt = torch::softplus(x[1]).unsqueeze(2);
            const at::Tensor h =
                torch::exp(dt * a) * state[0] + dt * u.unsqueeze(2) * x[2].unsqueeze(1);
            return {{h}, {(h * x[3].unsqueeze(1)).sum(2) + d * u}};
          },
          .state = {torch::zeros({n.batch, n.units, kModes}, options)},
          .inputs = {input(n.units), input(n.units), input(kModes), input(kModes)},
          .weights = {a, d}};
}

inline BenchmarkScan mlstm_scan(const ScanShape& n, const at::TensorOptions& options) {
  constexpr int64_t kWidth = 32;
  const auto input = [&](int64_t width) {
    return torch::randn({n.steps, n.batch, n.units, width}, options);
  };
  return {.step = [](const Tensors& state, const Tensors& x) -> Scanned {
            const at::Tensor& q = x[0];
            const at::Tensor written = x[3].sigmoid() * x[1];
            const at::Tensor forget = x[4].sigmoid();
            const at::Tensor c =
                forget.unsqueeze(3) * state[0] + written.unsqueeze(3) * x[2].unsqueeze(2);
            const at::Tensor normaliser = forget * state[1] + written;
            const at::Tensor bound = (q * normaliser).sum(2, /*keepdim=*/true).abs().clamp_min(1);
            return {{c, normaliser}, {q.unsqueeze(2).matmul(c).squeeze(2) / bound}};
          },
          .state = {torch::zeros({n.batch, n.units, kWidth, kWidth}, options),
                    torch::zeros({n.batch, n.units, kWidth}, options)},
          .inputs = {input(kWidth), input(kWidth), input(kWidth), input(1), input(1)}};
}

}  // namespace tenter::testing
