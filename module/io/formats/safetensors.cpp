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
constexpr const char* kRunKey = "tenter.run";
constexpr const char* kChecksumKey = "tenter.checksum";

using Metadata = std::map<std::string, std::string>;

std::string in_hex(uint32_t value) { return absl::StrCat(absl::Hex(value, absl::kZeroPad8)); }

// Covers the dtype and the shape too, since damage there can leave a valid header.
std::string fingerprint(const Dtype& dtype, const std::vector<int64_t>& sizes, uint32_t data) {
  return std::string(dtype.safetensors) + ' ' + Json(sizes).dump() + ' ' + in_hex(data);
}

std::string checksum_of_metadata(const Metadata& metadata) {
  const uint32_t sum = checksum(metadata.at(kTensorsKey), checksum(metadata.at(kModulesKey)));
  return in_hex(metadata.contains(kRunKey) ? checksum(metadata.at(kRunKey), sum) : sum);
}

void check_header_size(uint64_t size) {
  if (size <= kMaxHeaderBytes) return;
  refuse("safetensors allows a header of at most ", kMaxHeaderBytes, " bytes, but this one has ",
         size, ". Keep large data in tensors.");
}

std::vector<int64_t> read_counts(const Json& json, const std::string& name) {
  std::vector<int64_t> counts;
  for (const Json& count : elements(json)) {
    if (!count.is_number_unsigned() || count.get<int64_t>() < 0) {
      refuse_as_damaged("the shape or the place of ", quote(name), " is not a count");
    }
    counts.push_back(count.get<int64_t>());
  }
  return counts;
}

// Of a dtype that tenter does not know, only the bytes.
StoredTensor read_entry(const Json& entry, const std::string& name, Bytes data) {
  StoredTensor tensor{.dtype =
                          find_dtype(&Dtype::safetensors, entry.at("dtype").get<std::string>())};
  const std::vector<int64_t> place = read_counts(entry.at("data_offsets"), name);
  if (place.size() != 2 || place[1] < place[0])
    refuse_as_damaged(quote(name), " has an impossible place");
  if (tensor.dtype != nullptr) {
    tensor.sizes = read_counts(entry.at("shape"), name);
    const int64_t bytes = count_bytes(*tensor.dtype, tensor.sizes, name);
    if (place[1] - place[0] != bytes) {
      refuse_as_damaged("the place of ", quote(name), " does not have the ", bytes,
                        " bytes that its shape needs");
    }
    tensor.strides = row_major_strides(tensor.sizes);
  }
  if (place[1] > std::ssize(data)) {
    refuse_as_damaged(quote(name), " ends at byte ", place[1], " of the data, but there are only ",
                      data.size());
  }
  tensor.storage = data.substr(place[0], place[1] - place[0]);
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

void read_own_metadata(const Metadata& metadata, const StoredTensors& tensors, Contents& contents) {
  if (metadata.contains(kVersionKey))
    contents.version = parse_format_version(metadata.at(kVersionKey));
  for (const char* key : {kVersionKey, kModulesKey, kTensorsKey, kChecksumKey, kRunKey}) {
    if (key == kRunKey && contents.version == 1) continue;
    if (!metadata.contains(key)) refuse_as_damaged("its metadata lacks \"", key, '"');
  }
  if (checksum_of_metadata(metadata) != metadata.at(kChecksumKey)) {
    refuse_as_damaged("its metadata does not match its checksum");
  }
  check_fingerprints(tensors, read_json(metadata.at(kTensorsKey), "the list of checksums",
                                        [](const Json& json) { return json.get<Metadata>(); }));
  contents.modules = decode_modules(metadata.at(kModulesKey));
  if (metadata.contains(kRunKey)) contents.run = decode_run(metadata.at(kRunKey));
}

}  // namespace

bool is_safetensors(Bytes file) { return file.size() > 8 && file[8] == '{' && file[7] == 0; }

Contents read_safetensors(Bytes file) {
  Cursor cursor(file);
  const Bytes header = cursor.take_counted<uint64_t>();
  check_header_size(header.size());
  StoredTensors tensors;
  Metadata metadata;
  Contents contents;
  read_json(header, "the header", [&](const Json& json) {
    for (const auto& [name, entry] : members(json)) {
      if (name != kMetadataKey) {
        if (tensors.emplace(name, read_entry(entry, name, cursor.rest())).first->second.dtype !=
            nullptr)
          continue;
        contents.skipped[name] = "a tensor of the dtype " +
                                 quote(entry.at("dtype").get<std::string>()) +
                                 ", which tenter cannot read";
      } else if (!entry.is_null()) {
        metadata = entry.get<Metadata>();
      }
    }
  });
  check_tiling(tensors, cursor.rest());
  std::erase_if(tensors, [](const auto& item) { return item.second.dtype == nullptr; });

  // Any of its keys marks an own file, so that damage to one cannot pass for a file without hooks.
  if (std::ranges::any_of(metadata,
                          [](const auto& item) { return item.first.starts_with("tenter."); })) {
    read_own_metadata(metadata, tensors, contents);
  }
  for (auto& [name, tensor] : tensors) {
    const bool is_extra = contents.modules && name.starts_with(kExtraTensorPrefix);
    (is_extra ? contents.extra_tensors : contents.dicts[""]).emplace(name, std::move(tensor));
  }
  contents.values.insert(metadata.begin(), metadata.end());
  return contents;
}

std::string make_header(const std::vector<HeaderEntry>& entries, const std::string& modules,
                        const std::string& run) {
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
                    {kVersionKey, std::to_string(kFormatVersion)},
                    {kRunKey, run},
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
