#pragma once

#include <zlib.h>

#include <cstdint>
#include <string_view>

namespace tenter::io {

// CRC-32 as in zip, continued from that of the bytes before.
inline uint32_t checksum(std::string_view bytes, uint32_t before = 0) {
  if (bytes.empty()) return before;  // zlib would start anew for a null pointer.
  return crc32_z(before, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

}  // namespace tenter::io
