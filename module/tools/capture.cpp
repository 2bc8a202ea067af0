#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>
#include <fnmatch.h>
#include <tenter/capture.h>

#include <algorithm>
#include <mutex>

#include "hooks/paths.h"
#include "module/tools/captured_calls.h"
#include "module/tools/this_thread.h"

namespace tenter {
namespace {

std::vector<at::Tensor> copies_of(const Call::Tensors& tensors) {
  std::vector<at::Tensor> copies;
  for (const at::Tensor& tensor : tensors) {
    copies.push_back(tensor.defined() ? tensor.detach().clone() : tensor);
  }
  return copies;
}

}  // namespace

class Capture::Store : public std::enable_shared_from_this<Store> {
 public:
  using Barrier = detail::HookBarrier;
  using Tensors = std::vector<at::Tensor>;
  using Presence = Barrier::Presence;

  explicit Store(CaptureOptions options) : options(options) {}

  bool keeps_this_thread() const {
    return options.all_threads || detail::this_thread_number() == maker_;
  }

  // Before the body, which may overwrite them.
  void keep_inputs(const Call& call) {
    if (!keeps_this_thread()) return;
    keep(call.inputs, &Barrier::tap,
         [id = call.id()](Store& store, Tensors inputs, const Presence& /*all*/) {
           store.by_id[id].tensors.inputs = std::move(inputs);
         });
  }

  void keep_outputs(const Call& call) {
    if (!keeps_this_thread()) return;
    if (call.failed()) {
      const std::scoped_lock lock(mutex);
      by_id.erase(call.id());
      return;
    }
    keep(call.outputs, &Barrier::tap,
         [id = call.id(), module = &call.module(), is_fused = Barrier::active()](
             Store& store, Tensors outputs, const Presence& /*all*/) {
           detail::CaptureRecord& record = store.by_id[id];
           record.tensors.outputs = std::move(outputs);
           record.sequence = detail::CurrentSequence::get();
           record.is_fused = is_fused;
           store.ids[detail::this_thread_number()][module].push_back(id);
         });
  }

  // On whichever thread autograd chooses, unless it is being recorded.
  void keep_gradients(const BackwardCall& call) {
    if (Barrier::active() ? !keeps_this_thread() : !has_call(call.id())) return;
    keep(call.grad_outputs, &Barrier::tap_gradients,
         [id = call.id()](Store& store, Tensors gradients, const Presence& present) {
           const auto found = store.by_id.find(id);
           if (found == store.by_id.end()) return;
           found->second.tensors.grad_outputs = std::move(gradients);
           found->second.gradient_is_present = present;
         });
  }

  std::vector<detail::CaptureRecord> records_of(const std::string& path) {
    const auto module = modules.find(path);
    TORCH_CHECK(module != modules.end(), "tenter::Capture: \"", path,
                "\" is not among the paths that it captures. See paths().");
    TORCH_CHECK(keeps_this_thread(),
                "tenter::Capture: it was made on another thread, and keeps only that one's calls. "
                "Make one on this thread, or pass {.all_threads = true}.");
    const std::scoped_lock lock(mutex);
    std::vector<detail::CaptureRecord> records;
    for (const uint64_t id : ids[detail::this_thread_number()][module->second])
      records.push_back(by_id.at(id));
    return records;
  }

  const CaptureOptions options;
  absl::flat_hash_map<std::string, const Hookable*> modules;

  std::mutex mutex;
  absl::flat_hash_map<uint64_t, detail::CaptureRecord> by_id;
  // By thread and module.
  absl::flat_hash_map<uint64_t, absl::flat_hash_map<const Hookable*, std::vector<uint64_t>>> ids;

 private:
  bool has_call(uint64_t id) {
    const std::scoped_lock lock(mutex);
    return by_id.contains(id);
  }

  // Calls `put` under the lock: now with copies, or after a fused call with all its steps.
  void keep(const Call::Tensors& tensors, decltype(&Barrier::tap) tap, const auto& put) {
    // A graph keeps this, and must not keep the tensors too.
    const auto receive = [weak = weak_from_this(), put](const Tensors& real,
                                                        const Presence& present) {
      const auto store = weak.lock();
      if (!store) return;
      const std::scoped_lock lock(store->mutex);
      put(*store, real, present);
    };
    if (Barrier* barrier = Barrier::current()) {
      (barrier->*tap)({tensors.begin(), tensors.end()}, receive);
    } else {
      receive(copies_of(tensors), {});
    }
  }

  const uint64_t maker_ = detail::this_thread_number();
};

Capture::Capture(torch::nn::Module& root, const std::vector<std::string>& patterns,
                 CaptureOptions options)
    : store_(std::make_shared<Store>(options)) {
  // The graph keeps a backward hook, and must not keep the tensors too.
  const auto on_store = [weak = std::weak_ptr(store_)](auto keep) {
    return [weak, keep](auto& call) {
      if (const auto store = weak.lock()) ((*store).*keep)(call);
    };
  };
  absl::flat_hash_set<const Hookable*> hooked;
  std::vector<bool> used(patterns.size());
  detail::for_each_path(root, [&](const std::string& path, torch::nn::Module& candidate) {
    auto* module = candidate.as<Hookable>();
    bool matches = false;
    for (size_t i = 0; module != nullptr && i < patterns.size(); ++i) {
      if (patterns[i] == path || fnmatch(patterns[i].c_str(), path.c_str(), 0) == 0) {
        used[i] = matches = true;
      }
    }
    if (!matches) return;
    paths_.push_back(path);
    store_->modules[path] = module;
    if (!hooked.insert(module).second) return;
    if (options.inputs) {
      hooks_.emplace_back(module->register_forward_pre_hook(on_store(&Store::keep_inputs),
                                                            {.transient = true, .traced = true}));
    }
    hooks_.emplace_back(module->register_forward_hook(
        on_store(&Store::keep_outputs), {.always_call = true, .transient = true, .traced = true}));
    if (options.gradients) {
      hooks_.emplace_back(module->register_full_backward_pre_hook(
          on_store(&Store::keep_gradients), {.transient = true, .traced = true}));
    }
  });
  for (size_t i = 0; i < patterns.size(); ++i) {
    // find() knows why a path is wrong, or why its module would never be called.
    if (patterns[i].find_first_of("*?[") == std::string::npos) find(root, patterns[i]);
    TORCH_CHECK(used[i], "tenter::Capture: \"", patterns[i], "\" matches no tenter module under ",
                root.name(), ". Stock modules cannot hold hooks: use their tenter::nn names.");
  }
}

std::vector<CapturedCall> Capture::calls(const std::string& path) const {
  return detail::as_calls(store_->records_of(path));
}

at::Tensor Capture::steps(const std::string& path) const {
  return detail::as_steps(store_->records_of(path), /*gradients=*/false, path);
}

at::Tensor Capture::step_gradients(const std::string& path) const {
  return detail::as_steps(store_->records_of(path), /*gradients=*/true, path);
}

CapturedCall Capture::only_call(const std::string& path) const {
  const std::vector<CapturedCall> all = calls(path);
  TORCH_CHECK(all.size() == 1, "tenter::Capture: expected one call of \"", path,
              "\" on this thread, but there were ", all.size(),
              ". Use calls(), or clear() between runs.");
  TORCH_CHECK(!all[0].outputs.empty(), "tenter::Capture: \"", path, "\" returned no tensor.");
  return all[0];
}

at::Tensor Capture::output(const std::string& path) const { return only_call(path).outputs[0]; }

at::Tensor Capture::gradient(const std::string& path) const {
  const CapturedCall call = only_call(path);
  TORCH_CHECK(
      !call.grad_outputs.empty(), "tenter::Capture: there is no gradient for \"", path, "\". ",
      store_->options.gradients ? "No backward pass has reached it." : "Pass {.gradients = true}.");
  return call.grad_outputs[0];
}

void Capture::clear() {
  const std::scoped_lock lock(store_->mutex);
  for (const auto& [module, ids] : store_->ids[detail::this_thread_number()]) {
    for (const uint64_t id : ids) store_->by_id.erase(id);
  }
  store_->ids.erase(detail::this_thread_number());
}

}  // namespace tenter
