#include "passes/sharding/rules.h"

#include "compiler/operators/table.h"

namespace baton::sharding {
namespace {

class Rules {
 public:
  Rules(ir::OperatorCall call, mlir::Value value, const Placement& placement,
        std::optional<std::int64_t> samples)
      : call_(call), value_(value), placement_(placement), samples_(samples) {}

  std::optional<Flow> through_reshape() {
    const bool forwards = value_ == call_.getOperand(0);
    const std::optional<Placement> other = reshaped(forwards ? call_.getResult(0) : call_.getOperand(0));
    if (!other) return std::nullopt;
    return forwards ? Flow{{placement_}, {*other}} : Flow{{*other}, {placement_}};
  }

  std::optional<Flow> through_labels() {
    const std::optional<operators::AxisLabels> labels = operators::axis_labels(call_);
    if (!labels) return std::nullopt;
    const int label =
        (value_.getDefiningOp() == call_
             ? labels->results[mlir::cast<mlir::OpResult>(value_).getResultNumber()]
             : labels->operands[llvm::find(call_.getOperands(), value_) - call_.getOperands().begin()])
            .at(placement_.axis);
    const Size length = size_of(value_, placement_.axis);
    // Nothing tells an axis of one element from one that broadcasts.
    if (label == operators::kMixed || length == kOne) return std::nullopt;

    bool fits = true;
    const auto locate = [&](mlir::Value each, const std::vector<int>& axes) {
      const std::int64_t axis = std::ranges::find(axes, label) - axes.begin();
      if (axis == std::ssize(axes) ||
          (size_of(each, axis) == kOne && !operators::has(call_, operators::kNoBroadcast)))
        return Placement();
      fits = fits && size_of(each, axis) == length;
      return placement_.on(axis);
    };
    Flow flow;
    for (const auto& [each, axes] : llvm::zip_equal(call_.getOperands(), labels->operands))
      flow.operands.push_back(locate(each, axes));
    for (const auto& [each, axes] : llvm::zip_equal(call_.getResults(), labels->results))
      flow.results.push_back(locate(each, axes));
    const bool sums = labels->sums && !flow.results[0].is_sharded();
    std::ranges::replace(flow.results, Placement(), sums ? kPartial : kUnrelated);
    if (sums) flow.addend = labels->addend;
    if (labels->counter && flow.operands[*labels->counter].is_sharded()) flow.counter = labels->counter;
    return fits ? std::optional(flow) : std::nullopt;
  }

 private:
  Size resolved(Size size) const { return samples_ ? size.with_samples(*samples_) : size; }
  Size size_of(mlir::Value value, std::int64_t axis) const {
    return resolved(ir::type_of(value).shape.at(axis));
  }

  /// A reshape keeps the order of the elements, and so the number of periods in the whole tensor.
  std::optional<Placement> reshaped(mlir::Value other) const {
    std::optional<Size> periods = divided(size_of(value_, placement_.axis), resolved(placement_.period()));
    for (std::int64_t axis = 0; periods && axis < placement_.axis; ++axis)
      periods = *periods * size_of(value_, axis);
    for (std::int64_t axis = 0; periods && axis < ir::rank_of(other); ++axis) {
      const Size size = size_of(other, axis);
      const std::optional<Size> period = size == Size() ? std::nullopt : divided(size, *periods);
      if (std::optional<Placement> found = period ? with_period(*period) : std::nullopt)
        return found->on(axis);
      periods = divided(*periods, size);
    }
    return std::nullopt;
  }

  /// Nothing unless each chunk is whole positions again.
  std::optional<Placement> with_period(Size period) const {
    if (period == resolved(placement_.period())) return placement_;
    if (placement_.is_padded()) return std::nullopt;
    Placement scaled = placement_;
    for (Size& segment : scaled.segments) {
      const Size chunk = divided(segment, placement_.parts).value();
      const std::optional<Size> new_chunk = divided(chunk * period, resolved(placement_.period()));
      if (!new_chunk) return std::nullopt;
      segment = *new_chunk * placement_.parts;
    }
    return scaled;
  }

  ir::OperatorCall call_;
  mlir::Value value_;
  const Placement& placement_;
  std::optional<std::int64_t> samples_;
};

}  // namespace

std::optional<Flow> follow(ir::OperatorCall call, mlir::Value value, const Placement& placement,
                           std::optional<std::int64_t> samples) {
  Rules rules(call, value, placement, samples);
  return operators::has(call, operators::kReshapes) ? rules.through_reshape() : rules.through_labels();
}

}  // namespace baton::sharding
