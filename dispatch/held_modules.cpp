#include "dispatch/held_modules.h"

#include <sys/uio.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <string>

namespace tenter::detail {
namespace {

constexpr size_t kWord = sizeof(uintptr_t);

// The sizes of a vector's elements, in words.
constexpr size_t kAnyModuleWords = 1;
constexpr size_t kHolderWords = 2;
constexpr size_t kVectorWords = 3;  // Also of one of tenter's holders.
constexpr size_t kNameWords = sizeof(std::string) / kWord;
constexpr std::array kStrides{kAnyModuleWords, kHolderWords, kVectorWords,
                              kNameWords + kHolderWords, kNameWords + kVectorWords};

uintptr_t word_of(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }

// NOLINTNEXTLINE(performance-no-int-to-ptr)
char* pointer_to(uintptr_t address) { return reinterpret_cast<char*>(address); }

bool may_be_pointer(uintptr_t word) {
  constexpr uintptr_t kFirstPage = 4096;
  return word >= kFirstPage && word % kWord == 0;
}

template <class T>
bool try_to_read(uintptr_t address, std::span<T> out) {
  const iovec to{out.data(), out.size_bytes()};
  const iovec from{pointer_to(address), out.size_bytes()};
  return process_vm_readv(getpid(), &to, 1, &from, 1, 0) == static_cast<ssize_t>(out.size_bytes());
}

// By the Itanium ABI, a virtual table follows a pointer to the type_info, whose second word is the
// type's name.
bool is_table_of_any_module(uintptr_t table) {
  constexpr std::string_view kName = "N5torch2nn15AnyModuleHolder";
  uintptr_t type = 0;
  uintptr_t name = 0;
  std::string text(kName.size() + 1, ' ');
  return try_to_read(table - kWord, std::span(&type, 1)) &&
         try_to_read(type + kWord, std::span(&name, 1)) && try_to_read(name, std::span(text)) &&
         text.find(kName) != std::string::npos;  // That of a local type starts with a star.
}

}  // namespace

ModuleAddresses addresses_of(std::span<const std::shared_ptr<const torch::nn::Module>> modules) {
  ModuleAddresses addresses;
  addresses.reserve(modules.size());
  for (const auto& module : modules) {
    if (!module) continue;
    addresses.insert({word_of(module.get()), word_of(dynamic_cast<const void*>(module.get()))});
  }
  return addresses;
}

HeldModules::HeldModules(std::span<const std::string_view> members, const ModuleAddresses& known)
    : known_(known) {
  for (const std::string_view bytes : members) {
    if (bytes.size() < kWord) continue;
    std::vector<uintptr_t> words(bytes.size() / kWord);
    std::memcpy(words.data(), bytes.data(), words.size() * kWord);
    for (size_t i = 0; i < words.size();) {
      if (known_.contains(words[i])) {
        found_.push_back(words[i++]);
      } else if (follow_vector(Words(words).subspan(i), 0)) {
        i += kVectorWords;
      } else {
        follow_any_module(words[i++]);
      }
    }
  }
  held_.insert(found_.begin(), found_.end());
}

bool HeldModules::contains(const torch::nn::Module& module) const {
  return held_.contains(word_of(&module)) ||
         held_.contains(word_of(dynamic_cast<const void*>(&module)));
}

// It points at a virtual table, a type_info and a shared_ptr.
bool HeldModules::follow_any_module(uintptr_t word) {
  std::array<uintptr_t, 3> content{};
  if (!may_be_pointer(word) || !try_to_read(word, std::span<uintptr_t>(content)) ||
      !may_be_pointer(content[1]) || !known_.contains(content[2]) ||
      !is_table_of_any_module(content[0])) {
    return false;
  }
  found_.push_back(content[2]);
  pointers_.emplace_back(pointer_to(word + (2 * kWord)), kWord);
  return true;
}

// It is three pointers: to the first element, to the end, and to the end of its capacity.
// NOLINTNEXTLINE(misc-no-recursion): to a bounded depth.
bool HeldModules::follow_vector(Words words, int depth) {
  constexpr int kDeepest = 3;
  constexpr uintptr_t kMostBytes = uintptr_t{1} << 26U;
  if (words.size() < kVectorWords || depth > kDeepest) return false;
  const uintptr_t begin = words[0];
  const uintptr_t end = words[1];
  if (!may_be_pointer(begin) || !may_be_pointer(end) || end <= begin || words[2] < end ||
      words[2] - begin > kMostBytes) {
    return false;
  }
  const size_t size = (end - begin) / kWord;
  for (const size_t stride : kStrides) {  // NOLINT(readability-use-anyofallof): it has effects.
    if (size % stride != 0 || (words[2] - begin) % (stride * kWord) != 0) continue;
    const size_t found = found_.size();
    const size_t pointers = pointers_.size();
    if (follow_elements(begin, size, stride, depth) && found_.size() > found) return true;
    found_.resize(found);
    pointers_.resize(pointers);
  }
  return false;
}

// NOLINTNEXTLINE(misc-no-recursion): to a bounded depth.
bool HeldModules::follow_elements(uintptr_t begin, size_t size, size_t stride, int depth) {
  // In pieces, since most of what looks like a vector is none, and fails at its first element.
  constexpr size_t kPiece = 64;
  const size_t name = stride > kVectorWords ? kNameWords : 0;
  std::vector<uintptr_t> piece;
  for (size_t i = 0; i < size; i += stride) {
    const size_t place = i % (kPiece * stride);
    if (place == 0) {
      piece.resize(std::min(kPiece * stride, size - i));
      if (!try_to_read(begin + (i * kWord), std::span(piece))) return false;
    }
    const Words element = Words(piece).subspan(place + name, stride - name);
    const char* const address = pointer_to(begin + ((i + name) * kWord));
    if (known_.contains(element[0])) {
      found_.push_back(element[0]);
      pointers_.emplace_back(address, kWord);
      continue;
    }
    pointers_.emplace_back(address, element.size_bytes());
    // An empty holder, AnyModule or vector starts with zeros.
    if (element[0] == 0 && (element.size() == 1 || element[1] == 0)) continue;
    if (element.size() == 1 ? !follow_any_module(element[0]) : !follow_vector(element, depth + 1)) {
      return false;
    }
  }
  return true;
}

}  // namespace tenter::detail
