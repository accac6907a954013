#pragma once

#include <functional>
#include <memory>

#include "compiler/ir/dialect.h"

namespace baton::tracing {

/// Records the same code for a given number of rows. Null, or an exception, means that it does not run.
using TraceAt = std::function<std::unique_ptr<mlir::Block>(std::int64_t rows)>;

/// The block for any number of rows `n`: that of two small counts, with every integer that differs written as
/// linear in `n`, provided that this also gives `confirming`, the block for `rows`, which is more than 3.
/// Null where it does not.
std::unique_ptr<mlir::Block> unify_rows(const TraceAt& trace_at, mlir::Block& confirming, std::int64_t rows);

}  // namespace baton::tracing
