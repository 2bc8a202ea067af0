#include <absl/strings/str_join.h>
#include <tenter/parametrize.h>

#include "hooks/hook_table.h"
#include "hooks/tied_weights.h"
#include "module/tools/parameter_path.h"
#include "module/tools/parametrized.h"

namespace tenter {
namespace {

using detail::Access;
using detail::ParameterPath;
using detail::ParametrizationList;
using detail::Parametrizations;
using detail::update_scope;

std::shared_ptr<ParametrizationList> find_list(const ParameterPath& place) {
  const auto all = Parametrizations::of(place.module);
  return all ? all->list(place.name) : nullptr;
}

void check_not_cached(const ParameterPath& place) {
  const auto all = Parametrizations::of(place.module);
  TORCH_CHECK(!all || !all->cache.is_claimed(), "tenter: cannot edit the parametrizations of ",
              place.module.name(), " during a call or a CachedParametrizations. Do it afterwards.");
}

std::shared_ptr<ParametrizationList> expect_list(const ParameterPath& place) {
  auto list = find_list(place);
  TORCH_CHECK(list, "tenter: expected \"", place.name, "\" of ", place.module.name(),
              " to be parametrized, but it is not.");
  return list;
}

at::Tensor expect_parameter(const ParameterPath& place) {
  TORCH_CHECK(!detail::tied_weights(place.module).contains(place.name), "tenter::parametrize: \"",
              place.name, "\" of ", place.module.name(),
              " is tied to another module's weight, but a parameter of its own was expected. Leave "
              "out tie_weights().");
  const auto parameters = place.module.named_parameters(/*recurse=*/false);
  TORCH_CHECK(parameters.contains(place.name), "tenter::parametrize: ", place.module.name(),
              " has no parameter \"", place.name, "\". It has {",
              absl::StrJoin(parameters.keys(), ", "), "}.");
  const at::Tensor* member = Access::parameter_member(place.module, place.name);
  TORCH_CHECK(member != nullptr && member->is_same(parameters[place.name]),
              "tenter::parametrize: cannot tell through which member ", place.module.name(),
              " reads \"", place.name,
              "\". Give it a function `torch::Tensor* parameter_member(const std::string& name)` "
              "that returns the member's address.");
  return parameters[place.name];
}

// Returns what the parametrization takes. Throws before anything else has been changed.
std::vector<at::Tensor> try_out(Parametrization& parametrization, const Hookable& module,
                                const at::Tensor& value, bool is_first) {
  parametrization.train(module.is_training());
  parametrization.prepare(value);
  std::vector<at::Tensor> inputs =
      is_first ? parametrization.right_inverse(value) : std::vector{value};
  TORCH_CHECK(!inputs.empty(), "tenter::parametrize: expected right_inverse() of ",
              parametrization.name(), " to return a tensor or several, but got none.");
  const at::Tensor result = parametrization.forward(inputs);
  TORCH_CHECK(result.defined() && result.sizes() == value.sizes() &&
                  result.scalar_type() == value.scalar_type(),
              "tenter::parametrize: expected ", parametrization.name(), " to give ",
              value.scalar_type(), value.sizes(), " like the parameter, but got ",
              result.defined() ? c10::str(result.scalar_type(), result.sizes()) : "nothing", ".");
  return inputs;
}

}  // namespace

bool detail::has_scope(const Hookable& module) {
  const auto lists = table_of(module)->lists();
  return lists && !(*lists)[Role::kScope].empty();
}

void detail::update_scope(torch::nn::Module& module) {
  auto* hookable = module.as<Hookable>();
  if (hookable == nullptr) return;
  HookTable& table = *table_of(*hookable);
  const bool needed = !Parametrizations::all_under(module).empty();
  if (needed == has_scope(*hookable)) return;
  if (needed) {
    table.add(Role::kScope, &open_call_scope, {});
  } else {
    const auto lists = table.lists();
    table.remove(*(*lists)[Role::kScope].front());
  }
}

detail::ParametrizedTensors detail::tensors_if_parametrized(Hookable& module,
                                                            const std::string& name,
                                                            const Steps& steps) {
  const at::NoGradGuard no_grad;
  TORCH_CHECK(name.find('.') == std::string::npos,
              "tenter: expected the name of a parameter, but got a path.");
  const at::Tensor parameter = expect_parameter(ParameterPath(module, name)).detach().clone();
  ParametrizationList list(parameter, try_out(*steps.at(0), module, parameter, /*is_first=*/true));
  for (const auto& step : steps) {
    if (!list.steps.empty()) try_out(*step, module, list.value(), /*is_first=*/false);
    list.push_back(step);
  }
  const std::string prefix = c10::str(Parametrizations::kKey, '.', name, '.');
  StateDict tensors;
  for (const auto& own : {list.named_parameters(), list.named_buffers()}) {
    for (const auto& item : own) {
      tensors[prefix + item.key()] = at::empty(item->sizes(), item->options().device(at::kMeta));
    }
  }
  return {std::move(tensors), prefix + list.named_parameters(/*recurse=*/false).back().key()};
}

void parametrize(torch::nn::Module& root, std::string_view path,
                 const std::shared_ptr<Parametrization>& parametrization) {
  TORCH_CHECK(parametrization, "tenter::parametrize: expected a parametrization, but got null.");
  const ParameterPath place(root, path);
  check_not_cached(place);
  const at::NoGradGuard no_grad;
  auto list = find_list(place);
  const at::Tensor value = list ? list->value() : expect_parameter(place);
  std::vector<at::Tensor> inputs = try_out(*parametrization, place.module, value, !list);

  const detail::Changing changing(place.module, detail::Change::kParametrization);
  if (!list) {
    auto all = Parametrizations::of(place.module);
    // Hookable's method would also announce an edit of children, which a seal refuses.
    torch::nn::Module& stock = place.module;
    if (!all) {
      all = stock.register_module(Parametrizations::kKey, std::make_shared<Parametrizations>());
    }
    list = all->register_module(place.name,
                                std::make_shared<ParametrizationList>(value, std::move(inputs)));
    detail::StockMembers::parameters(place.module).erase(place.name);
    Access::parameter_member(place.module, place.name)->reset();
  }
  list->push_back(parametrization);
  detail::table_of(place.module)->order_edited = true;
  Parametrizations::of(place.module)->train(place.module.is_training());
  update_scope(place.module);
  update_scope(root);
}

at::Tensor parametrized_value(torch::nn::Module& root, std::string_view path) {
  const ParameterPath place(root, path);
  expect_list(place);
  const CachedParametrizations cache(place.module);
  return *Access::parameter_member(place.module, place.name);
}

void remove_parametrizations(torch::nn::Module& root, std::string_view path) {
  const ParameterPath place(root, path);
  const auto list = expect_list(place);
  check_not_cached(place);
  const detail::Changing changing(place.module, detail::Change::kParametrization);
  const at::NoGradGuard no_grad;
  list->eval();
  const at::Tensor parameter = list->parameters(/*recurse=*/false).back();
  parameter.set_data(list->value().detach());
  parameter.mutable_grad().reset();
  detail::StockMembers::parameters(place.module).insert(place.name, parameter);
  detail::table_of(place.module)->order_edited = true;
  *Access::parameter_member(place.module, place.name) = parameter;

  const auto all = Parametrizations::of(place.module);
  all->unregister_module(place.name);
  if (all->children().empty()) {
    place.module.torch::nn::Module::unregister_module(Parametrizations::kKey);
  }
  update_scope(place.module);
  update_scope(root);
}

}  // namespace tenter
