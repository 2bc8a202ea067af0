// Computes a parameter from others at each call, as torch.nn.utils.parametrize does.
//
//   tenter::weight_norm(*model, "encoder.fc.weight");
//   tenter::drop_connect(*rnn, "cell.h_k.weight", 0.5);
//
// The state has Python's keys, such as "parametrizations.weight.original0". The value is computed
// once for each call of `root`, of a Recurrent around the layer, or else of the layer, so a cell
// stays fused. During such a call the layer's member holds it; between calls that member is
// undefined, so that nothing can read a stale value. Calls of one module from several threads
// take turns, and a call may hand a part of its work to another thread. Like other edits of a
// model, adding or removing one must not overlap a call.
#pragma once

#include <tenter/export.h>
#include <tenter/hook_state.h>
#include <tenter/hookable.h>

#include <memory>
#include <optional>
#include <string_view>
#include <vector>

namespace tenter {

// May have parameters, buffers and a mode of its own.
class TENTER_API Parametrization : public torch::nn::Module {
 public:
  using torch::nn::Module::Module;

  // `originals` is what right_inverse() returned, or the value of the parametrization before.
  virtual at::Tensor forward(at::TensorList originals) = 0;

  // Called once on registration, without grad mode. Register buffers here.
  virtual void prepare(const at::Tensor& /*value*/) {}

  // The tensors to store and train in place of `value`. Asked of a parameter's first one only.
  virtual std::vector<at::Tensor> right_inverse(const at::Tensor& value) { return {value}; }

  // For clone(): another with the same options, not yet prepared.
  virtual std::shared_ptr<Parametrization> rebuild() const = 0;

  // For a registered type: the options. Parameters and buffers are saved like any module's.
  virtual void save_options(HookState& /*state*/) const {}
  virtual void load_options(const HookState& /*state*/) {}
};

namespace detail {
TENTER_API bool register_parametrization_type(std::string name, const std::type_info& type,
                                              std::shared_ptr<Parametrization> (*make)());
TENTER_API std::shared_ptr<void> open_call_scope(Hookable& module);
}  // namespace detail

// At namespace scope. Lets files hold a Parametrization, which needs a default constructor.
#define TENTER_REGISTER_PARAMETRIZATION(Type, name)                                  \
  [[maybe_unused]] static const bool C10_ANONYMOUS_VARIABLE(tenter_registered) =     \
      ::tenter::detail::register_parametrization_type(name, typeid(Type), [] {       \
        return std::shared_ptr<::tenter::Parametrization>(std::make_shared<Type>()); \
      })

// `path` leads from `root` to a parameter of a tenter module. A second parametrization of one
// parameter applies after the first. The value must keep its shape and dtype.
TENTER_API void parametrize(torch::nn::Module& root, std::string_view path,
                            const std::shared_ptr<Parametrization>& parametrization);

// g * v / |v|, with one norm for each index of `dim`. As in Python, -1 means one for all.
TENTER_API void weight_norm(torch::nn::Module& root, std::string_view path = "weight",
                            int64_t dim = 0);

struct TENTER_API SpectralNormOptions {
  int64_t n_power_iterations = 1;  // For each call in training mode.
  double eps = 1e-12;
  std::optional<int64_t> dim;  // Of the outputs. 1 for transposed convolutions, else 0.
};

// Divides by the largest singular value.
TENTER_API void spectral_norm(torch::nn::Module& root, std::string_view path = "weight",
                              const SpectralNormOptions& options = {});

// In training mode, zeroes each element with probability p and scales the rest by 1 / (1 - p).
TENTER_API void drop_connect(torch::nn::Module& root, std::string_view path, double p);

// Computes the value now, with its autograd history.
TENTER_API at::Tensor parametrized_value(torch::nn::Module& root, std::string_view path);

// Makes it an ordinary parameter again, with the value that it has in eval mode.
TENTER_API void remove_parametrizations(torch::nn::Module& root, std::string_view path = "weight");

// Computes every parametrized value under `root` once, for all calls on this thread while it lives.
// The modules must outlive it.
class TENTER_API CachedParametrizations {
 public:
  explicit CachedParametrizations(torch::nn::Module& root);
  CachedParametrizations(const CachedParametrizations&) = delete;
  CachedParametrizations& operator=(const CachedParametrizations&) = delete;
  ~CachedParametrizations();

 private:
  class Hold;
  friend std::shared_ptr<void> detail::open_call_scope(Hookable& module);

  CachedParametrizations(torch::nn::Module& root, bool for_call);

  std::vector<std::unique_ptr<Hold>> holds_;
};

}  // namespace tenter
