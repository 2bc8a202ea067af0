// The backward hooks of a call inside a step that is being recorded. They run at once, on symbolic
// gradients.
#pragma once

#include "dispatch/backward_run.h"
#include "dispatch/hook_barrier.h"

namespace tenter::detail {

class TracedBackward {
 public:
  // As BackwardSetup.
  TracedBackward(HookBarrier& barrier, Call& call, const HookList& hooks);
  void finish(Call& call);

 private:
  BackwardRun run_;
  std::unique_ptr<HookBarrier::Gates> gates_;
};

}  // namespace tenter::detail
