#include "driver/plan_table.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <nlohmann/json.hpp>
#include <numeric>

#include "compiler/ir/mesh.h"
#include "compiler/ir/structure.h"
#include "driver/inspect/markup.h"
#include "driver/inspect/mesh_drawing.h"
#include "driver/inspect/texts.h"
#include "driver/throughput.h"
#include "passes/cost/json_file.h"
#include "passes/layout/amounts.h"
#include "passes/tensor/split_tensors.h"

namespace baton {
namespace {

std::int64_t activation_bytes(const StageMemory& stage) { return stage.activations + stage.messages; }

std::size_t chunks_of(const Plan& plan) { return (plan.cuts.size() + 1) / plan.stages.size(); }

std::string shard_flag(const Layout& layout) {
  constexpr std::array kShardings = {"none", "optimizer", "gradients", "full"};
  return kShardings.at(static_cast<std::size_t>(layout.arrangement.shard));
}

/// As the flag counts them, without the context-parallel ranks.
std::vector<int> replicas_of(const Layout& layout) {
  std::vector<int> replicas = layout.arrangement.replicas;
  for (int& count : replicas) count /= ir::context_parallel_of(*layout.module);
  return replicas;
}

/// One count if all stages have as many.
std::string replicas_flag(const Layout& layout) {
  const std::vector<int> replicas = replicas_of(layout);
  return std::ranges::min(replicas) == std::ranges::max(replicas) ? std::to_string(replicas.front())
                                                                  : fmt::to_string(fmt::join(replicas, ","));
}

std::string heading(const Layout& layout) {
  const auto& [replicas, shard, recomputed_share, whole_statistics] = layout.arrangement;
  const int tensor_parallel = ir::tensor_parallel_of(*layout.module);
  return fmt::format("{} on {}: {} replica{}{}{}{}; memory is that of the fullest rank",
                     counted(std::ssize(replicas), "stage"),
                     counted(tensor_parallel * std::reduce(replicas.begin(), replicas.end()), "device"),
                     replicas_flag(layout), std::ranges::max(replicas_of(layout)) > 1 ? "s" : "",
                     degrees_text(degrees_of(*layout.module), ir::expert_parallel_of(*layout.module)),
                     shard == Sharding::none ? ", not sharded" : sharding_text(shard),
                     recomputed_share > 0 ? ", with recomputation" : "");
}

/// What takes most of the step besides the model's own arithmetic.
std::string limit_of(const Layout& layout, std::optional<std::int64_t> budget) {
  constexpr double kNegligible = 0.02;
  if (const std::int64_t excess = layout.excess_over(budget); excess > 0)
    return fmt::format("memory, {} over", bytes_text(excess));
  const double all = layout.plan.step_seconds * static_cast<double>(layout.plan.stages.size());
  const Overheads& spent = layout.overheads;
  const auto [share, cause] = std::max(
      {std::pair<double, std::string_view>(idle_share(layout.plan), "idle stages"),
       {spent.tensor_seconds / all, ir::context_parallel_of(*layout.module) > 1 ? "messages within a replica"
                                                                                : "tensor-parallel messages"},
       {spent.expert_seconds / all, "messages to experts"},
       {spent.replica_seconds / all, "messages among replicas"},
       {spent.recomputing_seconds / all, "recomputing"},
       {spent.summing_seconds / all, "the first forward pass"}});
  return share < kNegligible ? "arithmetic" : fmt::format("{}, {}", cause, percent(share));
}

std::vector<const Layout*> best_few(const Comparison& comparison) {
  std::vector<const Layout*> layouts = {&comparison.schedules.back()};
  for (const Layout& layout : comparison.runners_up) layouts.push_back(&layout);
  return layouts;
}

std::vector<Row> layout_rows(const PlanReport& report) {
  std::vector<Row> rows = {{"stages", "replicas", "T", "E", "C", "K", "shard", "recomputes", "micro-batches",
                            "schedule", "step", "peak memory",
                            rate_unit(throughput_of(report.comparison.schedules.back(), report.device)),
                            "MFU", "limited by"}};
  for (const Layout* layout : best_few(report.comparison)) {
    const Throughput speed = throughput_of(*layout, report.device);
    rows.push_back({std::to_string(layout->plan.stages.size()), replicas_flag(*layout),
                    std::to_string(ir::tensor_parallel_of(*layout->module)),
                    std::to_string(ir::expert_parallel_of(*layout->module)),
                    std::to_string(degrees_of(*layout->module).context_parallel),
                    std::to_string(degrees_of(*layout->module).sequence_chunks), shard_flag(*layout),
                    percent(layout->arrangement.recomputed_share), std::to_string(layout->plan.microbatches),
                    layout->plan.schedule_name, seconds_text(layout->plan.step_seconds),
                    bytes_text(layout->fullest_stage().total()), rate_text(speed), percent(speed.peak_share),
                    limit_of(*layout, report.budget)});
  }
  return rows;
}

std::vector<Row> schedule_rows(const PlanReport& report) {
  const std::vector<Layout>& layouts = report.comparison.schedules;
  std::vector<Row> rows = {{"schedule", "micro-batches", "chunks", "step", "idle", "peak memory",
                            "activations", rate_unit(throughput_of(layouts.back(), report.device)), "MFU"}};
  for (const Layout& layout : layouts) {
    const Plan& plan = layout.plan;
    const StageMemory& busiest = *std::ranges::max_element(layout.memory, {}, activation_bytes);
    const Throughput speed = throughput_of(layout, report.device);
    rows.push_back(
        {&layout == &layouts.back() ? fmt::format("auto ({})", plan.schedule_name) : plan.schedule_name,
         std::to_string(plan.microbatches), std::to_string(chunks_of(plan)), seconds_text(plan.step_seconds),
         fmt::format("{:.1f} %", 100 * idle_share(plan)), bytes_text(layout.fullest_stage().total()),
         bytes_text(activation_bytes(busiest)), rate_text(speed), percent(speed.peak_share)});
  }
  return rows;
}

/// `--memory` stays among the user's flags, and settles the recomputation again.
std::string command_of(const PlanReport& report) {
  const Layout& layout = report.comparison.schedules.back();
  const auto [tensor_parallel, context_parallel, sequence_chunks] = degrees_of(*layout.module);
  const std::string along_sequences =
      (context_parallel > 1 ? fmt::format(" --context-parallel {}", context_parallel) : "") +
      (sequence_chunks > 1 ? fmt::format(" --sequence-chunks {}", sequence_chunks) : "");
  return fmt::format(
      "{} --stages {} --replicas {} --tensor-parallel {} --expert-parallel {}{} --shard {} --microbatches {}",
      report.command, layout.plan.stages.size(), replicas_flag(layout), tensor_parallel,
      ir::expert_parallel_of(*layout.module), along_sequences, shard_flag(layout), layout.plan.microbatches);
}

std::vector<Row> closing_rows(const PlanReport& report) {
  const Layout& best = report.comparison.schedules.back();
  std::vector<Row> rows = weight_rows(ir::declared_weights(*best.module));
  if (best.excess_over(report.budget) == 0) {
    rows.push_back({"command", command_of(report)});
  } else {
    const std::optional<int> enough = report.comparison.enough_devices;
    rows.push_back(
        {"note", "nothing fits --memory" +
                     (enough ? fmt::format("; with that memory the model needs {} devices", *enough) : "")});
  }
  return rows;
}

nlohmann::json json_of(const Layout& layout, const PlanReport& report) {
  const Throughput speed = throughput_of(layout, report.device);
  nlohmann::json entry = {{"schedule", layout.plan.schedule_name},
                          {"microbatches", layout.plan.microbatches},
                          {"chunks", chunks_of(layout.plan)},
                          {"replicas", replicas_of(layout)},
                          {"stages", layout.arrangement.replicas.size()},
                          {"tensor_parallel", ir::tensor_parallel_of(*layout.module)},
                          {"expert_parallel", ir::expert_parallel_of(*layout.module)},
                          {"context_parallel", degrees_of(*layout.module).context_parallel},
                          {"sequence_chunks", degrees_of(*layout.module).sequence_chunks},
                          {"split_share", split_share(*layout.module)},
                          {"shard", shard_flag(layout)},
                          {"recomputed_share", layout.arrangement.recomputed_share},
                          {"step_seconds", layout.plan.step_seconds},
                          {"idle_share", idle_share(layout.plan)},
                          {"limited_by", limit_of(layout, report.budget)},
                          {"rows_per_second", speed.rows_per_second},
                          {"tokens_per_second", speed.tokens_per_second},
                          {"peak_share", speed.peak_share}};
  for (const StageMemory& stage : layout.memory) {
    entry["peak_bytes"].push_back(stage.total());
    entry["activation_bytes"].push_back(activation_bytes(stage));
  }
  return entry;
}

}  // namespace

std::string PlanReport::text() const {
  const std::string meshes = comparison.runners_up.empty() ? "" : in_columns(layout_rows(*this)) + "\n";
  return meshes + heading(comparison.schedules.back()) + "\n" + in_columns(schedule_rows(*this)) +
         in_columns(closing_rows(*this));
}

std::string PlanReport::json() const {
  constexpr int kVersion = 1;
  std::map<WeightRole, std::int64_t> counts;
  for (const Weight& weight : ir::declared_weights(*comparison.schedules.back().module))
    counts[weight.role] += weight.type.elements(0);
  nlohmann::json all = {{"version", kVersion},
                        {"command", command_of(*this)},
                        {"trained_weights", counts[WeightRole::trained]},
                        {"frozen_weights", counts[WeightRole::frozen]}};
  for (const Layout& layout : comparison.schedules) all["plans"].push_back(json_of(layout, *this));
  for (const Layout* layout : best_few(comparison)) all["layouts"].push_back(json_of(*layout, *this));
  if (comparison.enough_devices) all["enough_devices"] = *comparison.enough_devices;
  return json_text(all) + "\n";
}

std::string PlanReport::page(const std::string& title) const {
  const Layout& best = comparison.schedules.back();
  const MeshPicture mesh{.places = best.grid.places(),
                         .tensor_parallel = ir::tensor_parallel_of(*best.module),
                         .expert_parallel = ir::expert_parallel_of(*best.module),
                         .devices_per_node = device.devices_per_node};
  return page_start(title) + table(closing_rows(*this), false) + "<h2>Layouts</h2>\n" +
         table(layout_rows(*this), true) + "<h2>Mesh</h2>\n<p>" + escaped(heading(best)) + ".</p>\n" +
         mesh_drawing(mesh) + "<h2>Schedules</h2>\n" + table(schedule_rows(*this), true) + "</html>\n";
}

}  // namespace baton
