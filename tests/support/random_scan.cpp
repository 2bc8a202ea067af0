#include "tests/support/random_scan.h"

#include <c10/util/env.h>
#include <torch/torch.h>

#include "tests/support/random_step.h"
#include "tests/support/step_listing.h"

namespace tenter::testing {
namespace {

class CaseDrawing {
 public:
  CaseDrawing(unsigned seed, at::Device device) : dice_(~seed) {
    RandomStepMemory& memory = *memory_;
    memory.seed = seed;
    memory.batch = dice_.pick<int64_t>({1, 2, 2, 3, 3, 3, 4, 4, 8, 17});
    memory.steps = dice_.one_in(2) && memory.batch < 5 ? memory.batch : 1 + dice_.below(5);
    memory.classes = dice_.pick<int64_t>({std::max<int64_t>(memory.batch, 2), 3, 7});
    memory.rounds_to_float = dice_.one_in(5);
    const bool in_float = memory.rounds_to_float && !dice_.one_in(3);
    memory.options = at::dtype(in_float ? at::kFloat : at::kDouble).device(device);
  }

  ScanCase finish() {
    draw_arguments();
    draw_options();
    drawn_.rounds_to_float = memory_->rounds_to_float;
    drawn_.step = [memory = memory_](const Tensors& state, const Tensors& x) {
      return RandomStep(*memory, state, x).run();
    };
    Tensors x;
    for (const at::Tensor& input : drawn_.inputs) x.push_back(input.select(time_axis(), 0));
    const Scanned next = drawn_.step(drawn_.state, x);
    drawn_.captured = memory_->captured;
    if (dice_.one_in(3)) {
      for (size_t i = 0; i < next.state.size() + next.outputs.size(); ++i) {
        if (dice_.one_in(2)) drawn_.results_in_loss.push_back(i);
      }
    }
    return drawn_;
  }

 private:
  int64_t time_axis() const { return drawn_.options.batch_first ? 1 : 0; }
  at::ScalarType real_dtype() const { return memory_->options.dtype().toScalarType(); }

  at::ScalarType any_dtype() {
    if (dice_.one_in(3)) {
      return dice_.pick(
          {at::kLong, at::kLong, at::kInt, at::kBool, c10::toComplexType(real_dtype())});
    }
    return memory_->rounds_to_float && dice_.one_in(6) ? at::kFloat : real_dtype();
  }

  // Now and then with its axes in the opposite order in memory.
  at::Tensor values(Shape shape, at::ScalarType dtype) {
    const bool transposed = shape.size() > 1 && dice_.one_in(5);
    if (transposed) std::swap(shape.front(), shape.back());
    at::Tensor tensor = torch::empty(shape, memory_->options.dtype(dtype));
    if (transposed) tensor = tensor.transpose(0, -1).detach();
    if (at::isIntegralType(dtype, /*includeBool=*/true)) {
      return tensor.random_(dtype == at::kBool ? 2 : memory_->classes);
    }
    return tensor.uniform_(-1, 1).set_requires_grad(!dice_.one_in(4));
  }

  at::Tensor argument(Shape leading, at::ScalarType dtype) {
    if (rows_.empty() || !dice_.one_in(3)) {
      rows_.push_back(draw_row_shape(dice_, *memory_, dice_.pick({0, 1, 1, 1, 2, 2, 3})));
    }
    leading.insert(leading.end(), rows_.back().begin(), rows_.back().end());
    return values(leading, dtype);
  }

  Shape steps_and_batch() const {
    Shape shape{memory_->steps, memory_->batch};
    std::swap(shape[0], shape[time_axis()]);
    return shape;
  }

  void draw_arguments() {
    drawn_.options.batch_first = dice_.one_in(4);
    drawn_.state.push_back(argument({memory_->batch}, real_dtype()));
    for (int64_t left = dice_.below(3); left > 0; --left) {
      drawn_.state.push_back(argument({memory_->batch}, any_dtype()));
    }
    for (int64_t left = dice_.pick({0, 1, 1, 1, 2, 2, 3}); left > 0; --left) {
      drawn_.inputs.push_back(argument(steps_and_batch(), any_dtype()));
    }
    if (drawn_.inputs.empty()) drawn_.options.steps = memory_->steps;
  }

  void draw_options() {
    ScanOptions& options = drawn_.options;
    options.reverse = dice_.one_in(3);
    if (dice_.one_in(3)) options.segment_steps = dice_.pick({1, 2, 2, 3});
    if (dice_.one_in(3)) {
      options.lengths =
          torch::randint(memory_->steps + 1, {memory_->batch}, memory_->options.dtype(at::kLong));
    }
    if (!dice_.one_in(3)) return;
    options.resets = torch::rand(steps_and_batch(), memory_->options) < 0.3;
    if (dice_.one_in(3)) return;
    for (const at::Tensor& state : drawn_.state) {
      Shape shape = state.sizes().slice(dice_.below(state.dim() + 1)).vec();
      for (int64_t& size : shape) size = dice_.one_in(4) ? 1 : size;
      options.reset_to.push_back(values(shape, state.scalar_type()));
    }
  }

  Dice dice_;
  std::shared_ptr<RandomStepMemory> memory_ = std::make_shared<RandomStepMemory>();
  std::vector<Shape> rows_;
  ScanCase drawn_;
};

}  // namespace

ScanCase draw_random_scan(unsigned seed, at::Device device) {
  torch::manual_seed(seed);
  return CaseDrawing(seed, device).finish();
}

::testing::AssertionResult random_scan_equals_loop(unsigned seed, Fusion fusion) {
  ScanCase drawn = draw_random_scan(seed, at::kCPU);
  drawn.options.fusion = fusion;
  ::testing::AssertionResult result = scan_equals_loop(drawn);
  if (!result) result << "\nTENTER_RANDOM_SEED=" << seed << "\n" << listing_of(drawn);
  return result;
}

unsigned first_random_seed() {
  return std::stoul(c10::utils::get_env("TENTER_RANDOM_SEED").value_or("0"));
}

}  // namespace tenter::testing
