#include "passes/experts/sorted_layer.h"

#include <mlir/IR/IRMapping.h>

#include "compiler/ir/arguments.h"
#include "compiler/ir/build.h"
#include "compiler/ir/constants.h"
#include "compiler/ir/mixtures.h"
#include "compiler/ir/structure.h"
#include "compiler/operators/table.h"
#include "passes/experts/count_choices.h"
#include "passes/experts/routed_tokens.h"
#include "passes/sharding/rules.h"

namespace baton::experts {
namespace {

using ir::Shape;
using ir::shape_of;

bool is_number(const Argument* argument, std::int64_t number) {
  return argument != nullptr &&
         (*argument == ir::integer(number) || *argument == ir::real(static_cast<double>(number)));
}

mlir::Value without_casts(mlir::Value value) {
  while (ir::made_by(value, "_to_copy") || ir::made_by(value, "detach"))
    value = value.getDefiningOp()->getOperand(0);
  return value;
}

/// The indices by which a call picks along its operand's first axis; null for any other call.
mlir::Value picking_indices(ir::OperatorCall call) {
  const bool picks = (call.family() == "index" && call.argument("indices")->list.size() == 1) ||
                     (call.family() == "index_select" && is_number(call.argument("dim"), 0));
  return picks && call.getNumOperands() == 2 && ir::rank_of(call.getOperand(1)) == 1 ? call.getOperand(1)
                                                                                     : nullptr;
}

bool is_ascending_sort(ir::OperatorCall call) {
  return call.family() == "sort" && ir::rank_of(call.getOperand(0)) == 1 &&
         !call.argument("descending")->boolean;
}

/// What a value has to do with the sort.
enum class Role : std::uint8_t {
  none,
  /// For each place in the sorted order: its choice, that choice's token, its expert, and whether that is
  /// past the last.
  choice,
  token,
  expert,
  stray,
  /// For each choice, its place.
  place,
};

/// Follows the sorted order through the operations after the sort, and builds each again for the routed
/// tokens.
class SortedLayer {
 public:
  explicit SortedLayer(ir::OperatorCall sort)
      : sort_(sort), builder_(sort), choices_(shape_of(sort.getOperand(0))[0]) {
    roles_[sort.getResult(0)] = Role::expert;
    roles_[sort.getResult(1)] = Role::choice;
    for (mlir::Operation* user : sort.getResult(1).getUsers()) {
      if (const std::int64_t divisor = divisor_of(user); divisor > 0) per_token_ = divisor;
    }
  }

  void raise() {
    const std::optional<std::int64_t> experts = count_experts();
    const std::optional<Size> tokens = divided(choices_, {.fixed = per_token_});
    if (!experts || !tokens) return;
    experts_ = *experts;
    build_route(*tokens);
    for (mlir::Operation* op = sort_->getNextNode(); op != nullptr; op = op->getNextNode()) {
      builder_.setInsertionPoint(op);
      auto call = mlir::dyn_cast<ir::OperatorCall>(op);
      const bool is_hosted =
          llvm::any_of(op->getOperands(), [&](mlir::Value each) { return hosted_.contains(each); });
      if (is_hosted ? !call || !follow_routed_tokens(call) : call && !follow_indices(call)) return;
      if (returned_ && !is_used_after(op)) return exit_.replaceAllUsesWith(returned_);
    }
  }

 private:
  Role role_of(mlir::Value value) const { return value ? roles_.lookup(value) : Role::none; }

  /// 0 unless `op` divides by a number and rounds down.
  static std::int64_t divisor_of(mlir::Operation* op) {
    auto call = mlir::dyn_cast<ir::OperatorCall>(op);
    if (!call || (call.family() != "floor_divide" && call.family() != "div") ||
        is_floating(ir::type_of(call.getResult(0)).dtype))
      return 0;
    if (call.getNumOperands() == 1)
      return ir::is_fixed(call.arguments()[1]) ? call.arguments()[1].integer.fixed : 0;
    // TorchScript's tracer makes a tensor of each size.
    const mlir::Value divisor = call.getOperand(1);
    if (ir::rank_of(divisor) > 0) return 0;
    if (auto constant = divisor.getDefiningOp<ir::ConstantOp>())
      return ir::contents_of(constant).item<std::int64_t>();
    ir::OperatorCall full = ir::made_by(divisor, "full");
    return full && ir::is_fixed(*full.argument("fill_value")) ? full.argument("fill_value")->integer.fixed
                                                              : 0;
  }

  /// From the first grouped matmul of tokens in this order.
  std::optional<std::int64_t> count_experts() {
    for (mlir::Operation* op = sort_->getNextNode(); op != nullptr; op = op->getNextNode()) {
      auto call = mlir::dyn_cast<ir::OperatorCall>(op);
      if (!call || !is_grouped_mm(call)) continue;
      const std::int64_t experts = shape_of(call.getOperand(1))[0].fixed;
      return ends_groups(call.operand("offs"), experts) ? std::optional(experts) : std::nullopt;
    }
    return std::nullopt;
  }

  /// Whether `ends` adds up how often each expert is chosen.
  bool ends_groups(mlir::Value ends, std::int64_t experts) {
    ir::OperatorCall sums = ir::made_by(without_casts(ends), "cumsum");
    if (!sums || shape_of(ends) != Shape{{.fixed = experts}}) return false;
    const mlir::Value counts = without_casts(sums.getOperand(0));
    mlir::Value counted = counted_indices(counts);
    if (ir::OperatorCall bins = ir::made_by(counts, "histc");
        bins && is_number(bins.argument("min"), 0) &&
        (is_number(bins.argument("max"), experts - 1) || is_number(bins.argument("max"), experts)))
      counted = bins.getOperand(0);
    if (!counted) return false;
    counted = without_casts(counted);
    if (auto pick = counted.getDefiningOp<ir::OperatorCall>();
        pick && picking_indices(pick) == sort_.getResult(1))
      counted = pick.getOperand(0);
    return counted == sort_.getResult(0) || without_casts(counted) == without_casts(sort_.getOperand(0));
  }

  void build_route(Size tokens) {
    const auto integers = [&](Shape shape) {
      return ir::ValueType::get(builder_.getContext(), TensorType{DType::i64, std::move(shape)});
    };
    const Shape by_token = {tokens, {.fixed = per_token_}};
    routed_ = provisional_routed_tokens(choices_, sort_->getParentOfType<mlir::ModuleOp>());
    const std::array<mlir::Type, 4> types = {integers(by_token), integers({routed_}),
                                             integers({{.fixed = 2}, {.fixed = experts_}}),
                                             integers({{.fixed = experts_}})};
    route_ = ir::CallArguments({reshape(sort_.getOperand(0), by_token, sort_)}, {ir::integer(experts_)})
                 .build(builder_, sort_.getLoc(), ir::RouteOp::kCallee, types);
  }

  /// From what earlier reshapes began with, since a flat list of choices hides the tokens.
  mlir::Value reshape(mlir::Value value, const Shape& shape, ir::OperatorCall at) {
    while (ir::made_by(value, "reshape") && shape_of(value) != shape)
      value = value.getDefiningOp()->getOperand(0);
    return ir::build_reshape(builder_, at.getLoc(), value, shape);
  }

  mlir::Type for_routed_tokens(mlir::Value sorted) {
    TensorType type = ir::type_of(sorted);
    type.shape.at(0) = routed_;
    return ir::ValueType::get(builder_.getContext(), type);
  }

  void host(ir::OperatorCall call, mlir::Value value) {
    Shape shape = shape_of(call.getResult(0));
    shape[0] = routed_;
    hosted_.map(call.getResult(0), ir::build_reshape(builder_, call.getLoc(), value, shape));
    sorted_.push_back(call.getResult(0));
  }

  bool is_used_after(mlir::Operation* op) const {
    return llvm::any_of(sorted_, [&](mlir::Value value) {
      return llvm::any_of(value.getUsers(), [&](mlir::Operation* user) { return op->isBeforeInBlock(user); });
    });
  }

  bool follow_indices(ir::OperatorCall call) {
    if (call.getNumOperands() == 0) return true;
    const Role first = role_of(call.getOperand(0));
    const mlir::Value result = call.getResult(0);
    const Role indices = role_of(picking_indices(call));
    if (indices == Role::choice && without_casts(call.getOperand(0)) == without_casts(sort_.getOperand(0))) {
      roles_[result] = Role::expert;
    } else if (indices == Role::choice || indices == Role::token) {
      return dispatch(call, indices);
    } else if (indices == Role::expert && shape_of(call.getOperand(0))[0] == Size{.fixed = experts_}) {
      const Size width = product_of(std::span(shape_of(result)).subspan(1));
      const mlir::Value table = reshape(call.getOperand(0), {{.fixed = experts_}, width}, call);
      const mlir::Type type =
          ir::ValueType::get(call.getContext(), TensorType{ir::type_of(table).dtype, {routed_, width}});
      host(call, ir::CallArguments({table, route_.getResult(3)}, {})
                     .build(builder_, call.getLoc(), ir::ExpertRowsOp::kCallee, type)
                     .getResult(0));
    } else if (first == Role::choice && divisor_of(call) == per_token_) {
      roles_[result] = Role::token;
    } else if (first == Role::choice && is_ascending_sort(call)) {
      roles_[call.getResult(1)] = Role::place;
    } else if (inverts_choices(call)) {
      roles_[result] = Role::place;
    } else if (first == Role::expert && call.getCallee() == "ge.Scalar" &&
               is_number(call.argument("other"), experts_)) {
      roles_[result] = Role::stray;
    } else if ((first == Role::stray && call.family() == "reshape" && shape_of(result)[0] == choices_) ||
               (first == Role::expert && keeps_experts(call))) {
      roles_[result] = first;
    }
    return true;
  }

  bool keeps_experts(ir::OperatorCall call) const {
    return call.getCallee() == "clamp" && is_number(call.argument("max"), experts_ - 1) &&
           (*call.argument("min") == Argument() || is_number(call.argument("min"), 0));
  }

  /// `places[choices] = arange(len(choices))`
  bool inverts_choices(ir::OperatorCall call) const {
    if (call.family() != "index_put" || call.getNumOperands() != 3 || call.argument("accumulate")->boolean ||
        role_of(call.getOperand(1)) != Role::choice || shape_of(call.getResult(0)) != Shape{choices_})
      return false;
    return shape_of(call.getOperand(2)) == Shape{choices_} && operators::counts_from_zero(call.getOperand(2));
  }

  bool dispatch(ir::OperatorCall pick, Role indices) {
    const mlir::Value source = pick.getOperand(0);
    Shape shape = shape_of(route_.getResult(0));
    if (indices == Role::token) shape.pop_back();
    if (shape_of(source)[0] != product_of(shape)) return false;
    shape.push_back(product_of(std::span(shape_of(source)).subspan(1)));
    host(pick, ir::build_dispatch(builder_, pick.getLoc(), reshape(source, shape, pick), route_));
    return true;
  }

  bool follow_routed_tokens(ir::OperatorCall call) {
    const mlir::Value first = hosted_.lookupOrNull(call.getOperand(0));
    if (first && role_of(picking_indices(call)) == Role::place) return combine(call, first);
    if (call.family() == "index_add" && role_of(call.getOperand(1)) == Role::token) return combine_into(call);
    if (first && call.getCallee() == "masked_fill.Scalar" && role_of(call.operand("mask")) == Role::stray) {
      // No routed token is a stray, and strays get zeros back.
      host(call, first);
      zeroed_.insert(call.getResult(0));
      return is_number(call.argument("value"), 0);
    }
    if (is_grouped_mm(call)) {
      if (!first || !ends_groups(call.operand("offs"), experts_) || hosted_.contains(call.getOperand(1)))
        return false;
      host(call,
           ir::CallArguments({first, call.getOperand(1), route_.getResult(3)}, {})
               .build(builder_, call.getLoc(), ir::ExpertMmOp::kCallee, for_routed_tokens(call.getResult(0)))
               .getResult(0));
      return true;
    }
    if (!works_token_by_token(call)) return false;
    auto clone = mlir::cast<ir::OperatorCall>(builder_.clone(*call, hosted_));
    for (mlir::Value result : clone.getResults()) result.setType(for_routed_tokens(result));
    operators::restate_shape(clone);
    llvm::append_range(sorted_, call.getResults());
    if (llvm::is_contained({"mul", "reshape", "_to_copy"}, call.family()) && takes_zeroed(call))
      zeroed_.insert(call.getResult(0));
    return true;
  }

  bool works_token_by_token(ir::OperatorCall call) const {
    const auto is_sorted = [&](mlir::Value value) {
      return ir::is_tensor(value) && ir::rank_of(value) > 0 && shape_of(value)[0] == choices_;
    };
    if (!llvm::all_of(call.getResults(), is_sorted)) return false;
    if (call.family() == "reshape") return true;
    if (operators::of(call).has(operators::kNamesSizes) || call.family().contains("batch_norm") ||
        (call.family() != "expand" && !std::ranges::all_of(call.arguments(), ir::is_fixed)))
      return false;
    const auto sorted = sharding::Placement::along(0, choices_);
    const std::optional<sharding::Flow> flow = sharding::follow(call, call.getResult(0), sorted);
    return flow && llvm::all_of(llvm::zip(call.getOperands(), flow->operands), [&](const auto& pair) {
             const auto& [operand, placement] = pair;
             return hosted_.contains(operand) ? placement == sorted
                                              : placement.is_replicated() && ir::type_of(operand).is_fixed();
           });
  }

  mlir::Value by_choice(ir::OperatorCall at, mlir::Value routed) {
    const Shape flat = {routed_, product_of(std::span(shape_of(routed)).subspan(1))};
    return ir::build_combine(builder_, at.getLoc(), ir::build_reshape(builder_, at.getLoc(), routed, flat),
                             route_, /*sums=*/false);
  }

  bool takes_zeroed(ir::OperatorCall call) const {
    return llvm::any_of(call.getOperands(), [&](mlir::Value each) { return zeroed_.contains(each); });
  }

  /// Places among as many scores as there are experts cannot. A GPU then needs no count of the routed tokens.
  bool may_stray() const {
    mlir::Value choices = sort_->getOperand(0);
    while (ir::made_by(choices, "reshape")) choices = choices.getDefiningOp()->getOperand(0);
    ir::OperatorCall best = ir::made_by(choices, "topk");
    if (!best || choices != best.getResult(1)) return true;
    const Shape& scores = shape_of(best.getOperand(0));
    const std::int64_t axis = best.argument("dim")->integer.fixed;
    return scores[axis < 0 ? axis + scores.size() : axis] != Size{.fixed = experts_};
  }

  bool leave_by(ir::OperatorCall call, mlir::Value value) {
    route_.set_argument("drops_strays", ir::flag(takes_zeroed(call) && may_stray()));
    exit_ = call.getResult(0);
    return !std::exchange(returned_, value);
  }

  bool combine(ir::OperatorCall pick, mlir::Value routed) {
    return leave_by(pick, ir::build_reshape(builder_, pick.getLoc(), by_choice(pick, routed),
                                            shape_of(pick.getResult(0))));
  }

  /// `base.index_add(0, tokens, routed)`
  bool combine_into(ir::OperatorCall call) {
    const mlir::Value base = call.getOperand(0);
    const mlir::Value routed = hosted_.lookupOrNull(call.getOperand(2));
    if (!routed || hosted_.contains(base) || ir::rank_of(base) != 2 ||
        shape_of(base)[0] != shape_of(route_.getResult(0))[0] || !is_number(call.argument("dim"), 0) ||
        !is_number(call.argument("alpha"), 1))
      return false;
    const mlir::Value sums = ir::CallArguments({by_choice(call, routed)}, {ir::sizes({kOne})})
                                 .build(builder_, call.getLoc(), "sum.dim_IntList", base.getType())
                                 .getResult(0);
    return leave_by(call, ir::build_binary(builder_, call.getLoc(), "add.Tensor", base, sums));
  }

  ir::OperatorCall sort_;
  mlir::OpBuilder builder_;
  /// Of all tokens together.
  Size choices_;
  std::int64_t per_token_ = 1;
  std::int64_t experts_ = 0;
  Size routed_;
  ir::OperatorCall route_;
  llvm::DenseMap<mlir::Value, Role> roles_;
  /// The values in the sorted order, and what stands for each.
  std::vector<mlir::Value> sorted_;
  mlir::IRMapping hosted_;
  /// Those that are zero for strays.
  llvm::DenseSet<mlir::Value> zeroed_;
  /// The value that is back in the tokens' order, and what stands for it.
  mlir::Value exit_;
  mlir::Value returned_;
};

}  // namespace

bool is_grouped_mm(ir::OperatorCall call) {
  return (call.family() == "_grouped_mm" || mlir::isa<ir::GroupedMmOp>(call)) && call.getNumOperands() == 3 &&
         call.operand("offs") && ir::rank_of(call.getOperand(0)) == 2 && ir::rank_of(call.getOperand(1)) == 3;
}

void raise_sorted_layer(ir::OperatorCall sort) {
  if (is_ascending_sort(sort) && !is_floating(ir::type_of(sort.getOperand(0)).dtype))
    SortedLayer(sort).raise();
}

}  // namespace baton::experts
