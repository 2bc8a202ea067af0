#include "cells/cpu/jit/lookahead.h"

#include <algorithm>
#include <limits>

namespace tenter::cpu::jit {
namespace {

constexpr int kLineBytes = 64;
// The processor foresees single lines at any distance, and the rest of a long row.
constexpr int kFewestLines = 4;
constexpr int kMostLines = 32;

struct Reach {
  int first = std::numeric_limits<int>::max();
  int end = 0;
};

std::vector<Reach> reach_of_bases(const Routine& routine) {
  std::vector<Reach> reaches(routine.bases.size());
  for (const Block& block : routine.blocks) {
    for (const Operation& access : block.operations) {
      if (!access.touches_memory()) continue;
      const Cursor& cursor = block.cursors[access.address.cursor];
      Reach own{access.address.offset, access.address.offset + access.lanes};
      for (size_t loop = 0; loop < block.trips.size(); ++loop) {
        const int moved = cursor.strides[loop] * (block.trips[loop] - 1);
        (moved < 0 ? own.first : own.end) += moved;
      }
      Reach& all = reaches[cursor.base];
      all = {std::min(all.first, own.first), std::max(all.end, own.end)};
    }
  }
  return reaches;
}

}  // namespace

std::vector<std::vector<int>> lines_to_fetch_ahead(const Routine& routine, int element_bytes) {
  std::vector<std::vector<int>> lines(routine.bases.size());
  // Without a loop, a step is too short to repay the asking.
  const auto has_loop = [](const Block& block) { return !block.trips.empty(); };
  if (std::ranges::none_of(routine.blocks, has_loop)) return lines;
  const std::vector<Reach> reaches = reach_of_bases(routine);
  for (size_t base = 0; base < lines.size(); ++base) {
    const auto [first, end] = reaches[base];
    const int count = (end - first) / (kLineBytes / element_bytes);
    if (routine.bases[base].kind != Base::Kind::kSlot || count < kFewestLines || count > kMostLines)
      continue;
    for (int line = 0; line < count; ++line)
      lines[base].push_back((first * element_bytes) + (line * kLineBytes));
  }
  return lines;
}

}  // namespace tenter::cpu::jit
