#include "compiler/operators/elements.h"

#include "compiler/operators/table.h"

namespace baton::operators {

llvm::SmallVector<mlir::Value> passed_on(ir::OperatorCall call) {
  if (has(call, kSelects)) return {call.getOperand(0)};
  if (!has(call, kKeepsElements | kRearranges | kMerges)) return {};
  if (call.argument("indices") != nullptr) return {call.getOperand(0), call.getOperands().back()};
  return call.getOperands().drop_front(call.operand("condition") ? 1 : 0);
}

bool keeps_all_elements(ir::OperatorCall call) {
  if (has(call, kKeepsElements | kRearranges)) return true;
  const TensorType& to = ir::type_of(call.getResult(0));
  if (has(call, kConverts)) return to.dtype == DType::i64;
  if (call.family() == "constant_pad_nd") {
    return std::ranges::all_of(call.argument("pad")->list,
                               [](const Argument& side) { return side.integer.at(1) >= 0; });
  }
  if (!llvm::is_contained({"slice", "select"}, call.family())) return false;
  const TensorType& from = ir::type_of(call.getOperand(0));
  return from.elements(1) == to.elements(1) && from.elements(2) == to.elements(2);
}

std::optional<IndexUse> index_use(ir::OperatorCall call) {
  if (has(call, kEmbedding))
    return IndexUse{call.operand("indices"), ir::shape_of(call.operand("weight"))[0], std::nullopt,
                    "embeddings"};
  if (auto head = mlir::dyn_cast<ir::LinearCrossEntropyOp>(*call))
    return IndexUse{head.getTarget(), ir::shape_of(head.getWeight())[0], head.getIgnoreIndexAttr().getInt()};
  if (has(call, kNllLoss)) {
    const ir::Shape& scores = ir::shape_of(call.getOperand(0));
    return IndexUse{call.operand("target"), scores[scores.size() > 1 ? 1 : 0],
                    call.argument("ignore_index")->integer.fixed};
  }
  // This is how labels are made one-hot by hand.
  if (call.family() != "scatter" || !call.operand("index") || call.operand("src")) return std::nullopt;
  const ir::Shape& shape = ir::shape_of(call.getResult(0));
  if (shape.empty()) return std::nullopt;
  return IndexUse{call.operand("index"), shape[axes_in(call.argument("dim"), std::ssize(shape))[0]]};
}

}  // namespace baton::operators
