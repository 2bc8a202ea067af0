#include "module/io/own_file.h"

#include <algorithm>

#include "module/io/formats/checksum.h"
#include "module/io/hook_saver.h"
#include "module/io/opened_file.h"
#include "module/io/run_saver.h"

namespace tenter {
namespace io {
namespace {

HeaderEntry entry_for(const std::string& name, const at::Tensor& tensor) {
  if (!tensor.defined() || tensor.is_meta()) {
    refuse(quote(name), " has no data. Give it some first.");
  }
  if (tensor.layout() != at::kStrided || tensor.is_nested()) {
    refuse("expected dense tensors, but ", quote(name),
           " is sparse or nested. Convert it in a state-dict hook.");
  }
  const Dtype* const dtype = dtype_of(tensor.scalar_type());
  if (dtype == nullptr || dtype->safetensors.empty()) {
    refuse("safetensors has no dtype for ", quote(name), ", which is ", tensor.scalar_type(),
           ". Convert it in a state-dict hook.");
  }
  return {name, dtype, tensor.sizes().vec()};
}

}  // namespace

OwnFile::OwnFile(const torch::nn::Module& root, const SaveOptions& options) {
  const StateDict model = state_dict(root);
  HookSaver saver(root);
  StoredModules modules;
  // A shared module is asked once, and listed under each path.
  absl::flat_hash_map<const Hookable*, std::string> first_paths;
  for (const Place& place : tenter_modules(root)) {
    const auto [first, is_new] = first_paths.emplace(place.module, place.path);
    modules.emplace(place.path,
                    is_new ? saver.describe(place.path, *place.module) : modules.at(first->second));
  }
  modules_ = encode_modules(modules);
  run_ = encode_run(describe_run(root, options, saver));

  for (const auto& [name, tensor] : model) {
    if (name.starts_with(kExtraTensorPrefix)) {
      refuse("the name ", quote(name), " is reserved. Rename that tensor.");
    }
    entries_.push_back(entry_for(name, tensor));
  }
  for (const auto& [name, tensor] : saver.extra_tensors()) {
    entries_.push_back(entry_for(name, tensor));
  }
  // Wide elements first, which aligns every tensor without a gap.
  std::ranges::stable_sort(entries_, std::greater(),
                           [](const HeaderEntry& entry) { return entry.dtype->size; });
  for (const HeaderEntry& entry : entries_) {
    tensors_.push_back((model.contains(entry.name) ? model : saver.extra_tensors()).at(entry.name));
  }
  header_size_ = make_header(entries_, modules_, run_).size();
}

void OwnFile::write_to(AtomicFile& file) {
  constexpr size_t kChunk = 256 << 10;  // Written while it is still in the cache.
  size_t position = header_size_;
  for (size_t i = 0; i < tensors_.size(); ++i) {
    const at::Tensor dense = tensors_[i].detach().cpu().resolve_conj().resolve_neg().contiguous();
    const Bytes bytes(static_cast<const char*>(dense.const_data_ptr()), dense.nbytes());
    for (size_t done = 0; done < bytes.size(); done += kChunk) {
      const Bytes chunk = bytes.substr(done, kChunk);
      entries_[i].checksum = checksum(chunk, entries_[i].checksum);
      file.write(position + done, chunk);
    }
    position += bytes.size();
  }
  file.write(0, make_header(entries_, modules_, run_));
}

}  // namespace io

void save(const torch::nn::Module& root, const std::filesystem::path& path,
          const SaveOptions& options) try {
  io::OwnFile contents(root, options);
  io::AtomicFile file(path);
  contents.write_to(file);
  file.commit();
} catch (const io::FileError& error) {
  TORCH_CHECK(false, "tenter: cannot save ", io::quote(path.native()), ": ", error.what());
}

}  // namespace tenter
