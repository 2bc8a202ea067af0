#include "tests/support/random_cell.h"

#include <c10/util/env.h>
#include <torch/torch.h>

#include "tests/support/dice.h"

namespace tenter::testing {
namespace {

using torch::Tensor;

// Makes the same choices at each step, because it starts from the same seed.
class RandomCell : public Cell {
 public:
  RandomCell(const std::vector<int64_t>& widths, unsigned seed) : Cell(widths), seed_(seed) {}

  // The first step creates the parameters.
  Step step(const Tensor& x, const State& state) override {
    return Drawing(*this, x, state).finish();
  }

 private:
  class Drawing {
   public:
    Drawing(RandomCell& cell, const Tensor& x, const State& state)
        : cell_(cell), dice_(cell.seed_), values_{x}, input_(state.constants().size()) {
      values_.insert(values_.end(), state.begin(), state.end());
      values_.insert(values_.begin(), state.constants().begin(), state.constants().end());
      for (int64_t left = 2 + below(14); left > 0; --left) values_.push_back(operation());
    }

    Step finish() {
      std::vector<Tensor> next;
      for (const int64_t width : cell_.state_widths()) {
        const Tensor value = of_width(width);
        next.push_back(below(4) == 0 ? value : value.tanh());
      }
      return {below(2) == 0 ? values_.back() : any(), State(next)};
    }

   private:
    int64_t below(int64_t limit) { return dice_.below(limit); }
    int64_t any_width() { return dice_.pick({1, 3, 16, 17, 32, 70}); }
    // Recent values are likelier, which makes deep graphs.
    Tensor any() { return dice_.recent(values_); }

    Tensor parameter(at::IntArrayRef shape) {
      const bool trains = below(5) != 0;
      if (next_parameter_ == cell_.weights_.size()) {
        const Tensor values =
            torch::randn(shape, values_[0].options()) / std::sqrt(shape.size() == 2 ? shape[0] : 1);
        cell_.weights_.push_back(
            cell_.register_parameter(c10::str("p", next_parameter_), values, trains));
      }
      return cell_.weights_[next_parameter_++];
    }

    // Often one that the step has used before, as it was or transposed.
    Tensor matrix(int64_t rows, int64_t columns) {
      for (const Tensor& used : matrices_) {
        if (used.size(0) == rows && used.size(1) == columns && below(2) == 0) return used;
        if (used.size(1) == rows && used.size(0) == columns && below(2) == 0) return used.t();
      }
      return matrices_.emplace_back(parameter({rows, columns}));
    }

    Tensor project(const Tensor& a, int64_t width) {
      const Tensor weight = matrix(a.size(1), width);
      if (below(2) == 0) return a.mm(weight);
      const Tensor stored = below(2) == 0 ? weight.t() : weight.t().contiguous();
      return torch::linear(a, stored, parameter({width}));
    }

    // Gives the whole, or a view of it that was taken before the write.
    Tensor write_through_a_view(const Tensor& a) {
      const auto part = [&](const Tensor& whole) {
        const int64_t first = below(whole.size(1));
        return whole.narrow(1, first, 1 + below(whole.size(1) - first));
      };
      const Tensor whole = a + values_[input_].narrow(1, 0, 1);
      const Tensor earlier = part(whole);
      const Tensor written = part(whole);
      const Tensor value = of_width(written.size(1));
      below(2) == 0 ? written.copy_(value) : written.add_(value);
      return below(2) == 0 ? whole : earlier;
    }

    Tensor of_width(int64_t width) {
      const Tensor a = any();
      if (a.size(1) < width || below(4) == 0) return project(a, width);
      return a.size(1) == width ? a : a.narrow(1, below(a.size(1) - width + 1), width);
    }

    Tensor operand(int64_t width) {
      switch (below(7)) {
        case 0:
          return parameter({width});
        case 1:
          return parameter({});
        case 2:
          return of_width(1);
        case 3:
          return parameter({values_[0].size(0), width});
        default:
          return of_width(width);
      }
    }

    Tensor unary(const Tensor& a) {
      switch (below(13)) {
        case 0:
          return a.sigmoid();
        case 1:
          return a.relu();
        case 2:
          return a.tanh().exp();
        case 3:
          return (a.square() + 1).log();
        case 4:
          return torch::softplus(a);
        case 5:
          return torch::silu(a);
        case 6:
          return torch::gelu(a);
        case 7:
          return (a.abs() + 1).rsqrt();
        case 8:
          return a.clamp(-0.7, 0.4);
        case 9:
          return 1 - a;
        case 10:
          return a.detach() * 0.5;
        case 11:
          return torch::ones_like(a);
        default:
          return (a * 2).tanh_();
      }
    }

    Tensor binary(const Tensor& a) {
      const Tensor b = operand(a.size(1));
      switch (below(8)) {
        case 0:
          return a - b;
        case 1:
          return a.tanh() * b;
        case 2:
          return b / (a * a + 1);
        case 3:
          return torch::maximum(a, b + 0.1);
        case 4:
          return torch::where(a > 0.2, b, a);
        case 5:
          return torch::lerp(a, b, of_width(a.size(1)).sigmoid());
        default:
          return a + b;
      }
    }

    Tensor operation() {
      const Tensor a = any();
      switch (below(12)) {
        case 11:
          return write_through_a_view(a);
        case 0:
          return project(a, any_width());
        case 1:
          return project(torch::cat({a, any()}, 1), any_width());
        case 2:
          return a.size(1) < 100 ? torch::cat({unary(a), any()}, 1) : of_width(any_width());
        case 3:
          return of_width(any_width());
        case 4:
          return a.mean(1, true);
        case 5:
          return torch::layer_norm(a, {a.size(1)}, parameter({a.size(1)}), {}, 0.1);
        case 6:
        case 7:
          return unary(a);
        default:
          return binary(a);
      }
    }

    RandomCell& cell_;
    Dice dice_;
    std::vector<Tensor> values_;
    size_t input_;
    std::vector<Tensor> matrices_;
    size_t next_parameter_ = 0;
  };

  unsigned seed_;
  std::vector<Tensor> weights_;
};

}  // namespace

unsigned random_cell_count(unsigned otherwise) {
  const std::optional<std::string> setting = c10::utils::get_env("TENTER_RANDOM_CELLS");
  return setting ? std::stoul(*setting) : otherwise;
}

RandomCase draw_random_case(unsigned seed, const torch::TensorOptions& options,
                            int64_t large_batch) {
  torch::manual_seed(seed);
  Dice dice(seed);
  const auto pick = [&](std::initializer_list<int64_t> choices) { return dice.pick(choices); };
  std::vector<int64_t> widths(pick({0, 1, 1, 2, 3}));
  for (int64_t& width : widths) width = pick({1, 5, 16, 17, 32});
  detail::note_module_size<RandomCell>();
  const int64_t steps = pick({1, 2, 5});
  const int64_t batch = pick({1, 3, 16, large_batch});
  RandomCase drawn{.cell = std::make_shared<RandomCell>(widths, dice.below(int64_t{1} << 32U)),
                   .x = torch::randn({steps, batch, pick({1, 7, 32})}, options),
                   .reverse = pick({0, 0, 1}) == 1};
  if (pick({0, 1}) == 1)
    drawn.extra.lengths = torch::randint(steps + 1, {batch}, options.dtype(torch::kLong));
  if (pick({0, 0, 1}) == 1) drawn.extra.resets = torch::rand({steps, batch}, options) < 0.3;
  if (pick({0, 0, 1}) == 1) drawn.extra.constants = {torch::randn({batch, pick({1, 16})}, options)};
  plain_loop(*drawn.cell, drawn.x.slice(0, 0, 1),
             random_state(*drawn.cell, drawn.x).with_constants(drawn.extra.constants));
  for (size_t result = 0; result <= widths.size(); ++result) {
    if (pick({0, 1}) == 1) drawn.results_in_loss.push_back(result);
  }
  return drawn;
}

}  // namespace tenter::testing
