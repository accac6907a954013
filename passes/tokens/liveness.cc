#include "passes/tokens/liveness.h"

#include "compiler/ir/mixtures.h"
#include "compiler/ir/structure.h"
#include "compiler/operators/axis_labels.h"
#include "compiler/operators/table.h"
#include "passes/tokens/seeds.h"

namespace baton::tokens {
namespace {

/// Above this share of live tokens, packing them costs more than it saves.
constexpr double kDenseShare = 0.95;

/// What the users of a value need of it.
struct Demand {
  Grid grid;
  LiveSet set;
  bool is_whole = false;
};

class Analysis {
 public:
  Analysis(mlir::ModuleOp module, TokenFinder& finder, bool packs_all)
      : finder_(finder), packs_all_(packs_all) {
    const mlir::SymbolTable symbols(module);
    mlir::Block& step = ir::step_function(module).front();
    for (mlir::Operation& op : step) {
      auto read = mlir::dyn_cast<ir::ReadOp>(op);
      const auto is_learned = [&](mlir::Value operand) { return learned_.contains(operand.getDefiningOp()); };
      if (ir::is_routing(&op) ||
          (read ? symbols.lookup<ir::WeightOp>(read.getWeight()).declaration().is_parameter()
                : llvm::any_of(op.getOperands(), is_learned)))
        learned_.insert(&op);
      if (mlir::isa<ir::AttentionOp, ir::BandedAttentionOp>(op))
        attended_.emplace(ir::shape_of(op.getResult(0))[0], ir::shape_of(op.getResult(0))[2]);
    }
    for (const Input& input : ir::declared_inputs(module)) {
      if (input.type.shape.size() > 1) given_.emplace(input.type.shape[0], input.type.shape[1]);
    }
    for (const ir::Mixture& mixture : ir::mixtures_in(step)) mixtures_[mixture.combine] = mixture;
    for (mlir::Operation& op : llvm::reverse(step)) {
      if (learned_.contains(&op) && !ir::only_predicts(&op) && !result.packed.contains(&op)) visit(&op);
      if (mixtures_.contains(&op) && result.packed.contains(&op))
        route_only(mixtures_[&op], result.packed.lookup(&op));
    }
  }

  Liveness result;

 private:
  void need_all(mlir::ValueRange values) {
    for (const mlir::Value value : values) {
      if (value) demands_[value].is_whole = true;
    }
  }

  void need(mlir::Value value, Grid grid, std::optional<LiveSet> set) {
    // Attention needs its own tokens, also where later layers merge several into one.
    if (set && grid.inner != kOne && attended_.contains({grid.sequences, grid.length * grid.inner})) {
      set = finder_.subdivided(*set, grid.inner);
      grid.length = grid.length * std::exchange(grid.inner, kOne);
    }
    Demand& demand = demands_[value];
    if (!set || (!demand.set.empty() && demand.grid != grid)) return need_all(value);
    demand.grid = grid;
    demand.set.insert(set->begin(), set->end());
  }

  bool is_sparse(const std::optional<LiveSet>& set) {
    return set && (packs_all_ || finder_.share_of(*set) <= kDenseShare);
  }

  /// The first result that is needed, if only some tokens of all are. Sets `set` to those.
  mlir::OpResult partly_needed(mlir::Operation* op, LiveSet& set) {
    mlir::OpResult first;
    for (const mlir::OpResult each : op->getResults()) {
      const auto demand = demands_.find(each);
      if (demand == demands_.end()) continue;
      if (!first) first = each;
      if (demand->second.is_whole || demand->second.grid.length != demands_.at(first).grid.length ||
          demand->second.grid.sequences != demands_.at(first).grid.sequences)
        return nullptr;
      set.insert(demand->second.set.begin(), demand->second.set.end());
    }
    if (!first || !is_sparse(set)) return nullptr;
    if (llvm::any_of(op->getUsers(), ir::only_predicts)) set = finder_.independent(set);
    return first;
  }

  /// Whether tokens come from a layer that keeps them apart, so that dealing them out saves work.
  bool is_worth_dealing(mlir::Value value, const Grid& grid) {
    mlir::Operation* op = value.getDefiningOp();
    if (!learned_.contains(op) || mlir::isa<ir::RouteOp, ir::DispatchOp>(op)) return false;
    if (const auto known = worth_.find({value.getAsOpaquePointer(), grid}); known != worth_.end())
      return known->second;
    auto call = mlir::dyn_cast<ir::OperatorCall>(op);
    const std::optional<Passage> passage = passage_through(mlir::cast<mlir::OpResult>(value), grid);
    bool is_worth = passage && call &&
                    (operators::of(call).matmuls != nullptr || mlir::isa<ir::CombineOp>(op) ||
                     operators::has(call, operators::kEmbedding));
    for (unsigned index = 0; passage && !is_worth && index < op->getNumOperands(); ++index) {
      const Share& share = passage->operands[index];
      is_worth = share.kind == Share::Kind::own && is_worth_dealing(op->getOperand(index), share.grid);
    }
    return worth_[{value.getAsOpaquePointer(), grid}] = is_worth;
  }

  /// The places where `shape` may have sequences that the model is known to have.
  std::vector<Grid> grids_in(const ir::Shape& shape) const {
    std::vector<Grid> grids;
    for (const auto* known : {&attended_, &given_}) {
      for (const auto& [sequences, length] : *known) {
        if (shape.empty() || length == kOne || !llvm::is_contained(finder_.sequence_counts(), sequences))
          continue;
        if (shape[0] == sequences * length) grids.push_back({0, 0, length, sequences});
        for (std::int64_t axis = 1; shape[0] == sequences && axis < std::ssize(shape); ++axis) {
          if (shape[axis] == length) grids.push_back({0, axis, length, sequences});
        }
      }
    }
    return grids;
  }

  /// Where the sequences are cut, an operation of which all is needed still computes only its own tokens.
  void deal_again(mlir::Operation* op) {
    for (const mlir::Value value : op->getResults()) {
      const auto demand = demands_.find(value);
      if (demand == demands_.end() || !demand->second.is_whole) continue;
      Demand& needed = demand->second;
      std::vector<Grid> grids = grids_in(ir::shape_of(value));
      if (!needed.set.empty()) grids.insert(grids.begin(), needed.grid);
      const auto grid =
          std::ranges::find_if(grids, [&](const Grid& each) { return is_worth_dealing(value, each); });
      if (grid == grids.end()) continue;
      if (needed.grid != *grid) needed.set.clear();
      needed.set.merge(finder_.all_of(*grid));
      needed.grid = *grid;
      needed.is_whole = false;
    }
  }

  void visit(mlir::Operation* op) {
    if (finder_.deals()) deal_again(op);
    LiveSet set;
    const mlir::OpResult needed = partly_needed(op, set);
    const Grid grid = needed ? demands_.at(needed).grid : Grid();
    auto call = mlir::dyn_cast<ir::OperatorCall>(op);
    if (needed && (pass_on(needed, grid, set) || (call && (shift(call, grid, set) || scan(call, grid, set)))))
      return;
    if (const std::optional<Attention> attention = call ? reader_.read(call) : std::nullopt)
      return visit_attention(
          call, *attention,
          needed && grid == Grid{0, 2, attention->queries, ir::shape_of(attention->query)[0]}
              ? std::optional(set)
              : std::nullopt);
    if (needed && result.obstacle == nullptr && op->getNumOperands() > 0) result.obstacle = op;
    const std::optional<Seed> seed = call ? seed_of(call, finder_) : std::nullopt;
    for (mlir::OpOperand& use : op->getOpOperands()) {
      seed && seed->operand == use.getOperandNumber() ? need(use.get(), seed->grid, seed->set)
                                                      : need_all(use.get());
    }
    if (seed && operators::has(call, operators::kNllLoss) && is_sparse(seed->set) &&
        !(finder_.deals() && *call.argument("reduction") == ir::integer(operators::kMean)))
      pack_loss(call, *seed);
  }

  bool pass_on(mlir::OpResult needed, const Grid& grid, const LiveSet& set) {
    mlir::Operation* op = needed.getOwner();
    const std::optional<Passage> passage = passage_through(needed, grid);
    if (!passage) return false;
    for (const auto& [each, own] : llvm::zip(op->getResults(), passage->results)) {
      if (demands_.contains(each) && demands_.at(each).grid != own) return false;
    }
    run_on(set, op, *passage);
    return true;
  }

  void run_on(const LiveSet& set, mlir::Operation* op, const Passage& passage) {
    for (const auto& [operand, share] : llvm::zip(op->getOperands(), passage.operands))
      share.kind == Share::Kind::own ? need(operand, share.grid, set) : need_all(operand);
    result.packed[op] = {set, passage};
  }

  /// A scan needs the tokens that causal attention without a mask would see.
  bool scan(ir::OperatorCall call, const Grid& grid, const LiveSet& set) {
    const std::optional<Passage> passage = passage_through_scan(call);
    if (!passage || passage->results[0] != grid) return false;
    run_on(finder_.seen_by(set, {.ahead = 0}, grid.length, grid).value(), call, *passage);
    result.packed[call].is_scan = true;
    return true;
  }

  /// The tokens that come back from the experts are the only ones that need to go there.
  void route_only(ir::Mixture& mixture, const Packed& combined) {
    const Share own = combined.passage.operands[1];
    const auto pack = [&](mlir::Operation* op, unsigned of_tokens) {
      Passage passage{std::vector<Share>(op->getNumOperands()),
                      std::vector<std::optional<Grid>>(op->getNumResults())};
      for (mlir::OpOperand& use : op->getOpOperands()) {
        const bool has_tokens = use.getOperandNumber() < of_tokens;
        if (has_tokens) passage.operands[use.getOperandNumber()] = own;
        has_tokens ? need(use.get(), own.grid, combined.set) : need_all(use.get());
      }
      return &(result.packed[op] = {combined.set, passage});
    };
    for (mlir::Operation* op : mixture.hosted) pack(op, 0);
    for (const ir::OperatorCall dispatch : mixture.dispatches) pack(dispatch, 2);
    pack(mixture.route, 1)->passage.results[0] = own.grid;
  }

  /// As `logits[:, :-1]` does.
  bool shift(ir::OperatorCall call, const Grid& grid, const LiveSet& set) {
    if (!operators::has(call, operators::kSlices) || call.argument("step") == nullptr || grid.is_flat() ||
        grid.inner != kOne)
      return false;
    const mlir::Value operand = call.getOperand(0);
    const Size start = call.argument("start")->integer;
    if (operators::axes_in(call.argument("dim"), ir::rank_of(operand))[0] != grid.token_axis ||
        !start.is_fixed() || start.fixed < 0 || *call.argument("step") != ir::integer(1))
      return false;
    const Grid longer{grid.sample_axis, grid.token_axis, ir::shape_of(operand)[grid.token_axis],
                      grid.sequences};
    const std::optional<LiveSet> moved = finder_.shifted(set, start.fixed, longer.length);
    if (!moved) return false;
    need(operand, longer, moved);
    result.packed[call] = {set, {{{Share::Kind::own, longer}}, {grid}}, moved};
    return true;
  }

  void pack_loss(ir::OperatorCall loss, const Seed& seed) {
    Passage passage{{{Share::Kind::own, seed.grid}, {Share::Kind::own, seed.grid}},
                    {std::nullopt, std::nullopt}};
    passage.operands.resize(loss.getNumOperands());
    if (ir::rank_of(loss.getResult(0)) > 0) passage.results[0] = seed.grid;
    result.packed[loss] = {seed.set, passage};
  }

  void visit_attention(ir::OperatorCall call, const Attention& attention, std::optional<LiveSet> queries) {
    const Size sequences = ir::shape_of(attention.query)[0];
    if (!llvm::is_contained(finder_.sequence_counts(), sequences) || attention.queries == kOne ||
        attention.keys == kOne)
      return need_all(call.getOperands());
    const Grid of_queries{0, 2, attention.queries, sequences};
    const Grid of_keys{0, 2, attention.keys, sequences};
    if (!queries && packs_all_) queries = finder_.all_of(of_queries);
    std::optional<LiveSet> keys = finder_.seen_by(queries, attention.mask_spec, attention.queries, of_keys);
    if (!keys && finder_.deals()) {
      keys = attention.queries == attention.keys ? queries : LiveSet();
      keys.value().merge(finder_.all_of(of_keys));
    }
    need(attention.query, of_queries, queries);
    need(attention.key, of_keys, keys);
    need(attention.value, of_keys, keys);
    need_all(call.getOperands().drop_front(3));
    if (queries && !is_sparse(keys) && result.obstacle == nullptr && attention.mask) result.obstacle = call;
    if (queries && is_sparse(keys) && runs_banded(attention))
      result.packed[call] = {*queries,
                             {{{Share::Kind::own, of_queries}, {Share::Kind::own, of_keys}}, {of_queries}},
                             keys,
                             attention};
  }

  TokenFinder& finder_;
  bool packs_all_;
  AttentionReader reader_;
  /// The operations that depend on a parameter. The others are cheap, and run on all tokens.
  llvm::DenseSet<mlir::Operation*> learned_;
  llvm::DenseMap<mlir::Value, Demand> demands_;
  /// The sequences and the length of each attention.
  std::set<Sequences> attended_;
  /// Those of the data.
  std::set<Sequences> given_;
  std::map<std::pair<void*, Grid>, bool> worth_;
  /// By their combines.
  llvm::DenseMap<mlir::Operation*, ir::Mixture> mixtures_;
};

}  // namespace

Liveness find_liveness(mlir::ModuleOp module, TokenFinder& finder, bool packs_all) {
  return Analysis(module, finder, packs_all).result;
}

}  // namespace baton::tokens
