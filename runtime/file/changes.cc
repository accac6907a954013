#include "runtime/file/changes.h"

#include <fmt/format.h>

#include <csignal>
#include <fstream>
#include <sstream>

#include "runtime/error/user_error.h"

namespace baton {
namespace {

UserError changed(const std::string& file) {
  return {fmt::format("{} was changed during the run", file),
          "put it back as it was and go on with --resume, or start again; write new data under a new name"};
}

// The fault is the thread's own, in a copy from the mapping, so it holds none of the locks that this takes.
void name_the_file(int /*number*/, siginfo_t* fault, void* /*context*/) {
  const auto address = reinterpret_cast<std::uintptr_t>(fault->si_addr);
  std::ifstream mappings("/proc/self/maps");
  for (std::string line; fault->si_code == BUS_ADRERR && std::getline(mappings, line);) {
    std::uintptr_t first = 0;
    std::uintptr_t end = 0;
    char dash = 0;
    std::istringstream(line) >> std::hex >> first >> dash >> end;
    const std::size_t name = line.find('/');
    if (address < first || address >= end || name == std::string::npos || line.ends_with("(deleted)"))
      continue;
    std::_Exit(exit_status_of([&]() -> int { throw changed(line.substr(name)); }));
  }
  std::signal(SIGBUS, SIG_DFL);
  std::raise(SIGBUS);
}

}  // namespace

FileStamp::FileStamp(std::filesystem::path path) : path_(std::move(path)) { stat(path_.c_str(), &status_); }

void FileStamp::check() const {
  struct stat now{};
  if (stat(path_.c_str(), &now) != 0 || now.st_ino != status_.st_ino || now.st_dev != status_.st_dev) return;
  if (now.st_size != status_.st_size || now.st_mtim.tv_sec != status_.st_mtim.tv_sec ||
      now.st_mtim.tv_nsec != status_.st_mtim.tv_nsec)
    throw changed(path_.string());
}

void explain_bus_errors() {
  struct sigaction action{};
  action.sa_sigaction = name_the_file;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGBUS, &action, nullptr);
}

}  // namespace baton
