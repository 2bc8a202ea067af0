#include "module/io/formats/torch_zip.h"

#include "module/io/formats/pickled_contents.h"

namespace tenter::io {

bool is_zip(Bytes file) { return file.starts_with("PK\3\4"); }

Contents read_torch_zip(ZipArchive& archive) {
  const std::string folder = archive.first_folder();
  if (archive.contains(folder + "archive_format") ||
      archive.contains("serialized_exported_program.json")) {
    refuse(
        "it is a .pt2 archive from torch.export or AOTInductor, which holds a program. In Python, "
        "call torch.save(model.state_dict(), other_path).");
  }
  if (archive.contains(folder + "constants.pkl")) {
    refuse(
        "it is a TorchScript archive. If torch::save wrote it, use torch::load. Else, in Python, "
        "call torch.save(torch.jit.load(path).state_dict(), other_path).");
  }
  if (!archive.contains(folder + "data.pkl")) {
    refuse(
        "it is a zip archive, but has no data.pkl as one from torch.save does. If the checkpoint "
        "is inside, unpack it first.");
  }
  if (archive.contains(folder + "byteorder") && archive.read(folder + "byteorder") != "little") {
    refuse("it was saved on a big-endian machine. Load it in Python and save it again.");
  }
  Cursor cursor(archive.read(folder + "data.pkl"));
  return collect_contents(read_pickle(cursor), [&](std::string_view key) {
    return archive.read(folder + "data/" + std::string(key));
  });
}

}  // namespace tenter::io
