#include "passes/tensor/rewrite.h"

#include "compiler/ir/arguments.h"
#include "compiler/ir/build.h"
#include "compiler/ir/mesh.h"
#include "compiler/ir/structure.h"
#include "compiler/operators/table.h"
#include "passes/tensor/vocabulary.h"

namespace baton::tensor {
namespace {

class Rewriter {
 public:
  Rewriter(mlir::ModuleOp module, const Placements& placements, const Origins& origins)
      : symbols_(module), builder_(module), placements_(placements), origins_(origins) {}

  void run(mlir::Block& step) {
    for (const auto& [op, flow] : placements_.flows) {
      exchanges_[op] = exchange_after(mlir::cast<ir::OperatorCall>(op), flow);
      shrink_arguments(mlir::cast<ir::OperatorCall>(op), flow);
    }
    for (mlir::Operation* op : llvm::to_vector(llvm::make_pointer_range(step))) visit(op);
    ir::erase_dead_code(step);
  }

 private:
  void visit(mlir::Operation* op) {
    builder_.setInsertionPoint(op);
    const auto found = placements_.flows.find(op);
    const Flow* flow = found == placements_.flows.end() ? nullptr : &found->second;
    for (mlir::OpOperand& use : op->getOpOperands()) {
      const unsigned number = use.getOperandNumber();
      if (flow == nullptr || flow->addend == number) {
        use.set(whole(use.get(), op));
      } else {
        const Split split = flow->operands[number].split();
        use.set(split ? part(use.get(), split, op) : entered(use.get(), op));
      }
    }
    if (auto read = mlir::dyn_cast<ir::ReadOp>(op); read && placements_.values.contains(read))
      split_weight(read);
    if (flow != nullptr) run_on_parts(mlir::cast<ir::OperatorCall>(op), *flow);
  }

  void shrink(mlir::Value value, const Split& split) {
    if (!split) return;
    value.setType(ir::ValueType::get(value.getContext(), split.part_of(ir::type_of(value))));
    held_[value] = split;
  }

  void split_weight(ir::ReadOp read) {
    const Split split = placements_.values.at(read).split();
    shrink(read, split);
    symbols_.lookup<ir::WeightOp>(read.getWeight()).divide(MeshAxis::tensor, split);
  }

  void run_on_parts(ir::OperatorCall call, const Flow& flow) {
    for (const auto [result, own] : llvm::zip(call.getResults(), flow.results)) shrink(result, own.split());
    const Split split = flow.operands[0].split();
    switch (exchanges_.at(call)) {
      case Exchange::none:
        break;
      case Exchange::sum:
        made_[call.getResult(0)] = summed(call, flow.addend);
        break;
      case Exchange::lookup:
        made_[call.getResult(0)] = split_lookup(builder_, call, split);
        break;
      case Exchange::softmax:
        made_[call.getResult(0)] = split_log_softmax(builder_, call, split);
        break;
      case Exchange::class_loss:
        made_[call.getResult(0)] = split_class_loss(builder_, call, split);
        break;
    }
  }

  mlir::Value summed(ir::OperatorCall call, std::optional<unsigned> addend) {
    const mlir::Location location = call.getLoc();
    if (!addend)
      return ir::build_collective(builder_, location, "all_reduce", builder_.clone(*call)->getResult(0));
    mlir::Value bias = call.getOperand(*addend);
    ir::OperatorCall term;
    if (operators::of(call).axes == operators::axes::convolution) {
      std::vector<Argument> arguments = call.arguments();
      arguments[*addend] = {};
      term = ir::build_call(builder_, location, call.getCallee(), arguments, call.getOperands().drop_back(),
                            call.getResultTypes());
      std::vector<Size> shape(ir::rank_of(call.getResult(0)) - 1, {.fixed = 1});
      shape[0] = ir::type_of(bias).shape[0];
      bias = ir::build_reshape(builder_, location, bias, shape);
    } else {
      term = ir::build_call(builder_, location, ir::rank_of(call.getResult(0)) == 2 ? "mm" : "bmm",
                            {ir::operand(0), ir::operand(1)}, call.getOperands().drop_front(),
                            call.getResultTypes());
    }
    return ir::build_binary(builder_, location, "add.Tensor",
                            ir::build_collective(builder_, location, "all_reduce", term.getResult(0)), bias);
  }

  /// Each change of a value is made once, before its first user.
  mlir::Value changed(mlir::Value value, llvm::StringRef kind, const Split& split, mlir::Operation* user) {
    mlir::Value& known =
        changes_[{value, builder_.getStringAttr(kind), ir::to_attribute(value.getContext(), split)}];
    if (!known) known = ir::build_collective(builder_, user->getLoc(), kind, value, split);
    return known;
  }

  mlir::Value as_made(mlir::Value value) const { return made_.lookup_or(value, value); }

  mlir::Value whole(mlir::Value value, mlir::Operation* user) {
    const Split split = held_.lookup(value);
    if (!split) return as_made(value);
    const mlir::OpBuilder::InsertionGuard guard(builder_);
    // Predictions come last, and a gather there would have its operand sent to the last chunk.
    if (mlir::isa<ir::PredictOp>(user)) builder_.setInsertionPointAfterValue(as_made(value));
    return changed(as_made(value), "all_gather", split, value.getDefiningOp());
  }

  mlir::Value part(mlir::Value value, const Split& split, mlir::Operation* user) {
    return held_.lookup(value) == split ? as_made(value) : changed(whole(value, user), "part", split, user);
  }

  /// Each rank finds only a term of the gradient of a whole operand.
  mlir::Value entered(mlir::Value value, mlir::Operation* user) {
    const bool has_gradient = origins_.has_parameters(value) && is_floating(ir::type_of(value).dtype);
    return has_gradient ? changed(whole(value, user), "enter", {}, user) : whole(value, user);
  }

  mlir::SymbolTable symbols_;
  mlir::OpBuilder builder_;
  const Placements& placements_;
  const Origins& origins_;
  llvm::DenseMap<mlir::Operation*, Exchange> exchanges_;
  // Both are by the values of the function as it was.
  llvm::DenseMap<mlir::Value, Split> held_;
  llvm::DenseMap<mlir::Value, mlir::Value> made_;
  llvm::DenseMap<std::tuple<mlir::Value, mlir::Attribute, mlir::Attribute>, mlir::Value> changes_;
};

}  // namespace

void rewrite(mlir::ModuleOp module, const Placements& placements, const Origins& origins) {
  Rewriter(module, placements, origins).run(ir::step_function(module).front());
}

}  // namespace baton::tensor
