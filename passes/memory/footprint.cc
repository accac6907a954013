#include "passes/memory/footprint.h"

#include "compiler/ir/mesh.h"
#include "compiler/ir/structure.h"
#include "compiler/operators/table.h"
#include "passes/memory/scratch.h"
#include "passes/partition/blocks.h"

namespace baton {
namespace {

using mlir::func::FuncOp;

/// A fused gradient takes no memory, unless its kernel makes it whole before it adds it.
bool goes_into_gradient(mlir::Value result, bool on_gpu) {
  auto sum = result.hasOneUse() ? mlir::dyn_cast<ir::AccumulateOp>(*result.user_begin()) : nullptr;
  if (!sum || !sum.getFused()) return false;
  auto maker = result.getDefiningOp<ir::OperatorCall>();
  if (operators::has(maker, operators::kMatmul)) return on_gpu || !is_half(ir::type_of(result).dtype);
  if (maker.operand("indices")) return on_gpu && ir::tensor_parallel_of(maker) == 1;
  return !mlir::isa<ir::AtenOp>(maker);
}

/// Of a value that never leaves its loop, only a tile exists.
std::int64_t bytes_held(mlir::Value result, std::int64_t samples) {
  TensorType type = ir::type_of(result);
  const std::optional<ir::Tile> tile = ir::tile_of(result.getDefiningOp());
  if (tile && tile->rows.at(samples) > tile->size &&
      llvm::all_of(result.getUsers(), [&](mlir::Operation* user) { return ir::tile_of(user) == tile; }))
    std::ranges::replace(type.shape, tile->rows, Size{.fixed = tile->size});
  return type.bytes(samples);
}

/// The values of two micro-batches' sequences may wait at once, and the gradients of one's.
std::int64_t kept_for_chunks(mlir::Operation* op, std::int64_t samples) {
  const int chunks = ir::is_over_context(op) ? ir::sequence_chunks_of(op) : 1;
  if (chunks == 1 || op->hasAttr(ir::kRecompute) || ir::is_only_predicted(op)) return 0;
  const llvm::StringRef kind = mlir::cast<ir::CollectiveOp>(op).getKind();
  if (kind == "all_gather") return ir::type_of(op->getOperand(0)).bytes(samples) * chunks * 2;
  return kind == "reduce_scatter" ? chunks * ir::type_of(op->getResult(0)).bytes(samples) : 0;
}

}  // namespace

Footprint footprint_of(FuncOp function, std::int64_t samples, std::int64_t batch_size) {
  Footprint print{.chunk = ir::integer_attribute(function, ir::kChunk).value_or(0),
                  .phase = ir::phase_of(function)};
  if (print.phase == Phase::prepare) samples = batch_size;
  const bool on_gpu = function->getParentOp()->hasAttr(ir::kForGpu);
  llvm::DenseMap<mlir::Value, int> numbers;
  llvm::DenseMap<mlir::Value, std::int64_t> uses_left;
  const auto define = [&](mlir::Value value) {
    uses_left[value] = std::distance(value.use_begin(), value.use_end());
    return numbers[value] = print.values++;
  };
  for (const mlir::BlockArgument argument : function.getArguments()) {
    define(argument);
    print.argument_slots.push_back(static_cast<int>(
        function.getArgAttrOfType<mlir::IntegerAttr>(argument.getArgNumber(), ir::kSlot).getInt()));
  }
  for (mlir::Operation& op : function.front().without_terminator()) {
    if (const auto weight = op.getAttrOfType<mlir::FlatSymbolRefAttr>("weight"))
      print.weights.try_emplace(weight.getValue());
    if (auto read = mlir::dyn_cast<ir::ReadOp>(op))
      print.weights[read.getWeight()].insert(ir::type_of(read).dtype);
    if (auto input = mlir::dyn_cast<ir::InputOp>(op))
      print.input_bytes[input.getArray()] = ir::type_of(input).bytes(batch_size);
    print.kept_chunk_bytes += kept_for_chunks(&op, samples);
    const int base = is_alias(&op) ? numbers.at(op.getOperand(0)) : -1;
    for (const mlir::Value result : op.getResults()) {
      const bool allocates =
          (computes(&op) || mlir::isa<ir::RandomOp, ir::GatheredOp>(op) || op.hasAttr(ir::kDecodes)) &&
          ir::is_tensor(result) && !ir::is_only_predicted(&op) && !goes_into_gradient(result, on_gpu);
      print.events.push_back({define(result), allocates ? bytes_held(result, samples) : 0, base});
    }
    if (auto call = mlir::dyn_cast<ir::OperatorCall>(op); call && on_gpu) {
      if (const std::int64_t bytes = gpu_scratch_bytes(call, samples); bytes > 0) {
        print.events.insert(print.events.end(), {{print.values, bytes}, {.value = print.values}});
        ++print.values;
      }
    }
    for (const mlir::Value result : op.getResults()) {
      if (result.use_empty()) print.events.push_back({.value = numbers.at(result)});
    }
    for (const mlir::Value operand : op.getOperands()) {
      if (--uses_left[operand] == 0) print.events.push_back({.value = numbers.at(operand)});
    }
  }
  for (const auto [index, result] : llvm::enumerate(function.front().getTerminator()->getOperands())) {
    const auto slot = function.getResultAttrOfType<mlir::IntegerAttr>(index, ir::kSlot);
    print.results.push_back({numbers.at(result), static_cast<int>(slot.getInt())});
  }
  return print;
}

ShardUnits::ShardUnits(mlir::ModuleOp module) : on_gpu_(module->hasAttr(ir::kForGpu)) {
  for (ir::WeightOp op : module.getOps<ir::WeightOp>()) {
    const Weight weight = op.declaration();
    if (!weight.placement.unit) continue;
    units_[weight.name] = *weight.placement.unit;
    value_bytes_[*weight.placement.unit] += weight.computed_bytes();
    gradient_bytes_[*weight.placement.unit] += weight.gradient_bytes();
  }
}

void ShardUnits::follow_moves(FuncOp function, int replicas, Footprint& print) const {
  std::int64_t gathered = 0;
  std::int64_t leaving = 0;
  std::set<int> open;
  for (mlir::Operation& op : function.front()) {
    if (auto sum = mlir::dyn_cast<ir::AccumulateOp>(op); sum && units_.contains(sum.getWeight()))
      open.insert(units_.at(sum.getWeight()));
    auto move = mlir::dyn_cast<ir::ShardOp>(op);
    if (!move) continue;
    const auto unit = static_cast<int>(move.getUnit());
    if (move.getMove() != "scatter") {
      gathered += (move.getMove() == "gather" ? 1 : -1) * value_bytes_.lookup(unit);
      print.gathered_bytes = std::max(print.gathered_bytes, gathered);
      continue;
    }
    // Beside the open gradients, a GPU has the unit before on its way. A CPU gets the other replicas'
    // versions of its shard.
    std::int64_t bytes = on_gpu_ ? std::exchange(leaving, gradient_bytes_.lookup(unit))
                                 : gradient_bytes_.lookup(unit) / replicas * (replicas - 1);
    for (const int each : open) bytes += gradient_bytes_.lookup(each);
    print.open_gradient_bytes = std::max(print.open_gradient_bytes, bytes);
    open.erase(unit);
  }
}

}  // namespace baton
