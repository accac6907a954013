#pragma once

#include "passes/codegen/arithmetic.h"

// The random numbers of runtime/engine/kernels/random.h, bit for bit, inside a kernel.

namespace baton::codegen {

/// Two 32-bit words.
struct RowKey {
  mlir::Value low;
  mlir::Value high;
};

RowKey row_key(Builder& b, mlir::Value step_state, mlir::Value operation, mlir::Value row);

/// `counter` is the key's low word plus the place in the row.
mlir::Value uniform_at(Builder& b, mlir::Value counter, mlir::Value high);

}  // namespace baton::codegen
