// Safetensors: the length of a JSON header, the header, and the tensors' bytes without a gap.
// tenter's own files keep checksums and hooks in the header's metadata.
#pragma once

#include <tenter/export.h>

#include "module/io/formats/contents.h"

namespace tenter::io {

bool is_safetensors(Bytes file);
Contents read_safetensors(Bytes file);

struct HeaderEntry {
  std::string name;
  const Dtype* dtype;
  std::vector<int64_t> sizes;
  uint32_t checksum = 0;
};

// All that precedes the bytes of these tensors, in this order. Its size does not depend on their
// checksums. `modules` is from encode_modules(), and `run` from encode_run().
TENTER_API std::string make_header(const std::vector<HeaderEntry>& entries,
                                   const std::string& modules, const std::string& run);

}  // namespace tenter::io
