#include "runtime/engine/step/update.h"

#include <ATen/ATen.h>
#include <ATen/Parallel.h>
#include <ATen/TensorIterator.h>

#include <algorithm>
#include <ranges>

namespace baton {
namespace {

bool is_gathered(const Program& program, const OptimizerDefinition& definition, int index) {
  const Weight& weight = program.weights[index];
  return !definition.function_of(index).is_elementwise && !weight.placement.is_replicated();
}

std::vector<int> gathered_weights(const Program& program, const OptimizerDefinition& definition) {
  std::vector<int> weights;
  std::ranges::copy_if(std::views::keys(definition.choices), std::back_inserter(weights),
                       [&](int weight) { return is_gathered(program, definition, weight); });
  return weights;
}

at::Tensor padding_of(const RankLoop& loop, const WeightShard& shard) {
  const Weight& weight = loop.program().weights[shard.weight];
  if (!weight.placement.tensor || !weight.placement.tensor.is_padded()) return {};
  const at::Tensor padding = at::ones(shard.value.sizes(), at::kBool);
  for_each_run(weight, loop.tensor_rank(), shard.first, padding,
               [](std::int64_t /*first*/, const at::Tensor& run) { run.zero_(); });
  return padding.to(loop.device());
}

/// Each block stays in the cache through all of the function's operations.
void apply_in_blocks(const UpdateFunction& function, const at::Tensor& value, const at::Tensor& gradient,
                     OptimizerState& state, const Hyperparameters& group) {
  const std::int64_t block = at::internal::GRAIN_SIZE * at::get_num_threads();
  OptimizerState next;
  for (std::int64_t first = 0; first < value.numel(); first += block) {
    const auto part_of = [&](const at::Tensor& whole) { return whole.slice(0, first, first + block); };
    OptimizerState part;
    for (const auto& [name, tensor] : state)
      part[name] = kind::is_whole(name) ? tensor.clone() : part_of(tensor);
    function.apply(part_of(value), part_of(gradient), part, group);
    for (const auto& [name, tensor] : part) {
      at::Tensor& whole = next[name];
      if (kind::is_whole(name)) {
        whole = tensor;
      } else if (state.contains(name) && tensor.is_alias_of(state[name])) {
        whole = state[name];
      } else {
        if (!whole.defined()) whole = tensor.new_empty(value.sizes());
        part_of(whole).copy_(tensor);
      }
    }
  }
  state = std::move(next);
}

}  // namespace

Update::Update(RankLoop& loop, const UpdateOptions& options)
    : loop_(loop),
      definition_(loop.program(), options),
      is_fused_(
          std::ranges::all_of(std::views::keys(definition_.choices),
                              [&](int weight) { return definition_.function_of(weight).fused.has_value(); })),
      whole_(loop, gathered_weights(loop.program(), definition_)) {
  for (const int weight : whole_.owned()) entries_[weight];
  std::map<int, std::vector<const Input*>> gates;
  for (const Input& input : loop.program().inputs) {
    for (const int weight : input.gated_weights) gates[weight].push_back(&input);
  }
  std::map<std::pair<OptimizerDefinition::Choice, std::vector<const Input*>>, std::vector<int>> fused;
  for (const WeightShard& shard : loop.keeper().shards()) {
    if (is_gathered(loop.program(), definition_, shard.weight)) continue;
    entries_[shard.weight].shard = &shard;
    if (definition_.function_of(shard.weight).fused) {
      fused[{definition_.choices.at(shard.weight), gates[shard.weight]}].push_back(shard.weight);
    } else {
      entries_[shard.weight].padding = padding_of(loop, shard);
    }
  }
  for (const auto& [alike, weights] : fused) add_fused(alike.first, weights);
}

OptimizerOptions Update::options_of(OptimizerDefinition::Choice choice) const {
  const Hyperparameters& group = definition_.groups.at(choice.group);
  const OptimizerKind kind = definition_.functions[choice.function].fused.value();
  if (kind == OptimizerKind::sgd) return {.momentum = group.at("momentum")};
  return {.kind = kind, .beta1 = group.at("betas.0"), .beta2 = group.at("betas.1"), .eps = group.at("eps")};
}

void Update::add_fused(OptimizerDefinition::Choice choice, const std::vector<int>& weights) {
  const auto pick = [&](at::Tensor WeightShard::* member) {
    std::vector<at::Tensor> picked;
    picked.reserve(weights.size());
    for (const int weight : weights) picked.push_back(entries_[weight].shard->*member);
    return picked;
  };
  fused_.push_back({choice,
                    weights,
                    {options_of(choice),
                     pick(&WeightShard::value),
                     pick(&WeightShard::gradient),
                     {},
                     pick(&WeightShard::narrow)}});
  const Optimizer& optimizer = fused_.back().optimizer;
  for (std::size_t index = 0; index < weights.size(); ++index) {
    Entry& entry = entries_[weights[index]];
    for (const auto& [name, moment] : {std::pair(kind::kFirstMoment, optimizer.first_moments()[index]),
                                       {kind::kSecondMoment, optimizer.second_moments()[index]}}) {
      if (moment.defined())
        entry.state[name] = entry.shard->value.is_complex() ? at::view_as_complex(moment) : moment;
    }
  }
}

void Update::apply(std::int64_t updates, double rate_share, const at::Tensor& gradient_scale,
                   const std::set<int>& unused) {
  for (auto& [choice, weights, optimizer] : fused_) {
    if (unused.contains(weights.front())) {
      for (const int weight : weights) --entries_[weight].step_offset;
      continue;
    }
    const Hyperparameters& group = definition_.groups.at(choice.group);
    std::vector<Tuning> tunings;
    tunings.reserve(weights.size());
    for (const int weight : weights)
      tunings.push_back({group.at("lr"), group.at("weight_decay"), entries_[weight].step_offset});
    optimizer.retune(options_of(choice), std::move(tunings));
    loop_.program().is_for_gpu()
        ? optimizer.step_on_gpu(updates, rate_share, gradient_scale, loop_.gpu_kernels())
        : optimizer.step(updates, rate_share, gradient_scale);
  }
  if (is_fused_) return;

  std::vector<Hyperparameters> groups = definition_.groups;
  for (Hyperparameters& group : groups) group["lr"] *= rate_share;
  const auto update = [&](int weight, const at::Tensor& value, const at::Tensor& gradient) {
    if (unused.contains(weight)) return;
    if (gradient_scale.defined()) gradient.mul_(gradient_scale.squeeze());
    const UpdateFunction& function = definition_.function_of(weight);
    const Hyperparameters& group = groups.at(definition_.choices.at(weight).group);
    function.is_elementwise&& value.is_cpu()
        ? apply_in_blocks(function, value, gradient, entries_[weight].state, group)
        : function.apply(value, gradient, entries_[weight].state, group);
  };
  for (const auto& [weight, entry] : entries_) {
    const UpdateFunction& function = definition_.function_of(weight);
    if (function.fused || entry.shard == nullptr) continue;
    const WeightShard& shard = *entry.shard;
    const std::vector sizes =
        function.is_elementwise ? shard.value.sizes().vec() : loop_.program().weights[weight].type.sizes(0);
    update(weight, shard.value.view(sizes), shard.gradient.view(sizes));
    if (entry.padding.defined()) shard.value.masked_fill_(entry.padding, 0);
    if (shard.narrow.defined()) shard.narrow.copy_(shard.value);
  }
  whole_.run(update);
}

std::vector<Piece> Update::state(std::int64_t updates) const {
  std::vector<Piece> pieces;
  for (const auto& [weight, entry] : entries_) {
    if (entry.shard != nullptr && !entry.shard->primary) continue;
    for (const auto& [name, tensor] : entry.state)
      pieces.push_back({name, weight, kind::is_whole(name) ? 0 : entry.shard->first, tensor});
    if (entry.state.contains(kind::kSecondMoment))
      pieces.push_back({kind::kStep, weight, 0, at::scalar_tensor(updates + entry.step_offset, at::kDouble)});
  }
  return pieces;
}

void Update::load(int weight, const Checkpoint& from, const std::string& name, std::int64_t updates) {
  const auto found = entries_.find(weight);
  if (found == entries_.end()) return;
  Entry& entry = found->second;
  const auto read_whole = [&](const std::string& kind) {
    const MappedTensor& saved = from.first_piece(kind, name);
    return saved.read(0, saved.elements()).view(saved.sizes);
  };
  const auto read_shard = [&](const std::string& kind, const at::Tensor& into) {
    const WeightSource saved = [&](int /*weight*/, std::int64_t first, const at::Tensor& part) {
      from.read(kind, name, first, part);
    };
    source_of_part(saved, loop_.program().weights, loop_.tensor_rank())(weight, entry.shard->first, into);
    return into;
  };
  const std::vector<std::string> kinds = from.state_of(name);
  if (definition_.function_of(weight).fused) {
    for (const auto& [kind, moment] : entry.state) kinds.empty() ? moment.zero_() : read_shard(kind, moment);
    // Before version 3, every weight had the run's count.
    const std::int64_t own =
        from.has(kind::kStep, name) ? read_whole(kind::kStep).item<std::int64_t>() : updates;
    entry.step_offset = (kinds.empty() ? 0 : own) - updates;
    return;
  }
  entry.state.clear();
  for (const std::string& kind : kinds) {
    if (kind::is_whole(kind)) {
      entry.state[kind] = read_whole(kind).to(loop_.device());
    } else if (entry.shard != nullptr) {
      entry.state[kind] =
          read_shard(kind, at::empty_like(entry.shard->value, from.first_piece(kind, name).dtype));
    }
  }
}

std::int64_t Update::state_bytes() const {
  std::size_t bytes = 0;
  for (const Entry& entry : std::views::values(entries_)) {
    for (const at::Tensor& tensor : std::views::values(entry.state)) bytes += tensor.nbytes();
  }
  return static_cast<std::int64_t>(bytes);
}

}  // namespace baton
