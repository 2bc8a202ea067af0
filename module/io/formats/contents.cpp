#include "module/io/formats/contents.h"

#include <absl/strings/escaping.h>

#include "module/io/formats/file_error.h"
#include "module/io/formats/npz.h"
#include "module/io/formats/safetensors.h"
#include "module/io/formats/torch_legacy.h"
#include "module/io/formats/torch_zip.h"

namespace tenter::io {
namespace {

[[noreturn]] void refuse_other_format(Bytes file) {
  if (file.empty()) refuse("it is empty. Save or download it again.");
  if (file.starts_with("version https://git-lfs")) {
    refuse("it is a Git LFS pointer, not the weights. Run `git lfs pull` in its repository.");
  }
  const Bytes start = file.substr(0, 200);
  if (start.find("<!DOCTYPE") != Bytes::npos || start.find("<!doctype") != Bytes::npos ||
      start.find("<html") != Bytes::npos) {
    refuse("it is a web page, not the weights. Download the raw file.");
  }
  if (file.starts_with("\x93NUMPY")) {
    refuse("it is a single NumPy array, which has no name. Save the arrays with numpy.savez.");
  }
  if (file.starts_with("\x1f\x8b")) refuse("it is compressed with gzip. Unpack it first.");
  if (file.size() > 32 && file[0] == '\x80' && file[1] >= 2 && file[1] <= 5) {
    refuse("it is a plain pickle, as pickle.dump writes. Save it with torch.save instead.");
  }
  refuse("expected safetensors or a file from torch.save or numpy.savez, but it has ", file.size(),
         " bytes and begins with \"", absl::CHexEscape(std::string(file.substr(0, 16))), "\".");
}

}  // namespace

Contents read_contents(Bytes file) {
  // First, because its leading length could spell another format's signature.
  if (is_safetensors(file)) return read_safetensors(file);
  if (is_zip(file)) {
    ZipArchive archive(file);
    return is_npz(archive) ? read_npz(archive) : read_torch_zip(archive);
  }
  if (is_torch_legacy(file)) return read_torch_legacy(file);
  refuse_other_format(file);
}

}  // namespace tenter::io
