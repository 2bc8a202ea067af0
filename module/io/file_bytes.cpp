#include "module/io/file_bytes.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "module/io/descriptor.h"

namespace tenter::io {

FileBytes::FileBytes(const std::filesystem::path& path) {
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat before{};
  or_refuse(fstat(file.get(), &before));
  if (!S_ISREG(before.st_mode))
    refuse("it is a folder, a pipe or a device. Copy the checkpoint to a file first.");
  const size_t size = before.st_size;
  if (size == 0) return;
  void* const memory =
      mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) refuse("there is no memory for its ", size, " bytes.");
  start_ = {static_cast<char*>(memory), {size}};
  madvise(memory, size, MADV_HUGEPAGE);  // Page faults take longer than the copy.

  size_t done = 0;
  while (done < size) {
    const ssize_t count = read(file.get(), start_.get() + done, size - done);
    if (count < 0 && errno == EINTR) continue;
    if (or_refuse(count) == 0) break;
    done += count;
  }
  struct stat after{};
  or_refuse(fstat(file.get(), &after));
  if (done != size || after.st_size != before.st_size ||
      after.st_mtim.tv_sec != before.st_mtim.tv_sec ||
      after.st_mtim.tv_nsec != before.st_mtim.tv_nsec) {
    refuse("it was written to while it was read. Load it again once that has ended.");
  }
}

void FileBytes::Unmap::operator()(char* start) const { munmap(start, size); }

}  // namespace tenter::io
