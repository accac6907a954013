#include "compiler/emit/index_limits.h"

#include <algorithm>

#include "compiler/ir/location.h"
#include "compiler/operators/elements.h"
#include "compiler/operators/table.h"

namespace baton {
namespace {

using Limits = std::map<std::string, std::vector<IndexLimit>>;

void add_limit(mlir::Value indices, const IndexLimit& limit, Limits& limits) {
  if (auto input = indices.getDefiningOp<ir::InputOp>()) {
    std::vector<IndexLimit>& known = limits[input.getArray().str()];
    const auto same = [&](const IndexLimit& other) {
      return other.count == limit.count && other.ignored == limit.ignored;
    };
    if (std::ranges::none_of(known, same)) known.push_back(limit);
  } else if (ir::OperatorCall pick = operators::made_by(indices, operators::kPicks);
             pick && pick.operand("index") && pick.operand("index").getDefiningOp<ir::PlacesOp>()) {
    // PyTorch would refuse the dropped tokens too.
    add_limit(pick.getOperand(0), limit, limits);
  } else if (auto op = indices.getDefiningOp<ir::OperatorCall>();
             op && op.getNumResults() == 1 && operators::keeps_all_elements(op)) {
    for (const mlir::Value operand : op.getOperands()) add_limit(operand, limit, limits);
  }
}

void add_limits_of(ir::OperatorCall op, Limits& limits) {
  const std::optional<operators::IndexUse> use = operators::index_use(op);
  if (use && use->count.is_fixed())
    add_limit(use->indices,
              {use->count.fixed, use->ignored, use->counted, ir::describe(ir::place_of(op.getLoc()))},
              limits);
}

}  // namespace

Limits find_index_limits(mlir::ModuleOp module) {
  Limits limits;
  for (mlir::func::FuncOp function : module.getOps<mlir::func::FuncOp>()) {
    for (const ir::OperatorCall op : function.getOps<ir::OperatorCall>()) add_limits_of(op, limits);
    for (ir::OwnIndicesOp own : function.getOps<ir::OwnIndicesOp>()) {
      IndexLimit limit{.count = own.getCountAttr().getInt(),
                       .what = own.getIgnored() ? "classes" : "embeddings",
                       .place = ir::describe(ir::place_of(own.getLoc()))};
      if (own.getIgnored()) limit.ignored = own.getIgnoredAttr().getInt();
      add_limit(own.getIndices(), limit, limits);
    }
  }
  return limits;
}

}  // namespace baton
