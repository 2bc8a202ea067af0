// What a checkpoint holds, whatever its format. Tensors point into the file's bytes, or into what
// was unpacked from them.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>

#include "module/io/formats/stored_run.h"
#include "module/io/formats/stored_tensor.h"

namespace tenter::io {

inline constexpr int kMaxNesting = 100;

using StoredTensors = std::map<std::string, StoredTensor>;

// A path joins the keys and list indices that lead to something with dots.
struct Contents {
  // The tensors that each dict or list holds directly, by its path. None is empty.
  std::map<std::string, StoredTensors> dicts;
  // The numbers and strings that dicts hold, and the lists of an optimizer's groups, by path.
  StoredState values;
  // What else they hold, by path, in words.
  std::map<std::string, std::string> skipped;
  std::vector<std::shared_ptr<const std::string>> unpacked;

  // Only in tenter's own files.
  int version = 0;
  std::optional<StoredModules> modules;
  StoredRun run;
  StoredTensors extra_tensors;
};

// Tells the format from the bytes, and checks every size and checksum. Throws FileError.
Contents read_contents(Bytes file);

}  // namespace tenter::io
