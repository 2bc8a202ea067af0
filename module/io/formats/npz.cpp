#include "module/io/formats/npz.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>

#include <algorithm>

#include "module/io/formats/cursor.h"
#include "module/io/formats/text.h"

namespace tenter::io {
namespace {

constexpr std::string_view kNpySuffix = ".npy";

// The header is the repr() of a dict. Returns the text from the value of `key` on.
Bytes header_value(Bytes header, const std::string& key, const std::string& name) {
  const size_t start = header.rfind("'" + key + "':");
  if (start == Bytes::npos) refuse_as_damaged("the header of ", quote(name), " lacks '", key, "'");
  header.remove_prefix(start + key.size() + 3);
  return header.substr(std::min(header.size(), header.find_first_not_of(' ')));
}

// Null for text, records, objects, dates and big-endian numbers.
const Dtype* dtype_of_descr(Bytes descr) {
  if (descr.size() < 5 || descr[0] != '\'' || (descr[1] != '<' && descr[1] != '|')) return nullptr;
  const auto size = parse_number<uint8_t>(descr.substr(3, descr.find('\'', 3) - 3));
  if (!size) return nullptr;
  const std::map<char, std::string> kinds{
      {'f', "float"}, {'i', "int"}, {'u', "uint"}, {'c', "complex"}};
  if (descr[2] == 'b' && *size == 1) return find_dtype(&Dtype::python, "bool");
  if (!kinds.contains(descr[2])) return nullptr;
  return find_dtype(&Dtype::python, kinds.at(descr[2]) + std::to_string(8 * *size));
}

std::vector<int64_t> read_shape(Bytes text, const std::string& name) {
  const size_t end = text.find(')');
  if (!text.starts_with('(') || end == Bytes::npos) refuse_as_damaged(quote(name), " has no shape");
  std::vector<int64_t> sizes;
  const std::string list(text.substr(1, end - 1));
  // Python 2 wrote an L after a long.
  for (const auto part : absl::StrSplit(list, absl::ByAnyChar(", L"), absl::SkipEmpty())) {
    sizes.push_back(parse_number<int64_t>({part.data(), part.size()}).value_or(-1));
    if (sizes.size() > kMaxDimensions) break;
  }
  return sizes;
}

}  // namespace

bool is_npz(const ZipArchive& archive) {
  const auto names = archive.names();
  return !names.empty() &&
         std::ranges::all_of(names, [](const auto& name) { return name.ends_with(kNpySuffix); });
}

void read_npy(Bytes file, const std::string& name, Contents& contents) {
  Cursor cursor(file);
  if (cursor.take(6) != "\x93NUMPY") refuse_as_damaged(quote(name), " is not a NumPy array");
  const int version = static_cast<uint8_t>(cursor.take(2)[0]);
  if (version < 1 || version > 3)
    refuse("expected NumPy's format 1, 2 or 3, but ", quote(name), " has ", version, ".");
  const Bytes header =
      version == 1 ? cursor.take_counted<uint16_t>() : cursor.take_counted<uint32_t>();

  const Bytes descr = header_value(header, "descr", name);
  StoredTensor tensor{.dtype = dtype_of_descr(descr)};
  if (tensor.dtype == nullptr) {
    contents.skipped[name] = "a NumPy array of " + quote(descr.substr(0, descr.find(','))) +
                             ", but tenter reads only little-endian numbers";
    return;
  }
  tensor.sizes = read_shape(header_value(header, "shape", name), name);
  tensor.storage = cursor.take(count_bytes(*tensor.dtype, tensor.sizes, name));
  const bool fortran_order = header_value(header, "fortran_order", name).starts_with("True");
  if (fortran_order) std::ranges::reverse(tensor.sizes);
  tensor.strides = row_major_strides(tensor.sizes);
  if (fortran_order) {
    std::ranges::reverse(tensor.sizes);
    std::ranges::reverse(tensor.strides);
  }
  if (!contents.dicts[""].emplace(name, std::move(tensor)).second) {
    refuse("two arrays in it have the name ", quote(name), ". Save them under different keys.");
  }
}

Contents read_npz(ZipArchive& archive) {
  Contents contents;
  archive.check_unpacked_size();
  for (const std::string& entry : archive.names()) {
    const Bytes file =
        archive.is_compressed(entry)
            ? *contents.unpacked.emplace_back(std::make_shared<std::string>(archive.unpack(entry)))
            : archive.read(entry);
    read_npy(file, entry.substr(0, entry.size() - kNpySuffix.size()), contents);
  }
  return contents;
}

}  // namespace tenter::io
