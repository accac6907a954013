#pragma once

#include "compiler/tracer/unify.h"

namespace baton::tracing {

/// A length or a count, with the values that it is first traced at.
struct Range {
  Factor variable;
  std::int64_t low = 0;
  std::int64_t high = 0;
};

struct Unknowns {
  /// Nothing where they vary too.
  std::optional<std::int64_t> samples;
  std::vector<Range> ranges;
  /// Sizes that the block is known to have.
  std::vector<Size> sizes;
};

struct Generalized {
  /// Null if the traces differ in more than sizes, or in one that no formula gives.
  std::unique_ptr<mlir::Block> block;
  /// What is in the way, if it is.
  std::string obstacle;
};

/// One block for all values of the unknowns. It traces at both ends of the ranges and between, and wherever
/// that tells two formulas apart that fit so far.
Generalized generalize(const TraceAt& trace_at, const Unknowns& unknowns);

}  // namespace baton::tracing
