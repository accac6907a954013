#include "driver/inspect/summary.h"

#include <algorithm>
#include <array>
#include <ranges>
#include <stdexcept>
#include <utility>

#include "runtime/base/text/json.h"

namespace baton {
namespace {

constexpr int kStoredVersion = 1;

struct StoredKey {
  /// The list whose entries have the key, or null for a key of the summary itself.
  const char* list;
  const char* own;
  const char* stored;
};

/// The stored plan calls a chunk a stage and a stage a rank, as released artifacts do. The rows apply in
/// order.
constexpr std::array kStoredKeys = {
    StoredKey{"chunks", "stage", "rank"}, StoredKey{"tasks", "chunk", "stage"},
    StoredKey{nullptr, "stages", "ranks"}, StoredKey{nullptr, "chunks", "stages"}};

void rename_key(nlohmann::json& summary, const char* list, const char* from, const char* to) {
  if (list != nullptr) {
    for (nlohmann::json& entry : summary.at(list)) rename_key(entry, nullptr, from, to);
    return;
  }
  nlohmann::json value = std::move(summary.at(from));
  summary.erase(from);
  summary[to] = std::move(value);
}

}  // namespace

// NOLINTNEXTLINE(modernize-avoid-c-arrays)
NLOHMANN_JSON_SERIALIZE_ENUM(Phase, {{Phase::forward, "forward"},
                                     {Phase::backward, "backward"},
                                     {Phase::weight, "weight"}})
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ChunkSummary, stage, modules)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(StageSummary, replicas, parameters, busy_seconds, sent_bytes, peak_bytes,
                                   weight_bytes, gradient_bytes, optimizer_bytes, batch_bytes,
                                   activation_bytes, message_bytes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(TaskSummary, chunk, phase, microbatch, start, end, peak_bytes, held_bytes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Throughput, rows_per_second, tokens_per_second, peak_share)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Summary, loss, schedule, microbatches, step_seconds,
                                                idle_share, throughput, measured_costs, optimizer_states,
                                                recomputed_operations, split_share, splits_sequence,
                                                split_reasons, notes, modules, weight_reasons, chunks, stages,
                                                tasks, launches, layer_launches, busiest_layer, moved_bytes,
                                                matmul_flops)

// Released artifacts have this name for a chunk's text.
std::string chunk_text_name(int chunk) { return "stage." + std::to_string(chunk); }

nlohmann::json summary_json(const Summary& summary) {
  nlohmann::json value = summary;
  return value;
}

nlohmann::json stored_summary(const Summary& summary) {
  nlohmann::json value = summary_json(summary);
  for (const StoredKey& key : kStoredKeys) rename_key(value, key.list, key.own, key.stored);
  value["version"] = kStoredVersion;
  return value;
}

Summary parse_summary(const std::string& text) {
  nlohmann::json value = parse_json(text);
  if (value.at("version") != kStoredVersion) throw std::invalid_argument("it has another version");
  for (const StoredKey& key : std::views::reverse(kStoredKeys))
    rename_key(value, key.list, key.stored, key.own);
  Summary summary = value;
  const auto among = [](int index, const auto& list) { return index >= 0 && index < std::ssize(list); };
  if (summary.tasks.empty() ||
      !std::ranges::all_of(summary.chunks,
                           [&](const ChunkSummary& chunk) { return among(chunk.stage, summary.stages); }) ||
      !std::ranges::all_of(summary.tasks,
                           [&](const TaskSummary& task) { return among(task.chunk, summary.chunks); })) {
    throw std::invalid_argument("its stages, chunks and tasks do not agree");
  }
  return summary;
}

}  // namespace baton
