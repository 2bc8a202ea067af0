#pragma once

#include "module/io/formats/contents.h"
#include "module/io/formats/pickled_tensor.h"

namespace tenter::io {

// Collects the tensors, numbers and strings that dicts, lists and tuples lead to.
Contents collect_contents(const Pickle& pickle, FindStorage find_storage);

}  // namespace tenter::io
