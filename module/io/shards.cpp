#include "module/io/shards.h"

#include <algorithm>

#include "module/io/formats/file_error.h"
#include "module/io/formats/shard_index.h"
#include "module/io/wording.h"

namespace tenter::io {
namespace {

std::filesystem::path checkpoint_in(const std::filesystem::path& folder) {
  std::vector<std::string> names;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator(folder, error)) {
    // macOS leaves a "._" file beside each on foreign disks.
    if (!entry.path().filename().native().starts_with('.'))
      names.push_back(entry.path().filename());
  }
  if (error) refuse(error.message(), ".");
  std::ranges::sort(names);
  for (const std::string_view suffix : {".safetensors.index.json", ".index.json", ".safetensors"}) {
    std::vector<std::string> found;
    std::ranges::copy_if(names, std::back_inserter(found),
                         [&](const auto& name) { return name.ends_with(suffix); });
    if (found.size() == 1) return folder / found[0];
    if (!found.empty()) {
      refuse("it is a folder with ", list_names(found),
             ". Name one, or the index if they are shards.");
    }
  }
  refuse(
      "it is a folder with no index of shards and no safetensors. Name the checkpoint inside it.");
}

void add_shard(const std::filesystem::path& path, const std::vector<std::string>& names,
               ReadFiles& all) try {
  Contents shard = read_contents(all.files.emplace_back(path).bytes());
  for (const std::string& name : names) {
    if (auto tensor = shard.dicts[""].extract(name)) {
      all.contents.dicts[""].insert(std::move(tensor));
    } else if (auto skipped = shard.skipped.extract(name)) {
      all.contents.skipped.insert(std::move(skipped));
    } else {
      refuse_as_damaged("the index says that it has ", quote(name), ", but it has not");
    }
  }
  all.contents.values.merge(shard.values);
  std::ranges::move(shard.unpacked, std::back_inserter(all.contents.unpacked));
} catch (const FileError& error) {
  refuse("its shard ", quote(path.filename().native()), ": ", error.what());
}

}  // namespace

ReadFiles read_files(std::filesystem::path path) {
  if (std::error_code error; std::filesystem::is_directory(path, error)) path = checkpoint_in(path);
  ReadFiles all;
  const Bytes first = all.files.emplace_back(path).bytes();
  if (!is_shard_index(first)) {
    all.contents = read_contents(first);
    return all;
  }
  for (const auto& [shard, names] : read_shard_index(first))
    add_shard(path.parent_path() / shard, names, all);
  return all;
}

}  // namespace tenter::io
