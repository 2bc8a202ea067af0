// Weight norm, spectral norm and DropConnect.
#include <tenter/parametrize.h>

#include "module/tools/draws.h"
#include "module/tools/parameter_path.h"

namespace tenter {
namespace {

void check_dim(const char* tool, int64_t dim, const at::Tensor& value) {
  TORCH_CHECK_INDEX(dim >= -value.dim() && dim < value.dim(), tool, ": expected a dimension of a ",
                    "parameter of shape ", value.sizes(), ", but got ", dim, ".");
}

// A file could otherwise ask for a load that never ends.
void check_iterations(int64_t count) {
  constexpr int64_t kMostIterations = 10'000;
  TORCH_CHECK_VALUE(count > 0 && count <= kMostIterations,
                    "tenter::spectral_norm: expected n_power_iterations from 1 to ",
                    kMostIterations, ", but got ", count, ".");
}

void check_probability(double p) {
  TORCH_CHECK_VALUE(p >= 0 && p <= 1,
                    "tenter::drop_connect: expected a probability from 0 to 1, but got ", p, ".");
}

class WeightNorm final : public Parametrization {
 public:
  explicit WeightNorm(int64_t dim = 0) : Parametrization("WeightNorm"), dim_(dim) {}

  at::Tensor forward(at::TensorList originals) override {
    TORCH_CHECK(originals.size() == 2,
                "tenter::weight_norm: the parameter is already parametrized, and weight norm has "
                "to come first.");
    return at::_weight_norm(originals[1], originals[0], dim_);
  }
  void prepare(const at::Tensor& value) override { check_dim("tenter::weight_norm", dim_, value); }
  std::vector<at::Tensor> right_inverse(const at::Tensor& value) override {
    // Only -1 has a meaning of its own.
    if (dim_ < -1) dim_ += value.dim();
    return {at::norm_except_dim(value, 2, dim_), value};
  }
  std::shared_ptr<Parametrization> rebuild() const override {
    return std::make_shared<WeightNorm>(dim_);
  }
  void save_options(HookState& state) const override { state.set("dim", dim_); }
  void load_options(const HookState& state) override { dim_ = state.get<int64_t>("dim"); }

 private:
  int64_t dim_;
};

class SpectralNorm final : public Parametrization {
 public:
  explicit SpectralNorm(const SpectralNormOptions& options = {.dim = 0})
      : Parametrization("SpectralNorm"), options_(options) {}

  at::Tensor forward(at::TensorList originals) override {
    const at::Tensor& weight = originals[0];
    if (weight.dim() == 1) return unit(weight);
    const at::Tensor matrix = as_matrix(weight);
    // Copies, because the next call changes these before this one's backward has read them.
    const auto vectors = detail::draw_once(this, [&] {
      if (is_training()) iterate(matrix, options_.n_power_iterations);
      return std::vector{left_.clone(), right_.clone()};
    });
    return weight / at::vdot(vectors[0], at::mv(matrix, vectors[1]));
  }

  void prepare(const at::Tensor& value) override {
    constexpr int64_t kFirstIterations = 15;  // As in Python.
    check_dim("tenter::spectral_norm", *options_.dim, value);
    if (value.dim() == 1) return;
    const at::Tensor matrix = as_matrix(value);
    left_ = register_buffer("_u", unit(matrix.new_empty({matrix.size(0)}).normal_()));
    right_ = register_buffer("_v", unit(matrix.new_empty({matrix.size(1)}).normal_()));
    iterate(matrix, kFirstIterations);
  }

  std::shared_ptr<Parametrization> rebuild() const override {
    return std::make_shared<SpectralNorm>(options_);
  }
  void save_options(HookState& state) const override {
    state.set("n_power_iterations", options_.n_power_iterations);
    state.set("eps", options_.eps);
    state.set("dim", *options_.dim);
  }
  void load_options(const HookState& state) override {
    options_ = {state.get<int64_t>("n_power_iterations"), state.get<double>("eps"),
                state.get<int64_t>("dim")};
    check_iterations(options_.n_power_iterations);
  }

 private:
  at::Tensor as_matrix(const at::Tensor& weight) const {
    return weight.movedim(*options_.dim, 0).flatten(1);
  }

  at::Tensor unit(const at::Tensor& vector) const {
    return vector / vector.norm().clamp_min(options_.eps);
  }

  void iterate(const at::Tensor& matrix, int64_t count) {
    const at::NoGradGuard no_grad;
    for (int64_t i = 0; i < count; ++i) {
      left_.copy_(unit(at::mv(matrix, right_)));
      right_.copy_(unit(at::mv(matrix.mH(), left_)));
    }
  }

  SpectralNormOptions options_;
  at::Tensor left_, right_;  // The running estimates of the first singular vectors.
};

class DropConnect final : public Parametrization {
 public:
  explicit DropConnect(double p = 0) : Parametrization("DropConnect"), p_(p) {}

  at::Tensor forward(at::TensorList originals) override {
    const at::Tensor& weight = originals[0];
    if (!is_training() || p_ == 0) return weight;
    const auto mask = detail::draw_once(
        this, [&] { return std::vector{at::dropout(at::ones_like(weight), p_, /*train=*/true)}; });
    return weight * mask[0];
  }
  std::shared_ptr<Parametrization> rebuild() const override {
    return std::make_shared<DropConnect>(p_);
  }
  void save_options(HookState& state) const override { state.set("p", p_); }
  void load_options(const HookState& state) override {
    check_probability(p_ = state.get<double>("p"));
  }

 private:
  double p_;
};

TENTER_REGISTER_PARAMETRIZATION(WeightNorm, "tenter.WeightNorm");
TENTER_REGISTER_PARAMETRIZATION(SpectralNorm, "tenter.SpectralNorm");
TENTER_REGISTER_PARAMETRIZATION(DropConnect, "tenter.DropConnect");

}  // namespace

void weight_norm(torch::nn::Module& root, std::string_view path, int64_t dim) {
  parametrize(root, path, std::make_shared<WeightNorm>(dim));
}

void spectral_norm(torch::nn::Module& root, std::string_view path,
                   const SpectralNormOptions& options) {
  check_iterations(options.n_power_iterations);
  const std::string& layer = detail::ParameterPath(root, path).module.name();
  SpectralNormOptions complete = options;
  complete.dim = options.dim.value_or(layer.starts_with("torch::nn::ConvTranspose") ? 1 : 0);
  parametrize(root, path, std::make_shared<SpectralNorm>(complete));
}

void drop_connect(torch::nn::Module& root, std::string_view path, double p) {
  check_probability(p);
  parametrize(root, path, std::make_shared<DropConnect>(p));
}

}  // namespace tenter
