#include "runtime/engine/step/whole_updates.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <cstring>
#include <ranges>

#include "runtime/engine/step/collect.h"
#include "runtime/program/torch_types.h"

namespace baton {

WholeUpdates::WholeUpdates(RankLoop& loop, const std::vector<int>& weights) : loop_(loop) {
  if (weights.empty()) return;
  std::map<int, Spread> spreads;
  for (const int weight : weights) spreads[weight].weight = weight;
  std::vector<Shard> shards;
  for (const WeightShard& shard : loop.keeper().shards()) {
    if (!spreads.contains(shard.weight)) continue;
    own_[shard.weight] = &shard;
    shards.push_back(
        {loop.transport().rank(), shard.weight, shard.first, shard.value.numel(), shard.primary});
  }
  std::string bytes;
  for (const std::vector<char>& of_rank :
       collect_bytes(loop, {reinterpret_cast<const char*>(shards.data()), shards.size() * sizeof(Shard)}))
    bytes.append(of_rank.begin(), of_rank.end());
  bytes = broadcast(loop, bytes);
  for (std::size_t at = 0; at < bytes.size(); at += sizeof(Shard)) {
    Shard shard{};
    std::memcpy(&shard, &bytes[at], sizeof shard);
    spreads.at(shard.weight).shards.push_back(shard);
  }

  std::vector<std::size_t> counts(loop.transport().ranks());
  for (Spread& spread : std::views::values(spreads)) {
    if (spread.shards.empty()) continue;
    spread.owner =
        std::ranges::min(spread.shards, {}, [&](const Shard& shard) { return counts[shard.rank]; }).rank;
    rounds_.resize(std::max(rounds_.size(), counts[spread.owner] + 1));
    rounds_[counts[spread.owner]++].push_back(spread);
  }
}

std::vector<int> WholeUpdates::owned() const {
  std::vector<int> weights;
  for (const Spread& spread : std::views::join(rounds_)) {
    if (spread.owner == loop_.transport().rank()) weights.push_back(spread.weight);
  }
  return weights;
}

// All ranks take the messages in one order, so they cannot deadlock.
void WholeUpdates::run(const Apply& apply) {
  for (const std::vector<Spread>& round : rounds_) {
    int weight = -1;
    at::Tensor value;
    at::Tensor gradient;
    for (const Spread& spread : round) {
      const std::pair gathered{gather(spread, &WeightShard::value), gather(spread, &WeightShard::gradient)};
      if (!gathered.first.defined()) continue;
      weight = spread.weight;
      std::tie(value, gradient) = gathered;
    }
    loop_.transport().wait_all();
    if (weight >= 0) apply(weight, value, gradient);
    for (const Spread& spread : round) scatter(spread, value);
    loop_.transport().wait_all();
  }
  for (const WeightShard* shard : std::views::values(own_)) {
    if (shard->narrow.defined()) shard->narrow.copy_(shard->value);
  }
}

at::Tensor WholeUpdates::gather(const Spread& spread, at::Tensor WeightShard::* member) {
  Transport& transport = loop_.transport();
  const auto own = own_.find(spread.weight);
  if (transport.rank() != spread.owner) {
    if (own != own_.end() && own->second->primary) transport.send(spread.owner, own->second->*member);
    return {};
  }
  const Weight& weight = loop_.program().weights[spread.weight];
  at::Tensor whole = own->second->value.new_empty(weight.whole_type().sizes(0));
  const at::Tensor flat = whole.view(-1);
  for (const Shard& shard : spread.shards) {
    if (!shard.primary) continue;
    const at::Tensor elements =
        shard.rank == spread.owner ? own->second->*member : flat.new_empty({shard.count});
    if (shard.rank != spread.owner) transport.wait(transport.receive(shard.rank, elements));
    for_each_run(
        weight, loop_.program().ranks[shard.rank].tensor_rank, shard.first, elements,
        [&](std::int64_t first, const at::Tensor& run) { flat.narrow(0, first, run.numel()).copy_(run); });
  }
  return whole;
}

void WholeUpdates::scatter(const Spread& spread, const at::Tensor& whole) {
  Transport& transport = loop_.transport();
  const auto own = own_.find(spread.weight);
  if (transport.rank() != spread.owner) {
    if (own != own_.end()) transport.wait(transport.receive(spread.owner, own->second->value));
    return;
  }
  const at::Tensor flat = whole.view(-1);
  for (const Shard& shard : spread.shards) {
    const at::Tensor elements =
        shard.rank == spread.owner ? own->second->value : flat.new_zeros({shard.count});
    for_each_run(loop_.program().weights[spread.weight], loop_.program().ranks[shard.rank].tensor_rank,
                 shard.first, elements, [&](std::int64_t first, const at::Tensor& run) {
                   run.copy_(flat.narrow(0, first, run.numel()));
                 });
    if (shard.rank != spread.owner) transport.send(shard.rank, elements);
  }
}

}  // namespace baton
