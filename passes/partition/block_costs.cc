#include "passes/partition/block_costs.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <llvm/Support/xxhash.h>

#include <ranges>

#include "compiler/ir/mesh.h"
#include "compiler/ir/structure.h"
#include "passes/cost/analytic.h"

namespace baton {
namespace {

std::string operator_of(mlir::Operation* op) {
  auto call = mlir::dyn_cast<ir::OperatorCall>(op);
  return (call ? call.getCallee() : op->getName().stripDialect()).str();
}

std::string call_text(mlir::Operation* op) {
  std::vector<std::string> types;
  for (const mlir::Value operand : op->getOperands()) types.push_back(to_string(ir::type_of(operand)));
  return fmt::format("{}({})", operator_of(op), fmt::join(types, ", "));
}

std::vector<PhaseSeconds> estimated_seconds(const Blocks& blocks, const DeviceDescription& device,
                                            std::int64_t samples, decltype(&analytic_seconds) seconds_of) {
  std::vector<PhaseSeconds> seconds(blocks.count());
  // A floating operation runs once in each phase that needs it. Its first user pays.
  llvm::DenseSet<std::pair<mlir::Operation*, int>> paid;
  for (int block = 0; block < blocks.count(); ++block) {
    for (mlir::Operation* member : blocks.members(block)) {
      const Phase phase = ir::phase_of(member);
      for (llvm::SmallVector<mlir::Operation*> unpaid = {member}; !unpaid.empty();) {
        mlir::Operation* op = unpaid.pop_back_val();
        seconds[block].of(phase) += seconds_of(op, samples, device);
        for (const mlir::Value operand : op->getOperands()) {
          mlir::Operation* maker = operand.getDefiningOp();
          if (maker != nullptr && blocks.floats(maker) &&
              paid.insert({maker, static_cast<int>(phase)}).second)
            unpaid.push_back(maker);
        }
      }
    }
  }
  return seconds;
}

double scale_of(mlir::Operation* anchor, const CostModel& costs, std::int64_t samples) {
  const auto scales = costs.scales.find(operator_of(anchor));
  if (scales == costs.scales.end()) return 1;
  const auto above = scales->second.lower_bound(samples);
  return above == scales->second.end() ? scales->second.rbegin()->second : above->second;
}

}  // namespace

std::string signature_of(const Blocks& blocks, int block) {
  std::string details;
  for (mlir::Operation* op : blocks.members(block)) {
    details += ir::name_of(ir::phase_of(op)).str() + call_text(op);
    for (const mlir::Value result : op->getResults()) {
      if (ir::is_tensor(result)) details += to_string(ir::type_of(result));
    }
  }
  return fmt::format("{} {:08x}", call_text(blocks.anchor(block)),
                     static_cast<std::uint32_t>(llvm::xxh3_64bits(details)));
}

void calibrate(CostModel& costs, const Blocks& blocks) {
  for (const std::int64_t samples : std::views::keys(costs.table.value().operations.begin()->second)) {
    const std::vector<PhaseSeconds> estimates =
        estimated_seconds(blocks, costs.device, samples, analytic_seconds);
    std::map<std::string, std::pair<double, double>> sums;
    for (int block = 0; block < blocks.count(); ++block) {
      auto& [measured, estimated] = sums[operator_of(blocks.anchor(block))];
      measured += costs.table->seconds(signature_of(blocks, block), samples).all();
      estimated += estimates[block].all();
    }
    for (const auto& [name, sum] : sums)
      costs.scales[name][samples] = sum.second > 0 ? sum.first / sum.second : 1;
  }
}

std::vector<PhaseSeconds> block_seconds(const Blocks& blocks, const CostModel& costs, std::int64_t samples) {
  std::vector<PhaseSeconds> seconds = estimated_seconds(blocks, costs.device, samples, fused_seconds);
  const std::vector<PhaseSeconds> unfused =
      costs.table ? estimated_seconds(blocks, costs.device, samples, analytic_seconds) : seconds;
  const bool waits = ir::tensor_parallel_of(blocks.module()) * ir::expert_parallel_of(blocks.module()) *
                         ir::context_parallel_of(blocks.module()) >
                     1;
  for (int block = 0; block < blocks.count(); ++block) {
    PhaseSeconds& own = seconds[block];
    if (costs.table) {
      const std::string signature = signature_of(blocks, block);
      // Each block was measured alone, so without its generated kernels.
      const double left = unfused[block].all() > 0 ? own.all() / unfused[block].all() : 1;
      own = costs.table->operations.contains(signature)
                ? costs.table->seconds(signature, samples).times(left)
                : own.times(scale_of(blocks.anchor(block), costs, samples));
    }
    if (!waits) continue;
    own = own.times(1 + costs.device.waiting_share);
    for (mlir::Operation* member : blocks.members(block))
      own.of(ir::phase_of(member)) += exchange_seconds(member, samples, costs.device);
  }
  return seconds;
}

const ExchangeSeconds& BlockTimes::exchanges_at(std::int64_t samples) {
  const auto [entry, is_new] = exchanges_.try_emplace(samples);
  if (!is_new) return entry->second;
  for (mlir::Operation& op : blocks_.body()) {
    PhaseSeconds& sum = mlir::isa<ir::CollectiveOp>(op) ? entry->second.tensor : entry->second.experts;
    if (const double seconds = exchange_seconds(&op, samples, costs_.device); seconds > 0)
      sum.of(ir::phase_of(&op)) += seconds;
  }
  return entry->second;
}

const std::vector<PhaseSeconds>& BlockTimes::at(std::int64_t samples) {
  const auto [entry, is_new] = known_.try_emplace(samples);
  if (is_new) entry->second = block_seconds(blocks_, costs_, samples);
  return entry->second;
}

}  // namespace baton
