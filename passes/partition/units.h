#pragma once

#include <llvm/ADT/DenseMap.h>
#include <llvm/ADT/DenseSet.h>

#include <vector>

#include "compiler/ir/dialect.h"

namespace baton {

/// The step function as a row of units, between any two of which it may be cut. A unit is one forward
/// operation, its anchor, with the operations that differentiate it.
///
/// Some operations belong to no unit. They *float*: each function that needs one gets a copy, which is
/// cheaper than keeping or sending its result. Those are inputs, weights, constants, random draws, views,
/// and light operations that depend on no parameter.
class Units {
 public:
  explicit Units(mlir::ModuleOp module);

  mlir::ModuleOp module() const { return module_; }
  mlir::Block& body() const { return *body_; }
  int count() const { return static_cast<int>(anchors_.size()); }
  mlir::Operation* anchor(int unit) const { return anchors_[unit]; }
  /// In program order.
  const std::vector<mlir::Operation*>& members(int unit) const { return members_[unit]; }

  bool floats(mlir::Operation* op) const { return !homes_.contains(op); }
  /// The unit of an operation that does not float.
  int home(mlir::Operation* op) const { return homes_.at(op); }
  /// The result of a unit's operation of which `value` is a view, or `value` itself. Null if there is none.
  mlir::Value source(mlir::Value value) const;

  /// A buffer must be read and written in one chunk, and only one rank knows how many guests its experts
  /// have. This is the write or the route that forbids a cut before `unit`.
  mlir::Operation* obstacle(int unit) const { return obstacles_[unit]; }

 private:
  void classify();
  void settle(mlir::Operation* op);
  int unit_numbered(mlir::Operation* op) const;
  void find_obstacles();

  mlir::ModuleOp module_;
  mlir::Block* body_;
  std::vector<mlir::Operation*> anchors_;
  /// The `baton.unit` of each anchor.
  std::vector<int> numbers_;
  std::vector<std::vector<mlir::Operation*>> members_;
  llvm::DenseMap<mlir::Operation*, int> homes_;
  /// The floating views of units' results.
  llvm::DenseSet<mlir::Operation*> followers_;
  std::vector<mlir::Operation*> obstacles_;
};

/// Whether `op` makes new tensors from its operands alone.
bool computes(mlir::Operation* op);

/// Whether the results of `op` surely lie in the memory of its operand.
bool is_alias(mlir::Operation* op);

}  // namespace baton
