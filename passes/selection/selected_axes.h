#pragma once

#include "compiler/ir/call_builder.h"

namespace baton::selection {

struct Selection {
  /// The number that stands for its count.
  std::int64_t prime = 0;
  ir::Shape shape;
  /// Flat truth values.
  mlir::Value chosen;

  Size elements() const { return product_of(shape); }
};

/// An axis that is a flattened [outer, selected elements, inner].
struct Axis {
  std::int64_t number = 0;
  const Selection* selection = nullptr;
  Size outer = kOne;
  Size inner = kOne;

  bool is_plain() const { return outer == kOne && inner == kOne; }
};

/// Which values have which selections along their axes.
class SelectedAxes {
 public:
  const Selection& add(std::int64_t prime, mlir::Value chosen, ir::Shape shape);
  /// Null unless the size is a multiple of a count.
  const Selection* counted_by(Size size) const;
  Size with_all_elements(Size size) const;

  /// Notes the axes of a traced value and gives it all elements. `before` is the number of its elements ahead
  /// of a selection that shares its axis with other sizes. Returns false if that is needed and wrong.
  bool widen(mlir::Value value, std::optional<Size> before);
  std::vector<Axis> of(mlir::Value value) const { return axes_.lookup(value); }
  void copy(mlir::Value from, mlir::Value to) { axes_[to] = of(from); }

  /// `value` with `fill` at what is not selected along these of its axes.
  mlir::Value masked(ir::CallBuilder& writer, mlir::Value value, llvm::ArrayRef<Axis> axes,
                     const Argument& fill);
  mlir::Value masked(ir::CallBuilder& writer, mlir::Value value, const Argument& fill) {
    return masked(writer, value, of(value), fill);
  }
  /// What a traced size stands for, as a tensor.
  mlir::Value count(ir::CallBuilder& writer, Size size) const;

 private:
  std::map<std::int64_t, Selection> selections_;
  llvm::DenseMap<mlir::Value, std::vector<Axis>> axes_;
};

}  // namespace baton::selection
