// The calls by which a pickle from torch.save would rebuild a tensor, as in torch/_utils.py.
#pragma once

#include <absl/functional/function_ref.h>

#include <optional>
#include <string>

#include "module/io/formats/pickle.h"

namespace tenter::io {

// The data is outside the pickle, under `key`.
struct StorageId {
  std::string_view key;
  const Dtype* dtype;    // Null for a quantized storage, or one of an unknown class.
  int64_t element_size;  // Zero for the latter.
};

// Empty unless `value` stands for a storage.
std::optional<StorageId> as_storage(const PickleValue& value);

// Throws if the file has no such storage.
using FindStorage = absl::FunctionRef<Bytes(std::string_view key)>;

// Empty unless `value` stands for a strided tensor, or a Parameter or a subclass of one.
std::optional<StoredTensor> as_tensor(const PickleValue& value, FindStorage find_storage,
                                      std::string_view name);

}  // namespace tenter::io
