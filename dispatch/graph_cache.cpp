#include <ATen/autocast_mode.h>
#include <c10/util/ScopeExit.h>
#include <tenter/graph_cache.h>

#include <algorithm>
#include <list>
#include <optional>

#include "hooks/watchers.h"

namespace tenter {
namespace {

// All that decides which kernels run, apart from the model.
std::vector<int64_t> form_of(at::TensorList inputs) {
  TORCH_CHECK(!inputs.empty(), "tenter::GraphCache: expected at least one input, but got none.");
  std::vector<int64_t> form;
  for (const at::Tensor& input : inputs) {
    TORCH_CHECK(input.defined() && input.layout() == at::kStrided && !input.is_nested() &&
                    input.device() == inputs[0].device(),
                "tenter::GraphCache: expected dense inputs on one device. Let the function capture "
                "what is constant.");
    form.insert(form.end(), {static_cast<int64_t>(input.scalar_type()), input.dim()});
    form.insert(form.end(), input.sizes().begin(), input.sizes().end());
    form.insert(form.end(), input.strides().begin(), input.strides().end());
  }
  const at::Device device = inputs[0].device();
  const bool autocast = at::autocast::is_autocast_available(device.type()) &&
                        at::autocast::is_autocast_enabled(device.type());
  form.insert(
      form.end(),
      {static_cast<int64_t>(device.type()), device.index(),
       autocast ? static_cast<int64_t>(at::autocast::get_autocast_dtype(device.type())) : -1});
  return form;
}

// A graph would go on reading the cached copy of a weight, also after autocast has freed it.
class NoAutocastCache {
 public:
  NoAutocastCache() { at::autocast::set_autocast_cache_enabled(false); }
  NoAutocastCache(const NoAutocastCache&) = delete;
  NoAutocastCache& operator=(const NoAutocastCache&) = delete;
  ~NoAutocastCache() { at::autocast::set_autocast_cache_enabled(before_); }

 private:
  bool before_ = at::autocast::is_autocast_cache_enabled();
};

}  // namespace

class GraphCache::State {
 public:
  using Tensors = std::vector<at::Tensor>;

  struct Entry {
    std::vector<int64_t> form;
    Guard guard;  // Its own, because other inputs may reach other modules.
    Tensors inputs;
    std::vector<size_t> inputs_written;
    std::optional<RecordedGraph> graph;
  };

  Tensors call(at::TensorList inputs) {
    std::vector<int64_t> form = form_of(inputs);
    // A hook may call this again, while an outer call is using the entries.
    if (at::GradMode::is_enabled() || busy_) return function(inputs);
    busy_ = true;
    const auto idle = c10::make_scope_exit([this] { busy_ = false; });
    drop_fallen();
    const auto entry = std::ranges::find(entries, form, &Entry::form);
    if (entry == entries.end()) return run_under_new_guard(std::move(form), inputs);
    entries.splice(entries.begin(), entries, entry);
    if (!entry->graph) record(*entry, inputs);
    return entry->guard.valid() ? replay(*entry, inputs) : function(inputs);
  }

  const torch::nn::Module* root;
  TensorFunction function;
  GraphRecorder recorder;
  GraphCacheOptions options;
  std::list<Entry> entries;  // The latest first.

 private:
  // Under a seal, only what came before it has to be looked for.
  void drop_fallen() {
    const uint64_t epoch = detail::edit_epoch;
    const bool edited = std::exchange(epoch_, epoch) != epoch;
    if (edited) refused_.clear();
    const auto* const hookable = root->as<Hookable>();
    const bool promised = !edited && hookable != nullptr && hookable->is_sealed();
    entries.remove_if(
        [&](Entry& entry) { return promised ? !entry.guard.valid() : !entry.guard.verify(); });
  }

  Tensors run_under_new_guard(std::vector<int64_t> form, at::TensorList inputs) {
    if (std::ranges::find(refused_, form) != refused_.end()) return function(inputs);
    Tensors outputs;
    Guard guard(*root, {.example = [&] { outputs = function(inputs); }});
    if (const bool was_valid = guard.valid(); !guard.verify()) {
      if (was_valid) {
        TORCH_WARN("tenter::GraphCache records nothing, because ", guard.reason(), ".");
      }
      if (refused_.size() < options.max_graphs) refused_.push_back(std::move(form));
      return outputs;
    }
    entries.push_front({std::move(form), std::move(guard)});
    if (entries.size() > options.max_graphs) entries.pop_back();
    return outputs;
  }

  void record(Entry& entry, at::TensorList inputs) const {
    entry.inputs.clear();
    std::vector<int64_t> versions;
    for (const at::Tensor& input : inputs) {
      // Ordinary tensors, which count writes and can be written in either mode.
      const c10::InferenceMode ordinary(false);
      versions.push_back(entry.inputs.emplace_back(input.detach().clone())._version());
    }
    const NoAutocastCache no_cache;
    entry.graph = recorder(function, entry.inputs);
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (entry.inputs[i]._version() != versions[i]) entry.inputs_written.push_back(i);
    }
  }

  static Tensors replay(const Entry& entry, at::TensorList inputs) {
    for (size_t i = 0; i < inputs.size(); ++i) entry.inputs[i].copy_(inputs[i]);
    entry.graph->replay();
    for (const size_t i : entry.inputs_written) inputs[i].copy_(entry.inputs[i]);
    Tensors outputs = entry.graph->outputs;
    for (at::Tensor& output : outputs) output = output.defined() ? output.clone() : output;
    return outputs;
  }

  bool busy_ = false;
  uint64_t epoch_ = 0;
  std::vector<std::vector<int64_t>> refused_;  // Forms whose guard was never valid in that epoch.
};

GraphCache::GraphCache(const torch::nn::Module* root, TensorFunction function,
                       GraphRecorder recorder, GraphCacheOptions options)
    : state_(std::make_unique<State>()) {
  TORCH_CHECK(function && recorder && options.max_graphs != 0,
              "tenter::GraphCache: expected a function, a recorder and room for a graph.");
  state_->root = root;
  state_->function = std::move(function);
  state_->recorder = std::move(recorder);
  state_->options = options;
}

GraphCache::GraphCache(GraphCache&& other) noexcept = default;
GraphCache& GraphCache::operator=(GraphCache&& other) noexcept = default;
GraphCache::~GraphCache() = default;

std::vector<at::Tensor> GraphCache::operator()(at::TensorList inputs) {
  return state_->call(inputs);
}

size_t GraphCache::size() const {
  return std::ranges::count_if(state_->entries, [](const State::Entry& entry) {
    return entry.graph && entry.guard.valid();
  });
}

}  // namespace tenter
