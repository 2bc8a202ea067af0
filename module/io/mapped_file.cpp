#include "module/io/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "module/io/descriptor.h"

namespace tenter::io {

MappedFile::MappedFile(const std::filesystem::path& path) {
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status{};
  or_refuse(fstat(file.get(), &status));
  if (S_ISDIR(status.st_mode)) refuse("it is a folder. Name the checkpoint inside it.");
  if (!S_ISREG(status.st_mode)) refuse("it is a pipe or a device. Copy it to a file first.");
  size_ = status.st_size;
  if (size_ == 0) return;
  start_ = mmap(nullptr, size_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, file.get(), 0);
  if (start_ == MAP_FAILED) or_refuse(-1);
}

MappedFile::~MappedFile() {
  if (size_ != 0) munmap(start_, size_);
}

}  // namespace tenter::io
