#pragma once

#include <cstdint>
#include <map>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "runtime/program/function.h"

namespace baton {

struct ChunkSummary {
  int stage = 0;
  std::string modules;
};

/// The bytes are those of each of its replicas, when they are most.
struct StageSummary {
  int replicas = 1;
  std::int64_t parameters = 0;
  double busy_seconds = 0;
  /// For one micro-batch, forwards and backwards.
  std::int64_t sent_bytes = 0;
  std::int64_t peak_bytes = 0;
  std::int64_t weight_bytes = 0;
  std::int64_t gradient_bytes = 0;
  std::int64_t optimizer_bytes = 0;
  std::int64_t batch_bytes = 0;
  std::int64_t activation_bytes = 0;
  std::int64_t message_bytes = 0;
};

struct TaskSummary {
  int chunk = 0;
  Phase phase = Phase::forward;
  int microbatch = 0;
  double start = 0;
  double end = 0;
  /// A rank's activations and messages during the task, and after it.
  std::int64_t peak_bytes = 0;
  std::int64_t held_bytes = 0;
};

/// Of all ranks together. All are 0 in the plan of a version 1 artifact.
struct Throughput {
  double rows_per_second = 0;
  /// 0 for a model that embeds no tokens.
  double tokens_per_second = 0;
  /// What the model's matmuls, each counted once, make of the devices' peak.
  double peak_share = 0;
};

/// What the compiler decided and expects. An artifact holds it as JSON, beside its program.
struct Summary {
  std::string loss;
  std::string schedule;
  /// Of each replica of the most replicated stage.
  int microbatches = 1;
  double step_seconds = 0;
  double idle_share = 0;
  Throughput throughput;
  bool measured_costs = false;
  int optimizer_states = 0;
  int recomputed_operations = 0;
  /// On GPUs: the kernels of one micro-batch's forward and backward, and the repeated layer that has the
  /// most.
  int launches = 0;
  int layer_launches = 0;
  std::string busiest_layer;
  /// What the kernels of all micro-batches read and write.
  std::int64_t moved_bytes = 0;
  std::int64_t matmul_flops = 0;
  /// Under tensor parallelism: the share of the parameters that is split, and why the others are not.
  double split_share = 0;
  bool splits_sequence = false;
  std::vector<std::string> split_reasons;
  std::vector<std::string> notes;
  /// Those before which the model can be cut.
  std::vector<std::string> modules;
  /// Why a weight has its role, where Baton had to decide.
  std::map<std::string, std::string> weight_reasons;
  std::vector<ChunkSummary> chunks;
  std::vector<StageSummary> stages;
  std::vector<TaskSummary> tasks;
};

/// The names of an artifact's texts.
inline constexpr const char* kSummaryText = "summary";
inline constexpr const char* kKernelsText = "kernels";
std::string chunk_text_name(int chunk);

/// Each field under its own name.
nlohmann::json summary_json(const Summary& summary);
/// With the keys that an artifact has.
nlohmann::json stored_summary(const Summary& summary);
/// Throws unless `text` is a sound stored summary of this version.
Summary parse_summary(const std::string& text);

}  // namespace baton
