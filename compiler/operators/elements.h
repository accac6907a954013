#pragma once

#include <optional>

#include "compiler/ir/dialect.h"

// Where the elements of an array end up unchanged, and which of them are used as indices.
namespace baton::operators {

/// The operands of which a result may hold elements.
llvm::SmallVector<mlir::Value> passed_on(ir::OperatorCall call);

/// Whether every element of the operands is among those of the result.
bool keeps_all_elements(ir::OperatorCall call);

struct IndexUse {
  mlir::Value indices;
  Size count;
  std::optional<std::int64_t> ignored;
  const char* counted = "classes";
};

/// Nothing unless the call takes tokens or class labels.
std::optional<IndexUse> index_use(ir::OperatorCall call);

}  // namespace baton::operators
