#pragma once

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>

namespace baton {

/// While it lives, a reader that believes a damaged size fails to allocate it.
class MemoryCap {
 public:
  MemoryCap() {
    constexpr rlim_t kRoom = rlim_t{2} << 30;
    rlim_t pages = 0;
    std::ifstream("/proc/self/statm") >> pages;
    getrlimit(RLIMIT_AS, &before_);
    const rlimit capped{std::min((pages * getpagesize()) + kRoom, before_.rlim_cur), before_.rlim_max};
    setrlimit(RLIMIT_AS, &capped);
  }
  MemoryCap(const MemoryCap&) = delete;
  ~MemoryCap() { setrlimit(RLIMIT_AS, &before_); }

 private:
  rlimit before_{};
};

}  // namespace baton
