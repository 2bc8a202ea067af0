#include "module/io/atomic_file.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <cstdio>
#include <random>

namespace tenter::io {
namespace {

// Through symbolic links, which a rename would otherwise replace.
std::filesystem::path final_target(std::filesystem::path path) {
  constexpr int kMaxLinks = 40;
  std::error_code error;
  for (int i = 0; i < kMaxLinks && std::filesystem::is_symlink(path, error); ++i) {
    path = path.parent_path() / std::filesystem::read_symlink(path, error);
  }
  const auto status = std::filesystem::symlink_status(path, error);
  if (!path.has_filename() || (exists(status) && !is_regular_file(status))) {
    refuse("expected the name of a file, but that is a folder, a pipe or a device.");
  }
  return path.has_parent_path() ? path : "." / path;
}

std::filesystem::path draft_beside(const std::filesystem::path& target) {
  std::random_device random;
  const uint64_t number = std::uniform_int_distribution<uint64_t>()(random);
  return target.parent_path() / ("tenter-" + std::to_string(number) + ".part");
}

// So that a private file stays private, also while it is written.
mode_t permissions_for(const std::filesystem::path& target) {
  struct stat status{};
  return stat(target.c_str(), &status) == 0 ? status.st_mode & 0777U : 0666U;
}

}  // namespace

AtomicFile::AtomicFile(const std::filesystem::path& path)
    : target_(final_target(path)),
      draft_(draft_beside(target_)),
      file_(open(draft_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                 permissions_for(target_))) {}

AtomicFile::~AtomicFile() {
  if (!committed_) unlink(draft_.c_str());
}

void AtomicFile::write(size_t position, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = pwrite(file_.get(), bytes.data(), bytes.size(), position);
    if (count < 0 && errno == EINTR) continue;
    bytes.remove_prefix(or_refuse(count));
    position += count;
  }
}

void AtomicFile::commit() {
  const Descriptor folder(open(target_.parent_path().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  or_refuse(fsync(file_.get()));
  or_refuse(std::rename(draft_.c_str(), target_.c_str()));
  committed_ = true;
  or_refuse(fsync(folder.get()));
}

}  // namespace tenter::io
