#pragma once

#include <mlir/Dialect/Func/IR/FuncOps.h>

#include <map>
#include <set>
#include <span>
#include <vector>

#include "compiler/ir/dialect.h"

namespace baton {

/// A function's result that another stage needs.
struct Message {
  int slot = 0;
  int stage = 0;
  ir::ValueType type;
};

/// Who needs what, in a module that has its chunks.
class Messages {
 public:
  /// Throws a UserError if a function's chunk has no stage.
  Messages(mlir::ModuleOp module, std::span<const int> stage_of_chunk);

  /// Nothing for a function that belongs to no chunk.
  std::optional<int> stage_of(mlir::func::FuncOp function) const;
  /// In the order of its results.
  std::vector<Message> from(mlir::func::FuncOp function) const;

 private:
  std::span<const int> stage_of_chunk_;
  /// By slot: the stages that read it.
  std::map<int, std::set<int>> users_;
};

}  // namespace baton
