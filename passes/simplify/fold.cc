#include "passes/simplify/fold.h"

#include "compiler/ir/arguments.h"
#include "compiler/ir/constants.h"
#include "compiler/ir/evaluate.h"
#include "compiler/ir/structure.h"
#include "compiler/operators/table.h"

namespace baton {
namespace {

/// The IR keeps every constant until it is written, also those in between.
constexpr std::int64_t kMostElements = 1 << 20;

bool is_small_and_fixed(ir::OperatorCall call) {
  if (call.getNumResults() != 1 || !std::ranges::all_of(call.arguments(), ir::is_fixed)) return false;
  const TensorType& type = ir::type_of(call.getResult(0));
  return type.is_fixed() && type.elements(0) <= kMostElements;
}

/// These take no memory as they are, and show that all their samples are alike.
bool repeats_elements(ir::OperatorCall call) { return operators::has(call, operators::kBroadcasts); }

bool is_constant(mlir::Value value) {
  if (value.getDefiningOp<ir::ConstantOp>()) return true;
  auto call = value.getDefiningOp<ir::OperatorCall>();
  return call && repeats_elements(call) && is_small_and_fixed(call) &&
         llvm::all_of(call.getOperands(), is_constant);
}

at::Tensor contents_of(mlir::Value value) {
  if (auto constant = value.getDefiningOp<ir::ConstantOp>()) return ir::contents_of(constant);
  auto call = value.getDefiningOp<ir::OperatorCall>();
  std::vector<at::Tensor> operands;
  for (const mlir::Value operand : call.getOperands()) operands.push_back(contents_of(operand).contiguous());
  return ir::evaluate(call, operands, 0).at(0);
}

}  // namespace

mlir::Value fold(mlir::OpBuilder& builder, ir::OperatorCall call) {
  if (repeats_elements(call) || !is_small_and_fixed(call) || !llvm::all_of(call.getOperands(), is_constant))
    return nullptr;
  return ir::build_constant(builder, call.getLoc(), contents_of(call.getResult(0)));
}

}  // namespace baton
