// On the CPU: what a traced hook and a capture add to a fused cell.
#include <tenter/capture.h>
#include <tenter/recurrent.h>
#include <torch/utils.h>

#include "bench/comparison.h"
#include "bench/contest.h"
#include "bench/shapes.h"
#include "tests/support/hookable_gru.h"

namespace tenter::bench {
namespace {

enum class Hooking : uint8_t { kNone, kTraced, kCapture };

std::function<Run()> hooked_gru(Hooking hooking, const Shape& shape, bool train) {
  return [=]() -> Run {
    torch::manual_seed(0);
    const auto cell = std::make_shared<testing::HookableGru>(shape.in, shape.hidden);
    const auto rnn = Recurrent(cell, {.fusion = Fusion::kRequired}).ptr();
    const at::Tensor x = torch::randn({shape.steps, shape.batch, shape.in});
    const at::Tensor gradient = torch::randn({shape.steps, shape.batch, shape.hidden});
    std::shared_ptr<Capture> capture;
    if (hooking == Hooking::kTraced) {
      // Zeros, so that the results can be compared. It is trained like any other vector.
      const at::Tensor vector = torch::zeros({shape.hidden}).requires_grad_();
      cell->next->register_forward_hook(
          [vector](Call& call) { call.outputs[0] = call.outputs[0] + vector; }, {.traced = true});
    } else if (hooking == Hooking::kCapture) {
      capture = std::make_shared<Capture>(*rnn, std::vector<std::string>{"cell.gate"},
                                          CaptureOptions{.gradients = true});
    }
    return [=] {
      const c10::InferenceMode inference(!train);
      const at::Tensor y = std::get<0>(rnn->forward(x));
      if (train) {
        rnn->zero_grad();
        y.backward(gradient);
      }
      if (capture) {
        capture->steps("cell.gate");
        if (train) capture->step_gradients("cell.gate");
        capture->clear();
      }
      return train ? cell->hh->weight.grad() : y;
    };
  };
}

}  // namespace

std::vector<Comparison> register_cell_hook_benchmarks() {
  constexpr int kHookedThreads = 2;
  std::vector<Comparison> all;
  for (const Shape& shape : {kAudio, kStream, kMid}) {
    for (const bool train : {false, true}) {
      const Contest contest(c10::str("hooked_gru/", shape.name, train ? "/train" : "/inference"));
      const auto time = [&](const char* way, Hooking hooking) {
        return contest.time(way, kHookedThreads, hooked_gru(hooking, shape, train));
      };
      const std::string unhooked = time("unhooked", Hooking::kNone);
      all.push_back({.title = contest.title() + "/traced_hook",
                     .ours = time("traced_hook", Hooking::kTraced),
                     .peers = {unhooked},
                     .min_speedup = 1 / 1.15});
      all.push_back({.title = contest.title() + "/capture",
                     .ours = time("capture", Hooking::kCapture),
                     .peers = {unhooked},
                     .min_speedup = 1 / 1.3});
    }
  }
  return all;
}

}  // namespace tenter::bench
