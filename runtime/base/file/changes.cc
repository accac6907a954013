#include "runtime/base/file/changes.h"

#include <fmt/format.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <ctime>
#include <fstream>
#include <sstream>

#include "runtime/base/error/user_error.h"
#include "runtime/base/file/input_file.h"

namespace baton {
namespace {

std::atomic<const std::string*> cut_file = nullptr;
std::atomic<bool> survives_cuts = false;

UserError changed(const std::string& file) {
  return {fmt::format("{} was changed during the run", file),
          "put it back as it was and go on with --resume, or start again; write new data under a new name"};
}

// Baton's own shared memory has no name, but LLVM's OpenMP keeps a page in /dev/shm for each process.
UserError without_room(const std::filesystem::path& file) {
  const std::string folder = file.parent_path().string();
  return {fmt::format("{} is full: there is no room for {}", folder, file.filename().string()),
          fmt::format("free a little of {}, or make it larger, as with Docker's --shm-size", folder)};
}

// The fault is the thread's own, in a copy from the mapping, so it holds none of the locks that this takes.
void on_bus_error(int /*number*/, siginfo_t* fault, void* /*context*/) {
  const auto address = reinterpret_cast<std::uintptr_t>(fault->si_addr);
  std::ifstream mappings("/proc/self/maps");
  for (std::string line; fault->si_code == BUS_ADRERR && std::getline(mappings, line);) {
    std::uintptr_t first = 0;
    std::uintptr_t end = 0;
    char dash = 0;
    std::string access;
    std::istringstream(line) >> std::hex >> first >> dash >> end >> access;
    if (address < first || address >= end) continue;
    const std::size_t start = line.find('/');
    // Another thread has met the same fault.
    if (start == std::string::npos && cut_file != nullptr) return;
    if (start == std::string::npos || line.ends_with("(deleted)")) break;
    const std::string name = line.substr(start);
    // The user's files are mapped only for reading.
    const bool is_written = access.starts_with("rw") && access.ends_with('s');
    if (is_written || !survives_cuts)
      std::_Exit(exit_status_of([&]() -> int { throw is_written ? without_room(name) : changed(name); }));
    cut_file = new std::string(name);
    const std::uintptr_t into_page = address % sysconf(_SC_PAGESIZE);
    if (mmap(static_cast<char*>(fault->si_addr) - into_page, end - address + into_page, PROT_READ,
             MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED)
      return;
  }
  std::signal(SIGBUS, SIG_DFL);
  std::raise(SIGBUS);
}

/// Nothing for a file that is cut off or removed meanwhile.
std::optional<std::uint64_t> checksum_of(const std::filesystem::path& path,
                                         const std::stop_token& stop = {}) {
  try {
    return InputFile(path, "").checksum(stop);
  } catch (const std::runtime_error&) {
    return std::nullopt;
  }
}

}  // namespace

FileStamp::FileStamp(std::filesystem::path path) : path_(std::move(path)) { stat(path_.c_str(), &status_); }

bool FileStamp::is_outdated() const {
  struct stat now{};
  if (stat(path_.c_str(), &now) != 0 || now.st_ino != status_.st_ino || now.st_dev != status_.st_dev)
    return false;
  return now.st_size != status_.st_size || now.st_mtim.tv_sec != status_.st_mtim.tv_sec ||
         now.st_mtim.tv_nsec != status_.st_mtim.tv_nsec;
}

bool FileStamp::is_recent() const { return std::abs(std::time(nullptr) - status_.st_ctim.tv_sec) < 2; }

FileWatch::FileWatch(const std::vector<FileStamp>& stamps) {
  constexpr std::int64_t kBytesAtOnce = 256 << 20;
  std::int64_t bytes = 0;
  for (const FileStamp& stamp : stamps) {
    files_.push_back({stamp});
    if (bytes + stamp.bytes() > kBytesAtOnce) continue;
    bytes += stamp.bytes();
    take_checksum(files_.back(), {});
  }
  reader_ = std::jthread([this](const std::stop_token& stop) {
    for (File& file : files_) {
      if (!file.checksum) take_checksum(file, stop);
    }
  });
}

void FileWatch::take_checksum(File& file, const std::stop_token& stop) {
  const std::optional<std::uint64_t> checksum = checksum_of(file.stamp.path(), stop);
  const std::scoped_lock lock(mutex_);
  if (!file.stamp.is_outdated()) file.checksum = checksum;
}

void FileWatch::check() {
  if (const std::string* name = cut_file) throw changed(*name);
  const std::scoped_lock lock(mutex_);
  for (File& file : files_) {
    if (!file.stamp.is_outdated()) continue;
    const FileStamp now(file.stamp.path());
    const bool may_still_change = now.is_recent();
    if (!file.checksum || now.bytes() != file.stamp.bytes() || checksum_of(now.path()) != file.checksum)
      throw changed(now.path().string());
    if (!may_still_change) file.stamp = now;
  }
}

void survive_cut_files() {
  survives_cuts = true;
  explain_bus_errors();
}

void explain_bus_errors() {
  struct sigaction action{};
  action.sa_sigaction = on_bus_error;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGBUS, &action, nullptr);
}

}  // namespace baton
