#include "runtime/base/file/shared_copy.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>

#include "runtime/base/error/user_error.h"
#include "runtime/base/file/input_file.h"

namespace baton {
namespace {

namespace fs = std::filesystem;

/// Each is the byte whose lock stands for it.
enum class Role : std::uint8_t { user, writer };

/// Ends a file that is complete, since a writer may be killed.
constexpr std::string_view kSeal = "baton: the copy is complete";

bool lock(const Descriptor& file, Role role, short type, int command = F_OFD_SETLKW) {
  struct flock range{.l_type = type, .l_whence = SEEK_SET, .l_start = static_cast<off_t>(role), .l_len = 1};
  int status = 0;
  while ((status = fcntl(file.get(), command, &range)) != 0 && errno == EINTR) {
  }
  return status == 0;
}

struct stat status_of(const Descriptor& file) {
  struct stat status{};
  fstat(file.get(), &status);
  return status;
}

bool is_sealed(const Descriptor& file) {
  std::string end(kSeal.size(), '\0');
  return pread(file.get(), end.data(), end.size(), status_of(file).st_size - std::ssize(kSeal)) > 0 &&
         end == kSeal;
}

fs::path name_for(const std::vector<fs::path>& sources, const std::string& settings) {
  std::string identity = settings;
  for (const fs::path& source : sources) {
    struct stat status{};
    stat(source.c_str(), &status);
    identity += fmt::format("{} {} {} {} {} {};", source.string(), status.st_dev, status.st_ino,
                            status.st_size, status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
  }
  return fs::temp_directory_path() /
         fmt::format("baton-{}-{:016x}.rows", getuid(), std::hash<std::string>()(identity));
}

}  // namespace

SharedCopy::SharedCopy(const std::vector<fs::path>& sources, const std::string& settings,
                       const std::function<void(const Descriptor&)>& write)
    : path_(name_for(sources, settings)) {
  open();
  try {
    lock(file_, Role::writer, F_WRLCK);
    if (!is_sealed(file_)) {
      if (ftruncate(file_.get(), 0) != 0) throw_system_error("cannot empty " + path_.string());
      write(file_);
      file_.write(kSeal, path_.string());
    }
    lock(file_, Role::writer, F_UNLCK);
    const InputFile finished(path_, "start again");
    mapping_ = finished.map();
    size_ = finished.size() - kSeal.size();
  } catch (...) {
    leave();
    throw;
  }
}

SharedCopy::~SharedCopy() { leave(); }

void SharedCopy::open() {
  // The last user may remove the file between the opening and the lock.
  while (!file_ || status_of(file_).st_nlink == 0) {
    file_ = Descriptor(::open(path_.c_str(), O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, S_IRUSR | S_IWUSR));
    if (!file_ || status_of(file_).st_uid != geteuid() || !lock(file_, Role::user, F_RDLCK)) {
      throw UserError(fmt::format("cannot use the temporary file {}", path_.string()),
                      "set TMPDIR to a folder of your own on a local disk, with room for the data");
    }
  }
}

void SharedCopy::leave() const {
  // Of two that leave at once, the later must find no lock of the other.
  lock(file_, Role::user, F_UNLCK);
  if (lock(file_, Role::user, F_WRLCK, F_OFD_SETLK) && status_of(file_).st_nlink > 0) unlink(path_.c_str());
}

}  // namespace baton
