#include "hooks/clone_tensors.h"

#include "hooks/access.h"
#include "hooks/named_types.h"
#include "hooks/stock_members.h"
#include "hooks/tied_weights.h"

namespace tenter::detail {
namespace {

// Makes `tensor` the module's parameter, for its body too.
void replace_parameter(torch::nn::Module& module, const std::string& name,
                       const at::Tensor& tensor) {
  const at::Tensor old = std::exchange(StockMembers::parameters(module)[name], tensor);
  if (auto* hookable = module.as<Hookable>()) {
    at::Tensor* const member = Access::parameter_member(*hookable, name);
    if (member != nullptr && member->is_same(old)) *member = tensor;
    torch::nn::Module& body = body_of(module);
    if (at::Tensor* own = StockMembers::parameters(body).find(name)) *own = tensor;
    follow_adopted_in_time(module);
  }
  TORCH_CHECK(old.use_count() == 1, "tenter: cannot clone ", module.name(), ": its \"", name,
              "\" is also a parameter elsewhere in the model, but a newly built one has its own. "
              "Tie the two in the constructor, make it a tenter::nn layer, or override "
              "parameter_member().");
}

bool any_overlap(const std::map<TensorView, MemorySpan>& views) {
  std::vector<MemorySpan> spans;
  spans.reserve(views.size());
  for (const auto& [view, span] : views) spans.push_back(span);
  std::ranges::sort(spans, {}, &MemorySpan::begin);
  return std::ranges::adjacent_find(spans, &MemorySpan::overlaps) != spans.end();
}

}  // namespace

void ClonedTensors::survey(const at::Tensor& source) {
  if (const auto span = span_of(source)) {
    memories_[span->storage].views.emplace(view_of(source), *span);
  }
}

at::Tensor ClonedTensors::copy_of_data(const at::Tensor& source) {
  const at::Device device = device_.value_or(source.device());
  const auto copy_of = [&](const at::Tensor& tensor) {
    return tensor.detach().to(device, tensor.scalar_type(), /*non_blocking=*/false, /*copy=*/true);
  };
  const auto span = span_of(source);
  if (!span) return copy_of(source);
  Memory& memory = memories_[span->storage];
  if (!memory.has_overlap.has_value()) memory.has_overlap = any_overlap(memory.views);
  if (!*memory.has_overlap || !memory.views.contains(view_of(source))) return copy_of(source);
  if (!memory.bytes.defined()) {
    constexpr int64_t kAlignment = 64;
    MemorySpan all = *span;
    for (const auto& [view, other] : memory.views) {
      all = {all.storage, std::min(all.begin, other.begin), std::max(all.end, other.end)};
    }
    memory.begin = all.begin - (all.begin % kAlignment);
    memory.bytes = copy_of(at::empty({0}, source.options().dtype(at::kByte))
                               .set_(source.storage(), memory.begin, {all.end - memory.begin}));
  }
  return at::empty({0}, source.options().device(device))
      .set_(memory.bytes.storage(), (span->begin - memory.begin) / source.element_size(),
            source.sizes(), source.strides());
}

std::vector<at::Tensor> ClonedTensors::copied() const {
  std::vector<at::Tensor> sources;
  for (const auto& [address, pair] : copies_) {
    if (!pair.first.is_same(pair.second)) sources.push_back(pair.first);
  }
  return sources;
}

void ClonedTensors::fill(const at::Tensor& copy, const at::Tensor& source) {
  copies_.try_emplace(source.unsafeGetTensorImpl(), source, copy);
  if (copy.is_same(source)) return;  // The constructor shares it on purpose.
  at::Tensor& data = data_[view_of(source)];
  if (!data.defined()) data = copy_of_data(source);
  if (!data.is_floating_point() && !data.is_complex()) copy.set_requires_grad(false);
  copy.set_data(data);
  copy.set_requires_grad(source.requires_grad());
}

void ClonedTensors::fill(torch::nn::Module& copy, const torch::nn::Module& source) {
  for (const auto& item : source.named_parameters(false)) {
    const auto earlier = copies_.find(item->unsafeGetTensorImpl());
    if (earlier == copies_.end() || &copy == &source) {
      fill(StockMembers::parameters(copy)[item.key()], *item);
    } else if (!earlier->second.second.is_same(StockMembers::parameters(copy)[item.key()])) {
      replace_parameter(copy, item.key(), earlier->second.second);
    }
  }
  // A buffer has no gradient, so sharing its memory is tie enough.
  for (const auto& item : source.named_buffers(false)) {
    fill(StockMembers::buffers(copy)[item.key()], *item);
  }
}

void ClonedTensors::repeat_ties(torch::nn::Module& copy, const torch::nn::Module& source) {
  for (const auto& item : tied_weights(source)) {
    Hookable& module = *copy.as<Hookable>();
    const at::Tensor* const from_constructor = tied_weights(copy).find(item.key());
    if (const auto known = copies_.find(item->unsafeGetTensorImpl()); known != copies_.end()) {
      borrow_parameter(module, item.key(), known->second.second);
    } else if (from_constructor != nullptr && (is_part_ || from_constructor->is_same(*item))) {
      fill(*from_constructor, *item);
    } else {
      if (is_part_) {
        TORCH_WARN("tenter: the \"", item.key(), "\" of a ", source.name(),
                   " is tied to a weight outside of it, so its clone gets one of its own. If that "
                   "was the clone() of a stock parent, call tenter::clone(*model) instead.");
      }
      const at::Tensor own = item->variable_data();
      fill(own, *item);
      own_parameter(module, item.key(), own);
    }
  }
}

void ClonedTensors::repeat_member_ties(Hookable& copy, const Hookable& source) {
  for (const auto& item : source.named_parameters(false)) {
    const at::Tensor* const read =
        Access::parameter_member(const_cast<Hookable&>(source), item.key());
    at::Tensor* const member = Access::parameter_member(copy, item.key());
    if (read != nullptr && member != nullptr && !read->is_same(*item)) {
      *member = counterpart(*read, {});
    }
  }
}

at::Tensor ClonedTensors::counterpart(const at::Tensor& source, const at::Tensor& of_twin) {
  if (!source.defined()) return source;
  if (const auto known = copies_.find(source.unsafeGetTensorImpl()); known != copies_.end()) {
    return known->second.second;
  }
  if (source.is_view() && source.requires_grad()) {
    const auto base = copies_.find(source._base().unsafeGetTensorImpl());
    if (base != copies_.end()) {
      const auto& [theirs, ours] = base->second;
      TORCH_CHECK(ours.strides() == theirs.strides() && ours.dtype() == source.dtype(),
                  "tenter: cannot clone a hook that holds such a view of a parameter. Let it hold "
                  "the parameter, and take the view when it runs.");
      const at::AutoGradMode with_history(true);
      return ours.as_strided(
          source.sizes(), source.strides(),
          ours.storage_offset() + source.storage_offset() - theirs.storage_offset());
    }
  }
  const bool trained = source.requires_grad() && source.is_leaf();
  const bool twin_has_its_own =
      trained && of_twin.defined() && of_twin.is_leaf() && !of_twin.is_same(source);
  TORCH_CHECK(!(trained && is_part_) || twin_has_its_own,
              "tenter: clone() cannot copy a hook that trains a tensor from outside the module, if "
              "that may be a part of a stock one. Call tenter::clone(*model) instead.");
  at::Tensor copy = twin_has_its_own ? of_twin : source.detach().variable_data();
  fill(copy, source);
  return copy.set_requires_grad(trained);
}

Action ClonedTensors::copy_action(HookEntry& hook, HookEntry* twin) {
  std::optional<HookState> state = saved_state(hook);
  const auto is_tensor = [](const auto& item) {
    return std::holds_alternative<at::Tensor>(item.second);
  };
  if (!state || std::ranges::none_of(state->values(), is_tensor)) return hook.copy_of_action();

  const std::optional<HookState> twins = twin != nullptr ? saved_state(*twin) : std::nullopt;
  for (const auto& [key, value] : state->values()) {
    const auto* const tensor = std::get_if<at::Tensor>(&value);
    if (tensor != nullptr) state->set(key, counterpart(*tensor, tensor_in(twins, key)));
  }
  return action_from(hook_types().find(*hook.type)->factory, hook.role, *state);
}

}  // namespace tenter::detail
