// What a file holds of a training run beside the model. docs/saving.md has the format.
#pragma once

#include <tenter/export.h>

#include <optional>

#include "module/io/formats/stored_module.h"

namespace tenter::io {

struct StoredGroup {
  StoredState options;
  std::vector<std::string> parameters;
};

struct StoredOptimizer {
  std::string type;  // Empty in Python's files, which do not say.
  std::vector<StoredGroup> groups;
  std::map<std::string, StoredState> states;  // By parameter.
};

struct StoredRun {
  StoredState values;
  std::optional<StoredOptimizer> optimizer;
  StoredState generators;  // By device.
};

// As JSON.
TENTER_API std::string encode_run(const StoredRun& run);
StoredRun decode_run(std::string_view text);

}  // namespace tenter::io
