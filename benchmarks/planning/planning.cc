#include <fmt/format.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <ctime>
#include <optional>
#include <string>
#include <vector>

#include "passes/plan/planner.h"

namespace baton {
namespace {

constexpr std::int64_t width = 4096;
constexpr std::int64_t tokens_per_row = 1024;
constexpr std::int64_t vocabulary = 32'000;
constexpr int units_per_layer = 42;
constexpr double flops_per_second = 4e14;
constexpr double memory_bytes_per_second = 2e12;
constexpr double link_bytes_per_second = 5e10;
constexpr double launch_seconds = 5e-6;

/// A matrix multiply with that many weights, or an element-wise operation if there are none.
Unit unit_of(std::int64_t rows, std::int64_t weights, int cut_depth) {
  const std::int64_t tokens = rows * tokens_per_row;
  const std::int64_t bytes = 2 * tokens * width;
  const double seconds =
      launch_seconds + (2.0 * tokens * weights / flops_per_second) + (2.0 * bytes / memory_bytes_per_second);
  // Inside a layer the residual crosses too.
  const std::int64_t crossing = cut_depth == 1 ? bytes : 2 * bytes;
  return {.forward_seconds = seconds,
          .backward_seconds = seconds,
          .weight_seconds = weights > 0 ? seconds : 0,
          .update_seconds = 28.0 * weights / memory_bytes_per_second,
          .state_bytes = 16 * weights,
          .bytes_until_backward = weights > 0 ? bytes : bytes / 3,
          .bytes_until_weight = weights > 0 ? 2 * bytes : 0,
          .cut_depth = cut_depth,
          .crossing_bytes = crossing,
          .crossing_seconds = launch_seconds + (static_cast<double>(crossing) / link_bytes_per_second),
          .entry_bytes = crossing};
}

Chain transformer(int layers, std::int64_t rows) {
  Chain chain = {unit_of(rows, 0, 1)};
  chain[0].state_bytes = 16 * vocabulary * width;
  for (int i = 0; i < layers * units_per_layer; ++i) {
    const int position = i % units_per_layer;
    std::int64_t squares = 0;
    if (position == 3) squares = 3;
    if (position == 20) squares = 1;
    if (position == 27 || position == 38) squares = 4;
    const int depth = position == 0 ? 1 : (position == 24 ? 2 : 4);
    chain.push_back(unit_of(rows, squares * width * width, depth));
  }
  chain.push_back(unit_of(rows, vocabulary * width, 1));
  return chain;
}

struct Case {
  int ranks = 1;
  int layers = 1;
  int rows = 1;
  bool chooses_microbatches = false;
  std::optional<int> gibibytes;
};

void measure(const Case& each) {
  PlanRequest request;
  request.chain_at = [&](std::int64_t rows) { return transformer(each.layers, rows); };
  request.ranks = each.ranks;
  request.rows = request.most_microbatches = each.rows;
  if (!each.chooses_microbatches) request.microbatches = each.rows;
  if (each.gibibytes) request.memory = std::int64_t{*each.gibibytes} << 30;

  const std::clock_t start = std::clock();
  const std::vector<Plan> plans = compare_schedules(request);
  const double seconds = static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;

  fmt::print("{} ranks, {} units, {}{} micro-batches, {}: planned in {:.3f} s\n", each.ranks,
             request.chain_at(1).size(), each.chooses_microbatches ? "up to " : "", each.rows,
             each.gibibytes ? fmt::format("{} GiB", *each.gibibytes) : "no budget", seconds);
  for (const Plan& plan : plans) {
    std::int64_t bytes = 0;
    for (const RankEstimate& rank : plan.ranks) {
      bytes = std::max(bytes, rank.state_bytes + rank.peak_activation_bytes);
    }
    fmt::print("  {:<20} {:>3} stages {:>3} micro-batches {:>8.1f} ms {:>5.1f} % idle {:>6.1f} GiB{}\n",
               (&plan == &plans.back() ? "auto: " : "") + plan.schedule_name, plan.cuts.size() + 1,
               plan.microbatches, plan.step_seconds * 1e3, idle_share(plan) * 100,
               static_cast<double>(bytes) / (1 << 30), plan.fits ? "" : "  does not fit");
  }
  std::fflush(stdout);
}

}  // namespace
}  // namespace baton

int main() {
  const std::vector<baton::Case> cases = {
      {2, 8, 32, true, {}},    {2, 80, 32, true, {}},   {2, 800, 32, true, {}},   {8, 8, 32, true, {}},
      {8, 80, 32, true, {}},   {8, 800, 32, true, {}},  {64, 96, 256, false, {}}, {64, 96, 256, false, 16},
      {64, 96, 256, false, 8}, {64, 96, 256, false, 1}, {64, 96, 256, true, {}},
  };
  for (const baton::Case& each : cases) baton::measure(each);
}
