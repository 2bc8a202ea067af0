// How a fused sequence runs on a GPU. All give the same result, to rounding.
#pragma once

#include <tenter/export.h>

#include <cstdint>
#include <iosfwd>

namespace tenter {

enum class Schedule : uint8_t {
  kAuto,      // The one with the lowest estimate, or the quickest by timing. The CPU has no other.
  kPerStep,   // cuBLAS products and a kernel for each stage of each step.
  kResident,  // A block or cluster holds the weights and takes some rows through all steps.
  kGrid,      // One cooperative kernel, with the weights spread over all multiprocessors.
};

TENTER_API std::ostream& operator<<(std::ostream& stream, Schedule schedule);

}  // namespace tenter
