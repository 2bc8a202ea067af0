#include "tests/cuda/random_register_steps.h"

#include <torch/torch.h>

#include <cmath>
#include <memory>

#include "tests/support/dice.h"

namespace tenter::testing {
namespace {

using torch::Tensor;
using Sizes = std::vector<int64_t>;

// What all steps of a scan share.
struct DrawnScan {
  explicit DrawnScan(const RegisterStepRequest& request)
      : request(request),
        dice(~request.seed),
        steps(dice.pick({1, 2, 3, 6, 9})),
        batch(dice.pick({1, 2, 3, 5, 11})) {
    torch::manual_seed(request.seed);
  }

  Tensor leaf(const Sizes& sizes, double scale = 1) {
    const Tensor values = torch::randn(sizes, torch::kDouble) * scale;
    return values.to(request.rounded).to(request.options).requires_grad_(!dice.one_in(6));
  }

  // Of each state and input, `sizes` are those of a row.
  void add_state(Sizes sizes) {
    sizes.insert(sizes.begin(), batch);
    scanned.state.push_back(leaf(sizes));
  }
  void add_input(Sizes sizes) {
    sizes.insert(sizes.begin(), {steps, batch});
    scanned.inputs.push_back(leaf(sizes));
  }

  void draw_options() {
    ScanOptions& options = scanned.options;
    options.reverse = dice.one_in(3);
    if (dice.one_in(3)) options.segment_steps = dice.pick({1, 2, 5});
    const torch::Device device = request.options.device();
    if (dice.one_in(2)) options.lengths = torch::randint(steps + 1, {batch}).to(device);
    if (!dice.one_in(3)) return;
    options.resets = (torch::rand({steps, batch}) < 0.3).to(device);
    if (dice.one_in(2)) return;
    for (const Tensor& state : scanned.state) {
      options.reset_to.push_back(leaf(state.sizes().slice(1).vec()));
    }
  }

  RegisterStepRequest request;
  Dice dice;
  int64_t steps, batch;
  ScanCase scanned;
};

// One call of the step. It makes the same choices each time, and the first makes the weights.
class StepDrawing {
 protected:
  StepDrawing(DrawnScan& scan, const Tensors& state)
      : scan_(scan), state_(state), dice_(scan.request.seed) {}

  Tensor weight(const Sizes& sizes, double scale = 1) {
    Tensors& all = scan_.scanned.captured;
    if (next_weight_ == all.size()) all.push_back(scan_.leaf(sizes, scale));
    return all[next_weight_++];
  }

  Tensor any() { return dice_.recent(values_); }

  // Rounding could move a maximum to another term.
  Tensor reduced(const Tensor& a, int64_t axis) {
    const bool may_tip = scan_.request.rounded != torch::kDouble;
    return dice_.one_in(3) && !may_tip ? a.amax(axis, true) : a.mean(axis, true);
  }

  Tensor arithmetic(const Tensor& a, const Tensor& b) {
    switch (dice_.below(7)) {
      case 0:
        return a.sigmoid() * b;
      case 1:
        return a * b.tanh();
      case 2:
        return (a - 0.5 * b).sin();
      case 3:
        return b / (1 + a * a);
      case 4:
        return (-torch::softplus(a)).exp() + b.detach();
      default:
        return 0.5 * (a + b);
    }
  }

  DrawnScan& scan_;
  const Tensors& state_;
  Dice dice_;
  Tensors values_;

 private:
  size_t next_weight_ = 0;
};

// Its values have one column for each unit, or one in all.
class UnitStep : StepDrawing {
 public:
  UnitStep(DrawnScan& scan, const Tensors& state, const Tensors& x)
      : StepDrawing(scan, state), units_(state[0].size(1)) {
    for (const Tensor& each : x) add_pieces(each);
    for (const Tensor& each : state) add_pieces(each);
  }

  Scanned run() {
    add_pieces(product(state_[0]));
    const Tensor recurrent = values_.back();
    for (int64_t left = 1 + dice_.below(7); left > 0; --left) add_pieces(operation());
    Scanned next{{(recurrent + wide()).tanh()}, {values_.back()}};
    for (size_t i = 1; i < state_.size(); ++i) {
      const int64_t width = state_[i].size(1);
      const Tensor fresh = width == 1 ? reduced(wide(), 1) : joined(width / units_);
      next.state.push_back(dice_.one_in(4) ? fresh : 0.5 * state_[i] + fresh.tanh());
    }
    if (dice_.one_in(2)) next.outputs.push_back(joined(2));
    if (dice_.one_in(3)) next.outputs.push_back(next.state[0].mm(weight({units_, 3}, 0.3)));
    return next;
  }

 private:
  void add_pieces(const Tensor& whole) {
    for (const Tensor& piece : whole.split(units_, 1)) values_.push_back(piece);
  }

  Tensor wide() {
    const Tensor a = any();
    return a.size(1) == units_ ? a : a * weight({units_});
  }

  Tensor joined(int64_t count) {
    Tensors pieces(count);
    for (Tensor& piece : pieces) piece = wide();
    return torch::cat(pieces, 1);
  }

  Tensor product(const Tensor& a) {
    const int64_t width = units_ * dice_.pick({1, 1, 2, 3, 4});
    const double scale = 1 / std::sqrt(a.size(1));
    if (dice_.one_in(2)) return a.mm(weight({a.size(1), width}, scale));
    const Tensor matrix = weight({width, a.size(1)}, scale);
    return torch::linear(a, matrix, weight({width}));
  }

  Tensor operation() {
    switch (dice_.below(10)) {
      case 0:
        return product(joined(dice_.pick({1, 2})));
      case 1:
        return reduced(joined(dice_.pick({1, 2})), 1);
      case 2: {
        const Tensor a = joined(dice_.pick({1, 2}));
        return torch::layer_norm(a, {a.size(1)}, weight({a.size(1)}), {}, 0.3);
      }
      case 3:
        return wide().softmax(1);
      case 4: {
        const Tensor a = any();
        return arithmetic(a, weight(dice_.pick<Sizes>({{}, {units_}, {scan_.batch, units_}})));
      }
      default: {
        const Tensor a = any();
        return arithmetic(a, any());
      }
    }
  }

  int64_t units_;
};

// Its values have three axes after the batch, any of which may have size 1.
class ChannelStep : StepDrawing {
 public:
  ChannelStep(DrawnScan& scan, const Tensors& state, const Tensors& x) : StepDrawing(scan, state) {
    values_ = state;
    values_.insert(values_.end(), x.begin(), x.end());
  }

  Scanned run() {
    for (int64_t left = 1 + dice_.below(6); left > 0; --left) values_.push_back(operation());
    Scanned next;
    for (const Tensor& state : state_) {
      const Tensor decay = fitted(any(), state).sigmoid();
      next.state.push_back(decay * state + fitted(any(), state).tanh());
    }
    const Tensor terms = next.state[0] * any();
    next.outputs.push_back(dice_.one_in(4) ? terms : reduced(terms, any_axis()));
    if (dice_.one_in(2)) next.outputs.push_back(any() + next.state.back());
    return next;
  }

 private:
  int64_t any_axis() { return 1 + dice_.below(3); }

  Tensor fitted(Tensor a, const Tensor& like) {
    for (int64_t axis = 1; axis < a.dim(); ++axis) {
      if (a.size(axis) > like.size(axis)) a = reduced(a, axis);
    }
    return a;
  }

  Tensor operation() {
    const Tensor a = any();
    switch (dice_.below(8)) {
      case 0:
        return reduced(a, any_axis());
      case 1:
        return torch::cat({a.slice(3, -1).sin(), a.slice(3, 0, -1)}, 3);
      case 2:
      case 3:
        return arithmetic(a, weight(any().sizes().slice(1).vec()));
      default:
        return arithmetic(a, any());
    }
  }
};

template <class AnyStep>
ScanCase finish(const std::shared_ptr<DrawnScan>& scan) {
  scan->draw_options();
  Tensors x;
  for (const Tensor& input : scan->scanned.inputs) x.push_back(input[0]);
  AnyStep(*scan, scan->scanned.state, x).run();
  ScanCase scanned = scan->scanned;
  scanned.step = [scan](const Tensors& state, const Tensors& x) {
    return AnyStep(*scan, state, x).run();
  };
  return scanned;
}

}  // namespace

ScanCase draw_unit_scan(const RegisterStepRequest& request, int64_t units) {
  const auto scan = std::make_shared<DrawnScan>(request);
  Dice& dice = scan->dice;
  const auto any_width = [&] { return dice.pick<int64_t>({1, units, units, 2 * units}); };
  scan->add_state({units});
  for (int64_t left = dice.below(3); left > 0; --left) scan->add_state({any_width()});
  for (int64_t left = 1 + dice.below(2); left > 0; --left) scan->add_input({any_width()});
  return finish<UnitStep>(scan);
}

ScanCase draw_channel_scan(const RegisterStepRequest& request) {
  const auto scan = std::make_shared<DrawnScan>(request);
  Dice& dice = scan->dice;
  const Sizes whole{dice.pick({1, 2, 3}), dice.pick({2, 5, 8, 12, 40}),
                    dice.pick({1, 3, 4, 6, 16})};
  const auto some_axes = [&] {
    Sizes sizes = whole;
    for (int64_t& size : sizes) size = dice.one_in(3) ? 1 : size;
    return sizes;
  };
  scan->add_state(whole);
  if (dice.one_in(2)) scan->add_state(some_axes());
  for (int64_t left = 1 + dice.below(3); left > 0; --left) scan->add_input(some_axes());
  return finish<ChannelStep>(scan);
}

}  // namespace tenter::testing
