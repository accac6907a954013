#include "runtime/base/host/cores.h"

#include <fmt/format.h>
#include <sched.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <ranges>
#include <tuple>

namespace baton {
namespace {

int topology(int core, const char* fact) {
  int number = 0;
  std::ifstream(fmt::format("/sys/devices/system/cpu/cpu{}/topology/{}", core, fact)) >> number;
  return number;
}

const std::vector<int>& cores_at_start() {
  static const std::vector<int> cores = allowed_cores();
  return cores;
}

}  // namespace

std::vector<int> allowed_cores() {
  cpu_set_t mask{};
  sched_getaffinity(0, sizeof(mask), &mask);
  std::vector<std::tuple<int, int, int>> places;
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &mask))
      places.emplace_back(topology(core, "physical_package_id"), topology(core, "core_id"), core);
  }
  std::ranges::sort(places);
  const auto cores = std::views::elements<2>(places);
  return {cores.begin(), cores.end()};
}

CoreShare share_of_cores(const std::vector<int>& cores, int place, int ranks, double quota) {
  if (std::ssize(cores) < ranks || quota < ranks) return {};
  CoreShare share{.cores = {cores.begin() + (std::ssize(cores) * place / ranks),
                            cores.begin() + (std::ssize(cores) * (place + 1) / ranks)}};
  share.threads = static_cast<int>(std::min(static_cast<double>(share.cores.size()), quota / ranks));
  return share;
}

double processor_quota() {
  double allowed = 0;
  double period = 0;
  if (!(std::ifstream("/sys/fs/cgroup/cpu.max") >> allowed >> period)) {
    std::ifstream("/sys/fs/cgroup/cpu/cpu.cfs_quota_us") >> allowed;
    std::ifstream("/sys/fs/cgroup/cpu/cpu.cfs_period_us") >> period;
  }
  return allowed > 0 && period > 0 ? allowed / period : INFINITY;
}

void unpin() { pin_to(cores_at_start()); }

void pin_to(const std::vector<int>& cores) {
  cores_at_start();
  cpu_set_t mask{};
  for (const int core : cores) CPU_SET(core, &mask);
  sched_setaffinity(0, sizeof(mask), &mask);
}

}  // namespace baton
