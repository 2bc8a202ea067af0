// The index of a checkpoint in shards, as Hugging Face's libraries write it: JSON whose
// "weight_map" names each tensor's file.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "module/io/formats/stored_tensor.h"

namespace tenter::io {

bool is_shard_index(Bytes file);

// The names of the tensors by shard. A shard's name is that of a file beside the index.
std::map<std::string, std::vector<std::string>> read_shard_index(Bytes file);

}  // namespace tenter::io
