#include "tests/passes/schedule/validity.h"

#include <fmt/format.h>

#include <map>
#include <tuple>
#include <vector>

namespace baton {
namespace {

using Key = std::tuple<int, Phase, int>;

std::vector<Key> needs_of(const Task& task, int stages) {
  std::vector<Key> needs;
  const auto need = [&](int stage, Phase phase, int microbatch) {
    if (stage >= 0 && stage < stages && microbatch >= 0) needs.emplace_back(stage, phase, microbatch);
  };
  need(task.stage, task.phase, task.microbatch - 1);
  if (task.phase == Phase::forward) {
    need(task.stage - 1, Phase::forward, task.microbatch);
  } else if (task.phase == Phase::backward) {
    need(task.stage, Phase::forward, task.microbatch);
    need(task.stage + 1, Phase::backward, task.microbatch);
  } else {
    need(task.stage, Phase::backward, task.microbatch);
  }
  return needs;
}

}  // namespace

std::string broken_promise(const Schedule& schedule, int microbatches) {
  const int stages = static_cast<int>(schedule.rank_of_stage.size());
  if (std::ssize(schedule.tasks) != 3 * stages * microbatches) return "there are too few or too many tasks";
  std::map<Key, double> ends;
  std::map<int, double> free_at;
  double last_end = 0;
  for (const Task& task : schedule.tasks) {
    const auto fault = [&](const char* what) {
      return fmt::format("{}{} of stage {} {}", "PFBW"[static_cast<int>(task.phase)], task.microbatch,
                         task.stage, what);
    };
    if (task.microbatch >= microbatches) return fault("is past the last micro-batch");
    if (task.end < last_end) return fault("ends before the task that is listed before it");
    double& rank_free_at = free_at[schedule.rank_of_stage.at(task.stage)];
    if (task.start < rank_free_at) return fault("overlaps another task of its rank");
    for (const Key& need : needs_of(task, stages)) {
      if (!ends.contains(need) || ends[need] > task.start) return fault("comes before a task that it needs");
    }
    if (!ends.emplace(Key(task.stage, task.phase, task.microbatch), task.end).second)
      return fault("runs twice");
    last_end = rank_free_at = task.end;
  }
  return "";
}

}  // namespace baton
