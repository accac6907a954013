#include "passes/tokens/packing.h"

#include <numeric>

#include "compiler/ir/mesh.h"
#include "compiler/ir/structure.h"
#include "compiler/operators/table.h"
#include "passes/tokens/sequence_parts.h"

namespace baton::tokens {
namespace {

using Order = std::vector<std::int64_t>;

/// Applies `change` to `value` with one first axis for its samples and tokens, and gives the result the shape
/// `wanted`.
mlir::Value by_token(ir::CallBuilder& writer, mlir::Value value, const Grid& grid, const ir::Shape& wanted,
                     const auto& change) {
  const Order order = grid.tokens_first(ir::rank_of(value));
  const mlir::Value ordered = writer.permute(value, order);
  ir::Shape flat = ir::shape_of(ordered);
  if (!grid.is_flat()) {
    flat[1] = flat[0] * flat[1];
    flat.erase(flat.begin());
  }
  if (grid.inner != kOne) {
    flat[0] = divided(flat[0], grid.inner).value();
    flat.insert(flat.begin() + 1, grid.inner);
  }
  ir::Shape shape;
  Order back(order.size());
  for (const auto [place, axis] : llvm::enumerate(order)) {
    shape.push_back(wanted[axis]);
    back[axis] = static_cast<std::int64_t>(place);
  }
  return writer.permute(writer.reshape(change(writer.reshape(ordered, flat)), shape), back);
}

class Packer {
 public:
  explicit Packer(TokenFinder& finder) : finder_(finder) {}

  /// The values that need all sequence chunks, each with the first operation that needs it.
  llvm::MapVector<mlir::Value, mlir::Operation*> incomplete;

  void keep_whole(mlir::Operation* op) {
    user_ = op;
    ir::CallBuilder writer = ir::CallBuilder::before(op);
    for (mlir::OpOperand& use : op->getOpOperands()) use.set(whole(writer, use.get()));
  }

  void pack(mlir::Operation* op, const Packed& plan) {
    user_ = op;
    ir::CallBuilder writer = ir::CallBuilder::before(op);
    if (plan.other) return replace(op, plan, writer);
    // Each part of the sequences runs a scan from their start.
    const LiveSet set = plan.is_scan ? joined(plan.set) : plan.set;
    for (const auto& [use, share] : llvm::zip(op->getOpOperands(), plan.passage.operands))
      use.set(provide(writer, use.get(), share, set, ir::rank_of(op->getResult(0))));
    for (auto [result, grid] : llvm::zip(op->getResults(), plan.passage.results)) {
      if (!grid && finder_.deals() && operators::has(op, operators::kNllLoss)) sum_over_parts(result);
      if (!grid) continue;
      forms_[result] = {*grid, set, ir::type_of(result)};
      result.setType(
          ir::ValueType::get(op->getContext(), grid->packed(ir::type_of(result), finder_.count_of(set))));
    }
    operators::restate_shape(op);
  }

 private:
  struct Form {
    Grid grid;
    LiveSet set;
    TensorType whole;
  };

  LiveSet joined(const LiveSet& set) { return finder_.deals() ? finder_.joined(set) : set; }

  void sum_over_parts(mlir::Value term) {
    if (term.use_empty()) return;
    mlir::OpBuilder builder(term.getContext());
    builder.setInsertionPointAfterValue(term);
    const mlir::Value sum =
        ir::build_over_context(builder, term.getLoc(), "all_reduce", term, term.getType(), ++collectives_);
    term.replaceAllUsesExcept(sum, sum.getDefiningOp());
    incomplete.try_emplace(sum, user_);
  }

  /// The backward pass gathers it again, so that a part keeps only its own tokens.
  mlir::Value gather(ir::CallBuilder& writer, mlir::Value value, const Grid& grid, const LiveSet& set) {
    const mlir::Value own = at_set(writer, value, grid, finder_.behind(set));
    const auto type =
        ir::ValueType::get(own.getContext(), grid.packed(ir::type_of(own), finder_.count_of(set)));
    const mlir::Value all =
        ir::build_over_context(writer.builder, writer.location, "all_gather", own, type, ++collectives_);
    all.getDefiningOp()->setAttr(ir::kRematerialized, writer.builder.getUnitAttr());
    return all;
  }

  /// For attention, and for a slice that is left with nothing to do.
  void replace(mlir::Operation* op, const Packed& plan, ir::CallBuilder& writer) {
    const std::vector<Share>& shares = plan.passage.operands;
    const LiveSet& other = plan.other.value();
    mlir::Value result;
    if (std::optional<Attention> attention = plan.attention) {
      attention->query = at_set(writer, op->getOperand(0), shares[0].grid, plan.set);
      if (ir::sequence_chunks_of(op) > 1 &&
          (attention->mask_spec.ahead > 0 || attention->queries != attention->keys))
        refuse_sequence_parts(op, "may attend to later tokens");
      attention->key = at_set(writer, op->getOperand(1), shares[1].grid, joined(other));
      attention->value = at_set(writer, op->getOperand(2), shares[1].grid, joined(other));
      if (attention->mask) attention->mask = whole(writer, op->getOperand(3));
      result = attention->build(writer, places(writer, plan.set), places(writer, joined(other)));
    } else {
      // A value of its own, since it stands for other tokens than its operand.
      const mlir::Value operand = at_set(writer, op->getOperand(0), shares[0].grid, other);
      result = writer.call("reshape", {operand}, {ir::sizes(ir::shape_of(operand))}, ir::type_of(operand));
    }
    forms_[result] = {plan.passage.results[0].value(), plan.set, ir::type_of(op->getResult(0))};
    op->getResult(0).replaceAllUsesWith(result);
  }

  mlir::Value places(ir::CallBuilder& writer, const LiveSet& set) {
    mlir::Value& known = places_[set];
    if (!known) known = finder_.build_places(set, writer);
    return known;
  }

  mlir::Value whole(ir::CallBuilder& writer, mlir::Value value) {
    if (!forms_.contains(value)) return value;
    if (wholes_.contains(value)) return wholes_[value];
    Form form = forms_.at(value);
    form.set = joined(finder_.behind(form.set));
    const mlir::Value all = by_token(
        writer, at_set(writer, value, form.grid, form.set), form.grid, form.whole.shape,
        [&](mlir::Value tokens) {
          TensorType type = ir::type_of(tokens);
          type.shape[0] = form.grid.tokens();
          const mlir::Value zeros = ir::build_full(writer.builder, writer.location, type, ir::integer(0));
          return ir::build_call(writer.builder, writer.location, "index_copy",
                                {ir::operand(0), ir::integer(0), ir::operand(1), ir::operand(2)},
                                {zeros, places(writer, form.set), tokens}, zeros.getType())
              .getResult(0);
        });
    incomplete.try_emplace(all, user_);
    return wholes_[value] = all;
  }

  mlir::Value at_set(ir::CallBuilder& writer, mlir::Value value, const Grid& grid, const LiveSet& set) {
    const auto form = forms_.find(value);
    // A loss leaves out its ignored tokens whatever its users need.
    const bool is_distinct = form != forms_.end() && finder_.is_distinct(form->second.set);
    const bool has_all = form != forms_.end() && form->second.grid == grid &&
                         (is_distinct || finder_.deals()
                              ? std::ranges::includes(finder_.behind(form->second.set), finder_.behind(set))
                              : std::ranges::includes(form->second.set, set));
    if (has_all && form->second.set == set) return value;
    mlir::Value& known = parts_[{value.getAsOpaquePointer(), grid, set}];
    if (known) return known;
    if (has_all && finder_.is_joined(set)) return known = gather(writer, value, grid, set);
    mlir::Value indices = places(writer, set);
    if (has_all && is_distinct) {
      indices = writer.pick(finder_.build_first_copies(form->second.set, writer), 0, indices);
    } else if (has_all) {
      indices = writer.call("searchsorted.Tensor", {places(writer, form->second.set), indices}, {},
                            ir::type_of(indices));
    } else {
      value = whole(writer, value);
    }
    return known = by_token(writer, value, grid, grid.packed(ir::type_of(value), finder_.count_of(set)).shape,
                            [&](mlir::Value tokens) { return writer.pick(tokens, 0, indices); });
  }

  mlir::Value provide(ir::CallBuilder& writer, mlir::Value value, const Share& share, const LiveSet& set,
                      std::int64_t rank) {
    if (share.kind == Share::Kind::own) return at_set(writer, value, share.grid, set);
    value = whole(writer, value);
    if (share.kind == Share::Kind::whole) return value;
    mlir::Value& known = broadcasts_[{value.getAsOpaquePointer(), share.grid, set, rank}];
    if (known) return known;
    const auto& [sample_axis, token_axis, length, sequences, inner] = share.grid;
    ir::Shape shape = ir::shape_of(value);
    shape.insert(shape.begin(), rank - ir::rank_of(value), kOne);
    value = writer.reshape(value, shape);
    if (share.kind == Share::Kind::by_token) {
      return known = writer.pick(
                 value, token_axis,
                 writer.each("remainder.Scalar", {places(writer, set)}, {ir::integer(length)}, DType::i64));
    }
    Order swapped(rank);
    std::iota(swapped.begin(), swapped.end(), 0);
    std::swap(swapped[sample_axis], swapped[token_axis]);
    return known = writer.permute(writer.pick(value, sample_axis, writer.divide(places(writer, set), length)),
                                  swapped);
  }

  TokenFinder& finder_;
  /// The operation at hand.
  mlir::Operation* user_ = nullptr;
  int collectives_ = 0;
  /// Of the values that hold only a live set.
  llvm::DenseMap<mlir::Value, Form> forms_;
  std::map<LiveSet, mlir::Value> places_;
  llvm::DenseMap<mlir::Value, mlir::Value> wholes_;
  std::map<std::tuple<void*, Grid, LiveSet>, mlir::Value> parts_;
  std::map<std::tuple<void*, Grid, LiveSet, std::int64_t>, mlir::Value> broadcasts_;
};

}  // namespace

void pack(mlir::Block& step, const Liveness& liveness, TokenFinder& finder) {
  Packer packer(finder);
  for (mlir::Operation* op : llvm::to_vector(llvm::make_pointer_range(step))) {
    const auto* plan = liveness.packed.find(op);
    plan != liveness.packed.end() ? packer.pack(op, plan->second) : packer.keep_whole(op);
  }
  if (!finder.deals()) return;
  count_loss_once(step.getParentOp()->getParentOfType<mlir::ModuleOp>(), packer.incomplete);
}

}  // namespace baton::tokens
