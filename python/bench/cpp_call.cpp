// Prints the median microseconds of a small fused call from C++. overhead.py makes the same one.
#include <ATen/Parallel.h>
#include <ATen/ops/randn.h>
#include <ATen/ops/zeros.h>
#include <tenter/cells/layer_norm_lstm.h>
#include <tenter/cells/star.h>
#include <tenter/recurrent.h>

#include <algorithm>
#include <chrono>
#include <iostream>

int main(int argc, char** argv) try {
  constexpr int64_t kWidth = 8;
  constexpr int64_t kSteps = 2;
  constexpr int kCalls = 1000;
  at::set_num_threads(1);
  const at::NoGradGuard no_grad;
  const bool is_star = argc > 1 && std::string_view(argv[1]) == "star";
  tenter::Recurrent rnn = is_star ? tenter::Recurrent(tenter::cells::Star(kWidth, kWidth))
                                  : tenter::Recurrent(tenter::cells::LayerNormLSTM(kWidth, kWidth));
  rnn->options.fusion = tenter::Fusion::kRequired;
  const at::Tensor x = at::randn({kSteps, 1, kWidth});
  const tenter::State state(std::vector(is_star ? 1 : 2, at::zeros({1, kWidth})));

  std::vector<double> times(kCalls);
  for (double& time : times) {
    const auto start = std::chrono::steady_clock::now();
    rnn(x, state);
    time =
        std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
  }
  std::ranges::sort(times);
  std::cout << times[kCalls / 2] << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
