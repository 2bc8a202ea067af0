#include "cells/runtime/fallback.h"

namespace tenter::runtime {

Fallback try_schedules(cuda::Target& target, absl::FunctionRef<void()> attempt) {
  Fallback fallback;
  while (true) {
    try {
      attempt();
      return fallback;
    } catch (const cuda::Unavailable& error) {
      if (fallback.trouble.empty()) {
        fallback.trouble = error.what();
      } else if (fallback.trouble != error.what()) {
        fallback.trouble += c10::str(". Then ", error.what());
      }
    }
    fallback.stepwise = std::exchange(target.schedule, Schedule::kPerStep) == Schedule::kPerStep;
    if (fallback.stepwise) return fallback;
  }
}

void warn_of(const Fallback& fallback, const cuda::Target& target, const std::string& subject) {
  if (fallback.trouble.empty() || !target.device->is_unreported(fallback.trouble)) return;
  TORCH_WARN("tenter: ", subject, fallback.stepwise ? " runs stepwise" : " runs per step",
             ", which is right but slower: ", fallback.trouble, ".");
}

}  // namespace tenter::runtime
