#include "passes/tokens/prefixes.h"

#include "compiler/ir/mixtures.h"
#include "runtime/engine/kernels/prefixes.h"

namespace baton::tokens {
namespace {

/// An array of the data that tokens must agree in.
struct Key {
  mlir::Value value;
  Grid grid;

  bool operator==(const Key&) const = default;
};

/// Nothing for a value that equal prefixes may differ in, as under dropout.
using Keys = std::optional<std::vector<Key>>;

void merge(Keys& into, const Keys& other) {
  if (!other) into.reset();
  for (const Key& key : into ? *other : std::vector<Key>()) {
    if (!llvm::is_contained(*into, key)) into->push_back(key);
  }
}

/// Its state would have to be copied wherever sequences part.
bool is_scan(mlir::Operation* op) {
  auto call = mlir::dyn_cast<ir::OperatorCall>(op);
  return call && passage_through_scan(call);
}

/// Finds what of the data each packed operation depends on, through operations that look at no later token.
class Dependence {
 public:
  Dependence(mlir::Block& step, const Liveness& liveness, TokenFinder& finder)
      : liveness_(liveness), finder_(finder) {
    for (const ir::Mixture& mixture : ir::mixtures_in(step)) {
      std::vector<mlir::Operation*> ops = {mixture.route, mixture.combine};
      llvm::append_range(ops, mixture.dispatches);
      llvm::append_range(ops, mixture.hosted);
      for (mlir::Operation* op : ops) mixtures_[op] = ops;
    }
  }

  Keys of(mlir::Operation* op) {
    if (const auto known = known_.find(op); known != known_.end()) return known->second;
    Keys keys = std::vector<Key>();
    // The operations of a layer of experts must all have the same tokens.
    const std::vector<mlir::Operation*> together = mixtures_.lookup_or(op, std::vector{op});
    for (mlir::Operation* each : together) merge(keys, of_operands(each, together));
    for (mlir::Operation* each : together) known_[each] = keys;
    return keys;
  }

 private:
  Keys of_operands(mlir::Operation* op, llvm::ArrayRef<mlir::Operation*> together) {
    const auto* plan = liveness_.packed.find(op);
    if (plan == liveness_.packed.end() || is_scan(op)) return std::nullopt;
    if (const std::optional<Attention>& attention = plan->second.attention)
      return of_attention(*attention, plan->second.passage.results[0].value());
    // A loss's sum has no tokens, and a slice has other ones than its operand.
    if (plan->second.other || (together.size() == 1 && !plan->second.passage.results[0])) return std::nullopt;
    return through(op, plan->second.passage, together);
  }

  Keys through(mlir::Operation* op, const Passage& passage, llvm::ArrayRef<mlir::Operation*> together) {
    Keys keys = std::vector<Key>();
    for (const auto& [operand, share] : llvm::zip(op->getOperands(), passage.operands)) {
      if (llvm::is_contained(together, operand.getDefiningOp())) continue;
      if (share.kind == Share::Kind::own) {
        merge(keys, of_value(operand, share.grid));
      } else if (ir::type_of(operand).has_samples()) {
        return std::nullopt;
      }
    }
    return keys;
  }

  Keys of_attention(const Attention& attention, const Grid& grid) {
    const MaskSpec& mask = attention.mask_spec;
    if (attention.mask || attention.keep || mask.ahead > 0 || attention.queries != attention.keys)
      return std::nullopt;
    Keys keys = std::vector<Key>();
    for (const mlir::Value each : {attention.query, attention.key, attention.value})
      merge(keys, of_value(each, grid));
    for (const mlir::Value each : {mask.visible, mask.query_groups, mask.key_groups}) {
      if (each) merge(keys, of_value(each, {0, 1, grid.length, grid.sequences}));
    }
    return keys;
  }

  Keys of_value(mlir::Value value, const Grid& grid) {
    if (finder_.can_see(value)) return std::vector<Key>{{value, grid}};
    mlir::Operation* op = value.getDefiningOp();
    if (op == nullptr) return std::nullopt;
    if (auto own = mlir::dyn_cast<ir::OwnIndicesOp>(op)) return of_value(own.getIndices(), grid);
    if (liveness_.packed.contains(op)) return of(op);
    if (const auto known = known_.find(op); known != known_.end()) return known->second;
    const std::optional<Passage> passage = passage_through(mlir::cast<mlir::OpResult>(value), grid);
    const Keys keys = passage ? through(op, *passage, {}) : std::nullopt;
    return known_[op] = keys;
  }

  const Liveness& liveness_;
  TokenFinder& finder_;
  llvm::DenseMap<mlir::Operation*, std::vector<mlir::Operation*>> mixtures_;
  llvm::DenseMap<mlir::Operation*, Keys> known_;
};

mlir::Value build_first_copies(const std::vector<Key>& keys, TokenFinder& finder) {
  ir::CallBuilder& writer = finder.writer();
  const Grid& grid = keys.front().grid;
  Argument list{.kind = Argument::Kind::list};
  std::vector<mlir::Value> arrays;
  for (const Key& key : keys) {
    const mlir::Value array =
        writer.permute(finder.copy(key.value), key.grid.tokens_first(ir::rank_of(key.value)));
    const Size width = divided(product_of(ir::shape_of(array)), grid.tokens()).value();
    list.list.push_back(ir::operand(static_cast<int>(arrays.size())));
    arrays.push_back(writer.reshape(array, {grid.sequences, grid.length, width}));
  }
  const TensorType type{DType::i64, {grid.sequences, grid.length}};
  return ir::build_call(writer.builder, writer.location, kFirstCopies, {list}, arrays,
                        ir::ValueType::get(writer.builder.getContext(), type))
      .getResult(0);
}

}  // namespace

bool share_prefixes(mlir::Block& step, Liveness& liveness, TokenFinder& finder) {
  const auto sequences_of = [&](const Packed& plan) {
    return Sequences(finder.grid_of(plan.set).sequences, finder.grid_of(plan.set).length);
  };
  Dependence dependence(step, liveness, finder);
  // Only what attention depends on is compared. An advantage or a label would part the sequences for nothing.
  std::map<Sequences, Keys> compared;
  llvm::DenseMap<mlir::Operation*, Keys> needed;
  for (const auto& [op, plan] : llvm::reverse(liveness.packed)) {
    const Keys keys = needed[op] = dependence.of(op);
    if (plan.attention && keys && !keys->empty())
      merge(compared.try_emplace(sequences_of(plan), std::vector<Key>()).first->second, keys);
  }
  std::map<Sequences, mlir::Value> first_copies;
  for (const auto& [sequences, keys] : compared)
    first_copies[sequences] = build_first_copies(keys.value(), finder);
  for (auto& [op, plan] : liveness.packed) {
    const auto copies = first_copies.find(sequences_of(plan));
    const auto is_compared = [&](const Key& key) {
      return llvm::is_contained(compared[copies->first].value(), key);
    };
    const Keys& keys = needed[op];
    if (copies == first_copies.end() || !keys || !llvm::all_of(*keys, is_compared)) continue;
    plan.set = finder.distinct(plan.set, copies->second);
    // Each sequence that has a query needs all its keys.
    if (plan.other) plan.other = finder.copies_of(finder.distinct(*plan.other, copies->second));
  }
  return !first_copies.empty();
}

}  // namespace baton::tokens
