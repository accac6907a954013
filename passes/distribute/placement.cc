#include "passes/distribute/placement.h"

#include <algorithm>

#include "compiler/ir/structure.h"
#include "passes/distribute/schedule_op.h"

namespace baton {
namespace {

double bytes_between_nodes(mlir::ModuleOp original, const Grid& grid, int devices_per_node) {
  const mlir::OwningOpRef<mlir::ModuleOp> copy = original.clone();
  mlir::ModuleOp module = *copy;
  distribute(module, grid);
  const std::int64_t microbatches =
      std::int64_t{schedule_of(module).getMicrobatches()} * std::ranges::max(grid.replicas);
  const std::int64_t rows = llvm::divideCeilSigned(ir::batch_size_of(module), microbatches);
  const mlir::SymbolTable symbols(module);
  double bytes = 0;
  int rank = 0;
  const auto is_remote = [&](std::int64_t peer) {
    return peer / devices_per_node != rank / devices_per_node;
  };
  for (ir::RankOp program : module.getOps<ir::RankOp>()) {
    for (ir::SendOp send : program.getOps<ir::SendOp>()) {
      if (is_remote(send.getPeer()))
        bytes += static_cast<double>(mlir::cast<ir::ValueType>(send.getType()).getTensor().bytes(rows));
    }
    for (ir::AllReduceOp sum : program.getOps<ir::AllReduceOp>()) {
      // In a ring, each member sends nearly twice the gradients to the next.
      const llvm::ArrayRef<int> ring = sum.getRanks();
      if (!is_remote(ring[(llvm::find(ring, rank) - ring.begin() + 1) % ring.size()])) continue;
      const double passes = 2 - (2 / static_cast<double>(ring.size()));
      for (const llvm::StringRef name : sum.getWeights().getAsValueRange<mlir::FlatSymbolRefAttr>()) {
        bytes +=
            passes * static_cast<double>(symbols.lookup<ir::WeightOp>(name).declaration().gradient_bytes());
      }
    }
    ++rank;
  }
  return bytes;
}

}  // namespace

Grid place_ranks(mlir::ModuleOp module, const std::vector<int>& replicas, int devices_per_node) {
  const Grid pipelines{.replicas = replicas};
  const Grid copies{.replicas = replicas, .replicas_adjacent = true};
  const bool better = bytes_between_nodes(module, copies, devices_per_node) <
                      bytes_between_nodes(module, pipelines, devices_per_node);
  return better ? copies : pipelines;
}

}  // namespace baton
