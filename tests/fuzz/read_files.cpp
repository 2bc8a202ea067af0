// Any bytes must give either a FileError, or tensors that lie within those bytes.
#include <algorithm>
#include <cstdlib>

#include "module/io/formats/contents.h"
#include "module/io/formats/npz.h"
#include "module/io/formats/pickled_contents.h"
#include "module/io/formats/python_optimizer.h"
#include "module/io/formats/shard_index.h"

namespace tenter::io {
namespace {

void require(bool condition) {
  if (!condition) std::abort();
}

// Worked out apart from the readers' own checks.
void check_inside(const StoredTensors& tensors, const std::vector<Bytes>& memory) {
  for (const auto& [name, tensor] : tensors) {
    require(tensor.sizes.size() == tensor.strides.size());
    if (std::ranges::count(tensor.sizes, 0) != 0) continue;
    __int128 last = tensor.offset;
    for (size_t i = 0; i < tensor.sizes.size(); ++i) {
      require(tensor.sizes[i] > 0 && tensor.strides[i] >= 0);
      last += static_cast<__int128>(tensor.sizes[i] - 1) * tensor.strides[i];
    }
    require(tensor.offset >= 0 && (last + 1) * tensor.dtype->size <= std::ssize(tensor.storage));
    require(std::ranges::any_of(memory, [storage = tensor.storage](Bytes bytes) {
      return storage.begin() >= bytes.begin() && storage.end() <= bytes.end();
    }));
  }
}

void check_inside(const Contents& contents, Bytes file) {
  std::vector<Bytes> memory{file};
  for (const auto& unpacked : contents.unpacked) memory.emplace_back(*unpacked);
  for (const auto& [key, tensors] : contents.dicts) check_inside(tensors, memory);
  check_inside(contents.extra_tensors, memory);
  find_python_optimizers(contents);
}

void attempt(const auto& read) {
  try {
    read();
  } catch (const FileError&) {  // NOLINT(bugprone-empty-catch): that is a right answer.
  }
}

// Checksums keep mutations from the inner readers, so those also get the bytes directly.
void read_every_way(Bytes bytes) {
  attempt([&] { check_inside(read_contents(bytes), bytes); });
  attempt([&] {
    Cursor cursor(bytes);
    const auto any_storage = [&](std::string_view /*key*/) { return bytes.substr(0, 256); };
    check_inside(collect_contents(read_pickle(cursor), any_storage), bytes);
  });
  attempt([&] {
    Contents contents;
    read_npy(bytes, "array", contents);
    check_inside(contents, bytes);
  });
  attempt([&] {
    if (!is_shard_index(bytes)) return;
    for (const auto& [shard, names] : read_shard_index(bytes))
      require(shard.find('/') == std::string::npos);
  });
  if (!bytes.starts_with('{')) return;
  attempt([&] {
    const std::string text = encode_run(decode_run(bytes));
    require(encode_run(decode_run(text)) == text);
  });
  attempt([&] {
    const std::string text = encode_modules(decode_modules(bytes));
    require(encode_modules(decode_modules(text)) == text);
  });
}

}  // namespace
}  // namespace tenter::io

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  tenter::io::read_every_way({reinterpret_cast<const char*>(data), size});
  return 0;
}
