#pragma once

#include <functional>
#include <memory>
#include <span>

#include "compiler/ir/dialect.h"

namespace baton::tracing {

/// What one integer is in each of several traces.
using Series = std::vector<std::int64_t>;

/// Those of the integers that differ between the blocks, each once, in their order. Nothing if the blocks
/// differ in anything else; `culprit` is then the first block's operation at which they do, if there is one.
std::optional<std::vector<Series>> differences(std::span<mlir::Block* const> blocks,
                                               mlir::Operation** culprit = nullptr);

/// Writes each such integer into the first block as its size.
void unify(std::span<mlir::Block* const> blocks, const std::map<Series, Size>& sizes);

/// Records the same code for given samples and variables. It throws if the code does not run on them.
using TraceAt = std::function<std::unique_ptr<mlir::Block>(const Extent&)>;

/// The block for any number of samples `n`: that of two small counts, with every integer that differs written
/// as linear in `n`, provided that this also gives `confirming`, the block for `samples`, which is more
/// than 3. Null where it does not.
std::unique_ptr<mlir::Block> unify_samples(const TraceAt& trace_at, mlir::Block& confirming,
                                           std::int64_t samples);

}  // namespace baton::tracing
