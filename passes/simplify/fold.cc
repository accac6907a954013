#include "passes/simplify/fold.h"

#include "compiler/ir/arguments.h"
#include "compiler/ir/constants.h"
#include "compiler/ir/evaluate.h"
#include "compiler/ir/structure.h"

namespace baton {
namespace {

/// The IR keeps every constant until it is written, also those in between.
constexpr std::int64_t kMostElements = 1 << 20;

bool is_small_and_fixed(ir::AtenOp call) {
  if (call.getNumResults() != 1 || !std::ranges::all_of(call.arguments(), ir::is_fixed)) return false;
  const TensorType& type = ir::type_of(call.getResult(0));
  return type.is_fixed() && type.elements(0) <= kMostElements;
}

/// These take no memory as they are, and show that all their rows are alike.
bool repeats_elements(ir::AtenOp call) { return call.family() == "full" || call.family() == "expand"; }

bool is_constant(mlir::Value value) {
  if (value.getDefiningOp<ir::ConstantOp>()) return true;
  auto call = value.getDefiningOp<ir::AtenOp>();
  return call && repeats_elements(call) && is_small_and_fixed(call) &&
         llvm::all_of(call.getOperands(), is_constant);
}

at::Tensor contents_of(mlir::Value value) {
  if (auto constant = value.getDefiningOp<ir::ConstantOp>()) return ir::contents_of(constant);
  auto call = value.getDefiningOp<ir::AtenOp>();
  std::vector<at::Tensor> operands;
  for (const mlir::Value operand : call.getOperands()) operands.push_back(contents_of(operand).contiguous());
  return ir::evaluate(call, operands, 0).at(0);
}

}  // namespace

mlir::Operation* fold(ir::AtenOp call) {
  if (repeats_elements(call) || !is_small_and_fixed(call) || !llvm::all_of(call.getOperands(), is_constant))
    return call;
  mlir::OpBuilder builder(call);
  ir::ConstantOp constant = ir::build_constant(builder, call.getLoc(), contents_of(call.getResult(0)));
  call->replaceAllUsesWith(constant);
  return constant;
}

}  // namespace baton
