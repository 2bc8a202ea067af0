#include "examples/pixels/idx.h"

#include <zlib.h>

#include <algorithm>
#include <memory>
#include <stdexcept>
#include <string>

namespace {

constexpr int64_t kMaxBytes = int64_t{1} << 32U;

class Reader {
 public:
  explicit Reader(const std::string& path)
      : path_(path), file_(gzopen(path.c_str(), "rb"), gzclose) {
    if (!file_) fail("cannot be opened. Name the folder that holds MNIST's four files");
  }

  // Grows with what is really there, whatever the header claims.
  std::vector<uint8_t> read(int64_t count) {
    std::vector<uint8_t> bytes;
    while (std::ssize(bytes) < count) {
      const auto piece = static_cast<int>(std::min<int64_t>(count - std::ssize(bytes), 1 << 20));
      bytes.resize(bytes.size() + piece);
      if (gzread(file_.get(), &bytes[bytes.size() - piece], piece) != piece) {
        fail("is cut short or damaged. Fetch it again");
      }
    }
    return bytes;
  }

  [[noreturn]] void fail(const std::string& what) const {
    throw std::runtime_error(path_ + " " + what + ".");
  }

 private:
  std::string path_;
  std::unique_ptr<gzFile_s, int (*)(gzFile)> file_;
};

}  // namespace

ByteArray read_idx(const std::filesystem::path& path, int rank) {
  Reader reader(exists(path) ? path.string() : path.string() + ".gz");
  constexpr uint8_t kUnsignedBytes = 8;
  if (reader.read(4) != std::vector<uint8_t>{0, 0, kUnsignedBytes, static_cast<uint8_t>(rank)}) {
    reader.fail("is not an IDX file of bytes with " + std::to_string(rank) + " axes");
  }
  ByteArray array;
  int64_t count = 1;
  for (int axis = 0; axis < rank; ++axis) {
    int64_t size = 0;
    for (const uint8_t byte : reader.read(4)) size = (size * 256) + byte;
    if (size == 0 || size > kMaxBytes / count) reader.fail("is empty, or claims more than 4 GiB");
    array.sizes.push_back(size);
    count *= size;
  }
  array.bytes = reader.read(count);
  return array;
}
