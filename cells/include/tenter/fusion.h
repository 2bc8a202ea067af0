// Whether a sequence may run as one fused kernel, and whether it does.
#pragma once

#include <tenter/export.h>
#include <tenter/schedule.h>

#include <cstdint>
#include <iosfwd>
#include <optional>
#include <string>

namespace tenter {

enum class Fusion : uint8_t {
  kAuto,      // Fuse if possible. Warn once if something other than a hook prevents it.
  kOff,       // Always run stepwise. The step may then have side effects.
  kRequired,  // Throw rather than run stepwise, even for a hook.
};

// The answer of explain().
struct TENTER_API Plan {
  bool fused = false;
  // Why not: all that does not fuse, up to the first hook or read of data. Empty if fused.
  std::string reason;
  std::optional<Schedule> schedule;  // If fused on a GPU.
  // If fused: the recorded step, and the code of each pass. They are for reading, and their form
  // may change in any release.
  std::string graph;
  std::string code;
};

// Without the graph and the code.
TENTER_API std::ostream& operator<<(std::ostream& stream, const Plan& plan);

}  // namespace tenter
