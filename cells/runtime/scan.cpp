#include "cells/runtime/scan.h"

#include <ostream>

#include "cells/ir/print.h"
#include "cells/runtime/autograd_node.h"
#include "cells/runtime/backend.h"
#include "cells/runtime/stepping.h"

namespace tenter {

std::ostream& operator<<(std::ostream& stream, const Plan& plan) {
  if (!plan.fused) return stream << "stepwise: " << plan.reason;
  return plan.schedule ? stream << "fused: " << *plan.schedule : stream << "fused";
}

namespace runtime {
namespace {

Scanned run_stepwise(record::Recurrence& recurrence, const record::Sequence& sequence) {
  return step_through(sequence, [&](const Tensors& state, const Tensors& x, int64_t index) {
    try {
      return recurrence.step(state, x);
    } catch (c10::Error& error) {
      std::string inputs;
      for (const at::Tensor& each : sequence.inputs) {
        inputs += c10::str(", on ", each.scalar_type(),
                           " input of shape [steps, batch, features] = ", each.sizes());
      }
      TORCH_RETHROW(error, "tenter: in step ", index, " of ", recurrence.name(), inputs);
    }
  });
}

}  // namespace

Scanned scan(record::Recurrence& recurrence, const record::Sequence& sequence,
             const Settings& settings, absl::FunctionRef<bool()> is_first_warning) {
  Choice choice = choose_path(recurrence, sequence, settings);
  std::optional<Scanned> fused = choice.obstacle ? std::nullopt : run_fused(choice);
  const std::optional<record::Obstacle>& obstacle = choice.obstacle;
  // Its steps join the outer recording, or there is nothing to fuse.
  const bool is_moot = record::is_recording() || sequence.batch == 0;
  TORCH_CHECK(!obstacle || is_moot || settings.fusion != Fusion::kRequired,
              "tenter: Fusion::kRequired is set, but ", recurrence.name(),
              " cannot be fused: ", obstacle->reason, ". Remove the cause, or use Fusion::kAuto.");
  if (choice.launch.gpu) warn_of(choice.fallback, *choice.launch.gpu, recurrence.name());
  if (fused) return *std::move(fused);
  Scanned scanned = run_stepwise(recurrence, sequence);
  if (!obstacle->expected && is_first_warning()) {
    TORCH_WARN("tenter: ", recurrence.name(), " runs stepwise, which is slower: ", obstacle->reason,
               ". Fusion::kOff silences this warning.");
  }
  return scanned;
}

Plan plan_of(const Choice& choice) {
  if (choice.obstacle) return {.reason = choice.obstacle->reason};
  const Launch& launch = choice.launch;
  Plan plan{.fused = true, .graph = print(launch.signature()) + print(launch.step->recorded())};
  if (choice.widened) plan.code = c10::str("// ", *choice.widened, " is computed in float32\n");
  if (launch.gpu) plan.schedule = launch.gpu->schedule;
  const std::vector<const Pass*> passes = launch.likely_passes();
  for (const Pass* pass : passes) {
    const char* later = pass == passes.back() ? "backward" : "forward again, for each segment";
    plan.code += c10::str("// ", pass == passes[0] ? "forward" : later, "\n",
                          backend_of(launch).code(launch, *pass));
  }
  return plan;
}

}  // namespace runtime
}  // namespace tenter
