// A checkpoint whose tensors still lie in the mapped file.
#pragma once

#include <tenter/state_dict_call.h>

#include <filesystem>
#include <memory>

#include "module/io/formats/contents.h"
#include "module/io/mapped_file.h"

namespace tenter::io {

// By the key of their dict, as in Contents.
using Dicts = std::map<std::string, StateDict>;

class OpenedFile {
 public:
  explicit OpenedFile(const std::filesystem::path& path);

  const Contents& contents() const { return contents_; }

  // These keep the mapping alive. They may be misaligned: see aligned().
  at::Tensor view(const StoredTensor& stored) const;
  Dicts views() const;
  // In memory of their own. Those that share a storage in the file still do.
  Dicts copies() const;

 private:
  std::shared_ptr<const MappedFile> file_;
  Contents contents_;
};

// The tensor itself, or a copy if LibTorch could not compute with it where it lies.
at::Tensor aligned(const at::Tensor& tensor);

// Everything under `key`, named from there on. Throws if that is nothing.
StateDict tensors_under(const Dicts& dicts, const std::string& key,
                        const std::map<std::string, std::string>& skipped);

// Null if files have no name for it.
const Dtype* dtype_of(at::ScalarType type);

}  // namespace tenter::io
