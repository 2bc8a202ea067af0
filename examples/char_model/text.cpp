#include "examples/char_model/text.h"

#include <algorithm>
#include <cerrno>
#include <clocale>
#include <cstring>
#include <cwchar>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <stdexcept>
#include <string_view>
#include <unordered_map>

namespace {

// Training looks at far less than this.
constexpr size_t kMaxBytes = 16 << 20;
// Rarer characters share one number, which keeps the output layer quick.
constexpr size_t kMaxAlphabet = 1024;

std::string read_bytes(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file || std::filesystem::is_directory(path)) {
    throw std::runtime_error("cannot read " + path + ": " +
                             std::generic_category().message(file ? EISDIR : errno) +
                             ". Give the path of a text file.");
  }
  std::string bytes(kMaxBytes, '\0');
  file.read(bytes.data(), kMaxBytes);
  bytes.resize(file.gcount());
  if (bytes.size() == kMaxBytes) std::cout << "Using the first 16 MiB of " << path << ".\n";
  return bytes;
}

// Drops a byte order mark, and ends every line with \n.
void append_characters(const std::string& path, std::vector<std::string>& characters) {
  const std::string bytes = read_bytes(path);
  const size_t before = characters.size();
  std::mbstate_t state{};
  wchar_t previous = 0;
  for (size_t at = 0; at < bytes.size();) {
    wchar_t character = 0;
    const auto length =
        static_cast<ptrdiff_t>(std::mbrtowc(&character, &bytes[at], bytes.size() - at, &state));
    if (length == -2 && bytes.size() == kMaxBytes) break;  // Cut off by the limit.
    if (length <= 0) {
      throw std::runtime_error("expected UTF-8 text in " + path + ", but byte " +
                               std::to_string(at) +
                               " is not. If it is UTF-16 or a legacy encoding, save it as UTF-8.");
    }
    if (character == L'\r') {
      characters.emplace_back("\n");
    } else if (character != L'\uFEFF' && (character != L'\n' || previous != L'\r')) {
      characters.push_back(bytes.substr(at, length));
    }
    previous = character;
    at += length;
  }
  if (characters.size() - before < 2) {
    throw std::runtime_error(path +
                             (characters.size() == before ? " is empty" : " has one character") +
                             ". Give a text file, ideally of some thousand characters.");
  }
}

}  // namespace

Text read_text(const std::vector<std::string>& paths) {
  if (std::setlocale(LC_CTYPE, "C.UTF-8") == nullptr) {  // NOLINT(concurrency-mt-unsafe)
    throw std::runtime_error("this system lacks the C.UTF-8 locale, which reading text needs.");
  }
  std::vector<std::string> characters;
  for (const std::string& path : paths) append_characters(path, characters);

  std::unordered_map<std::string, int64_t> counts;
  Text text;
  for (const std::string& character : characters) {
    if (counts[character]++ == 0) text.alphabet.push_back(character);
  }
  std::ranges::stable_sort(text.alphabet, std::greater(),
                           [&](const std::string& c) { return counts[c]; });
  std::unordered_map<std::string, int64_t> numbers;
  for (size_t rank = 0; rank < text.alphabet.size(); ++rank) {
    numbers[text.alphabet[rank]] = static_cast<int64_t>(std::min(rank, kMaxAlphabet - 1));
  }
  if (text.alphabet.size() > kMaxAlphabet) {
    text.alphabet.resize(kMaxAlphabet);
    text.alphabet.back() = "\uFFFD";
  }
  for (const std::string& character : characters) text.characters.push_back(numbers[character]);
  return text;
}
