#include "runtime/base/file/descriptor.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

namespace baton {

Descriptor::~Descriptor() {
  if (number_ >= 0) close(number_);
}

void Descriptor::write(std::string_view bytes, const std::string& name) const {
  while (!bytes.empty()) {
    const ssize_t written = ::write(number_, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) throw_system_error("cannot write " + name);
    if (written > 0) bytes.remove_prefix(written);
  }
}

Descriptor memory_file(const char* label) {
  Descriptor file(memfd_create(label, MFD_CLOEXEC));
  if (!file) throw_system_error("cannot make a file in memory");
  return file;
}

std::string last_system_error() { return std::generic_category().message(errno); }

void throw_system_error(const std::string& what) {
  throw std::system_error(errno, std::generic_category(), what);
}

}  // namespace baton
