// Describes a Python step whose recording depends on nothing that the description leaves out.
// tenter/_purity.py says which code and which of torch's objects such a step may use.
#pragma once

#include <torch/csrc/utils/pybind.h>

#include "cells/record/recurrence.h"

namespace tenter::python {

struct PureStep {
  // All that the step can reach. Of a tensor, only its place among the others.
  record::FixedStep::Words words;
  Tensors tensors;
};

void bind_pure_steps(pybind11::module_& module);

}  // namespace tenter::python
