#include "hooks/hook_tensors.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <algorithm>

#include "hooks/hook_table.h"
#include "hooks/named_types.h"
#include "hooks/stock_members.h"
#include "hooks/tensor_view.h"
#include "hooks/tied_weights.h"

namespace tenter::detail {
namespace {

// Indices and masks keep their dtype, and a complex tensor keeps its imaginary part.
at::TensorOptions options_after(const Conversion& conversion, const at::Tensor& tensor) {
  at::ScalarType dtype = tensor.scalar_type();
  const at::ScalarType wanted = conversion.dtype.value_or(dtype);
  if (tensor.is_floating_point() || tensor.is_complex()) {
    if (at::isComplexType(wanted) || (at::isFloatingType(wanted) && !tensor.is_complex())) {
      dtype = wanted;
    } else if (wanted == at::kFloat || wanted == at::kDouble) {
      dtype = at::toComplexType(wanted);
    }
  }
  at::Device device = conversion.device.value_or(tensor.device());
  if (device.type() == tensor.device().type() && !device.has_index()) device = tensor.device();
  return tensor.options().dtype(dtype).device(device);
}

bool is_changed_by(const Conversion& conversion, const at::Tensor& tensor) {
  const at::TensorOptions after = options_after(conversion, tensor);
  return after.dtype() != tensor.dtype() || after.device() != tensor.device();
}

// By their keys in the hooks' states.
std::vector<std::pair<std::string, at::Tensor>> changing_hook_tensors(
    const Hookable& module, const Conversion& conversion) {
  std::vector<std::pair<std::string, at::Tensor>> tensors;
  const auto lists = module.has_hooks() ? table_of(module)->lists() : nullptr;
  if (!lists) return tensors;
  for (const HookList& list : lists->by_role) {
    for (const auto& entry : list) {
      const HookState state = state_of(*entry).value_or(HookState());
      for (const auto& [key, value] : state.values()) {
        const auto* const tensor = std::get_if<at::Tensor>(&value);
        if (tensor != nullptr && tensor->defined() && is_changed_by(conversion, *tensor))
          tensors.emplace_back(key, *tensor);
      }
    }
  }
  return tensors;
}

std::vector<const torch::nn::Module*> distinct_modules(const torch::nn::Module& root) {
  std::vector modules{&root};
  absl::flat_hash_set<const torch::nn::Module*> seen;
  for (size_t next = 0; next < modules.size(); ++next) {
    for (const auto& child : StockMembers::children(*modules[next])) {
      if (*child && seen.insert(child->get()).second) modules.push_back(child->get());
    }
  }
  return modules;
}

// The parameters and buffers of some modules, by their memory.
class ModelMemory {
 public:
  explicit ModelMemory(const std::vector<const torch::nn::Module*>& modules) {
    for (const torch::nn::Module* module : modules) {
      for (const TensorDict* own : {&StockMembers::parameters(*module),
                                    &StockMembers::buffers(*module), &tied_weights(*module)}) {
        for (const auto& item : *own) {
          tensors_.insert(item->unsafeGetTensorImpl());
          if (const auto span = span_of(*item)) spans_[span->storage].push_back(*span);
        }
      }
    }
  }

  bool is_viewed_by(const at::Tensor& tensor) const {
    const auto span = span_of(tensor);
    if (!span || tensors_.contains(tensor.unsafeGetTensorImpl())) return false;
    const auto neighbours = spans_.find(span->storage);
    return neighbours != spans_.end() &&
           std::ranges::any_of(neighbours->second,
                               [&](const MemorySpan& other) { return span->overlaps(other); });
  }

 private:
  absl::flat_hash_set<const void*> tensors_;
  absl::flat_hash_map<const void*, std::vector<MemorySpan>> spans_;
};

}  // namespace

void check_hooks_can_follow(const Hookable& root, const Conversion& conversion) {
  if (!root.has_hooks() && hook_census(*table_of(root)).hooked_modules == 0) return;
  const std::vector<const torch::nn::Module*> modules = distinct_modules(root);
  std::optional<ModelMemory> memory;
  for (const torch::nn::Module* module : modules) {
    const auto* const hookable = module->as<Hookable>();
    if (hookable == nullptr) continue;
    for (const auto& [key, tensor] : changing_hook_tensors(*hookable, conversion)) {
      if (!memory) memory.emplace(modules);
      // Its base may be a parameter of a stock parent, which is out of sight.
      const bool views_a_trained_one =
          tensor.is_view() && tensor._base().is_leaf() && tensor._base().requires_grad();
      TORCH_CHECK(!views_a_trained_one && !memory->is_viewed_by(tensor),
                  "tenter: to() cannot convert a hook on ", module->name(), ": its \"", key,
                  "\" is a view of a parameter or buffer, and would become a copy. Let it hold "
                  "that tensor, and take the view when it runs.");
    }
  }
}

void convert_hook_tensors(const Hookable& module, const Conversion& conversion) {
  for (const auto& [key, tensor] : changing_hook_tensors(module, conversion)) {
    tensor.set_data(tensor.detach().to(options_after(conversion, tensor), conversion.non_blocking));
  }
}

}  // namespace tenter::detail
