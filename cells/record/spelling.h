// How a user writes the options, for the errors that pass no binding on their way out: those of a
// backward pass, and of a symbol that has outlived its recording.
#pragma once

namespace tenter::record {

struct Spelling {
  const char* fusion_auto = "Fusion::kAuto";
  const char* fusion_off = "Fusion::kOff";
  const char* fusion_required = "Fusion::kRequired";
};

// A binding has a copy of its own, which it sets as it loads.
inline constinit Spelling spelling;

}  // namespace tenter::record
