#include "module/io/atomic_file.h"

#include <fcntl.h>
#include <linux/limits.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include <cstdio>

#include "module/io/formats/checksum.h"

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

bool has_name(const Descriptor& file, const std::filesystem::path& name) {
  struct stat opened{};
  struct stat named{};
  return fstat(file.get(), &opened) == 0 && lstat(name.c_str(), &named) == 0 &&
         opened.st_dev == named.st_dev && opened.st_ino == named.st_ino;
}

void remove_if_abandoned(const std::filesystem::path& draft) {
  // For writing, or NFS gives no exclusive lock. The draft of a read-only file allows only reading.
  int number = open(draft.c_str(), O_WRONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
  if (number < 0) number = open(draft.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
  if (number < 0) return;
  const Descriptor file(number);
  if (flock(number, LOCK_EX | LOCK_NB) == 0 && has_name(file, draft)) unlink(draft.c_str());
}

// Only root may give a file away, and anyone else only to a group of their own.
void copy_permissions(const std::filesystem::path& target, const struct stat& status, int file) {
  const bool same_group =
      fchown(file, status.st_uid, status.st_gid) == 0 || fchown(file, -1, status.st_gid) == 0;
  const mode_t others = status.st_mode & 07U;
  fchmod(file, status.st_mode & (same_group ? 0777U : 0707U | (others << 3U)));
  constexpr const char* kAcl = "system.posix_acl_access";
  std::string acl(XATTR_SIZE_MAX, '\0');
  const ssize_t size = getxattr(target.c_str(), kAcl, acl.data(), acl.size());
  if (size > 0 && same_group) fsetxattr(file, kAcl, acl.data(), size, 0);
}

}  // namespace

void AtomicFile::name_draft(const auto& create) {
  const std::string stem = "tenter-" + std::to_string(checksum(target_.filename().native())) + '-';
  for (int slot = 0; draft_.empty(); ++slot) {
    const auto name = target_.parent_path() / (stem + std::to_string(slot) + ".part");
    remove_if_abandoned(name);
    if (create(name)) draft_ = name;
  }
}

AtomicFile::AtomicFile(const std::filesystem::path& path) : target_(final_target(path)) {
  struct stat status{};
  const bool replaces = stat(target_.c_str(), &status) == 0;
  // A private file stays private, also while it is written.
  const mode_t mode = replaces ? 0600U : 0666U;
  const int unnamed =
      access("/proc/self/fd", X_OK) != 0
          ? -1
          : open(target_.parent_path().c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, mode);
  if (unnamed >= 0) {
    flock(file_.emplace(unnamed).get(), LOCK_EX);
  } else {
    name_draft([&](const std::filesystem::path& name) {
      const int number = open(name.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
      if (number < 0 && errno == EEXIST) return false;
      flock(file_.emplace(number).get(), LOCK_EX);
      return has_name(*file_, name);  // Another save may have found it before the lock.
    });
  }
  if (replaces) copy_permissions(target_, status, file_->get());
}

AtomicFile::~AtomicFile() {
  if (!draft_.empty()) unlink(draft_.c_str());
}

void AtomicFile::write(size_t position, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = pwrite(file_->get(), bytes.data(), bytes.size(), position);
    if (count < 0 && errno == EINTR) continue;
    bytes.remove_prefix(or_refuse(count));
    position += count;
  }
}

void AtomicFile::commit() {
  const Descriptor folder(open(target_.parent_path().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  or_refuse(fsync(file_->get()));
  name_draft([&](const std::filesystem::path& name) {
    const std::string self = "/proc/self/fd/" + std::to_string(file_->get());
    const int result = linkat(AT_FDCWD, self.c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW);
    return (result == 0 || errno != EEXIST) && or_refuse(result) == 0;
  });
  or_refuse(std::rename(draft_.c_str(), target_.c_str()));
  draft_.clear();
  or_refuse(fsync(folder.get()));
}

}  // namespace tenter::io
