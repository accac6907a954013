#pragma once

#include <llvm/ADT/DenseMap.h>
#include <llvm/ADT/DenseSet.h>

#include <vector>

#include "compiler/ir/dialect.h"

namespace baton {

/// The step function as a sample of blocks, between any two of which it may be cut. A block is one forward
/// operation, its anchor, with the operations that differentiate it. It has nothing to do with an
/// `mlir::Block`.
///
/// Some operations belong to no block. They *float*: each function that needs one gets a copy, which is
/// cheaper than keeping or sending its result. Those are inputs, weights, constants, random numbers, views,
/// and light operations that depend on no parameter.
class Blocks {
 public:
  explicit Blocks(mlir::ModuleOp module);

  mlir::ModuleOp module() const { return module_; }
  mlir::Block& body() const { return *body_; }
  int count() const { return static_cast<int>(anchors_.size()); }
  mlir::Operation* anchor(int block) const { return anchors_[block]; }
  /// In program order.
  const std::vector<mlir::Operation*>& members(int block) const { return members_[block]; }

  bool floats(mlir::Operation* op) const { return !homes_.contains(op); }
  /// The block of an operation that does not float.
  int home(mlir::Operation* op) const { return homes_.at(op); }
  /// The result of a block's operation of which `value` is a view, or `value` itself. Null if there is none.
  mlir::Value source(mlir::Value value) const;

  /// A buffer must be read and written in one chunk, only one rank knows how many routed tokens its experts
  /// have, and tiled logits are never whole. This is the write, route or head that forbids a cut before
  /// `block`.
  mlir::Operation* obstacle(int block) const { return obstacles_[block]; }

 private:
  void classify();
  void settle(mlir::Operation* op);
  int block_numbered(mlir::Operation* op) const;
  void find_obstacles();

  mlir::ModuleOp module_;
  mlir::Block* body_;
  std::vector<mlir::Operation*> anchors_;
  /// The `baton.block` of each anchor.
  std::vector<int> numbers_;
  std::vector<std::vector<mlir::Operation*>> members_;
  llvm::DenseMap<mlir::Operation*, int> homes_;
  /// The floating views of blocks' results.
  llvm::DenseSet<mlir::Operation*> followers_;
  std::vector<mlir::Operation*> obstacles_;
};

/// Whether `op` makes new tensors from its operands alone.
bool computes(mlir::Operation* op);

/// Whether the results of `op` surely lie in the memory of its operand.
bool is_alias(mlir::Operation* op);

}  // namespace baton
