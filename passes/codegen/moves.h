#pragma once

#include <cstdint>
#include <vector>

#include "compiler/ir/dialect.h"

// The operations without a formula that a GPU's kernels take in.

namespace baton::codegen {

/// A result's columns from `begin` up to `end` are those of `value`, `shift` further on.
struct ColumnRun {
  mlir::Value value;
  std::int64_t begin = 0;
  std::int64_t end = 0;
  std::int64_t shift = 0;
};

/// For a slice, its derivative or a concatenation along a fixed last axis, as in a rotary embedding. The
/// columns between the runs are zero. Empty for all other operations.
std::vector<ColumnRun> column_runs(mlir::Operation* op);

/// Whether it is a reshape that keeps the last axis.
bool regroups_rows(mlir::Operation* op);

/// Whether it draws a mask whose rows of the batch do not lie along its last axis.
bool draws_mask(mlir::Operation* op);

}  // namespace baton::codegen
