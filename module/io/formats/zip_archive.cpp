#include "module/io/formats/zip_archive.h"

#include "module/io/formats/checksum.h"
#include "module/io/formats/file_error.h"

namespace tenter::io {

ZipArchive::ZipArchive(Bytes file) : file_(file), unread_bytes_(file.size()) {
  zip_error_t error;
  zip_error_init(&error);
  zip_source_t* const source = zip_source_function_create(serve, this, &error);
  if (source != nullptr) archive_.reset(zip_open_from_source(source, ZIP_RDONLY, &error));
  const std::string problem = archive_ ? "" : zip_error_strerror(&error);
  zip_error_fini(&error);
  if (archive_) return;
  zip_source_free(source);
  refuse_as_damaged("it begins as a zip archive, but its directory cannot be read (", problem, ")");
}

// libzip reads the file through this, which is how find_data() learns where it has read.
zip_int64_t ZipArchive::serve(void* self, void* data, zip_uint64_t size, zip_source_cmd_t command) {
  ZipArchive& zip = *static_cast<ZipArchive*>(self);
  switch (command) {
    case ZIP_SOURCE_OPEN:
      zip.position_ = 0;
      return 0;
    case ZIP_SOURCE_READ: {
      const size_t count = zip.file_.copy(static_cast<char*>(data), size, zip.position_);
      zip.position_ += count;
      return static_cast<zip_int64_t>(count);
    }
    case ZIP_SOURCE_SEEK: {
      const zip_int64_t position =
          zip_source_seek_compute_offset(zip.position_, zip.file_.size(), data, size, &zip.error_);
      if (position < 0) return -1;
      zip.position_ = position;
      return 0;
    }
    case ZIP_SOURCE_TELL:
      return static_cast<zip_int64_t>(zip.position_);
    case ZIP_SOURCE_STAT: {
      auto* const stat = static_cast<zip_stat_t*>(data);
      stat->size = zip.file_.size();
      stat->valid |= ZIP_STAT_SIZE;
      return sizeof(zip_stat_t);
    }
    case ZIP_SOURCE_ERROR:
      return zip_error_to_data(&zip.error_, data, size);
    case ZIP_SOURCE_SUPPORTS:
      return ZIP_SOURCE_SUPPORTS_SEEKABLE;  // NOLINT(bugprone-signed-bitwise)
    default:
      return 0;
  }
}

std::vector<std::string> ZipArchive::names() const {
  std::vector<std::string> names;
  for (zip_int64_t i = 0; i < zip_get_num_entries(archive_.get(), 0); ++i) {
    const char* const text = zip_get_name(archive_.get(), i, ZIP_FL_ENC_RAW);
    names.emplace_back(text != nullptr ? text : "");
  }
  return names;
}

std::string ZipArchive::first_folder() const {
  for (const std::string& name : names()) {
    if (const size_t slash = name.find('/'); slash != std::string::npos) {
      return name.substr(0, slash + 1);
    }
  }
  return "";
}

zip_stat_t ZipArchive::stat_of(const std::string& name) const {
  zip_stat_t stat;
  if (zip_stat(archive_.get(), name.c_str(), ZIP_FL_ENC_RAW, &stat) != 0) {
    refuse_as_damaged("it lacks the entry ", quote(name));
  }
  return stat;
}

// Entries that overlapped would let a small file take any time and memory.
void ZipArchive::spend(size_t bytes, const std::string& name) {
  if (bytes > unread_bytes_)
    refuse_as_damaged("its entry ", quote(name), " claims more bytes than there are");
  unread_bytes_ -= bytes;
}

void ZipArchive::check_unpacked_size() const {
  size_t left = (size_t{1} << 30U) + 100 * file_.size();
  for (const std::string& name : names()) {
    const size_t size = stat_of(name).size;
    if (size > left)
      refuse("it unpacks to over 1 GiB and 100 times its size. Save it without compression.");
    left -= size;
  }
}

bool ZipArchive::is_compressed(const std::string& name) const {
  return stat_of(name).comp_method != ZIP_CM_STORE;
}

std::string ZipArchive::unpack(const std::string& name) {
  constexpr size_t kBestDeflateRatio = 1032;
  const zip_stat_t stat = stat_of(name);
  if (stat.comp_method != ZIP_CM_DEFLATE) {
    refuse("its entry ", quote(name),
           " is compressed with another method than deflate. Load it in Python and save it again.");
  }
  spend(stat.comp_size, name);
  if (stat.size / kBestDeflateRatio > stat.comp_size) {
    refuse_as_damaged("its entry ", quote(name), " claims more bytes than it can hold");
  }
  const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> entry(
      zip_fopen_index(archive_.get(), stat.index, 0), zip_fclose);
  std::string data(stat.size, '\0');
  if (!entry || zip_fread(entry.get(), data.data(), data.size()) != std::ssize(data) ||
      checksum(data) != stat.crc) {
    refuse_as_damaged("its entry ", quote(name), " does not match its checksum");
  }
  return data;
}

bool ZipArchive::contains(const std::string& name) const {
  return zip_name_locate(archive_.get(), name.c_str(), ZIP_FL_ENC_RAW) >= 0;
}

size_t ZipArchive::find_data(zip_uint64_t index, const std::string& name) {
  const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> entry(
      zip_fopen_index(archive_.get(), index, ZIP_FL_COMPRESSED), zip_fclose);
  char first = 0;
  if (!entry || zip_fread(entry.get(), &first, 1) != 1) {
    refuse_as_damaged("its entry ", quote(name), " cannot be read");
  }
  return position_ - 1;
}

Bytes ZipArchive::read(const std::string& name) {
  if (const auto known = entries_read_.find(name); known != entries_read_.end()) {
    return known->second;
  }
  const zip_stat_t stat = stat_of(name);
  if (stat.comp_method != ZIP_CM_STORE) {
    refuse("its entry ", quote(name),
           " is compressed, which torch.save never does. Load it in Python and save it again.");
  }
  const Bytes data = file_.substr(stat.size == 0 ? 0 : find_data(stat.index, name), stat.size);
  spend(data.size() == stat.size ? data.size() : SIZE_MAX, name);
  // torch.save writes zero when it is told to leave checksums out.
  if (stat.crc != 0 && checksum(data) != stat.crc) {
    refuse_as_damaged("its entry ", quote(name), " does not match its checksum");
  }
  return entries_read_[name] = data;
}

}  // namespace tenter::io
