#pragma once

#include <llvm/ADT/DenseMap.h>
#include <llvm/ADT/StringSet.h>

#include "compiler/ir/dialect.h"

namespace baton::tracing {

/// Tells which values a model means to keep out of autocast. A file that was exported outside autocast has
/// lost the blocks that turn it off, so this goes by what such blocks hold.
class Widths {
 public:
  void add_parameter(llvm::StringRef name) { parameters_.insert(name); }

  /// Whether the model has just upcast it, or it comes from no parameter and no floating input, as rotary
  /// angles do.
  bool is_meant_float32(mlir::Value value);

 private:
  bool carries_signal(mlir::Operation* op);

  llvm::StringSet<> parameters_;
  llvm::DenseMap<mlir::Operation*, bool> carries_signal_;
};

}  // namespace baton::tracing
