#include "compiler/driver/summarise.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <tuple>

#include "compiler/inspect/columns.h"
#include "compiler/ir/location.h"
#include "compiler/ir/structure.h"
#include "passes/cost/json_file.h"
#include "passes/layout/amounts.h"
#include "passes/layout/batch_limits.h"
#include "passes/partition/cuts.h"

namespace baton {
namespace {

void add_batch_notes(const Layout& layout, Summary& summary) {
  const BatchLimits limits = batch_limits(*layout.module);
  const std::int64_t parts =
      std::int64_t{layout.plan.microbatches} * std::ranges::max(layout.arrangement.replicas);
  if (!limits.batch_norm.empty() && parts > 1) {
    const std::int64_t rows = ir::batch_size_of(*layout.module);
    summary.notes.push_back(
        fmt::format("batch norm takes its statistics from each micro-batch of {}, not from all {}; "
                    "--microbatches 1{} avoids that",
                    counted(llvm::divideCeilSigned(rows, parts), "row"), rows,
                    parts > layout.plan.microbatches ? " on one replica" : ""));
  }
  if (!limits.coupling.empty() && layout.plan.ranks.size() > 1) {
    summary.notes.push_back(fmt::format(
        "the stages take turns, since {}{}", limits.coupling,
        limits.coupling.ends_with(ir::kNotLinear)
            ? "; --microbatches N cuts the batch all the same, at the price of a second forward pass"
            : ", so the batch cannot be cut into micro-batches"));
  }
  if (const auto totals = ir::step_function(*layout.module).getOps<ir::TotalOp>(); !totals.empty()) {
    summary.notes.push_back(fmt::format(
        "the loss needs the whole batch's sum at {}, so each step runs the forward pass twice; the planned "
        "time counts it once",
        ir::describe(ir::place_of((*totals.begin()).getLoc()))));
  }
}

/// A weight phase that has become part of its backward phase is shown as that.
void add_tasks(const Layout& layout, Summary& summary) {
  const int width = std::ranges::max(layout.arrangement.replicas);
  std::map<std::tuple<int, Phase, int>, CallMemory> calls;
  for (const RankMemory& rank : layout.memory) {
    for (CallMemory call : rank.calls) {
      CallMemory& known = calls[{call.stage, call.phase, call.microbatch / width}];
      call.peak_bytes = std::max(call.peak_bytes, known.peak_bytes);
      known = call;
    }
  }
  std::map<int, std::size_t> latest_of_rank;
  for (const Task& task : layout.plan.schedule.tasks) {
    const int rank = layout.plan.schedule.rank_of_stage[task.stage];
    if (const auto call = calls.find({task.stage, task.phase, task.microbatch}); call != calls.end()) {
      latest_of_rank[rank] = summary.tasks.size();
      summary.tasks.push_back({task.stage, task.phase, task.microbatch, task.start, task.end,
                               call->second.peak_bytes, call->second.held_bytes});
    } else if (task.phase == Phase::weight && task.end > task.start && latest_of_rank.contains(rank)) {
      summary.tasks[latest_of_rank[rank]].end = task.end;
    }
  }
}

std::int64_t activation_bytes(const RankMemory& rank) { return rank.activations + rank.messages; }

std::size_t chunks_of(const Plan& plan) { return (plan.cuts.size() + 1) / plan.ranks.size(); }

}  // namespace

void summarise_layout(const Layout& layout, Summary& summary) {
  const Plan& plan = layout.plan;
  const Units units(*layout.module);
  if (const auto loss = units.module()->getAttrOfType<mlir::StringAttr>(ir::kLossChoice))
    summary.loss = loss.str();
  summary.schedule = plan.schedule_name == "searched" ? "a searched schedule" : plan.schedule_name;
  summary.microbatches = plan.microbatches;
  summary.step_seconds = plan.step_seconds;
  summary.idle_share = idle_share(plan);
  summary.modules = cuttable_modules(units);
  for (int unit = 0; unit < units.count(); ++unit) {
    if (units.anchor(unit)->hasAttr(ir::kRecompute) && !is_alias(units.anchor(unit)))
      ++summary.recomputed_operations;
  }
  for (std::size_t stage = 0; stage <= plan.cuts.size(); ++stage) {
    const int first = stage == 0 ? 0 : plan.cuts[stage - 1];
    const int end = stage == plan.cuts.size() ? units.count() : plan.cuts[stage];
    summary.stages.push_back(
        {.rank = plan.schedule.rank_of_stage[stage], .modules = describe_span(units, first, end)});
  }
  for (const auto& [replicas, estimate, memory] :
       llvm::zip(layout.arrangement.replicas, plan.ranks, layout.memory)) {
    summary.ranks.push_back({.replicas = replicas,
                             .parameters = memory.parameters,
                             .busy_seconds = estimate.busy_seconds,
                             .peak_bytes = memory.total(),
                             .weight_bytes = memory.weights,
                             .gradient_bytes = memory.gradients,
                             .optimizer_bytes = memory.optimizer,
                             .batch_bytes = memory.batch,
                             .activation_bytes = memory.activations,
                             .message_bytes = memory.messages});
  }
  add_tasks(layout, summary);
  add_batch_notes(layout, summary);
}

void summarise_program(const Program& program, const Model& model, Summary& summary) {
  const std::int64_t rows = program.rows_of(0, program.batch_size).count;
  for (const RankProgram& rank : program.ranks) {
    for (const Action& action : rank.actions) {
      if (action.kind != Action::Kind::send || action.microbatch != 0) continue;
      summary.ranks[rank.pipeline_rank].sent_bytes += program.slots[action.index].type.bytes(rows);
    }
  }
  for (const ModelWeight& weight : model.weights()) {
    if (!weight.reason.empty()) summary.weight_reasons[weight.name] = weight.reason;
  }
  for (std::string& note : model.notes()) {
    if (!llvm::is_contained(summary.notes, note)) summary.notes.push_back(std::move(note));
  }
}

std::string comparison_text(const std::vector<Layout>& layouts) {
  std::vector<Row> table = {
      {"schedule", "micro-batches", "chunks", "step", "idle", "peak memory", "activations"}};
  for (const Layout& layout : layouts) {
    const Plan& plan = layout.plan;
    const RankMemory& busiest = *std::ranges::max_element(layout.memory, {}, activation_bytes);
    table.push_back(
        {&layout == &layouts.back() ? fmt::format("auto ({})", plan.schedule_name) : plan.schedule_name,
         std::to_string(plan.microbatches), std::to_string(chunks_of(plan)), seconds_text(plan.step_seconds),
         fmt::format("{:.1f} %", 100 * idle_share(plan)), bytes_text(layout.fullest_rank().total()),
         bytes_text(activation_bytes(busiest))});
  }
  const std::vector<int>& replicas = layouts.back().arrangement.replicas;
  return fmt::format("{} on {}; memory is that of the fullest rank\n{}",
                     counted(std::ssize(replicas), "stage"),
                     counted(std::reduce(replicas.begin(), replicas.end()), "device"), in_columns(table));
}

std::string comparison_json(const std::vector<Layout>& layouts) {
  constexpr int kVersion = 1;
  nlohmann::json plans;
  for (const Layout& layout : layouts) {
    nlohmann::json entry = {
        {"schedule", layout.plan.schedule_name},    {"microbatches", layout.plan.microbatches},
        {"chunks", chunks_of(layout.plan)},         {"replicas", layout.arrangement.replicas},
        {"step_seconds", layout.plan.step_seconds}, {"idle_share", idle_share(layout.plan)}};
    for (const RankMemory& rank : layout.memory) {
      entry["peak_bytes"].push_back(rank.total());
      entry["activation_bytes"].push_back(activation_bytes(rank));
    }
    plans.push_back(std::move(entry));
  }
  return json_text({{"version", kVersion}, {"plans", plans}}) + "\n";
}

}  // namespace baton
