#include "tests/passes/schedule/validity.h"

#include <fmt/format.h>

#include <map>
#include <tuple>
#include <vector>

namespace baton {
namespace {

using Key = std::tuple<int, Phase, int>;

std::vector<Key> needs_of(const Task& task, int chunks) {
  std::vector<Key> needs;
  const auto need = [&](int chunk, Phase phase, int microbatch) {
    if (chunk >= 0 && chunk < chunks && microbatch >= 0) needs.emplace_back(chunk, phase, microbatch);
  };
  need(task.chunk, task.phase, task.microbatch - 1);
  if (task.phase == Phase::forward) {
    need(task.chunk - 1, Phase::forward, task.microbatch);
  } else if (task.phase == Phase::backward) {
    need(task.chunk, Phase::forward, task.microbatch);
    need(task.chunk + 1, Phase::backward, task.microbatch);
  } else {
    need(task.chunk, Phase::backward, task.microbatch);
  }
  return needs;
}

}  // namespace

std::string broken_promise(const Schedule& schedule, int microbatches) {
  const int chunks = static_cast<int>(schedule.stage_of_chunk.size());
  if (std::ssize(schedule.tasks) != 3 * chunks * microbatches) return "there are too few or too many tasks";
  std::map<Key, double> ends;
  std::map<int, double> free_at;
  double last_end = 0;
  for (const Task& task : schedule.tasks) {
    const auto fault = [&](const char* what) {
      return fmt::format("{}{} of chunk {} {}", "PFBW"[static_cast<int>(task.phase)], task.microbatch,
                         task.chunk, what);
    };
    if (task.microbatch >= microbatches) return fault("is past the last micro-batch");
    if (task.end < last_end) return fault("ends before the task that is listed before it");
    double& stage_free_at = free_at[schedule.stage_of_chunk.at(task.chunk)];
    if (task.start < stage_free_at) return fault("overlaps another task of its stage");
    for (const Key& need : needs_of(task, chunks)) {
      if (!ends.contains(need) || ends[need] > task.start) return fault("comes before a task that it needs");
    }
    if (!ends.emplace(Key(task.chunk, task.phase, task.microbatch), task.end).second)
      return fault("runs twice");
    last_end = stage_free_at = task.end;
  }
  return "";
}

}  // namespace baton
