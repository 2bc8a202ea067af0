#pragma once

#include <tenter/hookable.h>

#include "cells/record/sequence.h"

namespace tenter::detail {

// A stream runs the hooks inside its cells, but makes no call of the layers around them. Throws if
// that would show, because a hook on `layer`, or a global one, does something to its call. The
// inputs of `step` are an input and an output of the layer.
void check_hooks_leave_layer_alone(Hookable& layer, const record::Sequence& step, bool batch_first);

}  // namespace tenter::detail
