#include "passes/selection/mask_selections.h"

#include "compiler/ir/custom_gradient.h"
#include "compiler/ir/dependence.h"
#include "compiler/ir/location.h"
#include "compiler/ir/structure.h"
#include "compiler/operators/table.h"
#include "passes/selection/reductions.h"
#include "runtime/base/error/user_error.h"

namespace baton {
namespace {

using namespace selection;

/// Stands in for what is not selected. Logarithms, roots and quotients of it are finite.
Argument filler() { return ir::integer(1); }

[[noreturn]] void refuse(mlir::Operation* op) {
  throw UserError(
      fmt::format(
          "{} needs the elements that a mask has selected side by side, and their number depends on the data",
          ir::describe(op)),
      "compute that on all elements, and select afterwards or multiply by the mask");
}

/// Whether the rows go only into a cross-entropy, whose ignored labels mask them well enough.
bool only_classified(mlir::Value value) {
  return llvm::all_of(value.getUses(), [](mlir::OpOperand& use) {
    mlir::Operation* user = use.getOwner();
    if (operators::has(user, operators::kNllLoss)) return use.getOperandNumber() == 0;
    return operators::has(user, operators::kConverts | operators::kLogSoftmax) &&
           only_classified(user->getResult(0));
  });
}

class Masker {
 public:
  explicit Masker(mlir::ModuleOp module) : differentiable_(ir::differentiable_values(module)) {
    for (ir::OperatorCall call : ir::step_function(module).getOps<ir::OperatorCall>()) {
      Traced& traced = traced_[call];
      traced.labels = operators::axis_labels(call);
      if (call.getNumOperands() > 0) traced.first = ir::shape_of(call.getOperand(0));
    }
  }

  void visit(mlir::Operation* op) {
    if (auto select = mlir::dyn_cast<ir::SelectOp>(op)) return visit_select(select);
    const auto is_selected = [&](mlir::Value value) { return !axes_.of(value).empty(); };
    for (const mlir::Value result : op->getResults()) {
      if (ir::is_tensor(result) && !axes_.widen(result, elements_before_selection(op))) refuse(op);
    }
    auto call = mlir::dyn_cast<ir::OperatorCall>(op);
    if (call) replace_counts(call);
    if (llvm::none_of(op->getOperands(), is_selected) && llvm::none_of(op->getResults(), is_selected)) return;
    if (mlir::isa<ir::PredictOp>(op)) return op->erase();
    if (mlir::isa<ir::RandomOp>(op)) return;
    if (!call) refuse(op);
    if (!follow_indices(call) && !select_directly(call) && !operators::has(call, operators::kReshapes) &&
        !ir::CustomGradient::of(call) && !ir::is_gradient_placeholder(call))
      visit_call(call);
  }

 private:
  /// As it was before any type changed.
  struct Traced {
    std::optional<operators::AxisLabels> labels;
    ir::Shape first;
  };

  /// What `nonzero` gave for one axis of the mask, or without `axis` for all.
  struct Indices {
    const Selection* selection = nullptr;
    std::optional<std::int64_t> axis;
    ir::Shape mask;
  };

  void visit_select(ir::SelectOp select) {
    ir::CallBuilder writer = ir::CallBuilder::before(select);
    const ir::Shape shape = ir::shape_of(select.getMask());
    const ir::Shape flat = {product_of(shape)};
    const mlir::Value mask = axes_.masked(writer, select.getMask(), ir::integer(0));
    const Selection& selection = axes_.add(ir::shape_of(select)[0].fixed,
                                           writer.reshape(writer.convert(mask, DType::boolean), flat), shape);
    Argument list{.kind = Argument::Kind::list};
    std::vector<mlir::Value> columns;
    for (const auto [axis, size] : llvm::enumerate(shape)) {
      ir::Shape along(shape.size(), kOne);
      along[axis] = size;
      list.list.push_back(ir::operand(static_cast<int>(axis)));
      columns.push_back(
          writer.reshape(writer.expand(writer.reshape(writer.count_to(size), along), shape), flat));
    }
    if (columns.empty()) refuse(select);
    mlir::Value all = ir::build_call(writer.builder, writer.location, "stack", {list, ir::integer(1)},
                                     columns, select.getType())
                          .getResult(0);
    axes_.widen(all, std::nullopt);
    indices_[all] = {&selection, shape.size() == 1 ? std::optional<std::int64_t>(0) : std::nullopt, shape};
    select.replaceAllUsesWith(all);
    select.erase();
  }

  std::optional<Size> elements_before_selection(mlir::Operation* op) const {
    for (const mlir::Value operand : op->getOperands()) {
      if (axes_.of(operand).size() != 1) continue;
      const Axis axis = axes_.of(operand).front();
      const bool keeps_order = operators::has(op, operators::kReshapes) ||
                               (op->getNumResults() > 0 && ir::rank_of(op->getResult(0)) == 1);
      if (keeps_order) return product_of(std::span(ir::shape_of(operand)).first(axis.number)) * axis.outer;
    }
    return std::nullopt;
  }

  /// A count in a shape becomes the mask's size, and one in arithmetic the sum of the mask.
  void replace_counts(ir::OperatorCall call) {
    std::vector<Argument> arguments = call.arguments();
    llvm::SmallVector<mlir::Value> operands;
    ir::CallBuilder writer = ir::CallBuilder::before(call);
    for (const auto [place, argument] : llvm::enumerate(arguments)) {
      for (Argument& item : argument.list) item.integer = axes_.with_all_elements(item.integer);
      if (axes_.counted_by(argument.integer) == nullptr) continue;
      if (call.getCallee() == "arange" || call.family() == "slice") {
        argument.integer = axes_.with_all_elements(argument.integer);
      } else if (call.family() == "full") {
        const TensorType& type = ir::type_of(call.getResult(0));
        return call.getResult(0).replaceAllUsesWith(
            writer.expand(writer.convert(axes_.count(writer, argument.integer), type.dtype), type.shape));
      } else if (operators::has(call, operators::kArithmetic) && place == 1 && call.getNumOperands() == 1 &&
                 call.argument("rounding_mode") == nullptr) {
        call->insertOperands(1, axes_.count(writer, argument.integer));
        mlir::cast<ir::AtenOp>(*call).setCallee(call.family().str() + ".Tensor");
        argument = ir::operand(1);
      } else {
        refuse(call);
      }
    }
    if (arguments != call.arguments())
      call.setPatternAttr(ir::ArgumentsAttr::get(call.getContext(), arguments));
  }

  /// Takes note of the columns of a `nonzero`, and of an `arange` over its count.
  bool follow_indices(ir::OperatorCall call) {
    if (call.getCallee() == "arange") return counters_.insert(call.getResult(0)).second;
    if (call.getNumOperands() != 1) return false;
    if (counters_.contains(call.getOperand(0)) && operators::has(call, operators::kReshapes))
      return counters_.insert(call.getResult(0)).second;
    const auto found = indices_.find(call.getOperand(0));
    if (found == indices_.end()) return false;
    Indices indices = found->second;
    const bool takes_columns = llvm::is_contained({"unbind", "select"}, call.family());
    if (!takes_columns && !(indices.axis && operators::has(call, operators::kReshapes))) return false;
    for (const mlir::OpResult result : call.getResults()) {
      if (axes_.of(result).empty()) return false;
      const auto rank = std::ssize(indices.mask);
      const Argument* index = call.argument("index");
      if (rank > 1 && takes_columns)
        indices.axis = index != nullptr ? (index->integer.fixed + rank) % rank : result.getResultNumber();
      indices_[result] = indices;
    }
    return true;
  }

  /// `x[mask]` becomes a reshape, and `x[mask] = y` a `where`.
  bool select_directly(ir::OperatorCall call) {
    const bool puts = call.family() == "index_put";
    if (!puts && call.family() != "index" && call.family() != "index_select") return false;
    const mlir::Value self = call.getOperand(0);
    const mlir::OperandRange given = call.getOperands().drop_front().drop_back(puts ? 1 : 0);
    const Indices first = indices_.lookup(given.front());
    std::int64_t start = 0;
    if (const Argument* list = call.argument("indices")) {
      start = std::ranges::find(list->list, Argument::Kind::value, &Argument::kind) - list->list.begin();
      if (list->list.size() != start + given.size()) return false;
    } else {
      start = operators::axes_in(call.argument("dim"), ir::rank_of(self))[0];
    }
    const auto is_next_column = [&](auto entry) {
      const Indices own = indices_.lookup(entry.value());
      return own.selection == first.selection && own.mask == first.mask && own.axis == entry.index() &&
             ir::rank_of(entry.value()) == 1 &&
             ir::shape_of(self)[start + entry.index()] == own.mask[entry.index()];
    };
    if (first.mask.size() != given.size() || !llvm::all_of(llvm::enumerate(given), is_next_column))
      return false;
    ir::Shape shape = ir::shape_of(self);
    shape.erase(shape.begin() + start + 1, shape.begin() + start + std::ssize(first.mask));
    shape[start] = first.selection->elements();
    ir::CallBuilder writer = ir::CallBuilder::before(call);
    const Axis axis{start, first.selection};
    const mlir::Value result = call.getResult(0);
    mlir::Value anew = writer.call("reshape", {self}, {ir::sizes(shape)}, {ir::type_of(self).dtype, shape});
    if (puts) {
      const mlir::Value values =
          axes_.masked(writer, writer.expand(call.getOperands().back(), shape), axis, ir::integer(0));
      const mlir::Value kept =
          call.argument("accumulate")->boolean
              ? anew
              : writer.call("where.self",
                            {writer.reshape(first.selection->chosen, column_at(start, shape)),
                             ir::build_full(writer.builder, writer.location, {ir::type_of(self).dtype, {}},
                                            ir::integer(0)),
                             anew},
                            {}, ir::type_of(anew));
      anew = writer.reshape(writer.each("add.Tensor", {kept, values}, {}, ir::type_of(self).dtype),
                            ir::shape_of(self));
    } else if (!differentiable_.contains(self) || !only_classified(result)) {
      anew = axes_.masked(writer, anew, axis, filler());
    }
    axes_.copy(result, anew);
    if (differentiable_.contains(result)) differentiable_.insert(anew);
    call.getResult(0).replaceAllUsesWith(anew);
    return true;
  }

  static ir::Shape column_at(std::int64_t axis, const ir::Shape& shape) {
    ir::Shape column(shape.size(), kOne);
    column[axis] = shape[axis];
    return column;
  }

  /// The selected axes of each operand along which the call mixes elements.
  std::vector<std::vector<Axis>> mixed_axes(ir::OperatorCall call) {
    const std::optional<operators::AxisLabels>& labels = traced_[call].labels;
    std::vector<std::vector<Axis>> mixed;
    for (const auto [number, operand] : llvm::enumerate(call.getOperands())) {
      std::vector<Axis>& own = mixed.emplace_back(axes_.of(operand));
      std::erase_if(own, [&](const Axis& axis) {
        const int label = labels ? labels->operands[number][axis.number] : operators::kMixed;
        return label != operators::kMixed && llvm::is_contained(labels->results[0], label);
      });
    }
    return mixed;
  }

  /// As in `scores[arange(count), labels]`, where the counter goes through the same selection.
  bool is_counted_through(ir::OperatorCall call, const Axis& axis) {
    const Argument* list = call.argument("indices");
    const bool classifies = operators::has(call, operators::kNllLoss) && axis.number == 1;
    if (!classifies && (call.family() != "index" || axis.number >= std::ssize(list->list) ||
                        list->list[axis.number].kind != Argument::Kind::value))
      return false;
    const mlir::Value index = call.getOperand(classifies ? 1 : list->list[axis.number].value);
    return counters_.contains(index) && axes_.of(index).front().selection == axis.selection;
  }

  void visit_call(ir::OperatorCall call) {
    std::vector<std::vector<Axis>> mixed = mixed_axes(call);
    const auto counters =
        llvm::count_if(call.getOperands(), [&](mlir::Value each) { return counters_.contains(each); });
    if (counters > 0 && std::cmp_not_equal(counters, std::erase_if(mixed[0], [&](const Axis& axis) {
                                             return is_counted_through(call, axis);
                                           })))
      refuse(call);
    ir::CallBuilder writer = ir::CallBuilder::before(call);
    if (operators::has(call, operators::kNllLoss)) {
      if (llvm::any_of(mixed[0], [](const Axis& axis) { return axis.number == 1; })) refuse(call);
      return call.setOperand(1, axes_.masked(writer, call.getOperand(1), *call.argument("ignore_index")));
    }
    guard(call);
    if (std::ranges::all_of(mixed, &std::vector<Axis>::empty)) return;
    std::vector<Size> reduced;
    const ir::Shape& shape = traced_[call].first;
    for (const std::int64_t axis : operators::axes_in(call.argument("dim"), std::ssize(shape)))
      reduced.push_back(shape[axis]);
    if (!leave_out_others(call, mixed, product_of(reduced), axes_)) refuse(call);
  }

  /// What is not selected must be no bad index, and must add zeros to a gradient that all rows share.
  void guard(ir::OperatorCall call) {
    const bool shares = llvm::any_of(call.getOperands(), [&](mlir::Value each) {
      return differentiable_.contains(each) && axes_.of(each).size() < axes_.of(call.getResult(0)).size();
    });
    const auto rule = operators::of(call).axes;
    const bool indexes = rule == operators::axes::indexing || operators::has(call, operators::kNoBroadcast);
    ir::CallBuilder writer = ir::CallBuilder::before(call);
    for (mlir::OpOperand& use : call->getOpOperands()) {
      const bool is_index = !is_floating(ir::type_of(use.get()).dtype);
      if (is_index ? indexes && !counters_.contains(use.get())
                   : shares || rule == operators::axes::elementwise_loss)
        use.set(axes_.masked(writer, use.get(), is_index ? ir::integer(0) : filler()));
    }
    mlir::Value result = call.getResult(0);
    if (!shares || only_classified(result)) return;
    const auto users = llvm::to_vector(llvm::make_pointer_range(result.getUses()));
    writer.builder.setInsertionPointAfter(call);
    const mlir::Value guarded = axes_.masked(writer, result, filler());
    differentiable_.insert(guarded);
    for (mlir::OpOperand* use : users) use->set(guarded);
  }

  llvm::DenseSet<mlir::Value> differentiable_;
  llvm::DenseMap<mlir::Operation*, Traced> traced_;
  SelectedAxes axes_;
  llvm::DenseMap<mlir::Value, Indices> indices_;
  llvm::DenseSet<mlir::Value> counters_;
};

}  // namespace

void mask_selections(mlir::ModuleOp module) {
  mlir::Block& step = ir::step_function(module).front();
  if (step.getOps<ir::SelectOp>().empty()) return;
  ir::erase_dead_code(step);
  Masker masker(module);
  for (mlir::Operation* op : llvm::to_vector(llvm::make_pointer_range(step))) masker.visit(op);
  ir::erase_dead_code(step);
}

}  // namespace baton
