#include "driver/plan_table.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <numeric>

#include "compiler/ir/mesh.h"
#include "compiler/ir/structure.h"
#include "driver/inspect/texts.h"
#include "driver/throughput.h"
#include "passes/cost/json_file.h"
#include "passes/layout/amounts.h"
#include "passes/tensor/split_tensors.h"

namespace baton {
namespace {

std::int64_t activation_bytes(const RankMemory& rank) { return rank.activations + rank.messages; }

std::size_t chunks_of(const Plan& plan) { return (plan.cuts.size() + 1) / plan.ranks.size(); }

std::string heading(const Layout& layout) {
  const auto& [replicas, shard, recomputed_share, whole_statistics] = layout.arrangement;
  const auto [fewest, most] = std::ranges::minmax(replicas);
  const int parts = ir::parts_of(*layout.module);
  return fmt::format(
      "{} on {}: {}{}{}{}; memory is that of the fullest rank\n", counted(std::ssize(replicas), "stage"),
      counted(parts * std::reduce(replicas.begin(), replicas.end()), "device"),
      fewest == most ? counted(most, "replica") : fmt::format("{} replicas", fmt::join(replicas, ",")),
      parts_text(parts), shard == Sharding::none ? ", not sharded" : sharding_text(shard),
      recomputed_share > 0 ? ", with recomputation" : "");
}

}  // namespace

std::string comparison_text(const std::vector<Layout>& layouts, const DeviceDescription& device) {
  std::vector<Row> table = {{"schedule", "micro-batches", "chunks", "step", "idle", "peak memory",
                             "activations", rate_unit(throughput_of(layouts.back(), device)), "of the peak"}};
  for (const Layout& layout : layouts) {
    const Plan& plan = layout.plan;
    const RankMemory& busiest = *std::ranges::max_element(layout.memory, {}, activation_bytes);
    const Throughput speed = throughput_of(layout, device);
    table.push_back(
        {&layout == &layouts.back() ? fmt::format("auto ({})", plan.schedule_name) : plan.schedule_name,
         std::to_string(plan.microbatches), std::to_string(chunks_of(plan)), seconds_text(plan.step_seconds),
         fmt::format("{:.1f} %", 100 * idle_share(plan)), bytes_text(layout.fullest_rank().total()),
         bytes_text(activation_bytes(busiest)), rate_text(speed),
         fmt::format("{:.0f} %", 100 * speed.peak_share)});
  }
  return heading(layouts.back()) + in_columns(table) +
         in_columns(weight_rows(ir::declared_weights(*layouts.back().module)));
}

std::string comparison_json(const std::vector<Layout>& layouts, const DeviceDescription& device) {
  constexpr int kVersion = 1;
  constexpr std::array kShardings = {"none", "optimizer", "gradients", "full"};
  nlohmann::json plans;
  for (const Layout& layout : layouts) {
    const Throughput speed = throughput_of(layout, device);
    nlohmann::json entry = {{"schedule", layout.plan.schedule_name},
                            {"microbatches", layout.plan.microbatches},
                            {"chunks", chunks_of(layout.plan)},
                            {"replicas", layout.arrangement.replicas},
                            {"stages", layout.arrangement.replicas.size()},
                            {"tensor_parallel", ir::parts_of(*layout.module)},
                            {"split_share", split_share(*layout.module)},
                            {"shard", kShardings.at(static_cast<std::size_t>(layout.arrangement.shard))},
                            {"step_seconds", layout.plan.step_seconds},
                            {"idle_share", idle_share(layout.plan)},
                            {"rows_per_second", speed.rows_per_second},
                            {"tokens_per_second", speed.tokens_per_second},
                            {"peak_share", speed.peak_share}};
    for (const RankMemory& rank : layout.memory) {
      entry["peak_bytes"].push_back(rank.total());
      entry["activation_bytes"].push_back(activation_bytes(rank));
    }
    plans.push_back(std::move(entry));
  }
  std::map<WeightRole, std::int64_t> counts;
  for (const Weight& weight : ir::declared_weights(*layouts.back().module))
    counts[weight.role] += weight.type.elements(0);
  return json_text({{"version", kVersion},
                    {"plans", plans},
                    {"trained_weights", counts[WeightRole::trained]},
                    {"frozen_weights", counts[WeightRole::frozen]}}) +
         "\n";
}

}  // namespace baton
