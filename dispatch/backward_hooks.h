// Backward hooks run in two autograd nodes, gates, that a call's inputs and outputs pass through.
//
// A gate copies its tensors. An alias would lose the gate, or give wrong gradients, as soon as the
// body or the caller changed it in place. An output that shares its memory with an input or another
// output has to go on doing so. It leaves its gate as a view, which autograd refuses to change.
#pragma once

#include <tenter/call.h>

#include <memory>
#include <vector>

#include "hooks/hook_table.h"

namespace tenter::detail {

class BackwardRun;

class BackwardSetup {
 public:
  // Gates the inputs. `hooks` is in running order.
  BackwardSetup(Call& call, HookList hooks);

  // Gates the outputs, and repeats on the caller's tensors what the body did to their copies.
  void finish(Call& call);

 private:
  struct Copied {
    at::Tensor original, copy;
    int64_t version;
    const void* gate;
  };

  std::shared_ptr<BackwardRun> run_;
  std::vector<Copied> inputs_;
};

}  // namespace tenter::detail
