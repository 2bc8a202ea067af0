// Saves a model with its hooks, or a whole training run, and loads that or what Python has saved.
//
//   tenter::save(*model, "run.safetensors", {.optimizer = &adam});
//   tenter::load(*model, "run.safetensors", {.optimizer = &adam});
//   tenter::load(*model, "run.pt");  // from torch.save, perhaps inside a training checkpoint
//   int64_t epoch = tenter::read_checkpoint("run.pt").values().get<int64_t>("epoch");
//
// The format is told from the bytes. Nothing in a file is ever run. A failed save leaves the
// earlier file whole, and a failed load leaves the model as it was. hook_state.h says how to make a
// hook savable; torch::save and torch::load carry such hooks too.
#pragma once

#include <tenter/export.h>
#include <tenter/hook_state.h>
#include <tenter/state_dict.h>

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace torch::optim {
class Optimizer;
}  // namespace torch::optim

namespace tenter {

struct TENTER_API SaveOptions {
  // One of LibTorch's. The state of the random generators is saved with it.
  const torch::optim::Optimizer* optimizer = nullptr;
  HookState values;  // Your own, such as the epoch.
};

// Writes safetensors, and returns once they are on the disk. Throws before it writes if a hook is
// neither of a registered type nor transient.
TENTER_API void save(const torch::nn::Module& root, const std::filesystem::path& path,
                     const SaveOptions& options = {});

struct TENTER_API LoadOptions {
  bool strict = true;  // As for load_state_dict().
  // Where the state dict is, as for Checkpoint::tensors(). By default, the one that fits the model.
  std::optional<std::string> key;
  // Gets the options and the state of the file's, by the names of the parameters. Only then are the
  // random generators restored.
  torch::optim::Optimizer* optimizer = nullptr;
  // Where that is in a checkpoint of Python's. By default, the one that fits.
  std::optional<std::string> optimizer_key;
};

struct TENTER_API LoadedHook {
  std::string path, type;  // The module's path, and the name that the type is registered under.
  HookKind kind;
  HookHandle handle;
};

struct TENTER_API LoadResult : IncompatibleKeys {
  std::vector<LoadedHook> hooks;
  HookState values;  // As Checkpoint::values().
};

// As load_state_dict(), after dropping a prefix that all keys have. A file from save() also adds
// its parametrizations, and on the modules that it has, its hooks replace those that it could have
// saved. `path` may be the index of a checkpoint in shards, or their folder.
TENTER_API LoadResult load(torch::nn::Module& root, const std::filesystem::path& path,
                           const LoadOptions& options = {});

// A file's data, copied into memory on the CPU. Nested keys and list indices are joined with dots.
class TENTER_API Checkpoint {
 public:
  // Everything under `key`, named from there on. Throws if that is nothing.
  StateDict tensors(const std::string& key = "") const;
  // The keys of the dicts and lists that hold tensors directly. "" is the top.
  std::vector<std::string> keys() const;
  // The values that save() was given, the numbers and strings in dicts, or the metadata of
  // safetensors.
  const HookState& values() const;

 private:
  struct Data;
  friend Checkpoint read_checkpoint(const std::filesystem::path& path);

  explicit Checkpoint(std::shared_ptr<const Data> data) : data_(std::move(data)) {}

  std::shared_ptr<const Data> data_;
};

TENTER_API Checkpoint read_checkpoint(const std::filesystem::path& path);

}  // namespace tenter
