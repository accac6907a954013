#include "passes/heads/fuse_head.h"

#include "compiler/ir/call_builder.h"
#include "compiler/ir/mesh.h"
#include "compiler/ir/structure.h"
#include "compiler/operators/table.h"
#include "passes/heads/logits.h"
#include "runtime/engine/kernels/head_loss.h"

namespace baton {
namespace {

using namespace heads;

bool is_plain_cross_entropy(ir::OperatorCall loss) {
  return loss.family() == "nll_loss_forward" && !loss.operand("weight") &&
         !loss->hasAttr(ir::kSplitClasses) && loss.getResult(1).use_empty() &&
         *loss.argument("reduction") != ir::integer(operators::kMean) && ir::rank_of(loss.getOperand(0)) == 2;
}

bool picks_one_class(ir::OperatorCall call) {
  if (call.family() != "gather" || !works_along_rows(call)) return false;
  ir::Shape column = ir::shape_of(call.getOperand(0));
  column.back() = kOne;
  return ir::shape_of(call.getResult(0)) == column;
}

/// From the operand of `user` back through one `log_softmax` to the layer that makes the logits. Empty if
/// anything else is on the way, or needs them.
std::vector<ir::OperatorCall> way_to_head(ir::OperatorCall user) {
  std::vector<ir::OperatorCall> way;
  bool is_normalised = false;
  for (auto call = user.getOperand(0).getDefiningOp<ir::OperatorCall>(); call;
       call = call.getOperand(0).getDefiningOp<ir::OperatorCall>()) {
    if (llvm::count_if(call->getUsers(), std::not_fn(ir::only_predicts)) > 1) return {};
    if (moves_rows(call) || operators::is_linear_layer(call)) {
      way.push_back(call);
      if (operators::is_linear_layer(call)) return is_normalised ? way : std::vector<ir::OperatorCall>();
    } else if (operators::has(call, operators::kLogSoftmax) && works_along_rows(call) && !is_normalised) {
      is_normalised = true;
    } else if (!operators::has(call, operators::kConverts) ||
               !is_floating(ir::type_of(call.getResult(0)).dtype)) {
      return {};
    }
  }
  return {};
}

void fuse(ir::OperatorCall user, std::vector<ir::OperatorCall> way) {
  const bool is_loss = operators::has(user, operators::kNllLoss);
  ir::OperatorCall head = way.back();
  way.pop_back();
  ir::CallBuilder writer{mlir::OpBuilder(user), head.getLoc()};
  mlir::Value hidden = head.getOperands().end()[-2];
  for (const ir::OperatorCall call : llvm::reverse(way)) hidden = move_rows(writer.builder, call, hidden);
  const ir::Shape tokens = {product_of(ir::shape_of(user.getOperand(1)))};
  hidden = writer.reshape(hidden, {tokens[0], ir::shape_of(hidden).back()});
  const mlir::Value right = head.getOperands().back();
  ir::OperatorCall transposed = ir::made_by(right, "t");
  const mlir::Value weight = transposed ? transposed.getOperand(0) : writer.permute(right, {1, 0});
  const DType wide = ir::type_of(hidden).dtype == DType::f64 ? DType::f64 : DType::f32;
  llvm::SmallVector<mlir::Type> types;
  for (const TensorType& type :
       {TensorType{wide, tokens}, ir::type_of(hidden).as(wide), {wide, tokens}, {DType::i64, tokens}})
    types.push_back(ir::ValueType::get(user.getContext(), type));
  const ir::CallArguments arguments(
      {hidden, weight, head.family() == "addmm" ? head.getOperand(0) : mlir::Value(),
       writer.reshape(user.getOperand(1), tokens)},
      {is_loss ? *user.argument("ignore_index") : ir::integer(kPicksAnyClass)});
  mlir::Value losses =
      arguments.build(writer.builder, writer.location, ir::LinearCrossEntropyOp::kCallee, types).getResult(0);
  const TensorType& wanted = ir::type_of(user.getResult(0));
  if (wanted.shape.empty()) losses = writer.call("sum", {losses}, {}, {wide, {}});
  if (!is_loss) losses = writer.reshape(writer.each("neg", {losses}, {}, wide), wanted.shape);
  user.getResult(0).replaceAllUsesWith(writer.convert(losses, wanted.dtype));
}

}  // namespace

void fuse_head(mlir::ModuleOp module, std::int64_t least_scores) {
  mlir::Block& step = ir::step_function(module).front();
  ir::mark_predictions(step);
  for (ir::OperatorCall call : llvm::to_vector(step.getOps<ir::OperatorCall>())) {
    if ((!is_plain_cross_entropy(call) && !picks_one_class(call)) || ir::only_predicts(call) ||
        !is_large(call.getOperand(0), least_scores))
      continue;
    if (const std::vector<ir::OperatorCall> way = way_to_head(call); !way.empty()) fuse(call, way);
  }
  ir::erase_dead_code(step);
  ir::mark_predictions(step);
}

}  // namespace baton
