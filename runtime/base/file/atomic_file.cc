#include "runtime/base/file/atomic_file.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <cstdio>
#include <random>
#include <utility>

#include "runtime/base/error/user_error.h"

namespace baton {

AtomicFile::AtomicFile(std::filesystem::path path) : path_(std::move(path)) {
  std::error_code ignored;
  const auto status = std::filesystem::status(path_, ignored);
  if (!path_.has_filename() || (exists(status) && !is_regular_file(status))) {
    throw UserError(fmt::format("cannot write {}: it is not a regular file", path_.string()),
                    "give the name of a file");
  }
  const std::filesystem::path folder = path_.has_parent_path() ? path_.parent_path() : ".";
  draft_ = folder / fmt::format(".baton-{:08x}.partial", std::random_device()());
  // A file without a name leaves nothing behind if the process is killed. Not every file system has them.
  file_ = Descriptor(open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666));
  if (file_) return;
  file_ = Descriptor(open(draft_.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0666));
  if (!file_) {
    throw UserError(fmt::format("cannot write {}: {}", path_.string(), last_system_error()),
                    "choose a folder that exists and that you may write to");
  }
  draft_exists_ = true;
}

AtomicFile::~AtomicFile() {
  if (draft_exists_) unlink(draft_.c_str());
}

void AtomicFile::append(std::string_view bytes) {
  file_.write(bytes, path_.native());
  size_ += bytes.size();
}

void AtomicFile::write_at(std::uint64_t offset, std::string_view bytes) {
  lseek(file_.get(), static_cast<off_t>(offset), SEEK_SET);
  file_.write(bytes, path_.native());
  lseek(file_.get(), static_cast<off_t>(size_), SEEK_SET);
}

void AtomicFile::commit() {
  if (fsync(file_.get()) != 0) throw_system_error("cannot write " + path_.string());
  commit_unsynced();
  sync_folder(draft_.parent_path());
}

void AtomicFile::commit_unsynced() {
  const std::string failure = "cannot write " + path_.string();
  if (!draft_exists_) {
    const std::string open_file = fmt::format("/proc/self/fd/{}", file_.get());
    if (linkat(AT_FDCWD, open_file.c_str(), AT_FDCWD, draft_.c_str(), AT_SYMLINK_FOLLOW) != 0) {
      throw_system_error(failure);
    }
    draft_exists_ = true;
  }
  if (std::rename(draft_.c_str(), path_.c_str()) != 0) throw_system_error(failure);
  draft_exists_ = false;
}

void check_distinct(const std::filesystem::path& output, const std::vector<std::filesystem::path>& inputs) {
  for (const std::filesystem::path& input : inputs) {
    std::error_code ignored;
    if (std::filesystem::equivalent(input, output, ignored)) {
      throw UserError(fmt::format("the output would replace the input {}", input.string()),
                      "choose another place for it");
    }
  }
}

void write_text_file(const std::filesystem::path& path, const std::string& text) {
  AtomicFile file(path);
  file.append(text);
  file.commit();
}

void sync_folder(const std::filesystem::path& folder) {
  const Descriptor opened(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (opened) fsync(opened.get());
}

}  // namespace baton
