#include "module/io/formats/safetensors.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "module/io/formats/checksum.h"
#include "module/io/formats/cursor.h"
#include "module/io/formats/json.h"

namespace tenter::io {
namespace {

constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // As in the reference implementation.
constexpr const char* kMetadataKey = "__metadata__";
constexpr const char* kVersionKey = "tenter.version";
constexpr const char* kModulesKey = "tenter.modules";
constexpr const char* kTensorsKey = "tenter.tensors";
constexpr const char* kChecksumKey = "tenter.checksum";

using Metadata = std::map<std::string, std::string>;

std::string in_hex(uint32_t value) { return absl::StrCat(absl::Hex(value, absl::kZeroPad8)); }

// Covers the dtype and the shape too, since damage there can leave a valid header.
std::string fingerprint(const Dtype& dtype, const std::vector<int64_t>& sizes, uint32_t data) {
  return std::string(dtype.safetensors) + ' ' + Json(sizes).dump() + ' ' + in_hex(data);
}

std::string checksum_of_metadata(const Metadata& metadata) {
  return in_hex(checksum(metadata.at(kTensorsKey), checksum(metadata.at(kModulesKey))));
}

void check_header_size(uint64_t size) {
  if (size <= kMaxHeaderBytes) return;
  refuse("safetensors allows a header of at most ", kMaxHeaderBytes, " bytes, but this one has ",
         size, ". Keep large data in tensors.");
}

std::vector<int64_t> read_counts(const Json& json, const std::string& name) {
  std::vector<int64_t> counts;
  for (const Json& count : json.get_ref<const Json::array_t&>()) {
    if (!count.is_number_unsigned() || count.get<int64_t>() < 0) {
      refuse_as_damaged("the shape or the place of ", quote(name), " is not a count");
    }
    counts.push_back(count.get<int64_t>());
  }
  return counts;
}

StoredTensor read_entry(const Json& entry, const std::string& name, Bytes data) {
  const auto dtype_name = entry.at("dtype").get<std::string>();
  StoredTensor tensor{.dtype = find_dtype(&Dtype::safetensors, dtype_name)};
  if (tensor.dtype == nullptr) {
    refuse(quote(name), " has the dtype ", quote(dtype_name),
           ", which tenter cannot read. Save it in another.");
  }
  tensor.sizes = read_counts(entry.at("shape"), name);
  const int64_t bytes = count_bytes(*tensor.dtype, tensor.sizes, name);
  const std::vector<int64_t> place = read_counts(entry.at("data_offsets"), name);
  if (place.size() != 2 || place[1] - place[0] != bytes) {
    refuse_as_damaged("the place of ", quote(name), " does not have the ", bytes,
                      " bytes that its shape needs");
  }
  if (place[1] > std::ssize(data)) {
    refuse_as_damaged(quote(name), " ends at byte ", place[1], " of the data, but there are only ",
                      data.size());
  }
  tensor.storage = data.substr(place[0], bytes);
  tensor.strides.assign(tensor.sizes.size(), 1);
  for (size_t i = tensor.sizes.size(); i-- > 1;) {
    tensor.strides[i - 1] = tensor.strides[i] * std::max<int64_t>(tensor.sizes[i], 1);
  }
  return tensor;
}

void check_tiling(const StoredTensors& tensors, Bytes data) {
  std::vector<std::pair<size_t, size_t>> places;
  for (const auto& [name, tensor] : tensors) {
    places.emplace_back(tensor.storage.data() - data.data(), tensor.storage.size());
  }
  places.emplace_back(data.size(), 0);
  std::ranges::sort(places);
  size_t end = 0;
  for (const auto& [start, size] : places) {
    if (start != end) refuse_as_damaged("the tensors overlap, or leave a gap, at byte ", end);
    end += size;
  }
}

void check_fingerprints(const StoredTensors& tensors, const Metadata& fingerprints) {
  for (const auto& [name, expected] : fingerprints) {
    if (!tensors.contains(name)) refuse_as_damaged(quote(name), " was saved, but is not there");
    const StoredTensor& tensor = tensors.at(name);
    if (fingerprint(*tensor.dtype, tensor.sizes, checksum(tensor.storage)) != expected) {
      refuse_as_damaged(quote(name), " does not match its checksum");
    }
  }
  for (const auto& [name, tensor] : tensors) {
    if (!fingerprints.contains(name)) refuse_as_damaged(quote(name), " has no checksum");
  }
}

StoredModules read_own_metadata(const Metadata& metadata, const StoredTensors& tensors) {
  if (metadata.contains(kVersionKey)) check_format_version(metadata.at(kVersionKey));
  for (const char* key : {kVersionKey, kModulesKey, kTensorsKey, kChecksumKey}) {
    if (!metadata.contains(key)) refuse_as_damaged("its metadata lacks \"", key, '"');
  }
  if (checksum_of_metadata(metadata) != metadata.at(kChecksumKey)) {
    refuse_as_damaged("its metadata does not match its checksum");
  }
  check_fingerprints(tensors, read_json(metadata.at(kTensorsKey), "the list of checksums",
                                        [](const Json& json) { return json.get<Metadata>(); }));
  return decode_modules(metadata.at(kModulesKey));
}

}  // namespace

bool is_safetensors(Bytes file) { return file.size() > 8 && file[8] == '{' && file[7] == 0; }

Contents read_safetensors(Bytes file) {
  Cursor cursor(file);
  const Bytes header = cursor.take_counted<uint64_t>();
  check_header_size(header.size());
  StoredTensors tensors;
  Metadata metadata;
  read_json(header, "the header", [&](const Json& json) {
    for (const auto& [name, entry] : json.get_ref<const Json::object_t&>()) {
      if (name != kMetadataKey) {
        tensors.emplace(name, read_entry(entry, name, cursor.rest()));
      } else if (!entry.is_null()) {
        metadata = entry.get<Metadata>();
      }
    }
  });
  check_tiling(tensors, cursor.rest());

  Contents contents;
  // Any of its keys marks an own file, so that damage to one cannot pass for a file without hooks.
  if (std::ranges::any_of(metadata,
                          [](const auto& item) { return item.first.starts_with("tenter."); })) {
    contents.modules = read_own_metadata(metadata, tensors);
  }
  for (auto& [name, tensor] : tensors) {
    const bool of_a_hook = contents.modules && name.starts_with(kHookTensorPrefix);
    (of_a_hook ? contents.hook_tensors : contents.dicts[""]).emplace(name, std::move(tensor));
  }
  contents.values.insert(metadata.begin(), metadata.end());
  return contents;
}

std::string make_header(const std::vector<HeaderEntry>& entries, const std::string& modules) {
  Json header = Json::object();
  Metadata fingerprints;
  int64_t end = 0;
  for (const HeaderEntry& entry : entries) {
    if (entry.name == kMetadataKey) {
      refuse("safetensors reserves the name ", quote(entry.name), ". Rename that tensor.");
    }
    const int64_t start = end;
    end += count_bytes(*entry.dtype, entry.sizes, entry.name);
    header[entry.name] = {{"dtype", entry.dtype->safetensors},
                          {"shape", entry.sizes},
                          {"data_offsets", {start, end}}};
    fingerprints[entry.name] = fingerprint(*entry.dtype, entry.sizes, entry.checksum);
  }
  Metadata metadata{{"format", "pt"},
                    {kVersionKey, std::string(kFormatVersion)},
                    {kModulesKey, modules},
                    {kTensorsKey, write_json(fingerprints)}};
  metadata[kChecksumKey] = checksum_of_metadata(metadata);
  header[kMetadataKey] = metadata;

  std::string text = write_json(header);
  text.resize((text.size() + 7) / 8 * 8, ' ');  // Aligns the data.
  check_header_size(text.size());
  const auto length = std::bit_cast<std::array<char, 8>>(uint64_t{text.size()});
  return text.insert(0, length.data(), length.size());
}

}  // namespace tenter::io
