#include "module/tools/draws.h"

namespace tenter::detail {
namespace {
thread_local Drawing* innermost_drawing = nullptr;
}  // namespace

Drawing::Drawing(Draws& made, const Draws* earlier)
    : made_(made), earlier_(earlier), outer_(std::exchange(innermost_drawing, this)) {}

Drawing::~Drawing() { innermost_drawing = outer_; }

std::vector<at::Tensor> draw_once(const void* drawer,
                                  absl::FunctionRef<std::vector<at::Tensor>()> draw) {
  Drawing* const drawing = innermost_drawing;
  if (drawing == nullptr) return draw();
  const size_t next = drawing->made_.size();
  const Draws* const earlier = drawing->earlier_;
  const bool repeats =
      earlier != nullptr && next < earlier->size() && (*earlier)[next].first == drawer;
  std::vector<at::Tensor> tensors = repeats ? (*earlier)[next].second : draw();
  // Autograd cannot save what was drawn in inference mode.
  for (at::Tensor& tensor : tensors) {
    if (repeats && tensor.is_inference()) tensor = tensor.clone();
  }
  drawing->made_.emplace_back(drawer, tensors);
  return tensors;
}

}  // namespace tenter::detail
