#include "runtime/engine/step/weight_keeper.h"

#include <algorithm>
#include <map>
#include <utility>

#include "runtime/engine/step/gradient_blocks.h"
#include "runtime/program/torch_types.h"

namespace baton {
namespace {

class WholeWeights final : public WeightKeeper {
 public:
  WholeWeights(const RankContext& context, const WeightSource& source)
      : WeightKeeper(context, source), actions_(context.program.ranks[context.transport.rank()].actions) {
    const GradientBlocks blocks(context.program, trained(), context.device);
    store().gradients = blocks.gradients();
    for (const int weight : trained()) {
      const Weight& declared = context.program.weights[weight];
      const at::Tensor master =
          load_weight(source, weight, declared.type.as(declared.master_type()), context.device);
      store().values[weight] = master.to(to_torch(declared.computed_type()));
      add_shard({.weight = weight,
                 .value = master.view(-1),
                 .gradient = store().gradients[weight].view(-1),
                 .narrow = declared.computed_type() != declared.master_type()
                               ? store().values[weight].view(-1)
                               : at::Tensor(),
                 .primary = context.roles.holders[weight].front() == context.transport.rank()});
    }
    for (int index = 0; index < std::ssize(actions_); ++index) {
      if (actions_[index].kind != Action::Kind::all_reduce) continue;
      sums_[index] = {.blocks = blocks.blocks_of(actions_[index]), .members = actions_[index].ranks};
      std::ranges::sort(sums_[index].members);
    }
  }

  void at_all_reduce(int action, Executor& executor) override {
    executor.finish_gradients(actions_[action].weights);
    const GradientSum& sum = sums_.at(action);
    for (const at::Tensor& block : sum.blocks) context().transport.start_all_reduce(block, sum.members);
  }

  void finish_gradients(Executor& executor) override { executor.finish_gradients(trained()); }

 private:
  struct GradientSum {
    std::vector<at::Tensor> blocks;
    std::vector<int> members;
  };

  std::int64_t own_peak_bytes() const override {
    std::size_t bytes = 0;
    for (const WeightShard& shard : shards())
      bytes += shard.value.nbytes() + shard.gradient.nbytes() +
               (shard.narrow.defined() ? shard.narrow.nbytes() : 0);
    return static_cast<std::int64_t>(bytes);
  }

  const std::vector<Action>& actions_;
  /// By the index of the `all_reduce` action.
  std::map<int, GradientSum> sums_;
};

}  // namespace

WeightKeeper::WeightKeeper(const RankContext& context, const WeightSource& source) : context_(context) {
  const std::vector<Weight>& weights = context.program.weights;
  store_.values.resize(weights.size());
  store_.gradients.resize(weights.size());
  for (int weight = 0; weight < std::ssize(weights); ++weight) {
    if (!std::ranges::binary_search(context.roles.holders[weight], context.transport.rank())) continue;
    if (weights[weight].role == WeightRole::trained) {
      trained_.push_back(weight);
    } else if (const Weight& fixed = weights[weight]; !fixed.placement.unit) {
      const TensorType type = fixed.kept_type();
      store_.values[weight] = load_weight(source, weight, type, context.device);
      if (fixed.is_parameter()) frozen_bytes_ += type.bytes(0);
    }
  }
}

void WeightKeeper::forget_casts() {
  std::erase_if(store_.casts, [&](const auto& cast) {
    return context_.program.weights[cast.first.first].role == WeightRole::trained;
  });
}

void WeightKeeper::after_update() {
  forget_casts();
  spread_update();
}

void WeightKeeper::reload(const std::vector<int>& weights, const WeightSource& source) {
  for (const int weight : weights) {
    const Weight& declared = context_.program.weights[weight];
    if (declared.role == WeightRole::trained) continue;
    const at::Tensor& value = store_.values[weight];
    if (declared.placement.unit) {
      reload_frozen(weight, source);
    } else if (value.defined()) {
      value.copy_(load_weight(source, weight, declared.kept_type()));
    }
  }
  for (const WeightShard& shard : shards_) {
    if (std::ranges::count(weights, shard.weight) == 0) continue;
    source(shard.weight, shard.first - context_.first_held(shard.weight), shard.value);
    if (shard.narrow.defined()) shard.narrow.copy_(shard.value);
  }
  store_.casts.clear();
  spread_update();
}

void WeightKeeper::add_shard(WeightShard shard) {
  // Every tensor rank has the same copy of a weight that is not split.
  shard.primary = shard.primary && (context_.program.weights[shard.weight].placement.tensor ||
                                    context_.program.ranks[context_.transport.rank()].tensor_rank == 0);
  shard.first += context_.first_held(shard.weight);
  if (shard.value.numel() > 0) shards_.push_back(std::move(shard));
}

std::unique_ptr<WeightKeeper> keep_whole_weights(const RankContext& context, const WeightSource& source) {
  return std::make_unique<WholeWeights>(context, source);
}

}  // namespace baton
