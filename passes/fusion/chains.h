#pragma once

#include <vector>

#include "compiler/ir/dialect.h"
#include "passes/codegen/target.h"

namespace baton::fusion {

/// Operations that run together.
struct Group {
  std::vector<mlir::Operation*> members;
  /// The value to whose shape all operands broadcast. Null unless they are worth a kernel.
  mlir::Value domain;
};

/// All of `ops`, in an order in which they can run, with each chain as one group. A kernel would run on
/// `rows` rows.
std::vector<Group> find_chains(const std::vector<mlir::Operation*>& ops, std::int64_t rows,
                               codegen::Target target);

}  // namespace baton::fusion
