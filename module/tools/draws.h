// Lets a parametrized value be computed again, with a history of its own but the same numbers.
#pragma once

#include <ATen/core/Tensor.h>
#include <absl/functional/function_ref.h>

#include <utility>
#include <vector>

namespace tenter::detail {

// What each parametrization of one value has taken from chance or from its running state, in order.
using Draws = std::vector<std::pair<const void*, std::vector<at::Tensor>>>;

// While it lives, this thread's draws are added to `made`, and repeat those in `earlier`.
class Drawing {
 public:
  Drawing(Draws& made, const Draws* earlier);
  Drawing(const Drawing&) = delete;
  Drawing& operator=(const Drawing&) = delete;
  ~Drawing();

 private:
  friend std::vector<at::Tensor> draw_once(const void* drawer,
                                           absl::FunctionRef<std::vector<at::Tensor>()> draw);

  Draws& made_;
  const Draws* earlier_;
  Drawing* outer_;
};

// Calls `draw`, unless `drawer` has done so for the value that is being repeated.
std::vector<at::Tensor> draw_once(const void* drawer,
                                  absl::FunctionRef<std::vector<at::Tensor>()> draw);

}  // namespace tenter::detail
