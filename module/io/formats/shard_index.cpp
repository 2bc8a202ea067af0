#include "module/io/formats/shard_index.h"

#include "module/io/formats/json.h"
#include "module/io/formats/safetensors.h"

namespace tenter::io {

bool is_shard_index(Bytes file) {
  const size_t first = file.substr(0, 100).find_first_not_of(" \t\r\n\xef\xbb\xbf");
  return !is_safetensors(file) && first != Bytes::npos && file[first] == '{' &&
         file.find("\"weight_map\"") != Bytes::npos;
}

std::map<std::string, std::vector<std::string>> read_shard_index(Bytes file) {
  constexpr size_t kMaxIndexBytes = 100'000'000;
  if (file.size() > kMaxIndexBytes) {
    refuse("expected an index of at most ", kMaxIndexBytes, " bytes, but it has ", file.size(),
           ".");
  }
  return read_json(file, "the index", [](const Json& json) {
    std::map<std::string, std::vector<std::string>> shards;
    for (const auto& [tensor, place] : members(json.at("weight_map"))) {
      const auto shard = place.get<std::string>();
      if (shard.empty() || shard.find_first_of(Bytes("/\0", 2)) != std::string::npos) {
        refuse("expected the index to name files in its own folder, but it names ", quote(shard),
               ".");
      }
      shards[shard].push_back(tensor);
    }
    return shards;
  });
}

}  // namespace tenter::io
