#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "passes/plan/chain.h"
#include "passes/schedule/schedule.h"

namespace baton {

/// What the user has fixed. The planner chooses the rest.
struct PlanRequest {
  /// The chain for micro-batches of a given number of samples. Its length is always the same.
  std::function<Chain(std::int64_t samples)> chain_at;
  /// The samples of one replica in one step.
  std::int64_t samples = 1;
  int stages = 1;
  std::optional<int> chunks_per_stage;
  std::optional<int> microbatches;
  /// Bounds the planner's own choice of micro-batches.
  int most_microbatches = 1;
  std::string schedule = "auto";
  /// Blocks before which there must be a cut, in increasing order.
  std::vector<int> cuts;
  /// Bytes that one rank may use.
  std::optional<std::int64_t> memory;
  /// Whether all ranks wait for each other before they update, as they do to clip by a global norm.
  bool ranks_meet = false;
  /// Whether the Bs wait for a whole region. Then a schedule runs all Fs first, or runs them twice.
  bool has_whole_region = false;
  /// For `auto`.
  bool avoids_gpipe = false;
  /// For each stage, how many times its F, B, W and activations count; empty means once. A stage with half
  /// the replicas takes two micro-batches for each that is planned.
  std::vector<double> load;
  /// Each micro-batch is this many tasks of each phase, and the chain is that of one.
  int sequence_chunks = 1;
};

struct StageEstimate {
  double busy_seconds = 0;
  std::int64_t state_bytes = 0;
  std::int64_t peak_activation_bytes = 0;
};

struct Plan {
  /// Never "auto": a named schedule, or "searched".
  std::string schedule_name;
  int microbatches = 1;
  /// The first block of each chunk but the first.
  std::vector<int> cuts;
  Schedule schedule;
  double step_seconds = 0;
  std::vector<StageEstimate> stages;
  /// False if nothing meets the memory budget. This is then the plan that needs the least.
  bool fits = true;
};

/// The names that `PlanRequest::schedule` takes, "auto" last.
const std::vector<std::string>& schedule_names();

/// The plan with the shortest simulated step. Throws UserError where the request cannot be met for
/// another reason than memory, such as more stages than the model has places to cut.
Plan make_plan(const PlanRequest& request);

/// The best plan of each named schedule that `auto` weighs for this request, and then the plan of `auto`.
/// `request.schedule` is ignored.
std::vector<Plan> compare_schedules(const PlanRequest& request);

/// The share of a step for which the average stage has nothing to do.
double idle_share(const Plan& plan);

}  // namespace baton
