#include <absl/container/flat_hash_map.h>
#include <tenter/observe.h>

#include <algorithm>
#include <ostream>

#include "module/tools/this_thread.h"

namespace tenter {
namespace {

bool any_nan(const Call::Tensors& tensors) {
  return std::ranges::any_of(tensors, [](const at::Tensor& tensor) {
    return tensor.defined() && (tensor.is_floating_point() || tensor.is_complex()) &&
           !tensor.is_meta() && tensor.detach().isnan().any().item<bool>();
  });
}

}  // namespace

std::optional<NanSource> find_nan(torch::nn::Module& root, const std::function<void()>& run) {
  std::optional<NanSource> producer;
  std::optional<NanSource> receiver;
  std::vector<NanSource> open;
  absl::flat_hash_map<const Hookable*, int64_t> calls;
  // Other threads may still be inside these afterwards, and read only their own copy of `thread`.
  const uint64_t thread = detail::this_thread_number();
  const auto before = [&, thread](const std::string& path, const Call& call) {
    if (detail::this_thread_number() != thread || producer) return;
    open.push_back({path, call.module().name(), calls[&call.module()]++, any_nan(call.inputs)});
    if (open.back().in_input && !receiver) receiver = open.back();
  };
  const auto after = [&, thread](const std::string& /*path*/, const Call& call) {
    if (detail::this_thread_number() != thread || producer) return;
    if (!open.back().in_input && any_nan(call.outputs)) producer = open.back();
    open.pop_back();
  };
  const Observation observation = observe(root, {before, after});
  run();
  return producer ? producer : receiver;
}

std::ostream& operator<<(std::ostream& stream, const NanSource& source) {
  return stream << '"' << source.path << "\" (" << source.type << ") "
                << (source.in_input ? "received" : "produced") << " NaN in call " << source.call;
}

}  // namespace tenter
