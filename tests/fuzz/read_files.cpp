// Any bytes must give either a FileError, or tensors that lie within those bytes.
#include <algorithm>
#include <cstdlib>

#include "module/io/formats/contents.h"
#include "module/io/formats/pickled_contents.h"

namespace tenter::io {
namespace {

void require(bool condition) {
  if (!condition) std::abort();
}

// Worked out apart from the readers' own checks.
void check_inside(const StoredTensors& tensors, Bytes file) {
  for (const auto& [name, tensor] : tensors) {
    require(tensor.sizes.size() == tensor.strides.size());
    if (std::ranges::count(tensor.sizes, 0) != 0) continue;
    __int128 last = tensor.offset;
    for (size_t i = 0; i < tensor.sizes.size(); ++i) {
      require(tensor.sizes[i] > 0 && tensor.strides[i] >= 0);
      last += static_cast<__int128>(tensor.sizes[i] - 1) * tensor.strides[i];
    }
    require(tensor.offset >= 0 && (last + 1) * tensor.dtype->size <= std::ssize(tensor.storage));
    require(tensor.storage.begin() >= file.begin() && tensor.storage.end() <= file.end());
  }
}

void check_inside(const Contents& contents, Bytes file) {
  for (const auto& [key, tensors] : contents.dicts) check_inside(tensors, file);
  check_inside(contents.hook_tensors, file);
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
  if (!bytes.starts_with('{')) return;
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
