// What traced hooks and captures need of a recording. See tenter/_traced_backward.py and
// tenter/_capture.py.
#pragma once

#include <torch/csrc/utils/pybind.h>

namespace tenter::python {

void bind_traced_hooks(pybind11::module_& module);

}  // namespace tenter::python
