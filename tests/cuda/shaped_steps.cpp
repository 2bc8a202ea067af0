#include "tests/cuda/shaped_steps.h"

#include <torch/torch.h>

namespace tenter::testing {
namespace {

using torch::Tensor;

Tensor normal_leaf(at::IntArrayRef sizes, const at::TensorOptions& options, double scale = 1) {
  return (torch::randn(sizes, options) * scale).requires_grad_();
}

}  // namespace

ScanCase reductions_along_axes(const at::TensorOptions& options) {
  const Tensor weight = normal_leaf({37, 37}, options, 0.2);
  const auto step = [=](const Tensors& state, const Tensors& x) -> Scanned {
    const Tensor key = (state[1].mm(weight) + x[0]).tanh();
    const Tensor scores = (state[0] * key.unsqueeze(1)).sum(2) * 0.2;
    const Tensor m = 0.5 * state[0].flip({2}) + scores.softmax(1).unsqueeze(2) * key.unsqueeze(1);
    const Tensor h = (m.transpose(1, 2) * x[1].unsqueeze(1)).sum(2).tanh();
    return {{m, h}, {m.amax(1), m.amax(2), h - h.amax(1, /*keepdim=*/true)}};
  };
  return {step,
          {normal_leaf({3, 5, 37}, options), normal_leaf({3, 37}, options)},
          {normal_leaf({4, 3, 37}, options), normal_leaf({4, 3, 5}, options)},
          {weight}};
}

ScanCase cumulates_and_cats(const at::TensorOptions& options) {
  const Tensor weight = normal_leaf({6, 6}, options, 0.4);
  const auto step = [=](const Tensors& state, const Tensors& x) -> Scanned {
    const Tensor window = torch::cat({state[0].slice(2, 1), x[0].unsqueeze(2)}, 2);
    const Tensor decays = window.sigmoid().cumprod(1);
    const Tensor rolled = (state[1].cumsum(1).mm(weight) + x[0]).tanh().roll(2, 1);
    const Tensor h = (decays * window.cumsum(2)).mean(2) + rolled.view({-1, 2, 3}).mT().flatten(1);
    return {{window, h.tanh()}, {torch::stack({h, rolled}, 2)}};
  };
  return {step,
          {normal_leaf({3, 6, 4}, options), normal_leaf({3, 6}, options)},
          {normal_leaf({4, 3, 6}, options)},
          {weight}};
}

ScanCase lookups_by_index(const at::TensorOptions& options) {
  const Tensor table = normal_leaf({300, 5}, options);
  const auto step = [=](const Tensors& state, const Tensors& x) -> Scanned {
    const Tensor m = (state[0] + torch::embedding(table, x[0]).unsqueeze(1)).tanh();
    const Tensor few_rows = m.gather(1, x[1].unsqueeze(2).expand({-1, -1, 5}));
    const Tensor many_columns = m.gather(2, x[2]);
    const Tensor best = torch::one_hot(m.sum(2).argmax(1), 9).to(m.dtype());
    const Tensor next = m + few_rows.mean(1, /*keepdim=*/true) - 0.5 * best.unsqueeze(2);
    return {{next}, {many_columns}};
  };
  const at::TensorOptions whole = options.dtype(at::kLong);
  return {step,
          {normal_leaf({3, 9, 5}, options)},
          {torch::randint(297, 300, {4, 3}, whole), torch::randint(9, {4, 3, 2}, whole),
           torch::randint(5, {4, 3, 9, 7}, whole)},
          {table}};
}

ScanCase states_that_only_move(const at::TensorOptions& options) {
  const Tensor bias = normal_leaf({4}, options);
  const auto step = [=](const Tensors& state, const Tensors& /*x*/) -> Scanned {
    const Tensor same = bias.expand({state[0].size(0), 4});
    return {{state[1], state[0].mT(), state[0].select(1, 2) * bias}, {same, state[1].flip({1})}};
  };
  ScanCase scanned{step,
                   {normal_leaf({3, 4, 4}, options), normal_leaf({3, 4, 4}, options),
                    normal_leaf({3, 4}, options)},
                   {},
                   {bias}};
  scanned.options.steps = 4;
  return scanned;
}

ScanCase math_functions(const at::TensorOptions& options) {
  const auto step = [](const Tensors& /*state*/, const Tensors& x) -> Scanned {
    const Tensor& a = x[0];
    const Tensor& b = x[1];
    const Tensor inside = 0.9 * a.tanh();
    const Tensor above = a.square() + 1.5;
    return {{},
            {a.expm1(),
             above.log1p(),
             above.log2(),
             above.log10(),
             a.erfc(),
             a.sin(),
             a.cos(),
             inside.tan(),
             inside.asin(),
             inside.acos(),
             a.atan(),
             a.atan2(b),
             a.sinh(),
             a.cosh(),
             a.asinh(),
             above.acosh(),
             inside.atanh(),
             a.hypot(b),
             a.floor() * b,
             a.trunc() * b,
             (4 * a).round() * b,
             (5 * a).fmod(above),
             a.copysign(b),
             a.masked_fill(b > 0, -INFINITY).exp()}};
  };
  return {step, {}, {normal_leaf({4, 3, 7}, options), normal_leaf({4, 3, 7}, options)}};
}

ScanCase trained(const BenchmarkScan& model) {
  for (const Tensor& first : model.state) first.normal_();
  for (const Tensors* leaves : {&model.state, &model.inputs, &model.weights}) {
    for (const Tensor& leaf : *leaves) leaf.requires_grad_();
  }
  return {model.step, model.state, model.inputs, model.weights};
}

ScanCase published(std::string_view name, const ModelSizes& sizes,
                   const at::TensorOptions& options) {
  const std::vector<Recurrence> all = recurrences();
  return all.at(std::ranges::find(all, name, &Recurrence::name) - all.begin()).make(sizes, options);
}

}  // namespace tenter::testing
