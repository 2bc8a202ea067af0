#include "cells/runtime/scan.h"

#include <tenter/scan.h>

#include <mutex>
#include <set>
#include <typeindex>

#include "cells/layers/recurrences.h"
#include "dispatch/current_sequence.h"

namespace tenter {
namespace {

runtime::Settings settings_of(const ScanOptions& options) {
  return {options.fusion, options.schedule, options.segment_steps};
}

// A lambda has a type of its own, so this is once for each place that calls scan().
bool is_first_warning_for(const ScanStep& step) {
  static std::mutex mutex;
  static auto* const warned = new std::set<std::type_index>;
  const std::scoped_lock lock(mutex);
  return warned->emplace(step.target_type()).second;
}

}  // namespace

Scanned scan(const ScanStep& step, const Tensors& state, const Tensors& inputs,
             const ScanOptions& options) {
  detail::FunctionRecurrence recurrence(step);
  const record::Sequence sequence = runtime::make_sequence(state, inputs, options);
  const detail::CurrentSequence current({sequence.steps, sequence.lengths, sequence.reverse});
  Scanned scanned = runtime::scan(recurrence, sequence, settings_of(options),
                                  [&] { return is_first_warning_for(step); });
  for (at::Tensor& output : scanned.outputs) {
    if (options.batch_first) output = output.transpose(0, 1);
  }
  return scanned;
}

Plan explain(const ScanStep& step, const Tensors& state, const Tensors& inputs,
             const ScanOptions& options) {
  detail::FunctionRecurrence recurrence(step);
  return plan_of(runtime::choose_path(recurrence, runtime::make_sequence(state, inputs, options),
                                      settings_of(options), /*survey=*/true));
}

}  // namespace tenter
