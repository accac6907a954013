#include "passes/partition/chain_builder.h"

#include <algorithm>
#include <numeric>

#include "compiler/ir/structure.h"
#include "passes/partition/cuts.h"

namespace baton {
namespace {

/// The first and the last unit that use each weight.
llvm::StringMap<std::pair<int, int>> weight_users(const Units& units) {
  llvm::StringMap<std::pair<int, int>> users;
  for (ir::ReadOp read : units.body().getOps<ir::ReadOp>()) {
    llvm::SetVector<mlir::Operation*> reached;
    reached.insert(read);
    for (std::size_t next = 0; next < reached.size(); ++next) {
      mlir::Operation* op = reached[next];
      if (units.floats(op)) {
        reached.insert(op->user_begin(), op->user_end());
        continue;
      }
      auto& [first, last] = users.try_emplace(read.getWeight(), units.home(op), units.home(op)).first->second;
      first = std::min(first, units.home(op));
      last = std::max(last, units.home(op));
    }
  }
  return users;
}

}  // namespace

ChainBuilder::ChainBuilder(const Units& units, UnitTimes& times)
    : units_(units), times_(times), lifetimes_(units), base_(units.count()) {
  for (int unit = 1; unit < units.count(); ++unit) {
    base_[unit].can_cut = !units.obstacle(unit);
    base_[unit].cut_depth = cut_depth(units, unit);
  }
  const llvm::StringMap<std::pair<int, int>> users = weight_users(units);
  for (ir::WeightOp weight : units.module().getOps<ir::WeightOp>()) {
    if (const auto found = users.find(weight.getSymName()); found != users.end())
      weights_.push_back({weight.declaration(), found->second.first, found->second.second});
  }
}

void ChainBuilder::add_weights(Chain& chain, const ChainOptions& options) const {
  const CostModel& costs = times_.costs();
  const double seconds_per_byte =
      costs.table ? costs.table->update_seconds_per_byte : 1 / costs.device.bytes_per_second;
  const auto [states, shard, replicas] = options.state;
  const auto among_replicas = [&](std::int64_t bytes) {
    return options.links.between_replicas.ring_seconds(bytes, replicas);
  };
  for (const auto& [weight, first, last] : weights_) {
    Unit& owner = chain[first];
    owner.state_bytes += StateBytes(weight, options.state).total();
    if (weight.role != WeightRole::trained) continue;
    // The gradient is read, and the master and its states are read and written.
    const std::int64_t bytes = weight.gradient_bytes();
    const double updated =
        static_cast<double>((3 + (2 * states)) * bytes) / (shard != Sharding::none ? replicas : 1);
    owner.update_seconds += updated * seconds_per_byte;
    // Sharded gradients are scattered in every micro-batch, and waited for.
    (shard >= Sharding::gradients ? owner.weight_seconds : owner.update_seconds) += among_replicas(bytes);
    if (shard != Sharding::full)
      owner.update_seconds += among_replicas(shard == Sharding::none ? bytes : weight.computed_bytes());
    const double tied_seconds = 2 * options.links.between_stages.ring_seconds(bytes, 2);
    for (int unit = first + 1; unit <= last; ++unit) chain[unit].tied_seconds += tied_seconds;
  }
}

/// The next weights arrive while the current ones are used, so only what outlasts the work counts.
void ChainBuilder::add_gathering(Chain& chain, const ChainOptions& options) const {
  const auto seconds_of = [&](const Weight& weight) {
    return weight.is_parameter()
               ? options.links.between_replicas.ring_seconds(weight.computed_bytes(), options.state.replicas)
               : 0;
  };
  double gathering = 0;
  for (const UsedWeight& used : weights_) gathering += seconds_of(used.weight);
  for (double Unit::* phase : {&Unit::forward_seconds, &Unit::backward_seconds}) {
    double work = 0;
    for (const Unit& unit : chain) work += unit.*phase;
    if (gathering <= work) continue;
    for (const UsedWeight& used : weights_)
      chain[used.first].*phase += seconds_of(used.weight) * (1 - (work / gathering));
  }
}

void ChainBuilder::add_activations(Chain& chain, std::int64_t rows) const {
  std::vector<std::int64_t> entry_changes(chain.size() + 1);
  const auto enters = [&](int after, int last, std::int64_t bytes) {
    if (last <= after) return;
    entry_changes[after + 1] += bytes;
    entry_changes[last + 1] -= bytes;
  };
  for (const auto& [value, need] : lifetimes_.saved) {
    const std::int64_t bytes = ir::type_of(value).bytes(rows);
    chain[need.first].bytes_until_backward += bytes;
    if (need.by_weight_phase) chain[need.first].bytes_until_weight += bytes;
    enters(need.first, need.last, bytes);
  }
  for (const auto& [value, need] : lifetimes_.recomputed) {
    const std::int64_t bytes = ir::type_of(value).bytes(rows);
    const int home = units_.home(value.getDefiningOp());
    if (need.by_weight_phase && !is_alias(value.getDefiningOp())) chain[home].bytes_until_weight += bytes;
    enters(home, need.last, bytes);
  }
  for (const mlir::Value value : lifetimes_.gradients) {
    chain[units_.home(value.getDefiningOp())].bytes_until_weight += ir::type_of(value).bytes(rows);
  }
  std::partial_sum(entry_changes.begin(), entry_changes.end(), entry_changes.begin());
  const std::vector<std::int64_t> crossing = crossing_bytes(units_, lifetimes_, rows);
  for (std::size_t unit = 0; unit < chain.size(); ++unit) {
    chain[unit].entry_bytes = entry_changes[unit];
    chain[unit].crossing_bytes = crossing[unit];
  }
}

const Chain& ChainBuilder::plain_at(std::int64_t rows) {
  const auto [entry, is_new] = plain_.try_emplace(rows, base_);
  Chain& chain = entry->second;
  if (!is_new) return chain;
  const std::vector<PhaseSeconds>& seconds = times_.at(rows);
  for (int unit = 0; unit < units_.count(); ++unit) {
    const bool repeated = llvm::any_of(units_.anchor(unit)->getResults(), [&](mlir::Value result) {
      return lifetimes_.recomputed.contains(result);
    });
    chain[unit].forward_seconds = seconds[unit].forward;
    chain[unit].backward_seconds = seconds[unit].backward + (repeated ? seconds[unit].forward : 0);
    chain[unit].weight_seconds = seconds[unit].weight;
  }
  add_activations(chain, rows);
  return chain;
}

Chain ChainBuilder::at(std::int64_t rows, const ChainOptions& options) {
  Chain chain = plain_at(rows);
  add_weights(chain, options);
  for (Unit& unit : chain) {
    unit.crossing_seconds = options.links.between_stages.message_seconds(unit.crossing_bytes);
    if (!options.joined) continue;
    unit.backward_seconds += std::exchange(unit.weight_seconds, 0);
    unit.bytes_until_weight = 0;
  }
  if (options.state.shard == Sharding::full) add_gathering(chain, options);
  return chain;
}

}  // namespace baton
