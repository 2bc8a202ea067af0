// Runs a recurrence over a sequence, fused or stepwise. It knows nothing of modules.
#pragma once

#include <tenter/export.h>

#include "cells/runtime/choice.h"

namespace tenter::runtime {

// A sequence from arguments as tenter::scan() takes them. Throws if they do not fit
// each other.
TENTER_API record::Sequence make_sequence(const Tensors& state, const Tensors& inputs,
                                          const ScanOptions& options);

// Warns of a stepwise run that the user has not asked for, if `is_first_warning` says so.
Scanned scan(record::Recurrence& recurrence, const record::Sequence& sequence,
             const Settings& settings, absl::FunctionRef<bool()> is_first_warning);

Plan plan_of(const Choice& choice);

}  // namespace tenter::runtime
