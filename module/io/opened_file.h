// A checkpoint whose tensors still lie among the file's bytes.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <tenter/hook_state.h>
#include <tenter/state_dict_call.h>

#include <filesystem>
#include <memory>

#include "module/io/shards.h"

namespace tenter::io {

// By the key of their dict, as in Contents.
using Dicts = std::map<std::string, StateDict>;

class OpenedFile {
 public:
  explicit OpenedFile(const std::filesystem::path& path);

  // In quotes.
  const std::string& name() const { return name_; }
  const Contents& contents() const { return files_->contents; }

  // These keep all of the bytes alive. They may be misaligned: see aligned().
  const Dicts& views() const { return views_; }
  // Undefined if there is none.
  at::Tensor extra_tensor(const std::string& name) const;
  // The path of a dict, and a key without dots.
  at::Tensor tensor_at(const std::string& path) const;
  // Orders the views as a pickle lists them. SIZE_MAX for any other tensor.
  size_t place_of(const at::Tensor& tensor) const;

  // In memory of their own. Those that share a storage in the file still do.
  Dicts copies() const;
  HookState values() const;

 private:
  at::Tensor view(const StoredTensor& stored) const;

  std::string name_;
  std::shared_ptr<const ReadFiles> files_;
  Dicts views_;
  absl::flat_hash_map<const void*, size_t> places_;
};

// The tensor itself, or a copy if LibTorch could not compute with it where it lies.
at::Tensor aligned(const at::Tensor& tensor);

// Everything under `key`, named from there on. Throws if that is nothing.
StateDict tensors_under(const Dicts& dicts, const std::string& key,
                        const std::map<std::string, std::string>& skipped);

// Null if files have no name for it.
const Dtype* dtype_of(at::ScalarType type);

}  // namespace tenter::io
