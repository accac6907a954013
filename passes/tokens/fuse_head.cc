#include "passes/tokens/fuse_head.h"

#include <mlir/IR/IRMapping.h>

#include "compiler/ir/call_builder.h"
#include "compiler/ir/location.h"
#include "compiler/ir/mesh.h"
#include "compiler/ir/structure.h"
#include "compiler/operators/axis_labels.h"

namespace baton {
namespace {

bool serves_one_user(ir::OperatorCall call) {
  return llvm::count_if(call->getUsers(), [](mlir::Operation* user) {
           return !mlir::isa<ir::PredictOp>(user) && !user->hasAttr(ir::kPredicted);
         }) == 1;
}

/// Whether it only chooses or converts whole rows of logits.
bool keeps_classes(ir::OperatorCall call) {
  if (call.family() == "_to_copy") return is_floating(ir::type_of(call.getResult(0)).dtype);
  if (!llvm::is_contained({"reshape", "slice", "index_select"}, call.family())) return false;
  const ir::Shape& from = ir::shape_of(call.getOperand(0));
  const ir::Shape& to = ir::shape_of(call.getResult(0));
  if (from.size() < 2 || to.size() < 2 || from.back() != to.back()) return false;
  return call.family() == "reshape" ||
         operators::axes_in(call.argument("dim"), std::ssize(from))[0] + 1 < std::ssize(from);
}

bool is_linear_layer(ir::OperatorCall call) {
  if (call.family() != "addmm") return call.family() == "mm";
  return ir::shape_of(call.getOperand(0)) == ir::Shape{ir::shape_of(call.getResult(0))[1]} &&
         *call.argument("alpha") == ir::integer(1) && *call.argument("beta") == ir::integer(1);
}

struct Way {
  /// From the logits of the loss back to the layer that makes them.
  std::vector<ir::OperatorCall> calls;
  /// Why they cannot be fused. Empty if they can.
  std::string obstacle;
};

Way way_to_head(ir::OperatorCall loss) {
  if (loss.operand("weight")) return {.obstacle = "it has class weights"};
  if (loss->hasAttr(ir::kSplitClasses))
    return {.obstacle = "its classes are split among the tensor-parallel ranks"};
  if (!loss.getResult(1).use_empty() || *loss.argument("reduction") == ir::integer(operators::kMean))
    return {.obstacle = "its mean cannot be written as a sum"};
  ir::OperatorCall softmax = ir::made_by(loss.getOperand(0), "_log_softmax");
  if (!softmax || ir::rank_of(softmax.getResult(0)) != 2 ||
      operators::axes_in(softmax.argument("dim"), 2)[0] != 1)
    return {.obstacle = "it does not follow a log_softmax over the classes directly"};
  if (!softmax->hasOneUse())
    return {.obstacle = "the log-probabilities have another use, as in label smoothing"};
  Way way;
  for (auto call = softmax.getOperand(0).getDefiningOp<ir::OperatorCall>(); call;
       call = call.getOperand(0).getDefiningOp<ir::OperatorCall>()) {
    if (!serves_one_user(call))
      return {.obstacle = fmt::format("the result of {} has another use", ir::describe(call))};
    way.calls.push_back(call);
    if (is_linear_layer(call)) return way;
    if (!keeps_classes(call))
      return {.obstacle = fmt::format("{} comes between it and a linear layer", ir::describe(call))};
  }
  return {.obstacle = "no linear layer makes its logits"};
}

/// Does to the head's input what `call` does to its logits.
mlir::Value redo(ir::OperatorCall call, mlir::Value hidden, ir::CallBuilder& writer) {
  if (call.family() == "_to_copy") return hidden;
  TensorType type{ir::type_of(hidden).dtype, ir::shape_of(call.getResult(0))};
  type.shape.back() = ir::shape_of(hidden).back();
  if (call.family() == "reshape") return writer.reshape(hidden, type.shape);
  mlir::IRMapping operands;
  operands.map(call.getOperand(0), hidden);
  mlir::Value result = writer.builder.clone(*call, operands)->getResult(0);
  result.setType(ir::ValueType::get(call.getContext(), type));
  return result;
}

void fuse(ir::OperatorCall loss, std::vector<ir::OperatorCall> way) {
  ir::OperatorCall head = way.back();
  way.pop_back();
  ir::CallBuilder writer{mlir::OpBuilder(loss), head.getLoc()};
  mlir::Value hidden = head.getOperands().end()[-2];
  for (const ir::OperatorCall call : llvm::reverse(way)) hidden = redo(call, hidden, writer);
  const mlir::Value right = head.getOperands().back();
  ir::OperatorCall transposed = ir::made_by(right, "t");
  const mlir::Value weight = transposed ? transposed.getOperand(0) : writer.permute(right, {1, 0});
  const DType wide = ir::type_of(hidden).dtype == DType::f64 ? DType::f64 : DType::f32;
  const ir::Shape tokens = {ir::shape_of(hidden)[0]};
  llvm::SmallVector<mlir::Type> types;
  for (const TensorType& type :
       {TensorType{wide, tokens}, ir::type_of(hidden).as(wide), {wide, tokens}, {DType::i64, tokens}})
    types.push_back(ir::ValueType::get(loss.getContext(), type));
  const ir::CallArguments arguments(
      {hidden, weight, head.family() == "addmm" ? head.getOperand(0) : mlir::Value(), loss.operand("target")},
      {*loss.argument("ignore_index")});
  mlir::Value losses =
      arguments.build(writer.builder, writer.location, ir::LinearCrossEntropyOp::kCallee, types).getResult(0);
  if (ir::rank_of(loss.getResult(0)) == 0) losses = writer.call("sum", {losses}, {}, {wide, {}});
  loss.getResult(0).replaceAllUsesWith(writer.convert(losses, ir::type_of(loss.getResult(0)).dtype));
}

}  // namespace

std::vector<std::string> fuse_head(mlir::ModuleOp module, std::int64_t least_scores) {
  mlir::Block& step = ir::step_function(module).front();
  ir::mark_predictions(step);
  std::vector<std::string> notes;
  for (ir::OperatorCall loss : llvm::to_vector(step.getOps<ir::OperatorCall>())) {
    if (loss.family() != "nll_loss_forward" || ir::type_of(loss.getOperand(0)).elements(1) < least_scores)
      continue;
    if (const Way way = way_to_head(loss); way.obstacle.empty()) {
      fuse(loss, way.calls);
    } else {
      notes.push_back(
          fmt::format("the loss in {} keeps all logits, and is no fused linear cross-entropy, since {}",
                      ir::describe(ir::place_of(loss.getLoc())), way.obstacle));
    }
  }
  ir::erase_dead_code(step);
  ir::mark_predictions(step);
  return notes;
}

}  // namespace baton
