#include "examples/char_model/text.h"

#include <gmock/gmock.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

namespace {

using ::testing::HasSubstr;
using ::testing::SizeIs;
using namespace std::string_literals;

class ExampleText : public ::testing::Test {
 protected:
  void TearDown() override { std::filesystem::remove(path); }

  Text read(const std::string& bytes) const {
    std::ofstream(path, std::ios::binary) << bytes;
    return read_text({path});
  }

  std::string round_trip(const std::string& bytes) const {
    const Text text = read(bytes);
    std::string joined;
    for (const int64_t character : text.characters) joined += text.alphabet[character];
    return joined;
  }

  static auto fails_with(const char* part) {
    return ::testing::ThrowsMessage<std::runtime_error>(HasSubstr(part));
  }

  std::string path = ::testing::TempDir() + "tenter text " + std::to_string(getpid());
};

TEST_F(ExampleText, IsTheSameWithAByteOrderMarkAndAnyLineEnding) {
  for (const char* saved : {"né\n\n字\n", "\uFEFFné\r\n\r\n字\r\n", "né\r\r字\r"}) {
    EXPECT_EQ(round_trip(saved), "né\n\n字\n");
    EXPECT_THAT(read(saved).characters, SizeIs(6));
  }
}

TEST_F(ExampleText, NamesWhatIsWrongWithAFile) {
  EXPECT_THAT([&] { read_text({path}); }, fails_with("No such file"));
  EXPECT_THAT([&] { read_text({::testing::TempDir()}); }, fails_with("Is a directory"));
  EXPECT_THAT([&] { read(""); }, fails_with("is empty"));
  EXPECT_THAT([&] { read("\uFEFF"); }, fails_with("is empty"));
  EXPECT_THAT([&] { read("caf\xE9 noir"); }, fails_with("byte 3"));
  EXPECT_THAT([&] { read("h\0i\0"s); }, fails_with("UTF-16"));
}

}  // namespace
