#include "runtime/base/file/cache.h"

#include <fmt/format.h>
#include <sys/stat.h>

#include <cstdlib>

namespace baton {

namespace fs = std::filesystem;

std::optional<fs::path> cache_folder(const std::string& name) {
  const auto setting = [](const char* variable) {
    const char* value = std::getenv(variable);
    return fs::path(value != nullptr ? value : "");
  };
  fs::path root = setting("XDG_CACHE_HOME");
  if (!root.is_absolute()) root = setting("HOME") / ".cache";
  if (!setting("BATON_NO_CACHE").empty() || !root.is_absolute()) return std::nullopt;
  const fs::path folder = root / "baton" / name;
  std::error_code failure;
  if (fs::create_directories(folder, failure)) fs::permissions(folder, fs::perms::owner_all, failure);
  return failure ? std::nullopt : std::optional(folder);
}

std::string identity_of_this_build() {
  struct stat status{};
  stat("/proc/self/exe", &status);
  return fmt::format("{} {} {}.{}", status.st_ino, status.st_size, status.st_ctim.tv_sec,
                     status.st_ctim.tv_nsec);
}

}  // namespace baton
