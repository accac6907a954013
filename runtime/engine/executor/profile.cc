#include "runtime/engine/executor/profile.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <utility>
#include <vector>

#include "runtime/engine/gpu/graph.h"
#include "runtime/engine/gpu/transfers.h"

namespace baton {

std::chrono::steady_clock::time_point Profile::Timer::now() const {
  const OnHost uncounted;
  if (!is_recording_graph) await_device(entry_->device);
  return std::chrono::steady_clock::now();
}

Profile::Profile(int rank, c10::Device device, bool emulates)
    : rank_(rank), device_(device), emulates_(emulates) {
  const char* mode = std::getenv("BATON_PROFILE");
  if (mode != nullptr && std::string_view(mode) != "0") mode_ = mode;
}

Profile::Entry* Profile::entry(const std::string& name, const std::string& shapes) {
  if (mode_.empty()) return nullptr;
  return &entries_.try_emplace(mode_ == "shapes" ? name + shapes : name, Entry{.device = device_})
              .first->second;
}

void Profile::begin_step(std::int64_t number) {
  if (std::exchange(number_, number) == number) return;
  // The first step fills caches, so it counts only where it is the only one.
  if (steps_ == 1 && !warm_) {
    for (auto& [name, entry] : entries_) entry = {.device = device_};
    steps_ = 0;
    warm_ = true;
    first_costs_ = emulated_costs();
  }
  last_costs_ = emulated_costs();
  ++steps_;
}

Profile::~Profile() {
  if (entries_.empty() || steps_ == 0) return;
  std::vector<std::pair<std::string, Entry>> sorted(entries_.begin(), entries_.end());
  std::ranges::sort(sorted, std::greater(), [](const auto& item) { return item.second.time; });
  const auto steps = static_cast<double>(steps_);
  double total = 0;
  std::string table;
  for (const auto& [name, entry] : sorted) {
    const double milliseconds = std::chrono::duration<double, std::milli>(entry.time).count() / steps;
    total += milliseconds;
    table +=
        fmt::format("{:10.3f} {:8.1f}  {}\n", milliseconds, static_cast<double>(entry.calls) / steps, name);
  }
  const std::string heading = fmt::format("rank {}: {:.3f} ms a step in operators\n{:>10} {:>8}  operator\n",
                                          rank_, total, "ms", "calls");
  if (emulates_ && steps_ > 1) {
    const auto a_step = [&](std::int64_t EmulatedCosts::* cost) {
      return static_cast<double>(last_costs_.*cost - first_costs_.*cost) / (steps - 1);
    };
    table += fmt::format("on a GPU, a step would have {:g} synchronizations and {:g} unaligned matmuls\n",
                         a_step(&EmulatedCosts::synchronizations), a_step(&EmulatedCosts::unaligned_matmuls));
  }
  std::fputs((heading + table).c_str(), stderr);
}

}  // namespace baton
