#include "passes/partition/chain_builder.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <ranges>

#include "compiler/ir/dependence.h"
#include "compiler/ir/mesh.h"
#include "compiler/ir/structure.h"
#include "passes/partition/cuts.h"

namespace baton {
namespace {

/// An all-gather or a reduce-scatter among the replicas that have the weight.
double among_holders(const Weight& weight, std::int64_t bytes, const ChainOptions& options) {
  const Link& link = weight.placement.expert ? options.links.between_twins : options.links.between_replicas;
  return link.ring_seconds(bytes, options.state.replicas / weight.placement.expert.parts);
}

/// The first and the last block that use each weight.
llvm::StringMap<std::pair<int, int>> weight_users(const Blocks& blocks) {
  llvm::StringMap<std::pair<int, int>> users;
  for (ir::ReadOp read : blocks.body().getOps<ir::ReadOp>()) {
    llvm::SetVector<mlir::Operation*> reached;
    reached.insert(read);
    for (std::size_t next = 0; next < reached.size(); ++next) {
      mlir::Operation* op = reached[next];
      if (blocks.floats(op)) {
        reached.insert(op->user_begin(), op->user_end());
        continue;
      }
      auto& [first, last] =
          users.try_emplace(read.getWeight(), blocks.home(op), blocks.home(op)).first->second;
      first = std::min(first, blocks.home(op));
      last = std::max(last, blocks.home(op));
    }
  }
  return users;
}

}  // namespace

ChainBuilder::ChainBuilder(const Blocks& blocks, BlockTimes& times)
    : blocks_(blocks), times_(times), lifetimes_(blocks), base_(blocks.count()), is_summed_(blocks.count()) {
  for (int block = 1; block < blocks.count(); ++block) {
    base_[block].can_cut = !blocks.obstacle(block);
    base_[block].cut_depth = cut_depth(blocks, block);
  }
  const llvm::StringMap<std::pair<int, int>> users = weight_users(blocks);
  for (ir::WeightOp weight : blocks.module().getOps<ir::WeightOp>()) {
    if (const auto found = users.find(weight.getSymName()); found != users.end())
      weights_.push_back({weight.declaration(), found->second.first, found->second.second});
  }
  std::map<std::tuple<WeightRole, std::int64_t, std::int64_t, bool, int>, UsedWeight> kinds;
  for (const UsedWeight& used : weights_) {
    const Weight& weight = used.weight;
    const auto key =
        std::tuple(weight.role, weight.computed_bytes(), weight.gradient_bytes(),
                   weight.master_type() == weight.computed_type(), weight.placement.expert.parts);
    ++kinds.try_emplace(key, UsedWeight{.weight = weight, .copies = 0}).first->second.copies;
  }
  llvm::append_range(kinds_, std::views::values(kinds));
  const bool gathers_first = ir::gathers_for_gradients(blocks.module());
  for (mlir::Operation& op : blocks.body()) {
    if (gathers_first ? !mlir::isa<ir::GatherOp>(op) : !mlir::isa<ir::TotalOp>(op)) continue;
    for (mlir::Operation* source : ir::sources_of(op.getOperand(0))) {
      if (!blocks.floats(source)) is_summed_[blocks.home(source)] = true;
    }
  }
}

void ChainBuilder::add_weight(Chain& chain, const UsedWeight& used, const ChainOptions& options) const {
  const auto& [weight, first, last, copies] = used;
  Block& owner = chain[first];
  owner.state_bytes += copies * StateBytes(weight, options.state).total();
  if (weight.role != WeightRole::trained) return;
  const CostModel& costs = times_.costs();
  const double seconds_per_byte =
      costs.table ? costs.table->update_seconds_per_byte : 1 / costs.device.bytes_per_second;
  const auto [states, shard, replicas] = options.state;
  // The gradient is read, and the master and its states are read and written.
  const std::int64_t bytes = copies * weight.gradient_bytes();
  const int sharers = shard != Sharding::none ? replicas / weight.placement.expert.parts : 1;
  owner.update_seconds += static_cast<double>((3 + (2 * states)) * bytes) / sharers * seconds_per_byte;
  // Sharded gradients are scattered in every micro-batch, and waited for.
  (shard >= Sharding::gradients ? owner.weight_seconds : owner.update_seconds) +=
      among_holders(weight, bytes, options);
  if (shard != Sharding::full)
    owner.update_seconds +=
        among_holders(weight, shard == Sharding::none ? bytes : copies * weight.computed_bytes(), options);
  const double tied_seconds = 2 * options.links.between_stages.ring_seconds(bytes, 2);
  for (int block = first + 1; block <= last; ++block) chain[block].tied_seconds += tied_seconds;
}

/// The next weights arrive while the current ones are used and nothing else is on their link, so only what
/// outlasts that counts. Returns the share of the time for which they take the link.
double ChainBuilder::add_gathering(Chain& chain, const std::vector<UsedWeight>& weights, std::int64_t samples,
                                   const ChainOptions& options) {
  const auto seconds_of = [&](const UsedWeight& used) {
    return used.weight.is_parameter()
               ? among_holders(used.weight, used.copies * used.weight.computed_bytes(), options)
               : 0;
  };
  double gathering = 0;
  double scattering = 0;
  for (const UsedWeight& used : weights) {
    gathering += seconds_of(used);
    if (options.joined)
      scattering += among_holders(used.weight, used.copies * used.weight.gradient_bytes(), options);
  }
  const DeviceDescription& device = times_.costs().device;
  const int tensor_parallel = ir::tensor_parallel_of(blocks_.module());
  const auto shares_link = [&](int members, int stride) {
    return device.ring_among(members, stride).is_network == options.links.between_replicas.is_network ? 1 : 0;
  };
  const PhaseSeconds tensor = times_.exchanges_at(samples).tensor.times(shares_link(tensor_parallel, 1));
  const PhaseSeconds experts = times_.exchanges_at(samples).experts.times(
      shares_link(ir::expert_parallel_of(blocks_.module()), tensor_parallel));
  double all_work = 0;
  for (const auto& [phase, taken] :
       {std::pair(&Block::forward_seconds, tensor.forward + experts.forward),
        {&Block::backward_seconds, tensor.backward + experts.backward + scattering}}) {
    double work = 0;
    for (const Block& block : chain) work += block.*phase;
    all_work += work;
    const double free = std::max(0.0, work - taken);
    if (gathering <= free) continue;
    for (const UsedWeight& used : weights)
      chain[used.first].*phase += seconds_of(used) * (1 - (free / gathering));
  }
  return all_work > 0 ? std::min(1.0, 2 * gathering / all_work) : 0;
}

void ChainBuilder::add_activations(Chain& chain, std::int64_t samples) const {
  std::vector<std::int64_t> entry_changes(chain.size() + 1);
  const auto enters = [&](int after, int last, std::int64_t bytes) {
    if (last <= after) return;
    entry_changes[after + 1] += bytes;
    entry_changes[last + 1] -= bytes;
  };
  for (const auto& [value, need] : lifetimes_.saved) {
    const std::int64_t bytes = ir::type_of(value).bytes(samples);
    chain[need.first].bytes_until_backward += bytes;
    if (need.by_weight_phase) chain[need.first].bytes_until_weight += bytes;
    enters(need.first, need.last, bytes);
  }
  for (const auto& [value, need] : lifetimes_.recomputed) {
    const std::int64_t bytes = ir::type_of(value).bytes(samples);
    const int home = blocks_.home(value.getDefiningOp());
    if (need.by_weight_phase && !is_alias(value.getDefiningOp())) chain[home].bytes_until_weight += bytes;
    enters(home, need.last, bytes);
  }
  for (const mlir::Value value : lifetimes_.gradients) {
    chain[blocks_.home(value.getDefiningOp())].bytes_until_weight += ir::type_of(value).bytes(samples);
  }
  std::partial_sum(entry_changes.begin(), entry_changes.end(), entry_changes.begin());
  const std::vector<std::int64_t> crossing = crossing_bytes(blocks_, lifetimes_, samples);
  for (std::size_t block = 0; block < chain.size(); ++block) {
    chain[block].entry_bytes = entry_changes[block];
    chain[block].crossing_bytes = crossing[block];
  }
}

Chain ChainBuilder::plain_at(std::int64_t samples) {
  Chain chain = base_;
  const std::vector<PhaseSeconds>& seconds = times_.at(samples);
  const bool is_cut = samples < ir::batch_size_of(blocks_.module());
  for (int block = 0; block < blocks_.count(); ++block) {
    const bool repeated = llvm::any_of(blocks_.anchor(block)->getResults(), [&](mlir::Value result) {
      return lifetimes_.recomputed.contains(result);
    });
    chain[block].forward_seconds = seconds[block].forward;
    chain[block].backward_seconds = seconds[block].backward + (repeated ? seconds[block].forward : 0);
    chain[block].weight_seconds = seconds[block].weight;
    if (is_cut && is_summed_[block]) chain[block].summing_seconds = seconds[block].forward;
  }
  add_activations(chain, samples);
  return chain;
}

void ChainBuilder::apply(Chain& chain, const std::vector<UsedWeight>& weights, std::int64_t samples,
                         const ChainOptions& options) {
  for (const UsedWeight& used : weights) add_weight(chain, used, options);
  for (Block& block : chain) {
    if (!options.joined) break;
    block.backward_seconds += std::exchange(block.weight_seconds, 0);
    block.bytes_until_weight = 0;
  }
  Link link = options.links.between_stages;
  if (options.state.shard == Sharding::full) {
    const double taken = add_gathering(chain, weights, samples, options);
    if (link.is_network == options.links.between_replicas.is_network) link.bytes_per_second /= 1 + taken;
  }
  for (Block& block : chain) block.crossing_seconds = link.message_seconds(block.crossing_bytes);
}

Chain ChainBuilder::at(std::int64_t samples, const ChainOptions& options) {
  Chain chain = plain_at(samples);
  apply(chain, weights_, samples, options);
  return chain;
}

FoldedChain ChainBuilder::folded_at(std::int64_t samples, const ChainOptions& options) {
  if (!folded_.contains(samples)) folded_[samples] = fold(plain_at(samples));
  FoldedChain folded = folded_[samples];
  Chain chain = {folded.sum};
  apply(chain, kinds_, samples, options);
  folded.sum = chain.front();
  return folded;
}

Overheads ChainBuilder::overheads(std::int64_t samples, int microbatches, const ChainOptions& options) {
  const auto step_seconds = [&](const Block& sum) {
    return (microbatches * (sum.forward_seconds + sum.backward_seconds + sum.weight_seconds)) +
           sum.update_seconds;
  };
  ChainOptions with_free_links = options;
  with_free_links.links.between_replicas.bytes_per_second =
      with_free_links.links.between_twins.bytes_per_second = INFINITY;
  const double among_replicas =
      step_seconds(folded_at(samples, options).sum) - step_seconds(folded_at(samples, with_free_links).sum);
  double recomputing = folded_[samples].sum.backward_seconds;
  for (const PhaseSeconds& seconds : times_.at(samples)) recomputing -= seconds.backward;
  return {.tensor_seconds = microbatches * times_.exchanges_at(samples).tensor.all(),
          .expert_seconds = microbatches * times_.exchanges_at(samples).experts.all(),
          .replica_seconds = among_replicas,
          .recomputing_seconds = microbatches * recomputing,
          .summing_seconds = microbatches * folded_[samples].sum.summing_seconds};
}

}  // namespace baton
