#include "compiler/ir/mesh.h"

#include "compiler/ir/structure.h"

namespace baton::ir {
namespace {

int degree_of(mlir::Operation* op, llvm::StringRef name) {
  while (!mlir::isa<mlir::ModuleOp>(op) && op->getParentOp() != nullptr) op = op->getParentOp();
  return integer_attribute(op, name).value_or(1);
}

TensorType result_type(llvm::StringRef kind, const TensorType& input, const Split& split) {
  return kind == "all_gather" ? split.whole_of(input) : split.part_of(input);
}

}  // namespace

int tensor_parallel_of(mlir::Operation* op) { return degree_of(op, kTensorParallel); }

int expert_parallel_of(mlir::Operation* op) { return degree_of(op, kExpertParallel); }

int context_parallel_of(mlir::Operation* op) { return degree_of(op, kContextParallel); }

int sequence_chunks_of(mlir::Operation* op) { return degree_of(op, kSequenceChunks); }

Split to_split(mlir::DenseI64ArrayAttr attribute, int parts) {
  if (!attribute || attribute.empty()) return {};
  return {.axis = attribute[0], .segments = attribute.asArrayRef().drop_front().vec(), .parts = parts};
}

mlir::DenseI64ArrayAttr to_attribute(mlir::MLIRContext* context, const Split& split) {
  std::vector<std::int64_t> numbers = split.segments;
  numbers.insert(numbers.begin(), split.axis);
  return split ? mlir::DenseI64ArrayAttr::get(context, numbers) : nullptr;
}

Split split_of(CollectiveOp collective) {
  return to_split(collective.getSplitAttr(), tensor_parallel_of(collective));
}

mlir::Value build_collective(mlir::OpBuilder& builder, mlir::Location location, llvm::StringRef kind,
                             mlir::Value input, const Split& split, MeshAxis over) {
  return builder.create<CollectiveOp>(
      location, ValueType::get(builder.getContext(), result_type(kind, type_of(input), split)), kind,
      over == MeshAxis::tensor ? "tensor" : "replica", to_attribute(builder.getContext(), split), input,
      nullptr);
}

mlir::Value build_over_context(mlir::OpBuilder& builder, mlir::Location location, llvm::StringRef kind,
                               mlir::Value input, mlir::Type type, int label) {
  return builder.create<CollectiveOp>(location, type, kind, "context", nullptr, input,
                                      builder.getI32IntegerAttr(label));
}

bool is_over_context(mlir::Operation* op) {
  auto collective = mlir::dyn_cast_if_present<CollectiveOp>(op);
  return collective && collective.getOver() == "context";
}

CollectiveOp collective_making(mlir::Value value, llvm::StringRef kind) {
  auto collective = value.getDefiningOp<CollectiveOp>();
  return collective && collective.getKind() == kind ? collective : nullptr;
}

bool is_only_predicted(mlir::Operation* op) {
  return op->hasAttr(kPredicted) ||
         (mlir::isa<CollectiveOp>(op) && llvm::all_of(op->getUsers(), llvm::IsaPred<PredictOp>));
}

mlir::LogicalResult verify_split(mlir::Operation* op, const Split& split, const TensorType& type,
                                 bool is_part) {
  if (!split || split.axis < 0 || split.axis >= std::ssize(type.shape) ||
      std::ranges::min(split.segments) < 1)
    return op->emitOpError("needs a split of one of its axes into segments that are not empty");
  const std::int64_t period = is_part ? split.part_period() : split.period();
  if (divided(type.shape[split.axis], {.fixed = period})) return mlir::success();
  return op->emitOpError() << "has segments that do not fill axis " << split.axis << " of "
                           << to_string(type);
}

mlir::LogicalResult CollectiveOp::verify() {
  const bool splits = llvm::is_contained({"all_gather", "reduce_scatter", "part"}, getKind());
  if (!splits && getKind() != "all_reduce" && getKind() != "enter")
    return emitOpError() << "has the unknown kind " << getKind();
  if (is_over_context(*this)) {
    if (sequence_parts_of(*this) < 2) return emitOpError() << "needs a module with " << kContextParallel;
    return getLabel() && !getSplit() && rank_of(getInput()) == rank_of(getResult())
               ? mlir::success()
               : emitOpError("needs a label and no split, and keeps its operand's axes");
  }
  if (getOver() != "tensor" && (getOver() != "replica" || getKind() != "all_reduce"))
    return emitOpError() << "cannot " << getKind() << " over " << getOver();
  if (getOver() == "tensor" && tensor_parallel_of(*this) < 2)
    return emitOpError() << "needs a module with " << kTensorParallel;
  const Split split = split_of(*this);
  if (!splits && getSplit()) return emitOpError("takes no split");
  if (splits && mlir::failed(verify_split(*this, split, type_of(getInput()), getKind() == "all_gather")))
    return mlir::failure();
  const TensorType expected = result_type(getKind(), type_of(getInput()), split);
  if (type_of(getResult()) == expected) return mlir::success();
  return emitOpError() << "gives " << to_string(expected) << ", not " << to_string(type_of(getResult()));
}

mlir::LogicalResult OwnIndicesOp::verify() {
  const TensorType& indices = type_of(getIndices());
  if (is_floating(indices.dtype) || type_of(getResult()) != indices.as(DType::i64))
    return emitOpError("needs integers, and gives i64 of their shape");
  return getCountAttr().getInt() > 0 ? mlir::success() : emitOpError("needs an axis that is not empty");
}

mlir::LogicalResult ShardOp::verify() {
  if (!llvm::is_contained({"gather", "release", "scatter"}, getMove()))
    return emitOpError() << "has the unknown move " << getMove();
  if (getMove() == "scatter") return mlir::success();
  // Gathers and releases of a unit take turns within their function.
  const bool gathers = getMove() == "gather";
  const auto step = [&](mlir::Operation* op) { return gathers ? op->getNextNode() : op->getPrevNode(); };
  for (mlir::Operation* op = step(*this); op != nullptr; op = step(op)) {
    auto other = mlir::dyn_cast<ShardOp>(op);
    if (!other || other.getUnit() != getUnit() || other.getMove() == "scatter") continue;
    if (other.getMove() != getMove()) return mlir::success();
    break;
  }
  return emitOpError(gathers ? "gathers a unit that is not released"
                             : "releases a unit that was not gathered");
}

}  // namespace baton::ir
