#pragma once

#include <vector>

#include "compiler/ir/dialect.h"

namespace baton::ir {

inline constexpr const char* kHowToRoute =
    "route as transformers does with experts_implementation=\"grouped_mm\": sort the chosen experts, "
    "multiply in groups, and undo the sort; docs/experts.md has the code";

/// A layer of routed experts in a forward graph. Its *routed tokens* are the tokens that a rank's experts
/// work on, once for each expert that they chose, sorted by expert.
struct Mixture {
  OperatorCall route;
  std::vector<OperatorCall> dispatches;
  /// What runs on the routed tokens, in program order.
  std::vector<mlir::Operation*> hosted;
  OperatorCall combine;

  std::int64_t experts() { return route.argument("experts")->integer.fixed; }
};

/// In the block's forward phase.
std::vector<Mixture> mixtures_in(mlir::Block& block);

/// Whether `op` is a route, a dispatch or a combine.
bool is_routing(mlir::Operation* op);

/// Moves tokens between their own order and that of the routed tokens, as `route` has found it.
mlir::Value build_dispatch(mlir::OpBuilder& builder, mlir::Location location, mlir::Value tokens,
                           OperatorCall route);
mlir::Value build_combine(mlir::OpBuilder& builder, mlir::Location location, mlir::Value routed,
                          OperatorCall route, bool sums);

}  // namespace baton::ir
