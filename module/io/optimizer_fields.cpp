#include "module/io/optimizer_fields.h"

#include <c10/util/Type.h>
#include <torch/optim/adagrad.h>
#include <torch/optim/adam.h>
#include <torch/optim/adamw.h>
#include <torch/optim/lbfgs.h>
#include <torch/optim/rmsprop.h>
#include <torch/optim/sgd.h>

#include <array>

namespace tenter::io {
namespace {

namespace optim = torch::optim;

// A tensor that only some options call for.
struct MayBeUndefined {
  at::Tensor& tensor;
};

#define TENTER_FIELD(name) field(#name, x.name())

template <class T, class... Types>
concept OneOf = (std::same_as<T, Types> || ...);

void for_each_field(OneOf<optim::AdamOptions, optim::AdamWOptions> auto& x, auto field) {
  TENTER_FIELD(lr), TENTER_FIELD(eps), TENTER_FIELD(weight_decay), TENTER_FIELD(amsgrad);
  field("betas.0", std::get<0>(x.betas()));
  field("betas.1", std::get<1>(x.betas()));
}
void for_each_field(OneOf<optim::AdamParamState, optim::AdamWParamState> auto& x, auto field) {
  TENTER_FIELD(step), TENTER_FIELD(exp_avg), TENTER_FIELD(exp_avg_sq);
  field("max_exp_avg_sq", MayBeUndefined{x.max_exp_avg_sq()});
}
void for_each_field(optim::SGDOptions& x, auto field) {
  TENTER_FIELD(lr), TENTER_FIELD(momentum), TENTER_FIELD(dampening), TENTER_FIELD(weight_decay);
  TENTER_FIELD(nesterov);
}
void for_each_field(optim::SGDParamState& x, auto field) { TENTER_FIELD(momentum_buffer); }
void for_each_field(optim::RMSpropOptions& x, auto field) {
  TENTER_FIELD(lr), TENTER_FIELD(alpha), TENTER_FIELD(eps), TENTER_FIELD(weight_decay);
  TENTER_FIELD(momentum), TENTER_FIELD(centered);
}
void for_each_field(optim::RMSpropParamState& x, auto field) {
  TENTER_FIELD(step), TENTER_FIELD(square_avg);
  field("momentum_buffer", MayBeUndefined{x.momentum_buffer()});
  field("grad_avg", MayBeUndefined{x.grad_avg()});
}
void for_each_field(optim::AdagradOptions& x, auto field) {
  TENTER_FIELD(lr), TENTER_FIELD(lr_decay), TENTER_FIELD(weight_decay), TENTER_FIELD(eps);
  TENTER_FIELD(initial_accumulator_value);
}
void for_each_field(optim::AdagradParamState& x, auto field) {
  TENTER_FIELD(step), TENTER_FIELD(sum);
}
void for_each_field(optim::LBFGSOptions& x, auto field) {
  TENTER_FIELD(lr), TENTER_FIELD(max_iter), TENTER_FIELD(max_eval), TENTER_FIELD(tolerance_grad);
  TENTER_FIELD(tolerance_change), TENTER_FIELD(history_size), TENTER_FIELD(line_search_fn);
}
void for_each_field(optim::LBFGSParamState& x, auto field) {
  TENTER_FIELD(func_evals), TENTER_FIELD(n_iter), TENTER_FIELD(t), TENTER_FIELD(prev_loss);
  TENTER_FIELD(old_dirs), TENTER_FIELD(old_stps), TENTER_FIELD(ro), TENTER_FIELD(al);
  field("d", MayBeUndefined{x.d()});
  field("H_diag", MayBeUndefined{x.H_diag()});
  field("prev_flat_grad", MayBeUndefined{x.prev_flat_grad()});
}

#undef TENTER_FIELD

template <class T>
concept TensorSequence = OneOf<T, std::deque<at::Tensor>, std::vector<at::Tensor>>;

// A sequence is its length under the name, and its items under "name.0" and so on.
struct FieldSaver {
  void operator()(const std::string& name, const auto& value) const { saved.set(name, value); }
  void operator()(const std::string& name, MayBeUndefined value) const {
    if (value.tensor.defined()) saved.set(name, value.tensor);
  }
  template <class T>
  void operator()(const std::string& name, const std::optional<T>& value) const {
    if (value) (*this)(name, *value);
  }
  void operator()(const std::string& name, const TensorSequence auto& items) const {
    saved.set(name, std::ssize(items));
    for (size_t i = 0; i < items.size(); ++i) saved.set(c10::str(name, '.', i), items[i]);
  }

  HookState& saved;
};

struct FieldLoader {
  // Python writes a zero as an int, and counts its steps in a tensor of floats.
  template <class T>
    requires std::is_arithmetic_v<T>
  void operator()(const std::string& name, T& value) const {
    TORCH_CHECK(saved.contains(name), "it lacks \"", name, "\"");
    const auto convert = [&]<class Saved>(const Saved& given) -> T {
      if constexpr (std::is_arithmetic_v<Saved>) return c10::Scalar(given).template to<T>();
      if constexpr (std::same_as<Saved, at::Tensor>) return given.template item<T>();
      TORCH_CHECK(false, "its \"", name, "\" is not a number");
    };
    value = std::visit(convert, saved.values().at(name));
  }
  void operator()(const std::string& name, std::string& value) const {
    value = saved.get<std::string>(name);
  }
  void operator()(const std::string& name, at::Tensor& value) const {
    (*this)(name, MayBeUndefined{value});
    TORCH_CHECK(value.defined(), "it lacks \"", name, "\"");
  }
  void operator()(const std::string& name, MayBeUndefined value) const {
    if (saved.contains(name)) value.tensor = saved.get<at::Tensor>(name);
  }
  template <class T>
  void operator()(const std::string& name, std::optional<T>& value) const {
    if (saved.contains(name)) (*this)(name, value.emplace());
  }
  void operator()(const std::string& name, TensorSequence auto& items) const {
    for (size_t i = 0; i < saved.get<size_t>(name); ++i)
      items.push_back(saved.get<at::Tensor>(c10::str(name, '.', i)));
  }

  const HookState& saved;
};

template <class Fields, class Base>
HookState save_fields(const Base& base) {
  Fields fields = dynamic_cast<const Fields&>(base);
  HookState saved;
  for_each_field(fields, FieldSaver{saved});
  return saved;
}

template <class Fields, class Base, auto... kArguments>
std::unique_ptr<Base> load_fields(const HookState& saved) {
  auto fields = std::make_unique<Fields>(kArguments...);
  for_each_field(*fields, FieldLoader{saved});
  return fields;
}

template <class Optimizer, class Options, class State>
OptimizerType optimizer_type(std::string_view name) {
  return {
      name,
      [](const optim::Optimizer& any) { return dynamic_cast<const Optimizer*>(&any) != nullptr; },
      save_fields<Options, optim::OptimizerOptions>,
      save_fields<State, optim::OptimizerParamState>,
      load_fields<Options, optim::OptimizerOptions, /*lr=*/0>,
      load_fields<State, optim::OptimizerParamState>};
}

}  // namespace

const OptimizerType& type_of(const optim::Optimizer& optimizer) {
  static const std::array types{
      optimizer_type<optim::Adagrad, optim::AdagradOptions, optim::AdagradParamState>("Adagrad"),
      optimizer_type<optim::Adam, optim::AdamOptions, optim::AdamParamState>("Adam"),
      optimizer_type<optim::AdamW, optim::AdamWOptions, optim::AdamWParamState>("AdamW"),
      optimizer_type<optim::LBFGS, optim::LBFGSOptions, optim::LBFGSParamState>("LBFGS"),
      optimizer_type<optim::RMSprop, optim::RMSpropOptions, optim::RMSpropParamState>("RMSprop"),
      optimizer_type<optim::SGD, optim::SGDOptions, optim::SGDParamState>("SGD")};
  for (const OptimizerType& type : types) {
    if (type.is(optimizer)) return type;
  }
  TORCH_CHECK(false, "tenter: expected Adagrad, Adam, AdamW, LBFGS, RMSprop or SGD, but got ",
              c10::demangle(typeid(optimizer).name()), ". Save its state among the values.");
}

}  // namespace tenter::io
