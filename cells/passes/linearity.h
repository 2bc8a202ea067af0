#pragma once

#include <span>

#include "cells/passes/names.h"

namespace tenter::passes {

// Whether what each sink gets is surely a linear function of the states, with no constant term.
bool is_linear_in_states(const Graph& graph, std::span<const double> scalars);

// The same for a custom backward and the gradient that it is given.
bool is_linear(const ir::CustomBackward& backward, std::span<const double> scalars);

}  // namespace tenter::passes
