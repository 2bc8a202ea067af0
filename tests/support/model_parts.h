// Makes the tensors and layers of a model, and collects them in a ScanCase.
#pragma once

#include <torch/torch.h>

#include "tests/support/recurrences.h"

namespace tenter::testing {

class ModelParts {
 public:
  using Shape = std::vector<int64_t>;

  ModelParts(const ModelSizes& sizes, const at::TensorOptions& options)
      : sizes_(sizes), options_(options) {}

  at::Tensor normal(const Shape& shape) const { return torch::randn(shape, options_); }
  at::Tensor indices(int64_t limit, const Shape& shape) const {
    return torch::randint(limit, shape, options_.dtype(torch::kLong));
  }

  // The shapes are those of one row.
  void inputs(std::initializer_list<Shape> shapes) {
    for (Shape shape : shapes) {
      shape.insert(shape.begin(), {sizes_.steps, sizes_.batch});
      input(normal(shape));
    }
  }
  void states(std::initializer_list<Shape> shapes) {
    for (Shape shape : shapes) {
      shape.insert(shape.begin(), sizes_.batch);
      state(normal(shape) / 2);
    }
  }

  void input(const at::Tensor& values) { case_.inputs.push_back(leaf(values)); }
  void state(const at::Tensor& values) { case_.state.push_back(leaf(values)); }
  at::Tensor captured(const at::Tensor& values) {
    return case_.captured.emplace_back(leaf(values));
  }
  at::Tensor weight(const Shape& shape) {
    return captured(normal(shape) / std::sqrt(shape.size() > 1 ? shape.back() : 1));
  }

  template <class Holder>
  Holder layer(Holder module) {
    module->to(options_.device(), options_.dtype().toScalarType());
    for (const at::Tensor& parameter : module->parameters()) case_.captured.push_back(parameter);
    return module;
  }
  torch::nn::Linear linear(int64_t in, int64_t out) { return layer(torch::nn::Linear(in, out)); }

  ScanCase with(ScanStep step) {
    case_.step = std::move(step);
    if (case_.inputs.empty()) case_.options.steps = sizes_.steps;
    return case_;
  }

 private:
  static at::Tensor leaf(const at::Tensor& values) {
    return values.detach().set_requires_grad(values.is_floating_point() || values.is_complex());
  }

  ModelSizes sizes_;
  at::TensorOptions options_;
  ScanCase case_;
};

}  // namespace tenter::testing
