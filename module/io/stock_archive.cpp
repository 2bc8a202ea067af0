// Hookable's part in torch::save and torch::load. Each module's archive has the stock entries,
// which a stock twin can load, and beside them its hooks as in tenter's own files.
#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>
#include <absl/functional/function_ref.h>
#include <tenter/hookable.h>

#include <functional>

#include "hooks/tensor_view.h"
#include "hooks/tied_weights.h"
#include "module/io/assigned_members.h"
#include "module/io/formats/text.h"
#include "module/io/hook_loader.h"
#include "module/io/hook_saver.h"
#include "module/io/load_undo.h"
#include "module/io/wording.h"

namespace tenter {
namespace io {
namespace {

using torch::serialize::InputArchive;

constexpr const char* kArchiveVersionKey = "_tenter_version";
constexpr const char* kArchiveHooksKey = "_tenter_hooks";

// Visits the modules that `root` answers for in an archive: itself, the stock ones that lead on
// from it, and all that LibTorch leaves out, such as the cells of a recurrent layer.
void for_each_in_charge(
    const Hookable& root,
    absl::FunctionRef<void(const std::string&, const torch::nn::Module&)> visit) {
  std::vector<std::tuple<std::string, const torch::nn::Module*, bool>> pending{{"", &root, false}};
  while (!pending.empty()) {
    const auto [path, module, left_out] = std::move(pending.back());
    pending.pop_back();
    visit(path, *module);
    for (const auto& child : module->named_children()) {
      const bool hidden = left_out || !(*child)->is_serializable();
      if (hidden || (*child)->as<Hookable>() == nullptr) {
        pending.emplace_back(join_path(path, child.key()), child->get(), hidden);
      }
    }
  }
}

// LibTorch gives a tensor whatever shape the archive has.
class ShapeCheck {
 public:
  explicit ShapeCheck(const Hookable& root) {
    for_each_in_charge(root, [&](const std::string& path, const torch::nn::Module& module) {
      // A user's own buffer may grow as the model runs.
      auto tensors = module.named_parameters(false).pairs();
      if (module.name().starts_with("torch::nn::")) {
        std::ranges::copy(module.named_buffers(false).pairs(), std::back_inserter(tensors));
      }
      for (const auto& [name, tensor] : tensors) {
        if (tensor.numel() != 0)
          before_.emplace_back(join_path(path, name), tensor, tensor.sizes().vec());
      }
    });
  }

  void check(const std::string& module) const {
    for (const auto& [name, tensor, sizes] : before_) {
      TORCH_CHECK(tensor.sizes().equals(sizes), "tenter: cannot load the archive into ", module,
                  ": ", quote(name), " has the shape ", tensor.sizes(), ", but the model's has ",
                  at::IntArrayRef(sizes), ". Build the model as it was saved.");
    }
  }

 private:
  std::vector<std::tuple<std::string, at::Tensor, std::vector<int64_t>>> before_;
};

void check_no_problems(const HookLoader& loader) {
  TORCH_CHECK(loader.problems().empty(), "tenter: cannot load the archive into ",
              loader.problems().front());
}

// The load of the outermost tenter module. Hooks come last, since they may hold any of its tensors.
class ArchiveLoad {
 public:
  explicit ArchiveLoad(Hookable& root) : root_(root), undo_(root), loading_(root) {
    for (const Place& place : tenter_modules(root)) paths_.emplace(place.module, place.path);
    outer_ = std::exchange(innermost, this);
  }
  ArchiveLoad(const ArchiveLoad&) = delete;
  ArchiveLoad& operator=(const ArchiveLoad&) = delete;
  ~ArchiveLoad() { innermost = outer_; }

  // The one under way on this thread that `module` is a part of, if any.
  static ArchiveLoad* of(const Hookable& module) {
    return innermost != nullptr && innermost->paths_.contains(&module) ? innermost : nullptr;
  }

  void load_part(Hookable& module, InputArchive& archive, absl::FunctionRef<void()> load_tensors) {
    const std::string& path = paths_.at(&module);
    if (c10::IValue text; archive.try_read(kArchiveVersionKey, text)) {
      version_ = parse_format_version(text.toStringRef());
      archive.read(kArchiveHooksKey, text);
      StoredModules stored = decode_modules(text.toStringRef());
      restore_parametrizations(module, archive, stored[""]);
      for (auto& [inner, part] : stored)
        keep_for_later(join_path(path, inner), path, archive, std::move(part));
    }
    const ShapeCheck shapes(module);
    load_tensors();
    shapes.check(name_module(path, module));
  }

  void restore_hooks() {
    if (modules_.empty()) return;
    recognize_model_tensors();
    Places places = tenter_modules(root_);
    std::erase_if(places, [&](const Place& place) { return !modules_.contains(place.path); });
    HookLoader loader(root_, places, std::move(modules_), [&](const std::string& name) {
      return tensors_.contains(name) ? tensors_.at(name) : at::Tensor();
    });
    check_no_problems(loader);
    loader.restore_parametrizations();
    loader.restore_hooks();
  }

  void undo() { undo_.restore(); }

 private:
  static at::Tensor read_tensor(InputArchive& archive, const std::string& key) {
    at::Tensor tensor;
    archive.try_read(key, tensor, /*is_buffer=*/true);
    return tensor;
  }

  static void restore_parametrizations(Hookable& module, InputArchive& archive,
                                       StoredModule& stored) {
    // Version 1 has their order only in that of the entries.
    if (InputArchive lists;
        stored.order.empty() && archive.try_read(detail::Parametrizations::kKey, lists)) {
      for (const std::string& name : lists.keys())
        stored.order.push_back(join_path(detail::Parametrizations::kKey, name));
    }
    HookLoader loader(module, {{"", &module}},
                      {{"", {.parametrizations = stored.parametrizations}}},
                      std::bind_front(read_tensor, std::ref(archive)));
    check_no_problems(loader);
    loader.restore_parametrizations();
  }

  void keep_for_later(const std::string& path, const std::string& owner, InputArchive& archive,
                      StoredModule stored) {
    for_each_tensor_name(stored, [&](TensorName& tensor) {
      if (tensor.in_model) {
        tensor.name = join_path(owner, tensor.name);
      } else if (const at::Tensor found = read_tensor(archive, tensor.name); found.defined()) {
        // An archive keeps which tensors share their memory.
        tensor.name =
            names_.try_emplace(detail::view_of(found), c10::str('#', names_.size())).first->second;
        tensors_.emplace(tensor.name, found);
        if (entries_.insert(found.unsafeGetTensorImpl()).second)
          ++entries_by_storage_[storage_of(found)];
      }
    });
    modules_[path] = std::move(stored);
  }

  // A module saves a parameter of its parent's or its sibling's as a tensor of its own. The loaded
  // parameter now has that one's memory.
  void recognize_model_tensors() {
    absl::flat_hash_map<detail::TensorView, TensorName> in_model;
    for (const auto& [name, tensor] : model_tensors(root_)) {
      in_model.emplace(detail::view_of(tensor), TensorName{name, true, tensor.requires_grad()});
    }
    for (auto& [path, stored] : modules_) {
      for_each_tensor_name(stored, [&](TensorName& name) {
        if (name.in_model || !tensors_.contains(name.name)) return;
        const at::Tensor& tensor = tensors_.at(name.name);
        if (const auto own = in_model.find(detail::view_of(tensor)); own != in_model.end()) {
          if (name.requires_grad || !own->second.requires_grad) name = {own->second.name, true};
        } else if (version_ > 1 && name.requires_grad && tensor.has_storage() &&
                   tensor.storage().use_count() > entries_by_storage_[storage_of(tensor)]) {
          // Another entry has it too, which must be a stock parent's.
          name = {std::string(kOutside) + "a parameter of a stock parent", true};
        }
      });
    }
  }

  static const void* storage_of(const at::Tensor& tensor) {
    return std::get<0>(detail::view_of(tensor));
  }

  static inline thread_local ArchiveLoad* innermost = nullptr;

  ArchiveLoad* outer_ = nullptr;
  Hookable& root_;
  LoadUndo undo_;
  Loading loading_;
  absl::flat_hash_map<const Hookable*, std::string> paths_;
  int version_ = 0;
  StoredModules modules_;
  // The tensors that hooks hold, as the archive has them.
  absl::flat_hash_map<detail::TensorView, std::string> names_;
  StateDict tensors_;
  absl::flat_hash_set<const void*> entries_;
  absl::flat_hash_map<const void*, size_t> entries_by_storage_;
};

}  // namespace
}  // namespace io

void Hookable::save(torch::serialize::OutputArchive& archive) const try {
  detail::follow_adopted(*this);
  io::HookSaver saver(*this);
  io::StoredModules stored;
  io::for_each_in_charge(*this, [&](const std::string& path, const torch::nn::Module& module) {
    if (const auto* hookable = module.as<Hookable>())
      stored[path] = saver.describe(path, *hookable);
  });
  TORCH_CHECK(stored[""].hooks.empty() || !adopted_ || adopted_->is_serializable(),
              "tenter: torch::load skips a ", name(),
              ", so its hooks would be lost. Use tenter::save, "
              "or register them with {.transient = true}.");
  is_as_adopted() ? adopted_->save(archive) : torch::nn::Module::save(archive);
  // For a stock twin. A load takes these from their owners.
  for (const auto& tied : detail::tied_weights(*this)) archive.write(tied.key(), *tied);
  // A copy, since a load fills the registered tensor, which would then pass for the other.
  for (const auto& assigned : io::assigned_members(*this)) {
    if (assigned->is_leaf() && assigned->requires_grad())
      archive.write(assigned.key(), assigned->detach().clone());
  }
  archive.write(io::kArchiveVersionKey, c10::IValue(std::to_string(io::kFormatVersion)));
  archive.write(io::kArchiveHooksKey, c10::IValue(io::encode_modules(stored)));
  for (const auto& [key, tensor] : saver.extra_tensors()) {
    archive.write(key, tensor.detach(), /*is_buffer=*/true);
  }
} catch (const io::FileError& error) {
  TORCH_CHECK(false, "tenter: cannot save the hooks of ", name(), ": ", error.what());
}

void Hookable::load(torch::serialize::InputArchive& archive) try {
  const auto load_tensors = [&] {
    is_as_adopted() ? adopted_->load(archive) : torch::nn::Module::load(archive);
    follow_adopted();
  };
  if (auto* const whole = io::ArchiveLoad::of(*this))
    return whole->load_part(*this, archive, load_tensors);
  io::ArchiveLoad whole(*this);
  try {
    whole.load_part(*this, archive, load_tensors);
    whole.restore_hooks();
  } catch (...) {
    whole.undo();
    throw;
  }
} catch (const io::FileError& error) {
  TORCH_CHECK(false, "tenter: cannot read the hooks of ", name(),
              " from the archive: ", error.what());
}

}  // namespace tenter
