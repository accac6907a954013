#include "passes/partition/unit_costs.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <llvm/Support/xxhash.h>

#include "compiler/ir/structure.h"
#include "passes/cost/analytic.h"

namespace baton {
namespace {

std::string call_text(mlir::Operation* op) {
  std::vector<std::string> types;
  for (const mlir::Value operand : op->getOperands()) types.push_back(to_string(ir::type_of(operand)));
  auto call = mlir::dyn_cast<ir::AtenOp>(op);
  return fmt::format("{}({})", (call ? call.getCallee() : op->getName().stripDialect()).str(),
                     fmt::join(types, ", "));
}

}  // namespace

std::string signature_of(const Units& units, int unit) {
  std::string details;
  for (mlir::Operation* op : units.members(unit)) {
    details += ir::name_of(ir::phase_of(op)).str() + call_text(op);
    for (const mlir::Value result : op->getResults()) {
      if (ir::is_tensor(result)) details += to_string(ir::type_of(result));
    }
  }
  return fmt::format("{} {:08x}", call_text(units.anchor(unit)),
                     static_cast<std::uint32_t>(llvm::xxh3_64bits(details)));
}

std::vector<PhaseSeconds> unit_seconds(const Units& units, const CostModel& costs, std::int64_t rows) {
  std::vector<PhaseSeconds> seconds(units.count());
  // A floating operation runs once in each phase that needs it. Its first user pays.
  llvm::DenseSet<std::pair<mlir::Operation*, int>> paid;
  for (int unit = 0; unit < units.count(); ++unit) {
    if (costs.table) {
      seconds[unit] = costs.table->seconds(signature_of(units, unit), rows);
      continue;
    }
    for (mlir::Operation* member : units.members(unit)) {
      const Phase phase = ir::phase_of(member);
      for (llvm::SmallVector<mlir::Operation*> unpaid = {member}; !unpaid.empty();) {
        mlir::Operation* op = unpaid.pop_back_val();
        seconds[unit].of(phase) += analytic_seconds(op, rows, costs.device);
        for (const mlir::Value operand : op->getOperands()) {
          mlir::Operation* maker = operand.getDefiningOp();
          if (maker != nullptr && units.floats(maker) &&
              paid.insert({maker, static_cast<int>(phase)}).second) {
            unpaid.push_back(maker);
          }
        }
      }
    }
  }
  return seconds;
}

const std::vector<PhaseSeconds>& UnitTimes::at(std::int64_t rows) {
  const auto [entry, is_new] = known_.try_emplace(rows);
  if (is_new) entry->second = unit_seconds(units_, costs_, rows);
  return entry->second;
}

}  // namespace baton
