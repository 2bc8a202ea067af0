#include "examples/pixels/idx.h"

#include <c10/util/tempfile.h>
#include <gmock/gmock.h>
#include <zlib.h>

namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;
using namespace std::string_literals;

// `mode` is zlib's: "wT" writes the bytes as they are.
ByteArray read_written(const std::string& bytes, const char* mode) {
  const c10::TempFile file = c10::make_tempfile();
  gzFile stream = gzopen(file.name.c_str(), mode);
  gzwrite(stream, bytes.data(), bytes.size());
  gzclose(stream);
  return read_idx(file.name, 2);
}

TEST(Idx, ReadsPlainAndCompressedFiles) {
  for (const char* mode : {"wT", "w"}) {
    const ByteArray array =
        read_written("\0\0\10\2\0\0\0\1\0\0\1\2"s + std::string(258, 'x'), mode);
    EXPECT_THAT(array.sizes, ElementsAre(1, 258));
    EXPECT_EQ(array.bytes, std::vector<uint8_t>(258, 'x'));
  }
}

TEST(Idx, NamesWhatIsWrong) {
  const auto fails = [](const char* text) {
    return ThrowsMessage<std::runtime_error>(HasSubstr(text));
  };
  EXPECT_THAT([] { read_written("<html>", "wT"); }, fails("not an IDX file"));
  EXPECT_THAT([] { read_written("\0\0\10\2\0\0\0\1\0\0\0\3xx"s, "w"); }, fails("cut short"));
  EXPECT_THAT([] { read_written("\0\0\10\2\177\0\0\0\177\0\0\0"s, "w"); }, fails("4 GiB"));
  EXPECT_THAT([] { read_idx("no such file", 2); }, fails("cannot be opened"));
}

}  // namespace
