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

ChainBuilder::ChainBuilder(const Units& units, const CostModel& costs, ChainOptions options)
    : units_(units), costs_(costs), options_(options), lifetimes_(units), base_(units.count()), gather_seconds_(units.count()), scatter_seconds_(units.count()) {
  for (int unit = 1; unit < units.count(); ++unit) {
    base_[unit].can_cut = !units.obstacle(unit);
    base_[unit].cut_depth = cut_depth(units, unit);
  }
  add_weights();
}

void ChainBuilder::add_weights() {
  const DeviceDescription& device = costs_.device;
  const double seconds_per_byte =
      costs_.table ? costs_.table->update_seconds_per_byte : 1 / device.bytes_per_second;
  const llvm::StringMap<std::pair<int, int>> users = weight_users(units_);
  const auto [states, shard, replicas] = options_.state;
  const auto among_replicas = [&](std::int64_t bytes) { return options_.links.between_replicas.ring_seconds(bytes, replicas); };
  for (const Weight& weight : ir::declared_weights(units_.module())) {
    const auto found = users.find(weight.name);
    if (found == users.end()) continue;
    const auto [first, last] = found->second;
    base_[first].state_bytes += StateBytes(weight, options_.state).total();
    if (shard == Sharding::full && weight.is_parameter()) gather_seconds_[first] += among_replicas(weight.computed_bytes());
    if (weight.role != WeightRole::trained) continue;

    // The gradient is read, and the master and its states are read and written.
    const std::int64_t bytes = weight.gradient_bytes();
    const double updated = static_cast<double>((3 + (2 * states)) * bytes) / (shard != Sharding::none ? replicas : 1);
    base_[first].update_seconds += updated * seconds_per_byte;
    (shard >= Sharding::gradients ? scatter_seconds_[first] : base_[first].update_seconds) += among_replicas(bytes);
    if (shard != Sharding::full) base_[first].update_seconds += among_replicas(shard == Sharding::none ? bytes : weight.computed_bytes());
    for (int unit = first + 1; unit <= last; ++unit) base_[unit].tied_seconds += 2 * options_.links.between_stages.ring_seconds(bytes, 2);
  }
}

/// The next weights arrive while the current ones are used, so only what outlasts the work counts. Gradients are waited for.
void ChainBuilder::add_exchanges(Chain& chain) const {
  const double gathering = std::reduce(gather_seconds_.begin(), gather_seconds_.end());
  for (double Unit::* phase : {&Unit::forward_seconds, &Unit::backward_seconds}) {
    double work = 0;
    for (const Unit& unit : chain) work += unit.*phase;
    if (gathering <= work) continue;
    for (std::size_t unit = 0; unit < chain.size(); ++unit) chain[unit].*phase += gather_seconds_[unit] * (1 - (work / gathering));
  }
  for (std::size_t unit = 0; unit < chain.size(); ++unit)
    (options_.joined ? chain[unit].backward_seconds : chain[unit].weight_seconds) += scatter_seconds_[unit];
}

void ChainBuilder::add_activations(Chain& chain, std::int64_t rows) const {
  std::vector<std::int64_t> entry_changes(chain.size() + 1);
  const auto enters = [&](int after, int last, std::int64_t bytes) {
    if (last <= after) return;
    entry_changes[after + 1] += bytes;
    entry_changes[last + 1] -= bytes;
  };
  const bool split = !options_.joined;
  for (const auto& [value, need] : lifetimes_.saved) {
    const std::int64_t bytes = ir::type_of(value).bytes(rows);
    chain[need.first].bytes_until_backward += bytes;
    if (split && need.by_weight_phase) chain[need.first].bytes_until_weight += bytes;
    enters(need.first, need.last, bytes);
  }
  for (const auto& [value, need] : lifetimes_.recomputed) {
    const std::int64_t bytes = ir::type_of(value).bytes(rows);
    const int home = units_.home(value.getDefiningOp());
    if (split && need.by_weight_phase && !is_alias(value.getDefiningOp()))
      chain[home].bytes_until_weight += bytes;
    enters(home, need.last, bytes);
  }
  for (const mlir::Value value : lifetimes_.gradients) {
    if (split) chain[units_.home(value.getDefiningOp())].bytes_until_weight += ir::type_of(value).bytes(rows);
  }
  std::partial_sum(entry_changes.begin(), entry_changes.end(), entry_changes.begin());
  const std::vector<std::int64_t> crossing = crossing_bytes(units_, lifetimes_, rows);
  for (std::size_t unit = 0; unit < chain.size(); ++unit) {
    chain[unit].entry_bytes = entry_changes[unit];
    chain[unit].crossing_bytes = crossing[unit];
    chain[unit].crossing_seconds = options_.links.between_stages.message_seconds(crossing[unit]);
  }
}

Chain ChainBuilder::at(std::int64_t rows) const {
  Chain chain = base_;
  const std::vector<PhaseSeconds> seconds = unit_seconds(units_, costs_, rows);
  for (int unit = 0; unit < units_.count(); ++unit) {
    const bool repeated = llvm::any_of(units_.anchor(unit)->getResults(), [&](mlir::Value result) {
      return lifetimes_.recomputed.contains(result);
    });
    chain[unit].forward_seconds = seconds[unit].forward;
    chain[unit].backward_seconds = seconds[unit].backward + (repeated ? seconds[unit].forward : 0);
    (options_.joined ? chain[unit].backward_seconds : chain[unit].weight_seconds) += seconds[unit].weight;
  }
  add_exchanges(chain);
  add_activations(chain, rows);
  return chain;
}

}  // namespace baton
