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

std::string ZipArchive::first_folder() const {
  for (zip_int64_t i = 0; i < zip_get_num_entries(archive_.get(), 0); ++i) {
    const char* const text = zip_get_name(archive_.get(), i, ZIP_FL_ENC_RAW);
    const std::string name = text != nullptr ? text : "";
    if (const size_t slash = name.find('/'); slash != std::string::npos) {
      return name.substr(0, slash + 1);
    }
  }
  return "";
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
  zip_stat_t stat;
  if (zip_stat(archive_.get(), name.c_str(), ZIP_FL_ENC_RAW, &stat) != 0) {
    refuse_as_damaged("it lacks the entry ", quote(name));
  }
  if (stat.comp_method != ZIP_CM_STORE) {
    refuse("its entry ", quote(name),
           " is compressed, which torch.save never does. Load it in Python and save it again.");
  }
  const Bytes data = file_.substr(stat.size == 0 ? 0 : find_data(stat.index, name), stat.size);
  // Entries that overlapped would let a small file take any time and memory.
  if (data.size() != stat.size || data.size() > unread_bytes_) {
    refuse_as_damaged("its entry ", quote(name), " claims more bytes than there are");
  }
  unread_bytes_ -= data.size();
  // torch.save writes zero when it is told to leave checksums out.
  if (stat.crc != 0 && checksum(data) != stat.crc) {
    refuse_as_damaged("its entry ", quote(name), " does not match its checksum");
  }
  return entries_read_[name] = data;
}

}  // namespace tenter::io
