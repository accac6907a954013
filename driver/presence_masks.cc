#include "driver/presence_masks.h"

#include <fmt/format.h>

#include "compiler/ir/structure.h"
#include "compiler/operators/table.h"
#include "runtime/base/error/user_error.h"

namespace baton {
namespace {

bool fills_empty_slots(mlir::Operation* op, const std::string& mask) {
  auto call = mlir::dyn_cast<ir::OperatorCall>(op);
  if (!call || call.family() != "masked_fill") return false;
  bool is_negated = false;
  mlir::Value value = call.operand("mask");
  for (;; value = value.getDefiningOp()->getOperand(0)) {
    const bool negates = ir::made_by(value, "bitwise_not") || ir::made_by(value, "logical_not");
    if (!negates && !operators::made_by(value, operators::kReshapes)) break;
    is_negated = is_negated != negates;
  }
  auto input = value.getDefiningOp<ir::InputOp>();
  return is_negated && input && input.getArray() == mask;
}

}  // namespace

std::map<std::string, std::int64_t> slots_by_mask(const std::vector<std::string>& flags,
                                                  const std::map<std::string, TensorType>& arrays) {
  std::map<std::string, std::int64_t> slots;
  for (const std::string& flag : flags) {
    const auto [name, number] = llvm::StringRef(flag).rsplit('=');
    const auto array = arrays.find(name.str());
    std::int32_t most = 0;
    if (number.getAsInteger(10, most) || most < 1 || array == arrays.end() ||
        array->second.dtype != DType::boolean || array->second.shape.size() != 2) {
      throw UserError(fmt::format("cannot use --presence-mask '{}'", flag),
                      "write ARRAY=N, with a boolean array of the data that has two axes, and N from 1");
    }
    slots[name.str()] = most;
  }
  return slots;
}

std::set<std::string> weights_gated_by(mlir::ModuleOp module, const std::string& mask) {
  std::set<std::string> gated;
  std::set<std::string> others;
  llvm::DenseSet<mlir::Operation*> always_used;
  for (mlir::Operation& op : llvm::reverse(ir::step_function(module).front())) {
    const bool is_used = op.getNumResults() == 0 || always_used.contains(&op);
    if (auto read = mlir::dyn_cast<ir::ReadOp>(op)) (is_used ? others : gated).insert(read.getWeight().str());
    if (!is_used || fills_empty_slots(&op, mask)) continue;
    for (const mlir::Value operand : op.getOperands()) always_used.insert(operand.getDefiningOp());
  }
  std::erase_if(gated, [&](const std::string& weight) { return others.contains(weight); });
  return gated;
}

}  // namespace baton
