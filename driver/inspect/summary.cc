#include "driver/inspect/summary.h"

#include <algorithm>
#include <stdexcept>

#include "runtime/text/json.h"

namespace baton {
namespace {

constexpr int kVersion = 1;

}  // namespace

// NOLINTNEXTLINE(modernize-avoid-c-arrays)
NLOHMANN_JSON_SERIALIZE_ENUM(Phase, {{Phase::forward, "forward"},
                                     {Phase::backward, "backward"},
                                     {Phase::weight, "weight"}})
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(StageSummary, rank, modules)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RankSummary, replicas, parameters, busy_seconds, sent_bytes, peak_bytes,
                                   weight_bytes, gradient_bytes, optimizer_bytes, batch_bytes,
                                   activation_bytes, message_bytes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(TaskSummary, stage, phase, microbatch, start, end, peak_bytes, held_bytes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Throughput, rows_per_second, tokens_per_second, peak_share)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Summary, loss, schedule, microbatches, step_seconds,
                                                idle_share, throughput, measured_costs, optimizer_states,
                                                recomputed_operations, split_share, splits_sequence,
                                                split_reasons, notes, modules, weight_reasons, stages, ranks,
                                                tasks, launches, layer_launches, busiest_layer, moved_bytes,
                                                multiply_flops)

std::string stage_text_name(int stage) { return "stage." + std::to_string(stage); }

nlohmann::json summary_json(const Summary& summary) {
  nlohmann::json value = summary;
  value["version"] = kVersion;
  return value;
}

Summary parse_summary(const std::string& text) {
  const nlohmann::json value = parse_json(text);
  if (value.at("version") != kVersion) throw std::invalid_argument("it has another version");
  Summary summary = value;
  const auto among = [](int index, const auto& list) { return index >= 0 && index < std::ssize(list); };
  if (summary.tasks.empty() ||
      !std::ranges::all_of(summary.stages,
                           [&](const StageSummary& stage) { return among(stage.rank, summary.ranks); }) ||
      !std::ranges::all_of(summary.tasks,
                           [&](const TaskSummary& task) { return among(task.stage, summary.stages); })) {
    throw std::invalid_argument("its ranks, stages and tasks do not agree");
  }
  return summary;
}

}  // namespace baton
