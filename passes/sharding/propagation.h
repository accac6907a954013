#pragma once

#include <llvm/ADT/DenseMap.h>

#include "compiler/ir/dialect.h"
#include "passes/sharding/placement.h"

namespace baton::sharding {

/// Along one axis of the mesh: the values that are sharded, and the calls that run on parts. All else is
/// replicated.
struct Placements {
  llvm::DenseMap<mlir::Value, Placement> values;
  llvm::DenseMap<mlir::Operation*, Flow> flows;

  void add(const Placements& more);
};

/// What is worth sharding along an axis of the mesh. The rules only say what can be.
class Policy {
 public:
  enum class Source : std::uint8_t {
    /// It stays replicated, and its users take their parts at no cost.
    free,
    /// The same, but its gradient must be gathered.
    sliced,
    /// It is sharded as it is made or read.
    direct,
    /// It is sharded if its call can run on parts.
    computed,
  };

  virtual ~Policy() = default;

  /// How a value that is wanted sharded gets so.
  virtual Source source_of(mlir::Value value) const = 0;
  /// Whether the user of a sharded value should run on parts too.
  virtual bool follows(mlir::OpOperand& use) const = 0;
  /// As `follow`, or nothing where the call is to stay whole.
  virtual std::optional<Flow> flow_through(ir::OperatorCall call, mlir::Value value,
                                           const Placement& placement) const = 0;
  virtual bool passes_obstacles() const { return false; }
};

/// All that must be sharded alike, once one value is.
struct Region {
  Placements placements;
  /// The uses that would need a gather.
  std::vector<mlir::OpOperand*> obstacles;
  /// The replicated values of which it takes parts, and whose gradients it would gather.
  std::vector<mlir::Value> sliced;
};

/// Follows the placement of `seed` to its sources and its users. What is `settled` stays as it is.
Region propagate(mlir::Value seed, const Placement& placement, const Policy& policy,
                 const Placements& settled = Placements());

}  // namespace baton::sharding
