#include "runtime/engine/step/sharded_weights.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <map>
#include <ranges>
#include <utility>

#include "runtime/engine/step/shard_layout.h"
#include "runtime/program/torch_types.h"

namespace baton {
namespace {

struct Unit {
  ShardUnit layout;
  /// The ranks that split this rank's copy, and those that have the same shard of another copy.
  std::vector<int> group;
  std::vector<int> twins;
  at::Tensor value_shard;
  /// Both are undefined for frozen weights. The master is `value_shard` itself where their types agree.
  at::Tensor master_shard;
  at::Tensor gradient_shard;
  /// Undefined while the rank has only its shard.
  at::Tensor values;
  at::Tensor gradients;
  /// The other shards of `values` that are still on their way.
  std::vector<Receipt> arrivals;
  bool has_gradient = false;
  /// How many of its weights have their whole gradient in this step.
  std::size_t finished = 0;

  bool has_own_master() const { return master_shard.defined() && !master_shard.is_same(value_shard); }
};

class ShardedWeights final : public WeightKeeper, UnitMover {
 public:
  ShardedWeights(const RankContext& context, const WeightSource& source)
      : WeightKeeper(context, source), transport_(context.transport), mode_(context.program.shard) {
    for (const auto& [number, layout] : units_held(context.program, context.roles, transport_.rank())) {
      for (const std::vector<int>& group : layout.groups) {
        if (std::ranges::binary_search(group, transport_.rank()))
          load(units_[number] = {layout, group}, source);
      }
    }
    if (streams()) store().mover = this;
    peak_bytes_ = bytes_held();
  }

  void finish_gradients(Executor& executor) override {
    if (!streams()) executor.finish_gradients(trained());
    for (Unit& unit : std::views::values(units_)) {
      if (unit.layout.master && !streams() && !unit.has_gradient) start_scatter(unit);
    }
    finish_scatter();
    for (Unit& unit : std::views::values(units_)) {
      if (!unit.layout.master) continue;
      if (!std::exchange(unit.has_gradient, false)) unit.gradient_shard.zero_();
      unit.finished = 0;
      transport_.all_reduce(unit.gradient_shard, unit.twins);
    }
  }

  /// The action's ranks all come by here, so a unit that is theirs alone can leave during the backward pass.
  void at_all_reduce(int index, Executor& executor) override {
    const Action& action = context().program.ranks[transport_.rank()].actions[index];
    if (streams() || !transport_.works_in_background()) return;
    executor.finish_gradients(action.weights);
    for (const int weight : action.weights) {
      Unit& unit = units_.at(context().program.weights[weight].placement.unit.value());
      if (std::ranges::is_permutation(unit.group, action.ranks) &&
          ++unit.finished == unit.layout.weights.size())
        start_scatter(unit);
    }
  }

 private:
  /// Whether whole gradients exist only while a function adds to them.
  bool streams() const { return mode_ >= Sharding::gradients; }

  void gather(int number) override {
    Unit& unit = units_.at(number);
    expose(unit, unit.values = at::empty({unit.layout.elements}, unit.value_shard.options()), store().values);
    unit.arrivals = transport_.start_all_gather(unit.value_shard, unit.values, unit.group);
    peak_bytes_ = std::max(peak_bytes_, bytes_held());
  }

  void await(int weight) override {
    if (const std::optional<int> number = context().program.weights[weight].placement.unit)
      await_values(units_.at(*number));
  }

  void release(int number) override {
    Unit& unit = units_.at(number);
    await_values(unit);
    expose(unit, unit.values = at::Tensor(), store().values);
    std::erase_if(store().casts, [&](const auto& cast) {
      return context().program.weights[cast.first.first].placement.unit == number;
    });
  }

  void open_gradients(int weight) override {
    Unit& unit = units_.at(context().program.weights[weight].placement.unit.value());
    if (unit.gradients.defined()) return;
    expose(unit, unit.gradients = at::empty({unit.layout.elements}, unit.gradient_shard.options()),
           store().gradients);
    peak_bytes_ = std::max(peak_bytes_, bytes_held());
  }

  void scatter(int number) override {
    Unit& unit = units_.at(number);
    finish_scatter();
    start_scatter(unit);
    expose(unit, unit.gradients = at::Tensor(), store().gradients);
    if (leaving_.empty()) finish_scatter();
  }

  void start_scatter(Unit& unit) {
    const bool adds = std::exchange(unit.has_gradient, true);
    const at::Tensor sum = adds ? own_shard(unit, unit.gradients) : unit.gradient_shard;
    std::ranges::copy(transport_.start_reduce_scatter(unit.gradients, sum, unit.group),
                      std::back_inserter(leaving_));
    if (adds) addition_ = {unit.gradient_shard, sum};
  }

  void finish_scatter() {
    for (const Receipt receipt : std::exchange(leaving_, {})) transport_.wait(receipt);
    if (const auto [shard, sum] = std::exchange(addition_, {}); shard.defined()) shard.add_(sum);
  }

  std::int64_t own_peak_bytes() const override { return peak_bytes_; }

  void spread_update() override {
    if (mode_ == Sharding::full) return;
    for (const Unit& unit : std::views::values(units_)) {
      transport_.start_all_gather(unit.value_shard, unit.values, unit.group);
    }
    transport_.wait_all();
  }

  void reload_frozen(int weight, const WeightSource& source) override {
    const auto found = units_.find(context().program.weights[weight].placement.unit.value());
    if (found == units_.end()) return;
    const Unit& unit = found->second;
    const std::int64_t length = unit.value_shard.numel();
    const std::int64_t place = std::ranges::find(unit.group, transport_.rank()) - unit.group.begin();
    for_each_part(unit.layout, place * length, length,
                  [&](int other, std::int64_t first, std::int64_t begin, std::int64_t end) {
                    if (other == weight) source(weight, first, unit.value_shard.slice(0, begin, end));
                  });
  }

  at::Tensor own_shard(const Unit& unit, const at::Tensor& whole) const {
    return shard_of(whole, unit.group, transport_.rank());
  }

  /// Puts the weights' parts of `whole` into the store, or takes them out if it is undefined.
  void expose(const Unit& unit, const at::Tensor& whole, std::vector<at::Tensor>& into) const {
    for (std::size_t index = 0; index < unit.layout.weights.size(); ++index) {
      const int weight = unit.layout.weights[index];
      const TensorType type = context().program.weights[weight].kept_type();
      into[weight] = whole.defined()
                         ? whole.narrow(0, unit.layout.offsets[index], type.elements(0)).view(type.sizes(0))
                         : at::Tensor();
    }
  }

  at::Tensor zeros(std::int64_t elements, DType dtype) const {
    return at::zeros({elements}, at::TensorOptions(to_torch(dtype)).device(context().device));
  }

  /// Calls `visit(weight, first, begin, end)` for each weight, whose elements from `first` on lie between
  /// `begin` and `end` in the `length` elements of the unit from `start` on.
  void for_each_part(const ShardUnit& unit, std::int64_t start, std::int64_t length,
                     const auto& visit) const {
    for (std::size_t index = 0; index < unit.weights.size(); ++index) {
      const std::int64_t offset = unit.offsets[index] - start;
      const std::int64_t begin = std::clamp<std::int64_t>(offset, 0, length);
      const std::int64_t end = std::clamp<std::int64_t>(
          offset + context().program.weights[unit.weights[index]].kept_type().elements(0), 0, length);
      if (begin < end) visit(unit.weights[index], begin - offset, begin, end);
    }
  }

  void load(Unit& unit, const WeightSource& source) {
    const ShardUnit& layout = unit.layout;
    const std::int64_t length = layout.elements / std::ssize(unit.group);
    const std::int64_t place = std::ranges::find(unit.group, transport_.rank()) - unit.group.begin();
    const auto read = [&](std::int64_t start, std::int64_t count, DType dtype) {
      const at::Tensor elements = zeros(count, dtype);
      for_each_part(layout, start, count,
                    [&](int weight, std::int64_t first, std::int64_t begin, std::int64_t end) {
                      source(weight, first, elements.slice(0, begin, end));
                    });
      return elements;
    };
    if (mode_ == Sharding::full) {
      unit.value_shard = read(place * length, length, layout.computed);
    } else {
      expose(unit, unit.values = read(0, layout.elements, layout.computed), store().values);
      unit.value_shard = own_shard(unit, unit.values);
    }
    if (!layout.master) return;

    unit.master_shard =
        layout.master == layout.computed ? unit.value_shard : read(place * length, length, *layout.master);
    if (!streams()) expose(unit, unit.gradients = zeros(layout.elements, *layout.master), store().gradients);
    unit.gradient_shard = streams() ? zeros(length, *layout.master) : own_shard(unit, unit.gradients);
    for (const std::vector<int>& group : layout.groups) unit.twins.push_back(group.at(place));
    std::ranges::sort(unit.twins);
    for_each_part(
        layout, place * length, length,
        [&](int weight, std::int64_t first, std::int64_t begin, std::int64_t end) {
          add_shard({.weight = weight,
                     .first = first,
                     .value = unit.master_shard.slice(0, begin, end),
                     .gradient = unit.gradient_shard.slice(0, begin, end),
                     .narrow = unit.has_own_master() ? unit.value_shard.slice(0, begin, end) : at::Tensor(),
                     .primary = unit.twins.front() == transport_.rank()});
        });
  }

  void await_values(Unit& unit) {
    for (const Receipt receipt : std::exchange(unit.arrivals, {})) transport_.wait(receipt);
  }

  std::int64_t bytes_held() const {
    std::size_t bytes = 0;
    for (const Unit& unit : std::views::values(units_)) {
      if (unit.values.defined()) bytes += unit.values.nbytes();
      if (unit.gradients.defined()) bytes += unit.gradients.nbytes();
      if (mode_ == Sharding::full) bytes += unit.value_shard.nbytes();
      if (unit.has_own_master()) bytes += unit.master_shard.nbytes();
      if (streams() && unit.layout.master) bytes += unit.gradient_shard.nbytes();
    }
    return static_cast<std::int64_t>(bytes);
  }

  Transport& transport_;
  Sharding mode_;
  /// By their numbers, which is the order in which all ranks exchange them.
  std::map<int, Unit> units_;
  /// The scatters on their way, and a shard with what the last of them will add to it.
  std::vector<Receipt> leaving_;
  std::pair<at::Tensor, at::Tensor> addition_;
  std::int64_t peak_bytes_ = 0;
};

}  // namespace

std::unique_ptr<WeightKeeper> keep_sharded_weights(const RankContext& context, const WeightSource& source) {
  return std::make_unique<ShardedWeights>(context, source);
}

}  // namespace baton
