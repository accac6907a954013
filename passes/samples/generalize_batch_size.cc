#include "passes/samples/generalize_batch_size.h"

#include "compiler/ir/arguments.h"
#include "compiler/ir/build.h"
#include "compiler/ir/structure.h"
#include "compiler/operators/table.h"
#include "passes/samples/flow.h"

namespace baton {
namespace {

using sharding::Flow;
using sharding::Placement;

/// Makes the arguments that repeat the result's sizes agree with its type.
void rewrite_sizes(ir::OperatorCall call, std::int64_t axis) {
  const std::vector<Size>& shape = ir::type_of(call.getResult(0)).shape;
  operators::restate_shape(call);
  if (operators::of(call).axes == operators::axes::group_norm) call.set_argument("N", ir::integer(shape[0]));
  if (operators::has(call, operators::kTiles) && !ir::type_of(call.getOperand(0)).has_samples()) {
    Argument repeats = *call.argument("repeats");
    repeats.list[axis] = ir::integer(shape[axis]);
    call.set_argument("repeats", repeats);
  }
}

class Generalizer {
 public:
  explicit Generalizer(std::int64_t batch_size) : batch_size_(batch_size) {}

  void visit(mlir::Operation* op) {
    if (mlir::isa<ir::InputOp>(op)) retype(op->getResult(0), Placement::along(0, kSampleCount));
    const auto leader =
        llvm::find_if(op->getOperands(), [&](mlir::Value operand) { return placements_.contains(operand); });
    if (leader == op->operand_end() || mlir::isa<ir::PredictOp>(op)) return;
    const Placement placement = placements_.at(*leader);
    if (mlir::isa<ir::RandomOp>(op) && batch_size_ > 1) return retype(op->getResult(0), placement);
    auto call = mlir::dyn_cast<ir::OperatorCall>(op);
    // With one sample, nothing tells the samples from an axis that broadcasts.
    const std::optional<Flow> flow =
        call && batch_size_ > 1 ? samples::follow(call, *leader, placement, batch_size_) : std::nullopt;
    if (flow) return adopt(call, *flow);
    for (mlir::OpOperand& use : op->getOpOperands()) fix(use);
  }

 private:
  TensorType with_samples(mlir::Value value, const Placement& placement) const {
    TensorType type = of_whole_batch(value);
    Size& size = type.shape[placement.axis];
    size = divided(size, {.fixed = batch_size_}).value() * kSampleCount;
    return type;
  }

  void retype(mlir::Value value, const Placement& placement) {
    value.setType(ir::ValueType::get(value.getContext(), with_samples(value, placement)));
    placements_[value] = placement;
  }

  TensorType of_whole_batch(mlir::Value value) const {
    TensorType type = ir::type_of(value);
    for (Size& size : type.shape) size = size.with_samples(batch_size_);
    return type;
  }

  void fix(mlir::OpOperand& use) const {
    mlir::OpBuilder builder(use.getOwner());
    use.set(ir::build_reshape(builder, use.getOwner()->getLoc(), use.get(), of_whole_batch(use.get()).shape));
  }

  void adopt(ir::OperatorCall call, const Flow& flow) {
    for (const auto [use, placement] : llvm::zip(call->getOpOperands(), flow.operands)) {
      if (!placement.is_sharded()) {
        fix(use);
      } else {
        use.set(flow.counter == use.getOperandNumber() ? counter(call, use.get(), placement)
                                                       : general(use.get(), placement));
      }
    }
    for (const auto [result, placement] : llvm::zip(call.getResults(), flow.results)) {
      if (placement.is_sharded()) retype(result, placement);
    }
    if (flow.results[0].is_sharded()) rewrite_sizes(call, flow.results[0].axis);
  }

  mlir::Value counter(ir::OperatorCall user, mlir::Value fixed, const Placement& placement) const {
    mlir::OpBuilder builder(user);
    const TensorType type = with_samples(fixed, placement);
    const Size count = type.shape[placement.axis];
    ir::OperatorCall numbers =
        ir::build_call(builder, user.getLoc(), "arange", {ir::integer(count), ir::element_type(type.dtype)},
                       {}, ir::ValueType::get(user.getContext(), TensorType{type.dtype, {count}}));
    return ir::build_reshape(builder, user.getLoc(), numbers.getResult(0), type.shape);
  }

  /// A copy of `value` with samples. It is often made by an `expand`, perhaps a few calls earlier.
  mlir::Value general(mlir::Value value, const Placement& placement) {
    if (const auto known = placements_.find(value); known != placements_.end() && known->second == placement)
      return value;
    const auto key = std::tuple(value, placement.axis, placement.inner().at(0));
    if (const mlir::Value copy = copies_.lookup(key)) return copy;
    mlir::OpBuilder builder(value.getContext());
    builder.setInsertionPointAfterValue(value);
    auto maker = value.getDefiningOp<ir::OperatorCall>();
    const std::optional<Flow> flow = maker && !placements_.contains(value)
                                         ? samples::follow(maker, value, placement, batch_size_)
                                         : std::nullopt;
    mlir::Value copy;
    if (flow) {
      auto clone = mlir::cast<ir::OperatorCall>(builder.clone(*maker));
      adopt(clone, *flow);
      copy = clone.getResult(mlir::cast<mlir::OpResult>(value).getResultNumber());
    } else {
      copy = ir::build_reshape(builder, value.getLoc(), value, with_samples(value, placement).shape);
    }
    return copies_[key] = copy;
  }

  std::int64_t batch_size_;
  llvm::DenseMap<mlir::Value, Placement> placements_;
  llvm::DenseMap<std::tuple<mlir::Value, std::int64_t, std::int64_t>, mlir::Value> copies_;
};

}  // namespace

void generalize_batch_size(mlir::ModuleOp module) {
  if (!module->hasAttr(ir::kFixedBatch)) return;
  mlir::Block& step = ir::step_function(module).front();
  Generalizer generalizer(ir::batch_size_of(module));
  for (mlir::Operation* op : llvm::to_vector(llvm::make_pointer_range(step))) generalizer.visit(op);
  ir::erase_dead_code(step);
}

}  // namespace baton
