#include <absl/strings/str_join.h>
#include <tenter/tie_weights.h>

#include "hooks/access.h"
#include "hooks/paths.h"
#include "hooks/tied_weights.h"
#include "module/tools/parameter_path.h"
#include "module/tools/parametrized.h"

namespace tenter {
namespace {

bool is_tied(const detail::ParameterPath& place) {
  return detail::tied_weights(place.module).contains(place.name);
}

at::Tensor weight_to_tie(const detail::ParameterPath& place, std::string_view path) {
  if (is_tied(place)) return detail::tied_weights(place.module)[place.name];
  TORCH_CHECK(!detail::parametrizations_of(place.module).contains(place.name),
              "tenter::tie_weights: expected a plain parameter at \"", path,
              "\", but it is parametrized. Call remove_parametrizations() first.");
  const auto parameters = place.module.named_parameters(/*recurse=*/false);
  TORCH_CHECK(parameters.contains(place.name), "tenter::tie_weights: no parameter at \"", path,
              "\": ", place.module.name(), " has {", absl::StrJoin(parameters.keys(), ", "), "}.");
  return parameters[place.name];
}

std::string form_of(const at::Tensor& tensor) {
  return c10::str(tensor.scalar_type(), tensor.sizes(), " on ", tensor.device());
}

}  // namespace

void tie_weights(torch::nn::Module& root, std::string_view path, std::string_view source) {
  const detail::ParameterPath reader(root, path);
  const detail::ParameterPath owner(root, source);
  const at::Tensor dropped = weight_to_tie(reader, path);
  const at::Tensor kept = weight_to_tie(owner, source);
  TORCH_CHECK(form_of(dropped) == form_of(kept), "tenter::tie_weights: expected \"", source,
              "\" to be ", form_of(dropped), " like \"", path, "\", but it is ", form_of(kept),
              ". Build the two alike.");
  TORCH_CHECK(detail::Access::parameter_member(reader.module, reader.name) != nullptr,
              "tenter::tie_weights: cannot tell through which member ", reader.module.name(),
              " reads \"", reader.name,
              "\". Give it a function `torch::Tensor* parameter_member(const std::string& name)` "
              "that returns the member's address.");
  const at::Tensor* const read = detail::Access::parameter_member(owner.module, owner.name);
  TORCH_CHECK(read == nullptr || read->is_same(kept), "tenter::tie_weights: the member for \"",
              source,
              "\" has been assigned another tensor than its parameter. Leave out that "
              "assignment, or name the module whose parameter that is as the source.");
  // Otherwise the weight would lose its owner.
  const bool is_same_place = &reader.module == &owner.module && reader.name == owner.name;
  if (is_same_place || (dropped.is_same(kept) && is_tied(owner))) return;

  // What was tied to the weight that goes stays tied to its successor.
  std::vector<std::pair<Hookable*, std::string>> readers{{&reader.module, reader.name}};
  if (!is_tied(reader)) {
    detail::for_each_path(root, [&](const std::string& /*path*/, torch::nn::Module& module) {
      for (const auto& tied : detail::tied_weights(module)) {
        if (tied->is_same(dropped)) readers.emplace_back(module.as<Hookable>(), tied.key());
      }
    });
  }
  for (const auto& [module, name] : readers) detail::borrow_parameter(*module, name, kept);
}

}  // namespace tenter
