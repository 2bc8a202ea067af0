#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <ostream>

#include "dispatch/current_sequence.h"
#include "dispatch/hook_barrier.h"
#include "module/tools/observe.h"
#include "module/tools/this_thread.h"

namespace tenter {
namespace {

bool any_nan(const Call::Tensors& tensors) {
  return std::ranges::any_of(tensors, [](const at::Tensor& tensor) {
    return tensor.defined() && (tensor.is_floating_point() || tensor.is_complex()) &&
           !tensor.is_meta() && tensor.detach().isnan().any().item<bool>();
  });
}

class NanSearch {
 public:
  void see(const std::string& path, const Call& call, bool returns) {
    if (producer_) return;
    const Call::Tensors& tensors = returns ? call.outputs : call.inputs;
    const Event event{path, call.module().name(), &call.module(), returns};
    detail::HookBarrier* barrier = detail::HookBarrier::current();
    if (barrier == nullptr) {
      replay_fused();
      return take(event, any_nan(tensors));
    }
    barrier->tap({barrier->has_nan({tensors.begin(), tensors.end()})},
                 [this, event](const auto& steps, const auto& /*present*/) {
                   auto sequence = detail::CurrentSequence::get();
                   if (sequence != sequence_) replay_fused();
                   sequence_ = std::move(sequence);
                   fused_.emplace_back(event, steps[0].any(1).cpu());
                 });
  }

  std::optional<NanSource> result() {
    replay_fused();
    return producer_ ? producer_ : receiver_;
  }

 private:
  struct Event {
    std::string path, type;
    const Hookable* module;
    bool returns;
  };

  void take(const Event& event, bool has_nan) {
    if (producer_) return;
    if (event.returns) {
      if (!open_.back().in_input && has_nan) producer_ = open_.back();
      open_.pop_back();
    } else {
      open_.push_back({event.path, event.type, calls_[event.module]++, has_nan});
      if (has_nan && !receiver_) receiver_ = open_.back();
    }
  }

  // Takes the events of a fused sequence in the order in which its steps would have had them.
  void replay_fused() {
    const auto events = std::exchange(fused_, {});
    const int64_t steps = events.empty() ? 0 : events[0].second.size(0);
    for (int64_t i = 0; i < steps && !producer_; ++i) {
      const int64_t step = sequence_->reverse ? steps - 1 - i : i;
      for (const auto& [event, has_nan] : events) take(event, has_nan.const_data_ptr<bool>()[step]);
    }
  }

  std::optional<NanSource> producer_;
  std::optional<NanSource> receiver_;
  std::vector<NanSource> open_;
  absl::flat_hash_map<const Hookable*, int64_t> calls_;
  std::shared_ptr<const detail::SequenceShape> sequence_;
  std::vector<std::pair<Event, at::Tensor>> fused_;  // With whether each step had NaN there.
};

}  // namespace

std::optional<NanSource> find_nan(torch::nn::Module& root, const std::function<void()>& run) {
  NanSearch search;
  // Other threads may still be inside these afterwards, and read only their own copy of `thread`.
  const auto see = [&search, thread = detail::this_thread_number()](bool returns) {
    return [&search, thread, returns](const std::string& path, const Call& call) {
      if (detail::this_thread_number() == thread) search.see(path, call, returns);
    };
  };
  const Observation observation =
      detail::observe(root, {see(/*returns=*/false), see(/*returns=*/true)}, /*traced=*/true);
  run();
  return search.result();
}

std::ostream& operator<<(std::ostream& stream, const NanSource& source) {
  return stream << '"' << source.path << "\" (" << source.type << ") "
                << (source.in_input ? "received" : "produced") << " NaN in call " << source.call;
}

}  // namespace tenter
