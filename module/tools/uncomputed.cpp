#include "module/tools/uncomputed.h"

#include <ATen/CPUGeneratorImpl.h>
#include <c10/util/ScopeExit.h>

#include <algorithm>

#include "module/tools/parametrized.h"

namespace tenter::detail {
namespace {
thread_local bool fills_placeholders = false;
}  // namespace

UncomputedParametrizations::UncomputedParametrizations(torch::nn::Module& root) {
  fills_placeholders = true;
  const auto done = c10::make_scope_exit([] { fills_placeholders = false; });
  held_.emplace(root);
}

bool UncomputedParametrizations::is_filling() { return fills_placeholders; }

at::Tensor placeholder_for(const ParametrizationList& list) {
  const at::Tensor original = list.parameters(/*recurse=*/false).back().detach();
  // Not zeros, which work on weights alone might refuse, as an inverse does.
  const at::Tensor value = original.sizes() == list.sizes
                               ? original
                               : at::randn(list.sizes, at::make_generator<at::CPUGeneratorImpl>(1))
                                     .to(original.options());
  return value.set_requires_grad(
      at::GradMode::is_enabled() &&
      std::ranges::any_of(list.parameters(), &at::Tensor::requires_grad));
}

}  // namespace tenter::detail
