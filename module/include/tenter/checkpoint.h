// Saves a model with its hooks, and loads that or what Python has saved.
//
//   tenter::save(*model, "model.safetensors");
//   tenter::load(*model, "model.safetensors");
//   tenter::load(*model, "run.pt");  // from torch.save, perhaps inside a training checkpoint
//   int64_t epoch = tenter::read_checkpoint("run.pt").values().get<int64_t>("epoch");
//
// The format is told from the bytes. Nothing in a file is ever run. A failed save leaves the
// earlier file whole, and a failed load leaves the model as it was. hook_state.h says how to make a
// hook savable; torch::save and torch::load carry such hooks too.
#pragma once

#include <tenter/hook_state.h>
#include <tenter/state_dict.h>

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace tenter {

// Writes safetensors, and returns once they are on the disk. Throws before it writes if a hook is
// neither of a registered type nor transient.
void save(const torch::nn::Module& root, const std::filesystem::path& path);

struct LoadOptions {
  bool strict = true;  // As for load_state_dict().
  // Where the state dict is, as for Checkpoint::tensors(). By default, the one that fits the model.
  std::optional<std::string> key;
};

struct LoadedHook {
  std::string path, type;  // The module's path, and the name that the type is registered under.
  HookKind kind;
  HookHandle handle;
};

struct LoadResult : IncompatibleKeys {
  std::vector<LoadedHook> hooks;
};

// As load_state_dict(), after dropping "module." and "_orig_mod." from the front of all keys. A
// file from save() also adds its parametrizations, and its hooks replace those that it could have
// saved.
LoadResult load(torch::nn::Module& root, const std::filesystem::path& path,
                const LoadOptions& options = {});

// A file's data, copied into memory on the CPU. Nested keys and list indices are joined with dots.
class Checkpoint {
 public:
  // Everything under `key`, named from there on. Throws if that is nothing.
  StateDict tensors(const std::string& key = "") const;
  // The keys of the dicts and lists that hold tensors directly. "" is the top.
  std::vector<std::string> keys() const;
  // The numbers and strings in dicts, or the metadata of safetensors.
  const HookState& values() const;

 private:
  struct Data;
  friend Checkpoint read_checkpoint(const std::filesystem::path& path);

  explicit Checkpoint(std::shared_ptr<const Data> data) : data_(std::move(data)) {}

  std::shared_ptr<const Data> data_;
};

Checkpoint read_checkpoint(const std::filesystem::path& path);

}  // namespace tenter
