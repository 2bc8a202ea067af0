#include <tenter/checkpoint.h>

#include "module/io/opened_file.h"
#include "module/io/wording.h"

namespace tenter {

struct Checkpoint::Data {
  io::Dicts dicts;
  HookState values;
  std::map<std::string, std::string> skipped;
};

StateDict Checkpoint::tensors(const std::string& key) const {
  return io::tensors_under(data_->dicts, key, data_->skipped);
}

std::vector<std::string> Checkpoint::keys() const { return io::keys_of(data_->dicts); }

const HookState& Checkpoint::values() const { return data_->values; }

Checkpoint read_checkpoint(const std::filesystem::path& path) {
  const io::OpenedFile file(path);
  return Checkpoint(std::make_shared<const Checkpoint::Data>(
      Checkpoint::Data{file.copies(), file.values(), file.contents().skipped}));
}

}  // namespace tenter
