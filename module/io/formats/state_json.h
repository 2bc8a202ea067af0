// A state of named values as JSON. docs/saving.md has the format.
#pragma once

#include "module/io/formats/json.h"
#include "module/io/formats/stored_module.h"

namespace tenter::io {

Json encode_state(const StoredState& state);
StoredState decode_state(const Json& json);

}  // namespace tenter::io
