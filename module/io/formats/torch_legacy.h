// torch.save before PyTorch 1.6, or with _use_new_zipfile_serialization=False: five pickles, then
// the storages. It has no checksums.
#pragma once

#include "module/io/formats/contents.h"

namespace tenter::io {

bool is_torch_legacy(Bytes file);
Contents read_torch_legacy(Bytes file);

}  // namespace tenter::io
