// torch.save since PyTorch 1.6: a zip archive with one folder, which holds the pickle as data.pkl
// and each storage under data/.
#pragma once

#include "module/io/formats/contents.h"
#include "module/io/formats/zip_archive.h"

namespace tenter::io {

bool is_zip(Bytes file);
Contents read_torch_zip(ZipArchive& archive);

}  // namespace tenter::io
