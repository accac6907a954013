#include "passes/codegen/moves.h"

#include <algorithm>

#include "compiler/operators/table.h"
#include "passes/codegen/target.h"

namespace baton::codegen {
namespace {

bool has_one_usable_result(mlir::Operation* op) {
  if (op->getNumResults() != 1 || op->use_empty()) return false;
  const TensorType& type = ir::type_of(op->getResult(0));
  return !type.shape.empty() && takes(Target::gpu, type.dtype);
}

std::optional<std::int64_t> slice_start(ir::OperatorCall slice, std::int64_t columns) {
  if (slice.argument("step") == nullptr) return std::nullopt;
  const Size start = slice.argument("start")->integer;
  if (!start.is_fixed() || slice.argument("step")->integer != kOne) return std::nullopt;
  return std::max<std::int64_t>(0, start.fixed < 0 ? start.fixed + columns : start.fixed);
}

}  // namespace

std::vector<ColumnRun> column_runs(mlir::Operation* op) {
  using namespace operators;
  if (!has(op, kSlices | kUnslices | kConcatenates) || !has_one_usable_result(op)) return {};
  auto call = mlir::cast<ir::OperatorCall>(op);
  const TensorType& result = ir::type_of(call.getResult(0));
  const std::int64_t axis = call.argument("dim")->integer.fixed;
  // A single column would count as one number for its row.
  const auto is_wide = [&](mlir::Value value) {
    const TensorType& type = ir::type_of(value);
    return type.dtype == result.dtype && type.shape.size() == result.shape.size() &&
           type.shape.back().is_fixed() && type.shape.back().fixed > 1;
  };
  if ((axis != -1 && axis + 1 != std::ssize(result.shape)) || !is_wide(call.getResult(0)) ||
      !llvm::all_of(call.getOperands(), is_wide))
    return {};
  const auto width = [](mlir::Value value) { return ir::shape_of(value).back().fixed; };
  const mlir::Value first = call.getOperand(0);
  const bool spreads = has(op, kUnslices);
  std::vector<ColumnRun> runs;
  if (has(op, kConcatenates)) {
    for (const mlir::Value value : call.getOperands()) {
      const std::int64_t begin = runs.empty() ? 0 : runs.back().end;
      runs.push_back({value, begin, begin + width(value), -begin});
    }
  } else if (const auto start = slice_start(call, spreads ? result.shape.back().fixed : width(first))) {
    runs.push_back(spreads ? ColumnRun{first, *start, *start + width(first), -*start}
                           : ColumnRun{first, 0, result.shape.back().fixed, *start});
  }
  return runs;
}

bool regroups_rows(mlir::Operation* op) {
  if (!operators::has(op, operators::kReshapes) || !has_one_usable_result(op)) return false;
  const ir::Shape& from = ir::shape_of(op->getOperand(0));
  return !from.empty() && from.back() == ir::shape_of(op->getResult(0)).back();
}

bool draws_mask(mlir::Operation* op) {
  auto random = mlir::dyn_cast<ir::RandomOp>(op);
  if (!random || !has_one_usable_result(op) ||
      !llvm::is_contained({"dropout", "bernoulli"}, random.getDistribution()))
    return false;
  const SampleAxis rows =
      random.getSamplesAttr() ? ir::to_sample_axis(random.getSamplesAttr()) : SampleAxis();
  return !ir::type_of(random).has_samples() || rows.axis + 1 < ir::rank_of(random);
}

}  // namespace baton::codegen
