#include "runtime/base/file/input_file.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include <algorithm>
#include <cerrno>
#include <stdexcept>

#include "runtime/base/error/user_error.h"

namespace baton {

// Without O_NONBLOCK, opening a named pipe would wait for a writer.
InputFile::InputFile(const std::filesystem::path& path, const std::string& help)
    : name_(path.string()), file_(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  struct stat status{};
  if (!file_ || fstat(file_.get(), &status) != 0) {
    throw UserError(fmt::format("cannot open {}: {}", name_, last_system_error()), help);
  }
  if (!S_ISREG(status.st_mode)) throw UserError(fmt::format("{} is not a regular file", name_), help);
  size_ = status.st_size;
}

void InputFile::read(std::uint64_t offset, std::span<char> into) const {
  while (!into.empty()) {
    const ssize_t count = pread(file_.get(), into.data(), into.size(), static_cast<off_t>(offset));
    if (count == 0) throw std::runtime_error(name_ + " became shorter while it was read");
    if (count < 0 && errno != EINTR) throw_system_error("cannot read " + name_);
    if (count < 0) continue;
    into = into.subspan(count);
    offset += count;
  }
}

std::optional<std::uint64_t> InputFile::checksum(const std::stop_token& stop) const {
  constexpr std::uint64_t kBytesAtOnce = 1 << 18;
  const std::unique_ptr<XXH3_state_t, decltype(&XXH3_freeState)> hash(XXH3_createState(), XXH3_freeState);
  XXH3_64bits_reset(hash.get());
  std::string piece;
  for (std::uint64_t done = 0; done < size_; done += piece.size()) {
    if (stop.stop_requested()) return std::nullopt;
    piece.resize(std::min(kBytesAtOnce, size_ - done));
    read(done, piece);
    XXH3_64bits_update(hash.get(), piece.data(), piece.size());
  }
  return XXH3_64bits_digest(hash.get());
}

std::shared_ptr<const char> InputFile::map() const {
  void* start = mmap(nullptr, size_, PROT_READ, MAP_SHARED, file_.get(), 0);
  if (start == MAP_FAILED) throw_system_error("cannot map " + name_);
  return {static_cast<char*>(start), [size = size_](char* mapped) { munmap(mapped, size); }};
}

}  // namespace baton
