#include "passes/codegen/to_linalg.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Func/IR/FuncOps.h>
#include <mlir/Dialect/Linalg/IR/Linalg.h>
#include <mlir/Dialect/Math/IR/Math.h>
#include <mlir/Dialect/MemRef/IR/MemRef.h>

#include <algorithm>
#include <limits>
#include <map>

#include "passes/codegen/arithmetic.h"
#include "passes/codegen/formulas.h"

namespace baton::codegen {
namespace {

namespace arith = mlir::arith;
namespace math = mlir::math;
namespace memref = mlir::memref;
using mlir::Value;
using Kind = Node::Kind;

Value number(Builder& b, double value) {
  return b.create<arith::ConstantOp>(b.getF32FloatAttr(static_cast<float>(value)));
}

Value word(Builder& b, std::uint32_t value) {
  return b.create<arith::ConstantOp>(b.getI32IntegerAttr(static_cast<std::int32_t>(value)));
}

/// In memory a bf16 is an i16, since LLVM calls a library for it on most CPUs.
mlir::Type element_type(Builder& b, DType dtype) {
  if (dtype == DType::f32) return b.getF32Type();
  return dtype == DType::bf16 ? b.getI16Type() : b.getI8Type();
}

Value as_float(Builder& b, Value value) {
  if (value.getType().isF32()) return value;
  if (!value.getType().isInteger(16)) return b.create<arith::UIToFPOp>(b.getF32Type(), value);
  const Value bits = b.create<arith::ExtUIOp>(b.getI32Type(), value);
  return b.create<arith::BitcastOp>(b.getF32Type(), b.create<arith::ShLIOp>(bits, word(b, 16)));
}

/// To the nearest, and ties to the even one.
Value rounded_to_bf16(Builder& b, Value value) {
  const Value bits = b.create<arith::BitcastOp>(b.getI32Type(), value);
  const Value odd = b.create<arith::AndIOp>(b.create<arith::ShRUIOp>(bits, word(b, 16)), word(b, 1));
  const Value raised = b.create<arith::AddIOp>(b.create<arith::AddIOp>(bits, word(b, 0x7FFF)), odd);
  const Value rounded =
      b.create<arith::BitcastOp>(b.getF32Type(), b.create<arith::AndIOp>(raised, word(b, 0xFFFF0000)));
  const Value is_nan = b.create<arith::CmpFOp>(arith::CmpFPredicate::UNO, value, value);
  return b.create<arith::SelectOp>(is_nan, number(b, std::numeric_limits<double>::quiet_NaN()), rounded);
}

Value as_element_of(Builder& b, Value value, Value memory) {
  const mlir::Type type = mlir::getElementTypeOrSelf(memory);
  if (type.isF32()) return value;
  if (!type.isInteger(16)) return b.create<arith::ExtUIOp>(type, as_truth(b, value));
  const Value bits = b.create<arith::BitcastOp>(b.getI32Type(), value);
  return b.create<arith::TruncIOp>(type, b.create<arith::ShRUIOp>(bits, word(b, 16)));
}

class RowBuilder {
 public:
  RowBuilder(Builder& builder, const std::vector<Node>& nodes, mlir::ValueRange inputs, Value columns)
      : b_(builder), nodes_(nodes), inputs_(inputs), columns_(columns), levels_(reduction_levels(nodes)) {}

  /// Writes the nodes `results` to `outputs`.
  void build(const std::vector<int>& results, mlir::ValueRange outputs) {
    for (int level = 0; level <= std::ranges::max(levels_); ++level) {
      if (level > 0) reduce(level);
      for (int node = 0; node < std::ssize(nodes_); ++node) {
        if (levels_[node] == level && !nodes_[node].varies) value_of(node, per_row_);
      }
    }
    std::vector<int> varying;
    llvm::SmallVector<Value> rows;
    for (const auto [node, output] : llvm::zip(results, outputs)) {
      if (mlir::cast<mlir::MemRefType>(output.getType()).getRank() == 0) {
        b_.create<memref::StoreOp>(as_element_of(b_, per_row_.at(node), output), output);
      } else {
        varying.push_back(node);
        rows.push_back(output);
      }
    }
    sweep(rows, mlir::utils::IteratorType::parallel, [&](int i, Known& known, Value) {
      return as_element_of(b_, value_of(varying[i], known), rows[i]);
    });
  }

 private:
  using Known = std::map<int, Value>;

  Value value_of(int index, Known& known) {
    if (const auto found = known.find(index); found != known.end()) return found->second;
    const Node& node = nodes_[index];
    if (node.kind == Kind::constant) return known[index] = number(b_, node.number);
    if (node.kind == Kind::input)
      return known[index] = as_float(b_, b_.create<memref::LoadOp>(input_of(node)));
    if (node.kind == Kind::columns) {
      const Value count =
          b_.create<arith::IndexCastOp>(b_.getI64Type(), b_.create<memref::DimOp>(columns_, 0));
      return known[index] = as_float(b_, count);
    }
    llvm::SmallVector<Value> operands;
    for (const int operand : node.operands) operands.push_back(value_of(operand, known));
    return known[index] = node.kind == Kind::narrow ? rounded_to_bf16(b_, operands[0])
                                                    : compute(b_, node.kind, operands);
  }

  Value input_of(const Node& node) const { return inputs_[static_cast<int>(node.number)]; }

  void reduce(int level) {
    std::vector<int> reductions;
    llvm::SmallVector<Value> cells;
    for (int node = 0; node < std::ssize(nodes_); ++node) {
      if (levels_[node] != level || !nodes_[node].is_reduction()) continue;
      reductions.push_back(node);
      cells.push_back(b_.create<memref::AllocaOp>(mlir::MemRefType::get({}, b_.getF32Type())));
      b_.create<memref::StoreOp>(number(b_, neutral_of(nodes_[node])), cells.back());
    }
    sweep(cells, mlir::utils::IteratorType::reduction, [&](int i, Known& known, Value so_far) -> Value {
      const Node& node = nodes_[reductions[i]];
      return combine(b_, node, so_far, value_of(node.operands[0], known));
    });
    for (const auto [node, cell] : llvm::zip(reductions, cells))
      per_row_[node] = b_.create<memref::LoadOp>(cell);
  }

  /// One `linalg.generic` along the row, with `element(i, known, old)` for its i-th output.
  void sweep(mlir::ValueRange outputs, mlir::utils::IteratorType iterator,
             llvm::function_ref<Value(int, Known&, Value)> element) {
    if (outputs.empty()) return;
    std::vector<int> read;
    llvm::SmallVector<Value> rows;
    for (int node = 0; node < std::ssize(nodes_); ++node) {
      if (nodes_[node].kind != Kind::input || !nodes_[node].varies) continue;
      read.push_back(node);
      rows.push_back(input_of(nodes_[node]));
    }
    llvm::SmallVector<mlir::AffineMap> maps(rows.size(), b_.getDimIdentityMap());
    const bool reduces = iterator == mlir::utils::IteratorType::reduction;
    maps.append(outputs.size(),
                reduces ? mlir::AffineMap::get(1, 0, b_.getContext()) : b_.getDimIdentityMap());
    b_.create<mlir::linalg::GenericOp>(
        rows, outputs, maps, iterator,
        [&](mlir::OpBuilder& inner, mlir::Location, mlir::ValueRange elements) {
          const mlir::OpBuilder::InsertionGuard guard(b_);
          b_.setInsertionPointToStart(inner.getInsertionBlock());
          Known known = per_row_;
          for (const auto [node, value] : llvm::zip(read, elements)) known[node] = as_float(b_, value);
          llvm::SmallVector<Value> results;
          for (int i = 0; i < std::ssize(outputs); ++i)
            results.push_back(element(i, known, elements[rows.size() + i]));
          b_.create<mlir::linalg::YieldOp>(results);
        });
  }

  Builder& b_;
  const std::vector<Node>& nodes_;
  mlir::ValueRange inputs_;
  /// A memref as long as the row.
  Value columns_;
  std::vector<int> levels_;
  Known per_row_;
};

}  // namespace

void to_linalg(ir::FusionOp fusion, mlir::ModuleOp module) {
  module.getContext()
      ->loadDialect<arith::ArithDialect, mlir::func::FuncDialect, mlir::linalg::LinalgDialect,
                    math::MathDialect, memref::MemRefDialect>();
  Expression expression;
  const llvm::SmallVector<Value> inputs = fusion.inputs();
  llvm::DenseMap<Value, Term> terms;
  for (const auto [position, input] : llvm::enumerate(inputs))
    terms.try_emplace(input, expression.input(static_cast<int>(position), fusion.has_columns(input)));
  for (mlir::Operation& op : fusion.getBody()->without_terminator()) {
    const Value result = op.getResult(0);
    const Term term = formula_of(&op, expression, [&](Value value) { return terms.at(value); });
    // Each result is rounded as it would be in memory, so that fusing changes nothing.
    terms.try_emplace(
        result, ir::type_of(result).dtype == DType::bf16 ? expression.apply(Kind::narrow, {term}) : term);
  }
  std::vector<int> results;
  llvm::SmallVector<Value> operands = inputs;
  for (const Value output : fusion.yielded()) {
    results.push_back(terms.at(output).node_in(expression));
    operands.push_back(output);
  }

  Builder b = Builder::atBlockEnd(module.getLoc(), module.getBody());
  llvm::SmallVector<mlir::Type> types;
  for (const Value operand : operands) {
    const mlir::Type element = element_type(b, ir::type_of(operand).dtype);
    types.push_back(mlir::MemRefType::get(
        llvm::SmallVector<std::int64_t>(fusion.has_columns(operand) ? 1 : 0, mlir::ShapedType::kDynamic),
        element));
  }
  auto row = b.create<mlir::func::FuncOp>("unnamed", b.getFunctionType(types, {}));
  b.setInsertionPointToStart(row.addEntryBlock());
  const mlir::ValueRange arguments = row.getArguments();
  const auto longest =
      llvm::find_if(inputs, [&](Value input) { return fusion.has_columns(input); }) - inputs.begin();
  RowBuilder(b, expression.nodes(), arguments, arguments[longest])
      .build(results, arguments.drop_front(inputs.size()));
  b.create<mlir::func::ReturnOp>();
}

}  // namespace baton::codegen
