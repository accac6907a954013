#include "passes/distribute/placement.h"

#include "compiler/ir/mesh.h"
#include "compiler/ir/structure.h"
#include "passes/distribute/messages.h"

namespace baton {
namespace {

/// The bytes of one step, for one tensor rank.
struct Traffic {
  /// From one stage to another, of all replicas together.
  std::map<std::pair<int, int>, double> messages;
  /// By stage.
  std::map<int, double> gradients;
  /// The replicas exchange in every layer, which outweighs all else.
  bool replicas_meet = false;
};

Traffic traffic_of(mlir::ModuleOp module, std::span<const int> stage_of_chunk) {
  const Messages messages(module, stage_of_chunk);
  const mlir::SymbolTable symbols(module);
  Traffic traffic{.replicas_meet = ir::expert_parallel_of(module) * ir::context_parallel_of(module) > 1};
  std::set<std::pair<int, llvm::StringRef>> trained;
  for (mlir::func::FuncOp function : module.getOps<mlir::func::FuncOp>()) {
    const std::optional<int> stage = messages.stage_of(function);
    if (!stage) continue;
    for (const Message& message : messages.from(function))
      traffic.messages[{*stage, message.stage}] +=
          static_cast<double>(message.type.getTensor().bytes(ir::batch_size_of(module)));
    for (ir::AccumulateOp sum : function.getOps<ir::AccumulateOp>()) trained.emplace(*stage, sum.getWeight());
    traffic.replicas_meet = traffic.replicas_meet || !function.getOps<ir::ShardOp>().empty();
  }
  for (const auto& [stage, weight] : trained)
    traffic.gradients[stage] +=
        static_cast<double>(symbols.lookup<ir::WeightOp>(weight).declaration().gradient_bytes());
  return traffic;
}

double bytes_between_nodes(const Traffic& traffic, const Grid& grid, int tensor_parallel,
                           int devices_per_node) {
  std::vector<std::vector<int>> nodes(grid.replicas.size());
  int rank = 0;
  for (const auto& [stage, replica] : grid.places())
    nodes[stage].push_back(std::exchange(rank, rank + tensor_parallel) / devices_per_node);
  const auto node_of = [&](int stage, int copy) { return nodes[stage][copy % grid.replicas[stage]]; };
  const int width = std::ranges::max(grid.replicas);
  double bytes = 0;
  for (const auto& [ends, sent] : traffic.messages) {
    for (int copy = 0; copy < width; ++copy)
      bytes += node_of(ends.first, copy) != node_of(ends.second, copy) ? sent / width : 0;
  }
  for (const auto& [stage, summed] : traffic.gradients) {
    // In a ring, each member sends nearly twice the gradients to the next.
    const int ring = grid.replicas[stage];
    for (int copy = 0; copy < ring; ++copy)
      bytes += node_of(stage, copy) != node_of(stage, copy + 1) ? (2 - (2.0 / ring)) * summed : 0;
  }
  return bytes;
}

}  // namespace

Grid place_ranks(mlir::ModuleOp module, std::span<const int> stage_of_chunk, std::vector<int> replicas,
                 int devices_per_node) {
  const std::size_t count = std::ranges::max(stage_of_chunk) + 1;
  if (replicas.size() == 1) replicas.resize(count, replicas.front());
  Grid pipelines{.replicas = replicas};
  const Grid copies{.replicas = replicas, .replicas_adjacent = true};
  // `distribute` refuses these.
  if (replicas.size() != count || std::ranges::min(replicas) < 1) return pipelines;
  const Traffic traffic = traffic_of(module, stage_of_chunk);
  const auto cost = [&](const Grid& grid) {
    return bytes_between_nodes(traffic, grid, ir::tensor_parallel_of(module), devices_per_node);
  };
  return traffic.replicas_meet || cost(copies) < cost(pipelines) ? copies : pipelines;
}

}  // namespace baton
