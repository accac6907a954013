#include "passes/codegen/vectorize.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Linalg/IR/Linalg.h>
#include <mlir/Dialect/MemRef/IR/MemRef.h>
#include <mlir/Dialect/SCF/IR/SCF.h>
#include <mlir/Dialect/Vector/IR/VectorOps.h>
#include <mlir/IR/IRMapping.h>
#include <mlir/IR/ImplicitLocOpBuilder.h>
#include <mlir/IR/TypeUtilities.h>

namespace baton::codegen {
namespace {

namespace arith = mlir::arith;
namespace vector = mlir::vector;
using mlir::Value;
using Values = llvm::SmallVector<Value>;

class Vectorizer {
 public:
  Vectorizer(mlir::linalg::GenericOp op, int lanes)
      : op_(op), b_(op.getLoc(), op), lanes_(lanes), reduces_(op.getNumReductionLoops() > 0) {}

  void run() {
    const Value size = b_.create<mlir::memref::DimOp>(op_.getInputs().front(), 0);
    const Value whole = b_.create<arith::AndIOp>(size, index(-lanes_));
    Values totals;
    for (const Value cell : op_.getOutputs()) {
      if (reduces_) totals.push_back(spread(b_.create<mlir::memref::LoadOp>(cell)));
    }
    totals = loop(whole, size, true, loop(index(0), whole, false, totals));
    for (const auto [total, cell, yielded] : llvm::zip(totals, op_.getOutputs(), yielded())) {
      const auto kind = yielded.getDefiningOp<arith::AddFOp>() ? vector::CombiningKind::ADD
                                                               : vector::CombiningKind::MAXIMUMF;
      b_.create<mlir::memref::StoreOp>(
          b_.create<vector::ReductionOp>(kind, total, arith::FastMathFlags::reassoc), cell);
    }
    op_.erase();
  }

 private:
  Value index(int number) { return b_.create<arith::ConstantIndexOp>(number); }
  mlir::VectorType vector_of(mlir::Type type) const {
    return mlir::VectorType::get(lanes_, mlir::getElementTypeOrSelf(type));
  }
  Value spread(Value scalar) { return b_.create<vector::BroadcastOp>(vector_of(scalar.getType()), scalar); }
  mlir::OperandRange yielded() { return op_.getBody()->getTerminator()->getOperands(); }

  Values loop(Value begin, Value end, bool masked, const Values& totals) {
    const auto body = [&](mlir::OpBuilder& inner, mlir::Location, Value at, mlir::ValueRange so_far) {
      const mlir::OpBuilder::InsertionGuard guard(b_);
      b_.setInsertionPointToStart(inner.getInsertionBlock());
      Value mask;
      if (masked) {
        mask = b_.create<vector::CreateMaskOp>(vector_of(b_.getI1Type()),
                                               b_.create<arith::SubIOp>(end, at).getResult());
      }
      b_.create<mlir::scf::YieldOp>(step(at, mask, so_far));
    };
    return b_.create<mlir::scf::ForOp>(begin, end, index(lanes_), totals, body).getResults();
  }

  Value load(Value row, Value at, Value mask) {
    const mlir::VectorType type = vector_of(row.getType());
    if (!mask) return b_.create<vector::LoadOp>(type, row, at);
    return b_.create<vector::MaskedLoadOp>(type, row, at, mask,
                                           b_.create<arith::ConstantOp>(b_.getZeroAttr(type)));
  }

  /// All loads come before all stores, so an output may take the place of an input.
  Values step(Value at, Value mask, mlir::ValueRange so_far) {
    mlir::IRMapping vectors;
    for (const auto [element, row] : llvm::zip(op_.getRegionInputArgs(), op_.getInputs())) {
      if (!element.use_empty()) vectors.map(element, load(row, at, mask));
    }
    vectors.map(op_.getRegionOutputArgs(), so_far);
    const auto as_vector = [&](Value value) {
      return vectors.contains(value) ? vectors.lookup(value) : spread(value);
    };
    for (mlir::Operation& scalar : op_.getBody()->without_terminator()) {
      const Value result = scalar.getResult(0);
      if (scalar.getNumOperands() == 0) {
        vectors.map(result, spread(b_.clone(scalar)->getResult(0)));
        continue;
      }
      const Values operands = llvm::map_to_vector(scalar.getOperands(), as_vector);
      mlir::OperationState state(scalar.getLoc(), scalar.getName(), operands, vector_of(result.getType()),
                                 scalar.getAttrs());
      vectors.map(result, b_.create(state)->getResult(0));
    }
    Values totals;
    for (const auto [number, output] : llvm::enumerate(op_.getOutputs())) {
      const Value value = as_vector(yielded()[number]);
      if (reduces_) {
        totals.push_back(mask ? b_.create<arith::SelectOp>(mask, value, so_far[number]) : value);
      } else if (mask) {
        b_.create<vector::MaskedStoreOp>(output, at, mask, value);
      } else {
        b_.create<vector::StoreOp>(value, output, at);
      }
    }
    return totals;
  }

  mlir::linalg::GenericOp op_;
  mlir::ImplicitLocOpBuilder b_;
  int lanes_;
  bool reduces_;
};

}  // namespace

void vectorize(mlir::ModuleOp module, int lanes) {
  module.getContext()->loadDialect<mlir::scf::SCFDialect, vector::VectorDialect>();
  module.walk([&](mlir::linalg::GenericOp op) { Vectorizer(op, lanes).run(); });
}

}  // namespace baton::codegen
