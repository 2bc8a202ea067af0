// NumPy's savez and savez_compressed: a zip archive of .npy files, as numpy.lib.format describes
// them.
#pragma once

#include "module/io/formats/contents.h"
#include "module/io/formats/zip_archive.h"

namespace tenter::io {

bool is_npz(const ZipArchive& archive);
Contents read_npz(ZipArchive& archive);

// Adds the array in `file` to the top dict, or to what is skipped.
void read_npy(Bytes file, const std::string& name, Contents& contents);

}  // namespace tenter::io
