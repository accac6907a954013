#include "passes/samples/flow.h"

#include "compiler/ir/arguments.h"
#include "compiler/operators/table.h"

namespace baton::samples {
namespace {

using operators::AxisLabels;
using Layout = std::optional<SampleAxis>;

/// In a contiguous tensor, the samples are the middle of [before, samples, after]. A reshape keeps `before`.
Layout reshaped(mlir::Value from, SampleAxis layout, mlir::Value to, std::int64_t samples) {
  std::optional<Size> before =
      layout.outer * product_of(std::span(ir::type_of(from).shape).first(layout.axis)).with_samples(samples);
  for (const auto [axis, each] : llvm::enumerate(ir::type_of(to).shape)) {
    const Size size = each.with_samples(samples);
    if (!before || size == Size()) break;
    if (const std::optional<Size> inner = divided(size, samples * *before))
      return SampleAxis{std::int64_t(axis), *before, *inner};
    before = divided(*before, size);
  }
  return std::nullopt;
}

/// As `stft` cuts frames: each sample of the result must lie within the same sample of the operand.
bool strides_by_sample(ir::OperatorCall call, SampleAxis layout, std::int64_t samples) {
  const std::vector<Argument>& sizes = call.argument("size")->list;
  const std::vector<Argument>& strides = call.argument("stride")->list;
  const Size whole = product_of(ir::type_of(call.getOperand(0)).shape).with_samples(samples);
  std::int64_t last = call.argument("storage_offset")->integer.at(samples);
  for (std::size_t axis = 1; axis < sizes.size(); ++axis) {
    last += (sizes[axis].integer.at(samples) - 1) * strides[axis].integer.at(samples);
  }
  return layout == SampleAxis() && !sizes.empty() && sizes[0].integer.at(samples) == samples &&
         samples * strides[0].integer.with_samples(samples) == whole && last < whole.at(0) / samples;
}

std::optional<Flow> follow_labels(ir::OperatorCall call, mlir::Value value, SampleAxis layout,
                                  std::int64_t samples) {
  const std::optional<AxisLabels> labels = operators::axis_labels(call);
  if (!labels) return std::nullopt;
  const std::vector<int>& own =
      value.getDefiningOp() == call
          ? labels->results[mlir::cast<mlir::OpResult>(value).getResultNumber()]
          : labels->operands[llvm::find(call.getOperands(), value) - call.getOperands().begin()];
  const int label = own.at(layout.axis);
  if (label == operators::kMixed) return std::nullopt;

  bool fits = true;
  const auto locate = [&](mlir::Value each, const std::vector<int>& axes) -> Layout {
    const std::int64_t axis = std::ranges::find(axes, label) - axes.begin();
    if (axis == std::ssize(axes)) return std::nullopt;
    const Size size = ir::type_of(each).shape.at(axis).with_samples(samples);
    // An index of one sample reaches the batch's first, and no other.
    if (ir::type_of(each).shape.at(axis) == kOne && operators::of(call).has(operators::kNoBroadcast))
      fits = false;
    if (size == kOne) return std::nullopt;
    fits = fits && size == layout.size().with_samples(samples);
    return SampleAxis{axis, layout.outer, layout.inner};
  };
  Flow flow{.sums = labels->sums && !labels->addend, .counter = labels->counter};
  for (const auto& [each, axes] : llvm::zip_equal(call.getOperands(), labels->operands))
    flow.operands.push_back(locate(each, axes));
  for (const auto& [each, axes] : llvm::zip_equal(call.getResults(), labels->results))
    flow.results.push_back(locate(each, axes));
  return fits ? std::optional(flow) : std::nullopt;
}

}  // namespace

std::optional<Flow> follow(ir::OperatorCall call, mlir::Value value, SampleAxis layout,
                           std::int64_t samples) {
  if (call.family() == "as_strided") {
    return strides_by_sample(call, layout, samples) ? std::optional(Flow{{layout}, {layout}}) : std::nullopt;
  }
  if (!operators::has(call, operators::kReshapes)) return follow_labels(call, value, layout, samples);
  const bool forwards = value == call.getOperand(0);
  const Layout other = reshaped(value, layout, forwards ? call.getResult(0) : call.getOperand(0), samples);
  if (!other) return std::nullopt;
  return forwards ? Flow{{layout}, {other}} : Flow{{other}, {layout}};
}

std::optional<Flow> follow_along_samples(ir::OperatorCall call, SampleAxis layout) {
  const std::int64_t rank = call.getNumOperands() == 0 ? 0 : ir::rank_of(call.getOperand(0));
  const auto blocks_in = [&](Size size) { return divided(size, kSampleCount * layout.inner); };
  if (operators::has(call, operators::kTiles)) {
    if (ir::rank_of(call.getResult(0)) != rank) return std::nullopt;
  } else if (!operators::has(call, operators::kSlices | operators::kConcatenates) ||
             operators::axes_in(call.argument("dim"), rank)[0] != layout.axis) {
    return std::nullopt;
  }
  if (call.argument("step") != nullptr &&
      (!blocks_in(call.argument("start")->integer) || *call.argument("step") != ir::integer(1))) {
    return std::nullopt;
  }
  Flow flow;
  const auto add = [&](mlir::Value value, std::vector<Layout>& layouts) {
    if (ir::rank_of(value) != rank) return false;
    const Size blocks = blocks_in(ir::type_of(value).shape[layout.axis]).value_or(Size());
    layouts.emplace_back(SampleAxis{layout.axis, blocks, layout.inner});
    return !blocks.has_samples() && blocks.at(0) > 0;
  };
  const bool fits =
      llvm::all_of(call.getOperands(), [&](mlir::Value each) { return add(each, flow.operands); }) &&
      llvm::all_of(call.getResults(), [&](mlir::Value each) { return add(each, flow.results); });
  return fits ? std::optional(flow) : std::nullopt;
}

std::optional<SampleAxis> plain_layout(const TensorType& type) {
  for (const auto [axis, size] : llvm::enumerate(type.shape)) {
    const SampleAxis layout{std::int64_t(axis), kOne, divided(size, kSampleCount).value_or(Size())};
    if (!layout.inner.has_samples() && layout.inner.at(0) > 0 && has_layout(type, layout)) return layout;
  }
  return std::nullopt;
}

bool has_layout(const TensorType& type, SampleAxis layout) {
  return std::ranges::count_if(type.shape, &Size::has_samples) == 1 &&
         type.shape.at(layout.axis) == layout.size();
}

}  // namespace baton::samples
