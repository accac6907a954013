#include "passes/selection/selected_axes.h"

namespace baton::selection {

const Selection& SelectedAxes::add(std::int64_t prime, mlir::Value chosen, ir::Shape shape) {
  return selections_.try_emplace(prime, Selection{prime, std::move(shape), chosen}).first->second;
}

const Selection* SelectedAxes::counted_by(Size size) const {
  for (const auto& [prime, selection] : selections_) {
    if (size != Size() && divided(size, {.fixed = prime})) return &selection;
  }
  return nullptr;
}

Size SelectedAxes::with_all_elements(Size size) const {
  const Selection* selection = counted_by(size);
  return selection == nullptr ? size
                              : divided(size, {.fixed = selection->prime}).value() * selection->elements();
}

bool SelectedAxes::widen(mlir::Value value, std::optional<Size> before) {
  TensorType type = ir::type_of(value);
  for (const auto [number, size] : llvm::enumerate(type.shape)) {
    Axis axis{static_cast<std::int64_t>(number), counted_by(size)};
    if (axis.selection == nullptr) continue;
    if (const Size others = divided(size, {.fixed = axis.selection->prime}).value(); others != kOne) {
      const std::optional<Size> outer =
          before ? divided(*before, product_of(std::span(type.shape).first(number))) : std::nullopt;
      const std::optional<Size> inner = outer ? divided(others, *outer) : std::nullopt;
      if (!inner) return false;
      std::tie(axis.outer, axis.inner) = std::pair(*outer, *inner);
    }
    size = with_all_elements(size);
    axes_[value].push_back(axis);
  }
  value.setType(ir::ValueType::get(value.getContext(), type));
  return true;
}

mlir::Value SelectedAxes::masked(ir::CallBuilder& writer, mlir::Value value, llvm::ArrayRef<Axis> axes,
                                 const Argument& fill) {
  mlir::Value result = value;
  for (const Axis& axis : axes) {
    const Size elements = axis.selection->elements();
    mlir::Value others = writer.each("logical_not", {axis.selection->chosen}, {}, DType::boolean);
    if (!axis.is_plain())
      others =
          writer.expand(writer.reshape(others, {kOne, elements, kOne}), {axis.outer, elements, axis.inner});
    ir::Shape shape(ir::rank_of(value), kOne);
    shape[axis.number] = ir::shape_of(value)[axis.number];
    result = writer.call("masked_fill.Scalar", {result, writer.reshape(others, shape)}, {fill},
                         ir::type_of(value));
  }
  if (result != value) copy(value, result);
  return result;
}

mlir::Value SelectedAxes::count(ir::CallBuilder& writer, Size size) const {
  const TensorType number{DType::i64, {}};
  const Selection* selection = counted_by(size);
  if (selection == nullptr) return ir::build_full(writer.builder, writer.location, number, ir::integer(size));
  const mlir::Value own = writer.call("sum", {selection->chosen}, {}, number);
  const Size rest = divided(size, {.fixed = selection->prime}).value();
  return rest == kOne ? own : writer.call("mul.Tensor", {own, count(writer, rest)}, {}, number);
}

}  // namespace baton::selection
