#include "module/io/opened_file.h"

#include <ATen/ops/_neg_view.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>

#include <algorithm>

#include "module/io/formats/file_error.h"
#include "module/io/formats/text.h"
#include "module/io/stored_state.h"
#include "module/io/wording.h"

namespace tenter::io {
namespace {

constexpr std::array kScalarTypes{
#define TENTER_DTYPE(Name, ...) at::ScalarType::Name,
#include "module/io/formats/dtypes.def"
#undef TENTER_DTYPE
};

// `memory` holds the bytes of its storage.
at::Tensor tensor_over(const StoredTensor& stored, at::Storage memory) {
  const at::Tensor empty = at::empty({0}, kScalarTypes.at(stored.dtype - kDtypes.data()));
  const bool has_elements = std::ranges::count(stored.sizes, 0) == 0;
  at::Tensor tensor =
      has_elements ? empty.set_(std::move(memory), stored.offset, stored.sizes, stored.strides)
                   : empty.new_empty(stored.sizes);
  if (stored.negated) tensor = at::_neg_view(tensor);
  return stored.conjugated ? tensor.conj() : tensor;
}

Dicts map_tensors(const Contents& contents, const auto& make) {
  Dicts dicts;
  for (const auto& [key, tensors] : contents.dicts) {
    for (const auto& [name, stored] : tensors) dicts[key].emplace(name, make(stored));
  }
  return dicts;
}

}  // namespace

OpenedFile::OpenedFile(const std::filesystem::path& path) try
    : name_(quote(path.native())), files_(std::make_shared<const ReadFiles>(read_files(path))) {
  views_ = map_tensors(contents(), [&](const StoredTensor& stored) {
    at::Tensor tensor = view(stored);
    places_[tensor.unsafeGetTensorImpl()] = stored.place;
    return tensor;
  });
} catch (const FileError& error) {
  TORCH_CHECK(false, "tenter: cannot read ", quote(path.native()), ": ", error.what());
}

at::Tensor OpenedFile::view(const StoredTensor& stored) const {
  const at::Tensor bytes = at::from_blob(
      const_cast<char*>(stored.storage.data()), {std::ssize(stored.storage)},
      [files = files_](void* /*data*/) {}, at::kByte);
  return tensor_over(stored, bytes.storage());
}

at::Tensor OpenedFile::extra_tensor(const std::string& name) const {
  const auto found = contents().extra_tensors.find(name);
  return found == contents().extra_tensors.end() ? at::Tensor() : view(found->second);
}

at::Tensor OpenedFile::tensor_at(const std::string& path) const {
  const size_t dot = path.rfind('.');
  const auto dict = views_.find(path.substr(0, dot));
  TORCH_CHECK(dict != views_.end() && dict->second.contains(path.substr(dot + 1)),
              "the file lacks ", quote(path));
  return dict->second.at(path.substr(dot + 1));
}

size_t OpenedFile::place_of(const at::Tensor& tensor) const {
  const auto found = places_.find(tensor.unsafeGetTensorImpl());
  return found == places_.end() ? SIZE_MAX : found->second;
}

HookState OpenedFile::values() const {
  StoredState all = contents().run.values;
  all.insert(contents().values.begin(), contents().values.end());
  std::map<std::string, at::Tensor> copies;
  return restore_state(all, [&](const std::string& /*key*/, const TensorName& tensor) {
    const at::Tensor stored = extra_tensor(tensor.name);
    TORCH_CHECK(stored.defined(), "tenter: cannot read ", name_, ": it lacks ", quote(tensor.name),
                ".");
    at::Tensor& copy = copies[tensor.name];
    return copy.defined() ? copy : (copy = aligned(stored).clone());
  });
}

Dicts OpenedFile::copies() const {
  std::map<std::pair<const char*, size_t>, at::Tensor> storages;
  return map_tensors(contents(), [&](const StoredTensor& stored) {
    at::Tensor& bytes = storages[{stored.storage.data(), stored.storage.size()}];
    if (!bytes.defined()) {
      bytes = at::empty({std::ssize(stored.storage)}, at::kByte);
      stored.storage.copy(static_cast<char*>(bytes.data_ptr()), stored.storage.size());
    }
    return tensor_over(stored, bytes.storage());
  });
}

at::Tensor aligned(const at::Tensor& tensor) {
  if (!tensor.is_cpu() || !tensor.has_storage() ||
      reinterpret_cast<uintptr_t>(tensor.const_data_ptr()) % tensor.itemsize() == 0) {
    return tensor;
  }
  // Byte by byte, and an expanded dimension only once.
  const auto item = static_cast<int64_t>(tensor.itemsize());
  std::vector<int64_t> sizes;
  std::vector<int64_t> strides;
  for (int64_t i = 0; i < tensor.dim(); ++i) {
    sizes.push_back(tensor.stride(i) == 0 ? 1 : tensor.size(i));
    strides.push_back(tensor.stride(i) * item);
  }
  sizes.push_back(item);
  strides.push_back(1);
  at::Tensor copy = at::empty(sizes, at::kByte)
                        .copy_(at::from_blob(tensor.data_ptr(), sizes, strides, at::kByte))
                        .view(tensor.scalar_type())
                        .squeeze(-1)
                        .expand(tensor.sizes());
  if (tensor.is_neg()) copy = at::_neg_view(copy);
  return tensor.is_conj() ? copy.conj() : copy;
}

StateDict tensors_under(const Dicts& dicts, const std::string& key,
                        const std::map<std::string, std::string>& skipped) {
  const std::string prefix = prefix_of(key);
  StateDict found;
  for (const auto& [dict, tensors] : dicts) {
    for (const auto& [name, tensor] : tensors) {
      const std::string path = join_path(dict, name);
      if (path != key && !path.starts_with(prefix)) continue;
      TORCH_CHECK(found.emplace(path == key ? "" : path.substr(prefix.size()), tensor).second,
                  "tenter: two tensors in the checkpoint have the name ", quote(path),
                  ". Save them under different keys.");
    }
  }
  if (!found.empty()) return found;
  TORCH_CHECK(!skipped.contains(key), "tenter: ", quote(key), " in the checkpoint is ",
              skipped.at(key), ".");
  TORCH_CHECK(key.empty(), "tenter: the checkpoint has no tensors under ", quote(key),
              ". It has some under ", list_names(keys_of(dicts)), ".");
  return found;
}

const Dtype* dtype_of(at::ScalarType type) {
  const auto* const found = std::ranges::find(kScalarTypes, type);
  return found == kScalarTypes.end() ? nullptr : &kDtypes.at(found - kScalarTypes.begin());
}

}  // namespace tenter::io
