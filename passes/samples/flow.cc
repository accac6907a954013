#include "passes/samples/flow.h"

#include "compiler/ir/arguments.h"
#include "passes/sharding/rules.h"

namespace baton::samples {
namespace {

/// As `stft` cuts frames: each sample of the result must lie within the same sample of the operand.
bool strides_by_sample(ir::OperatorCall call, std::int64_t samples) {
  const std::vector<Argument>& sizes = call.argument("size")->list;
  const std::vector<Argument>& strides = call.argument("stride")->list;
  const Size whole = product_of(ir::type_of(call.getOperand(0)).shape).with_samples(samples);
  std::int64_t last = call.argument("storage_offset")->integer.at(samples);
  for (std::size_t axis = 1; axis < sizes.size(); ++axis) {
    last += (sizes[axis].integer.at(samples) - 1) * strides[axis].integer.at(samples);
  }
  return !sizes.empty() && sizes[0].integer.at(samples) == samples &&
         samples * strides[0].integer.with_samples(samples) == whole && last < whole.at(0) / samples;
}

}  // namespace

std::optional<Flow> follow(ir::OperatorCall call, mlir::Value value, const Placement& placement,
                           std::int64_t samples) {
  if (call.family() != "as_strided") return sharding::follow(call, value, placement, samples);
  const bool fits = placement == Placement::along(0, kSampleCount) &&
                    ir::type_of(value).shape[0].with_samples(samples) == Size{.fixed = samples} &&
                    strides_by_sample(call, samples);
  return fits ? std::optional(Flow{{placement}, {placement}}) : std::nullopt;
}

std::optional<Placement> plain_placement(const TensorType& type) {
  if (std::ranges::count_if(type.shape, &Size::has_samples) != 1) return std::nullopt;
  const auto size = std::ranges::find_if(type.shape, &Size::has_samples);
  const Size inner = divided(*size, kSampleCount).value_or(Size());
  if (inner.has_samples() || inner.at(0) <= 0) return std::nullopt;
  return Placement::along(size - type.shape.begin(), kSampleCount, inner);
}

std::optional<SampleAxis> sample_axis_of(const TensorType& type, const Placement& placement) {
  const std::optional<Size> outer = divided(type.shape.at(placement.axis), placement.period());
  if (!outer || outer->has_samples() || std::ranges::count_if(type.shape, &Size::has_samples) != 1)
    return std::nullopt;
  return SampleAxis{placement.axis, *outer, placement.inner()};
}

}  // namespace baton::samples
