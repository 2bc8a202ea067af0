#include "tests/support/random_step.h"

#include <torch/torch.h>

namespace tenter::testing {
namespace {

constexpr int64_t kLargestRow = 300;

Shape with_batch(int64_t batch, Shape row) {
  row.insert(row.begin(), batch);
  return row;
}

}  // namespace

Shape draw_row_shape(Dice& dice, const RandomStepMemory& memory, int64_t rank) {
  Shape row(rank);
  int64_t count = 1;
  for (int64_t& size : row) {
    size = dice.pick<int64_t>({memory.batch, memory.batch, memory.steps, 1, 2, 3, 4, 8, 17, 32});
    if (count * size > kLargestRow) size = 1;
    count *= size;
  }
  return row;
}

RandomStep::RandomStep(RandomStepMemory& memory, const Tensors& state, const Tensors& x)
    : memory_(memory), state_(state), dice_(memory.seed) {
  for (const Tensor& value : x) keep(value);
  for (const Tensor& value : state) keep(value);
}

Scanned RandomStep::run() {
  for (int64_t left = 1 + dice_.below(8); left > 0; --left) {
    Tensor value = operation();
    if (value.dim() > 4) value = value.flatten(3);
    if (value.numel() > kLargestRow * memory_.batch) value = fitted(value, {size()});
    keep(value.is_floating_point() ? bounded(value, 3) : value);
  }
  Scanned next;
  for (const Tensor& state : state_) next.state.push_back(next_state(state));
  if (!dice_.one_in(8)) next.outputs.push_back(reals_.back());
  for (int64_t left = dice_.below(3); left > 0; --left) next.outputs.push_back(output());
  return next;
}

void RandomStep::keep(const Tensor& value) {
  if (value.is_complex()) {
    complexes_.push_back(value);
  } else if (value.is_floating_point()) {
    reals_.push_back(value.dtype() == memory_.options.dtype() ? value
                                                              : value.to(memory_.options.dtype()));
  } else if (value.scalar_type() == at::kBool) {
    masks_.push_back(value);
  } else {
    integers_.push_back(value.scalar_type() == at::kLong ? value : value.to(at::kLong));
  }
}

at::Tensor RandomStep::of_rank(int64_t least, int64_t most) {
  for (int tries = 0; tries < 3; ++tries) {
    Tensor value = any();
    if (value.dim() > least && value.dim() <= most + 1) return value;
  }
  return of_shape(draw_row_shape(dice_, memory_, least));
}

at::Tensor RandomStep::of_shape(const Shape& row) {
  for (int tries = 0; tries < 3; ++tries) {
    Tensor value = any();
    if (row_of(value) == row) return value;
  }
  const Tensor value = any();
  if (dice_.one_in(2)) return fitted(value, row);
  const Tensor flat = value.reshape({memory_.batch, -1});
  return torch::linear(flat, weight({c10::multiply_integers(row), flat.size(1)}, flat.size(1)))
      .view(with_batch(-1, row));
}

at::Tensor RandomStep::broadcasting_to(const Tensor& value) {
  Shape row = row_of(value);
  if (dice_.one_in(2)) {
    for (int64_t& size : row) size = dice_.one_in(2) ? 1 : size;
  }
  switch (dice_.below(6)) {
    case 0:
      return weight({row.begin() + dice_.below(std::ssize(row) + 1), row.end()});
    case 1:
      return weight(with_batch(dice_.pick<int64_t>({memory_.batch, memory_.batch, 1}), row));
    default:
      return of_shape(row);
  }
}

at::Tensor RandomStep::integers() {
  if (!integers_.empty()) return dice_.recent(integers_);
  if (!memory_.rounds_to_float) return untied(of_shape({memory_.classes})).argmax(1);
  const Tensor fixed = captured([&] {
    return torch::randint(memory_.classes, {memory_.batch}, memory_.options.dtype(at::kLong));
  });
  return fixed.masked_fill(fitted(any(), {}).isnan(), 0);
}

at::Tensor RandomStep::mask() {
  if (!masks_.empty() && !dice_.one_in(3)) return dice_.recent(masks_);
  return memory_.rounds_to_float || dice_.one_in(4) ? integers() != 1 : untied(any()) > 0;
}

at::Tensor RandomStep::complex() {
  if (!complexes_.empty() && !dice_.one_in(4)) return dice_.recent(complexes_);
  const Tensor real = any();
  return torch::complex(real, broadcasting_to(real));
}

// Without arithmetic, so for any dtype.
at::Tensor RandomStep::fitted(const Tensor& value, const Shape& row) {
  if (row_of(value) == row) return value;
  const Shape shape = with_batch(memory_.batch, row);
  if (value.dim() == std::ssize(shape) && at::is_expandable_to(value.sizes(), shape)) {
    return value.expand(shape);
  }
  const int64_t needed = c10::multiply_integers(row);
  if (value.numel() == needed * memory_.batch) return value.reshape(shape);
  Tensor flat = value.reshape({memory_.batch, -1});
  if (flat.size(1) < needed) flat = flat.repeat({1, (needed + flat.size(1) - 1) / flat.size(1)});
  return flat.narrow(1, dice_.below(flat.size(1) - needed + 1), needed).reshape(shape);
}

at::Tensor RandomStep::captured(const std::function<Tensor()>& make) {
  if (next_captured_ == memory_.captured.size()) memory_.captured.push_back(make());
  return memory_.captured[next_captured_++];
}

at::Tensor RandomStep::weight(const Shape& shape, int64_t fan_in) {
  const bool trains = !dice_.one_in(5);
  return captured([&] {
    const double limit = 1 / std::sqrt(fan_in);
    return torch::empty(shape, memory_.options).uniform_(-limit, limit).set_requires_grad(trains);
  });
}

at::Tensor RandomStep::complex_weight(const Shape& shape, int64_t fan_in) {
  return captured([&] {
    const double limit = 0.7 / std::sqrt(fan_in);
    const at::ScalarType dtype = c10::toComplexType(memory_.options.dtype().toScalarType());
    return torch::empty(shape, memory_.options.dtype(dtype))
        .uniform_(-limit, limit)
        .requires_grad_();
  });
}

// Views and corners make values that are equal but for rounding. These are not.
at::Tensor RandomStep::untied(const Tensor& value) { return value + weight(row_of(value)); }

at::Tensor RandomStep::bounded(const Tensor& value, double limit) {
  if (next_bound_ == memory_.too_large.size()) {
    memory_.too_large.push_back(value.abs().max().item<double>() > limit);
  }
  if (!memory_.too_large[next_bound_++]) return value;
  return value.is_complex() ? value / (1 + torch::real(value * value.conj())) : value.tanh();
}

// `operation` may add or drop an axis at the one that it is given. It may find the batch in any
// other place, or folded.
at::Tensor RandomStep::along_an_axis(const Tensor& value, const AlongAxis& operation) {
  if (value.dim() > 2 && dice_.one_in(4)) {
    const int64_t axis = 1 + dice_.below(value.dim() - 2);
    if (dice_.one_in(2))
      return operation(value.flatten(0, 1), axis).unflatten(0, {memory_.batch, -1});
    return operation(value.transpose(0, 1).flatten(0, 1), axis)
        .unflatten(0, {-1, memory_.batch})
        .transpose(0, 1);
  }
  int64_t batch_axis = dice_.one_in(2) ? dice_.below(value.dim()) : 0;
  int64_t axis = dice_.below(value.dim() - 1);
  if (axis >= batch_axis) ++axis;
  if (batch_axis == 0) return operation(value, axis);
  const Tensor result = operation(value.movedim(0, batch_axis), axis);
  if (axis < batch_axis) batch_axis += result.dim() - value.dim();
  return result.movedim(batch_axis, 0);
}

at::Tensor RandomStep::next_state(const Tensor& state) {
  const Shape row = row_of(state);
  if (state.is_complex()) return bounded(fitted(complex(), row), 1.5);
  if (state.scalar_type() == at::kBool) return fitted(mask(), row);
  if (!state.is_floating_point()) return fitted(integers(), row).to(state.scalar_type());
  const Tensor value = bounded(of_shape(row), 1).to(state.scalar_type());
  return dice_.one_in(2) ? value : 0.6 * state + 0.4 * value;
}

at::Tensor RandomStep::output() {
  const Tensors& kind = *dice_.pick({&reals_, &integers_, &masks_, &complexes_});
  Tensor value = kind.empty() ? any() : dice_.recent(kind);
  if (!dice_.one_in(4) || value.is_complex()) return value;
  if (!value.is_floating_point()) return value.to(dice_.pick({at::kInt, at::kByte, at::kFloat}));
  return value.to(memory_.rounds_to_float ? dice_.pick({at::kFloat, at::kDouble}) : at::kDouble);
}

}  // namespace tenter::testing
