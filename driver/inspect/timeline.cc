#include "driver/inspect/timeline.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>
#include <ranges>
#include <set>
#include <stdexcept>
#include <utility>

#include "driver/inspect/texts.h"
#include "passes/cost/json_file.h"
#include "runtime/base/error/user_error.h"

namespace baton {
namespace {

using nlohmann::json;
using Steps = std::map<std::int64_t, std::vector<Bar>>;

constexpr const char* kHelp = "write one with `baton run --trace FILE`, from this same artifact";
// In the order of Phase.
constexpr std::array kPhases = {"prepare", "forward", "backward", "weight"};
constexpr std::array kKinds = {"other", "forward", "backward", "weight"};

Steps bars_by_step(const json& trace, const Summary& summary, const Program& program) {
  constexpr double kMicroseconds = 1e6;
  // By chunk and phase, since earlier releases gave the same functions other names.
  using Key = std::pair<int, std::string>;
  std::map<Key, const Function*> functions;
  for (const Function& function : program.functions)
    functions[Key(function.chunk, kPhases.at(static_cast<std::size_t>(function.phase)))] = &function;
  std::set<std::size_t> ranks;
  Steps steps;
  for (const json& event : trace.at("traceEvents")) {
    if (event.at("ph") != "X") continue;
    const std::size_t rank = event.at("pid");
    if (rank >= program.ranks.size()) throw std::invalid_argument(fmt::format("it has a rank {}", rank));
    ranks.insert(rank);
    if (program.ranks[rank].replica != 0 || program.ranks[rank].tensor_rank != 0 ||
        event.at("cat") == "receive")
      continue;
    const json& details = event.at("args");
    Bar bar{.stage = program.ranks[rank].stage, .kind = "other", .description = event.at("name")};
    if (details.contains("chunk")) {
      const auto called =
          functions.find(Key(details.at("chunk").get<int>(), details.at("phase").get<std::string>()));
      if (called == functions.end()) throw std::invalid_argument(fmt::format("it calls {}", bar.description));
      const Function& function = *called->second;
      bar.kind = kKinds.at(static_cast<std::size_t>(function.phase));
      if (function.phase != Phase::prepare)
        bar.description = fmt::format("{}, {}", chunk_name(summary, function.chunk), bar.kind);
    }
    if (const int microbatch = details.value("microbatch", -1); microbatch >= 0) {
      if (microbatch >= program.microbatches)
        throw std::invalid_argument(fmt::format("it has a micro-batch {}", microbatch));
      if (bar.kind != "other") bar.label = std::to_string(microbatch);
      bar.description += fmt::format(", micro-batch {}", microbatch);
    }
    bar.start = event.at("ts").get<double>() / kMicroseconds;
    bar.end = bar.start + (event.at("dur").get<double>() / kMicroseconds);
    steps[details.at("step")].push_back(std::move(bar));
  }
  if (ranks.size() != program.ranks.size() || steps.empty())
    throw std::invalid_argument("it lacks some of the ranks");
  return steps;
}

double start_of(const std::vector<Bar>& bars) {
  return std::ranges::min(bars | std::views::transform(&Bar::start));
}

}  // namespace

Timeline planned_timeline(const Summary& summary) {
  Timeline timeline{.step_seconds = summary.step_seconds};
  for (const TaskSummary& task : summary.tasks) {
    const char* kind = kKinds.at(static_cast<std::size_t>(task.phase));
    timeline.bars.push_back(
        {.stage = summary.chunks[task.chunk].stage,
         .kind = kind,
         .label = std::to_string(task.microbatch),
         .description =
             fmt::format("{}, {}, micro-batch {}", chunk_name(summary, task.chunk), kind, task.microbatch),
         .start = task.start,
         .end = task.end});
  }
  return timeline;
}

Timeline measured_timeline(const std::filesystem::path& trace, const Summary& summary,
                           const Program& program) {
  const json file = read_json_object(trace, "trace", kHelp);
  Steps steps;
  try {
    steps = bars_by_step(file, summary, program);
  } catch (const std::exception& error) {
    throw UserError(fmt::format("{} is no trace of this artifact: {}", trace.string(), error.what()), kHelp);
  }
  // The first step also makes the kernels.
  if (steps.size() > 1) steps.erase(steps.begin());
  std::vector<Timeline> timelines;
  for (const auto& [number, bars] : steps) {
    const auto next = steps.upper_bound(number);
    if (next == steps.end() && !timelines.empty()) break;
    const double start = start_of(bars);
    const double end = next != steps.end() ? start_of(next->second)
                                           : std::ranges::max(bars | std::views::transform(&Bar::end));
    timelines.push_back({.bars = bars, .step_seconds = end - start});
    for (Bar& bar : timelines.back().bars) {
      bar.start -= start;
      bar.end -= start;
    }
  }
  std::ranges::sort(timelines, {}, &Timeline::step_seconds);
  return timelines[timelines.size() / 2];
}

}  // namespace baton
